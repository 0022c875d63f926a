package redis

import (
	"cmp"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
)

// lobby has the blocking commands that wait in the proxy and not on a node, in a line for
// each key. A change to a key wakes only the first of its line, who wakes the next on
// leaving. It sends no command, but for those of its alarms.
type lobby struct {
	// tickets numbers blocking commands as they come.
	tickets atomic.Uint64
	// occupied says that some key is awaited, and filter counts those by their hash. They
	// clear most keys without mu.
	occupied atomic.Bool
	filter   [1 << 10]atomic.Int32

	mu   sync.Mutex
	keys map[string]*awaitedKey
	// blocked counts the seats that INFO would miss, since no node knows of them.
	blocked uint64
	alarms
}

type awaitedKey struct {
	// lines are in the order of their tickets, and never empty.
	lines map[demand][]*seat
	alarm *alarm // nil unless one is set, or being set
}

// demand is what the waiters of one line compete for. If a key has nothing for one of
// them, it has nothing for any.
type demand struct {
	database uint16
	goods    goods
	group    string
	// reader is the ticket of an XREAD, which competes with nobody.
	reader uint64
}

type goods uint8

const (
	listElements goods = iota
	sortedMembers
	streamEntries
	groupEntries
)

// seat is one command's place in the lines of all its keys. The lobby's lock guards it.
type seat struct {
	ticket uint64
	demand demand
	keys   []string
	state  seatState
	// woken has room for one signal, which says that the keys are worth a look.
	woken chan struct{}
	// owed are the handouts that wait for its next look, and paying those that wait for
	// the present one.
	owed, paying []*handout
}

type seatState uint8

const (
	// arriving has yet to find that it must wait.
	arriving seatState = iota
	inLobby
	// onNode is blocked on the node of its keys, and keeps its place for when it is unblocked.
	onNode
)

// handout is a write's wait for the commands that it may have fed.
type handout struct {
	// newest is the last ticket from before the write.
	newest uint64
	left   int
	done   chan struct{}
}

var lobbySeed = maphash.MakeSeed()

func (l *lobby) slot(key []byte) *atomic.Int32 {
	return &l.filter[maphash.Bytes(lobbySeed, key)%uint64(len(l.filter))]
}

// mayAwait is false only if nobody has a seat for the key.
func (l *lobby) mayAwait(key []byte) bool { return l.occupied.Load() && l.slot(key).Load() > 0 }

// hasLine reports whether a command would overtake others by going straight to its node.
func (l *lobby) hasLine(d demand, keys [][]byte) bool {
	if !slices.ContainsFunc(keys, l.mayAwait) {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(keys, func(key []byte) bool {
		k := l.keys[string(key)]
		return k != nil && k.lines[d] != nil
	})
}

// placeIn returns how many are ahead of the seat in a line, and whether it is there itself.
func (st *seat) placeIn(line []*seat) (int, bool) {
	return slices.BinarySearchFunc(line, st.ticket, func(other *seat, ticket uint64) int { return cmp.Compare(other.ticket, ticket) })
}

// join returns a seat ahead of all later tickets, which must leave in the end.
func (l *lobby) join(ticket uint64, d demand, keys [][]byte) *seat {
	st := &seat{ticket: ticket, demand: d, woken: make(chan struct{}, 1)}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.keys == nil {
		l.keys = map[string]*awaitedKey{}
		l.occupied.Store(true)
	}
	for _, key := range keys {
		name := string(key)
		k := l.keys[name]
		if k == nil {
			k = &awaitedKey{lines: map[demand][]*seat{}}
			l.keys[name] = k
			l.slot(key).Add(1)
		}
		if at, repeated := st.placeIn(k.lines[d]); !repeated {
			k.lines[d], st.keys = slices.Insert(k.lines[d], at, st), append(st.keys, name)
		}
	}
	return st
}

// leave gives a seat up. fed are the keys to which its command has added something.
func (l *lobby) leave(st *seat, fed [][]byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	handouts := slices.Concat(st.owed, st.paying)
	for _, key := range st.keys {
		k := l.keys[key]
		at, _ := st.placeIn(k.lines[st.demand])
		if line := slices.Delete(k.lines[st.demand], at, at+1); len(line) > 0 {
			if k.lines[st.demand] = line; at == 0 {
				line[0].wake(handouts)
			}
		} else if delete(k.lines, st.demand); len(k.lines) == 0 {
			delete(l.keys, key)
			l.slot([]byte(key)).Add(-1)
		}
	}
	if len(l.keys) == 0 {
		l.keys = nil // a map never shrinks
		l.occupied.Store(false)
	}
	l.wakeFor(fed, handouts)
	l.setState(st, arriving)
	pay(handouts)
}

// setState needs mu.
func (l *lobby) setState(st *seat, state seatState) {
	if st.state == inLobby {
		l.blocked--
	}
	if st.state = state; state == inLobby {
		l.blocked++
	}
}

func (l *lobby) blockedCount() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.blocked
}

// beginLook must come before a seat's keys are read, so that no later change is missed.
func (l *lobby) beginLook(st *seat) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if st.state == onNode {
		l.setState(st, arriving)
	}
	select {
	case <-st.woken:
	default:
	}
	st.owed, st.paying = nil, append(st.paying, st.owed...)
}

// ahead returns how many come before the seat in the line of each key.
func (l *lobby) ahead(st *seat, keys [][]byte) []int {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts := make([]int, len(keys))
	for i, key := range keys {
		counts[i], _ = st.placeIn(l.keys[string(key)].lines[st.demand])
	}
	return counts
}

// settle says where a seat waits from now on. yielded are keys that have something which
// it leaves to those ahead.
func (l *lobby) settle(st *seat, state seatState, yielded ...[]byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setState(st, state)
	for _, key := range yielded {
		l.keys[string(key)].lines[st.demand][0].wake(st.paying)
	}
	if state == onNode {
		st.owed, st.paying = nil, append(st.paying, st.owed...)
	}
	pay(st.paying)
	st.paying = nil
}

// owe needs the lobby's lock, as do wake, wakeFor and pay.
func (st *seat) owe(handouts []*handout) {
	for _, h := range handouts {
		if st.ticket <= h.newest && st.demand.goods != streamEntries && !slices.Contains(st.owed, h) {
			st.owed = append(st.owed, h)
			h.left++
		}
	}
}

func (st *seat) wake(handouts []*handout) {
	if st.state == onNode {
		return
	}
	st.owe(handouts)
	select {
	case st.woken <- struct{}{}:
	default:
	}
}

func (k *awaitedKey) wake(handouts []*handout) {
	for _, line := range k.lines {
		line[0].wake(handouts)
	}
}

func (l *lobby) wakeFor(keys [][]byte, handouts []*handout) {
	for _, key := range keys {
		if k := l.keys[string(key)]; k != nil {
			k.wake(handouts)
		}
	}
}

func pay(handouts []*handout) {
	for _, h := range handouts {
		if h.left--; h.left == 0 {
			close(h.done)
		}
	}
}
