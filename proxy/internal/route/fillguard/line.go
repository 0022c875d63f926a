package fillguard

import (
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"ringproxy/proxy/internal/route"
	"ringproxy/proxy/internal/wire"
)

// line is one client's guarded reads whose replies have not gone out, in order. Replies
// leave in order, so only the first waiting read asks for its key. The rest follow it.
//
// A later request for one of their keys is the hard case. In one thread's pipeline, such as
// GET k and SET k, the read must not see the write, so it gets its miss first. Among the
// threads of a multiplexed connection, the write is what the reads are waiting for, so it
// passes them. findMultiplexed tells the two apart.
type line struct {
	guard       *Guard
	client      *route.Client
	first, last *read
	uses        map[keyID]use
	// grown says that uses has had more than keptUses keys.
	grown bool

	// Reads are numbered from 1, and admitted is the last number. Those up to apart were
	// not sent along with any request that is still to come. Those up to hurried may
	// wait no longer.
	admitted, apart, hurried uint64
	// waiting counts the reads that have begun to wait, and have no reply yet.
	waiting int
	// reach is how many reads from the first may be sent again at once. It starts small,
	// since the size of the value is unknown.
	reach int
	// urgent says that some read is, and listed and woken that the guard's lists have the line.
	urgent, listed, woken bool
}

// keptUses is the most keys that an empty line keeps room for.
const keptUses = 64

// keyID stands for a key in a database.
type keyID uint64

func idOf(key []byte, mode wire.ConnMode) keyID {
	return keyID(xxhash.Sum64(key) + uint64(mode.Database))
}

// use is what a line has to do with one key.
type use struct {
	reads       int
	multiplexed bool
}

// read is a request that looks up a guarded key.
type read struct {
	request    *route.Request
	line       *line
	prev, next *read
	number     uint64
	arrived    time.Duration
	keys       []keyID
	firstKey   [1]keyID

	// missing are the guarded keys that the present attempt has missed.
	missing [][]byte
	// contested is the key that the read last wanted a claim on, and won says that it has
	// the claim, so that the present attempt is the last.
	contested target
	won       bool
	// held says that the read is the line's to send again, and lost that it has found its
	// claim taken. Otherwise it is held because an earlier read is waiting.
	held, lost bool
	// waits says that it is counted in line.waiting.
	waits bool
	// excused says that it may have its misses, and urgent that a later request waits for that.
	excused, urgent bool
	// cameAlone says that its client was waiting for nothing else when it arrived.
	cameAlone bool
}

func (g *Guard) lineOf(client *route.Client) *line {
	l := route.Get[line](&client.State)
	if l.guard == nil {
		l.guard, l.client, l.uses, l.reach = g, client, make(map[keyID]use), 1
		client.AdmitTask = l.admitTask
	}
	return l
}

func (l *line) add(r *route.Request) {
	l.admitted++
	added := &read{request: r, line: l, prev: l.last, number: l.admitted, arrived: l.guard.host.Now(), cameAlone: r.Owner.Alone()}
	added.keys = slices.Grow(added.firstKey[:0], len(r.Keys))
	for _, key := range r.Keys {
		id := idOf(key, r.Mode)
		u := l.uses[id]
		u.reads++
		l.uses[id], added.keys = u, append(added.keys, id)
	}
	if l.last == nil {
		l.first = added
	} else {
		l.last.next = added
	}
	l.last, r.Watcher = added, added
}

// Ended takes the read out of its line.
func (r *read) Ended() {
	l := r.line
	l.grown = l.grown || len(l.uses) > keptUses
	r.stopWaiting()
	if r.prev == nil {
		l.first = r.next
	} else {
		r.prev.next = r.next
	}
	if r.next == nil {
		l.last = r.prev
	} else {
		r.next.prev = r.prev
	}
	for _, id := range r.keys {
		if u := l.uses[id]; u.reads == 1 {
			delete(l.uses, id)
		} else {
			u.reads--
			l.uses[id] = u
		}
	}
	if l.grown && l.first == nil {
		l.uses, l.grown = make(map[keyID]use), false
	}
	if l.waiting > 0 {
		l.reach++
		l.guard.wake(l)
	}
}

