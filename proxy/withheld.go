package proxy

import (
	"bytes"
	"slices"

	"ringproxy/internal/acks"
	"ringproxy/router"
)

// replication withholds the replies to a link's writes, under `replication:
// sync`, until the node's replicas have them. One question covers all the writes
// sent before it, and only one is in flight, so batches grow with the load.
//
// A stalled replica blocks the link once, briefly. From then on each sweep asks
// without blocking, until the replica catches up or the topology drops it.
type replication struct {
	writes       []withheld
	confirmation acks.Confirmation
	// covered is how many of the writes the confirmation is about.
	covered int
	asking  bool
	// askedUpTo is link.queued after the last question.
	askedUpTo int64
	// resting keeps the next question for the next sweep.
	resting bool
	// needed caches whether writes must wait under routes.
	routes *router.Routes
	needed bool
}

type withheld struct {
	exchange
	reply reply
	since instant
}

// writer is a recipient of writes. A change of topology waits for it, and must
// not wait for a stalled replica as well.
type writer interface {
	// executed says that the server has carried out a part, whose reply is withheld.
	// Once that is so of all unanswered parts, the writer stops using its poolTable,
	// unless that is the current one.
	executed(part int32, current *poolTable)
}

func (l *link) confirmers() (names []string, possible bool) {
	return l.home.env.Routes.Confirmers(l.server.addr, l.server.config.Load())
}

// mustWithhold reports whether the reply to a write may have to wait. It need not
// if the server is a primary with no replica in sync.
func (l *link) mustWithhold() bool {
	state, routes := &l.replication, l.home.env.Routes
	if state.routes != routes {
		names, possible := l.confirmers()
		state.routes, state.needed = routes, len(names) > 0 || !possible
	}
	return state.needed || len(state.writes) > 0
}

func (l *link) withhold(e exchange, r reply) {
	l.replication.writes = append(l.replication.writes, withheld{e, l.worker.own(r), l.worker.now})
	l.markDirty()
}

// askReplicas sends a question if a withheld write needs one.
func (l *link) askReplicas() {
	state := &l.replication
	if state.asking || state.resting || len(state.writes) == 0 {
		return
	}
	names, possible := l.confirmers()
	switch {
	case !possible:
		l.releaseWithheld(len(state.writes), errOutdated)
		return
	case len(names) == 0:
		l.releaseWithheld(len(state.writes), nil)
		return
	case state.covered == 0:
		state.confirmation.Reset()
	}
	frame, replies := state.confirmation.Request(l.worker.text[:0], len(names))
	_, shape := l.home.pool.protocol.Probe(l.mode)
	state.asking = true
	l.send(frame, &exchange{to: (*replicaReport)(l), shape: shape, extra: int32(replies - 1), own: true})
	state.askedUpTo = l.queued
	l.worker.keepText(frame)
}

// replicaReport is a link as the recipient of its own questions about replicas.
type replicaReport link

func (p *replicaReport) replied(_ int32, r reply) {
	l := (*link)(p)
	defer l.worker.drop(r)
	state := &l.replication
	if state.asking = false; r.err != nil {
		return
	}
	if !state.confirmation.Stalled() {
		state.covered = len(state.writes)
	}
	names, possible := l.confirmers()
	switch confirmed, err := state.confirmation.Judge(r.bytes, names); {
	case err != nil:
		l.releaseWithheld(len(state.writes), errUnreplicated)
	case !possible:
		l.releaseWithheld(len(state.writes), errOutdated)
	case confirmed:
		l.releaseWithheld(state.covered, nil)
	}
	if denied := state.confirmation.Denied; denied != "" {
		state.confirmation.Denied = ""
		l.worker.complain("writes are slow to confirm, as the server denies a command", "addr", l.server.addr, "command", denied,
			"remedy", "give backend_user +wait +spublish &"+acks.Channel)
	}
	state.resting, l.worker.active = state.confirmation.Stalled(), true
	l.markDirty()
}

// checkWithheld is a sweep's work for withheld writes: it fails those that have
// waited too long, and keeps the rest from delaying a change of topology.
func (l *link) checkWithheld() {
	state, w, current := &l.replication, l.worker, l.home.table.poolTable
	if state.resting = false; len(state.writes) == 0 {
		return
	}
	w.active = true
	l.markDirty()
	oldest, overdue := w.now-current.routes.Pool.WaitLimit()-acks.Grace, 0
	for overdue < len(state.writes) && state.writes[overdue].since < oldest {
		overdue++
	}
	l.releaseWithheld(overdue, errUnreplicated)
	// A change to this very node does wait, since its writes could not be confirmed after it.
	if !state.confirmation.Stalled() || current.routes.HoldsPrimary(l.server.addr) {
		return
	}
	for i := range state.writes {
		if to, ok := state.writes[i].to.(writer); ok {
			to.executed(state.writes[i].part, current)
		}
	}
}

// releaseWithheld passes on the first n replies, or err in their place. A server
// that is busy with a script has said so, which tells the client more.
func (l *link) releaseWithheld(n int, err error) {
	state := &l.replication
	for _, write := range state.writes[:n] {
		if err != nil && !busy(write.reply.bytes) {
			l.worker.drop(write.reply)
			write.reply = reply{err: err}
		}
		write.to.replied(write.part, write.reply)
	}
	state.writes, state.covered = slices.Delete(state.writes, 0, n), max(state.covered-n, 0)
}

func busy(reply []byte) bool {
	return bytes.HasPrefix(reply, []byte("-BUSY ")) && bytes.Contains(reply, []byte(" is busy running a "))
}

// progress is the set of a writer's unanswered parts that have been carried out.
type progress map[int32]struct{}

// executed adds a part, and reports whether that makes all the unanswered ones.
func (p *progress) executed(part int32, unanswered int) bool {
	if *p == nil {
		*p = progress{}
	}
	(*p)[part] = struct{}{}
	return len(*p) == unanswered
}