func (r *read) alone() bool { return r.cameAlone && r.request.Owner.Alone() }

func (r *read) hurried() bool { return r.excused || r.number <= r.line.hurried }

func (r *read) overdue(t target) bool { return r.line.guard.host.Now()-r.arrived >= patience(t.life) }

// hold keeps a read whose reply has been refused, until advance sends it again.
func (r *read) hold(lost bool) {
	l := r.line
	r.held, r.lost = true, lost
	if !r.waits {
		r.waits = true
		l.waiting++
		l.guard.host.Counts().FillWaits++
	}
	l.guard.watch(l)
}

func (r *read) stopWaiting() {
	if r.waits {
		r.waits = false
		r.line.waiting--
	}
}

func (l *line) noteCaughtUp() {
	if l.client.CaughtUp() {
		l.apart = l.admitted
	}
}

// findMultiplexed marks the keys whose reads are taken for those of other threads than the
// one that sends the next request. Two unanswered reads must have been sent apart from that
// request, or one if the client has had the key's miss and so owes a write.
func (l *line) findMultiplexed() {
	if l.first == nil || l.first.number > l.apart {
		return
	}
	firstReader := make(map[keyID]*read)
	for r := l.first; r != nil && r.number <= l.apart; r = r.next {
		if r.request.Owner.Answered() {
			continue
		}
		owesWrite := r.waits && l.guard.claims.gaveMiss(r.contested.name, l.client.ID)
		for _, id := range r.keys {
			if firstReader[id] == nil {
				firstReader[id] = r
			}
			if owesWrite || firstReader[id] != r {
				l.uses[id] = use{l.uses[id].reads, true}
			}
		}
	}
}

// admitUse reports whether a request for a key may pass the line's reads. If not, it has
// those that are in the way answered.
func (l *line) admitUse(key []byte, mode wire.ConnMode) bool {
	id := idOf(key, mode)
	if u := l.uses[id]; u.reads == 0 || u.multiplexed {
		return true
	}
	return l.admit(func(used keyID) bool { return used == id })
}

// admitTask is admitUse for a task, which may use any key.
func (l *line) admitTask() bool { return l.admit(func(keyID) bool { return true }) }

func (l *line) admit(touches func(keyID) bool) bool {
	l.findMultiplexed()
	multiplexed := func(id keyID) bool { return l.uses[id].multiplexed }
	admitted := true
	for r := l.first; r != nil; r = r.next {
		if !r.request.Owner.Answered() && slices.ContainsFunc(r.keys, touches) && !slices.ContainsFunc(r.keys, multiplexed) {
			admitted, r.excused, r.urgent = false, true, true
			if r.held {
				l.urgent = true
				l.guard.wake(l)
			}
		}
	}
	return admitted
}

// advance sends again the reads that need wait no longer, or whose turn it is to ask for all.
func (l *line) advance() {
	g := l.guard
	l.noteCaughtUp()
	if l.client.Leaving() || l.client.Crowded() {
		l.hurried = l.admitted
	}
	var due []*read // which may end as soon as they are sent
	room := min(l.reach, l.client.Room())
	for r := l.first; r != nil && (room > 0 || l.urgent); r, room = r.next, room-1 {
		switch {
		case !r.held, room <= 0 && !r.urgent:
		case !r.lost || r.hurried() || r.overdue(r.contested):
			due = append(due, r)
		case g.claims.excuses(r, g.host):
			r.excused, due = true, append(due, r)
		case g.claims.turnsAway(r, g):
			r.held = false
			r.request.Owner.TurnAway()
		default:
			stillTaken, polls := g.takeTurn(r.contested.name)
			if stillTaken {
				room, l.reach = 0, 1
			}
			if !stillTaken || polls {
				due = append(due, r)
			}
		}
	}
	l.urgent = false
	for _, r := range due {
		r.held = false
		r.request.Owner.Retry()
	}
}
