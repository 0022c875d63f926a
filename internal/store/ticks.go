package store

import (
	"cmp"
	"container/heap"
)

// ticker divides time into ticks for nru and nfu. It counts uses and not
// seconds, so that a replayed trace gives what the live traffic would.
type ticker struct {
	tick  uint64
	since int
}

// advance counts one use, and reports whether that began a tick. A tick lasts
// for half as many uses as there are items.
func (t *ticker) advance(items int) bool {
	if t.since++; t.since <= items/2 {
		return false
	}
	t.tick, t.since = t.tick+1, 0
	return true
}

// The classes of nru, in the order that they are evicted.
const (
	idle        = iota
	idleWritten // overwritten in the tick before this one
	active
	activeWritten
)

// nru evicts the oldest item of the lowest class. marked says that an entry
// was overwritten in the tick of its last use.
type nru struct {
	ticker
	classes [4]queue
	items   int
}

func newNRU() Policy {
	return &nru{classes: [...]queue{newQueue(), newQueue(), newQueue(), newQueue()}}
}

func (n *nru) count() {
	if n.advance(n.items) {
		n.classes[idle].take(n.classes[idleWritten])
		n.classes[idle].take(n.classes[active])
		n.classes[idleWritten].take(n.classes[activeWritten])
	}
}

func (n *nru) added(e *entry) {
	n.items++
	n.count()
	e.tick = n.tick
	n.classes[active].added(e)
}

func (n *nru) used(e *entry, written bool) {
	n.count()
	if e.tick != n.tick {
		e.tick, e.marked = n.tick, false
		n.classes[active].renew(e)
	}
	if written && !e.marked {
		e.marked = true
		n.classes[activeWritten].renew(e)
	}
}

func (n *nru) removed(e *entry) {
	n.items--
	e.unlink()
}

func (n *nru) victim(spare *entry) (e *entry) {
	for class := idle; e == nil; class++ {
		e = n.classes[class].victim(spare)
	}
	return e
}

// nfu evicts the item that was used in the fewest ticks, and of those one that
// was last used earliest.
type nfu struct {
	ticker
	ranking ranking
}

func (n *nfu) added(e *entry) {
	n.advance(len(n.ranking))
	e.tick = n.tick
	heap.Push(&n.ranking, e)
}

func (n *nfu) used(e *entry, _ bool) {
	const mostUses = 1 << 30
	if n.advance(len(n.ranking)); e.tick != n.tick {
		e.tick, e.uses = n.tick, min(e.uses+1, mostUses)
		heap.Fix(&n.ranking, int(e.rank))
	}
}

func (n *nfu) removed(e *entry) { heap.Remove(&n.ranking, int(e.rank)) }

func (n *nfu) victim(spare *entry) *entry {
	switch r := n.ranking; {
	case r[0] != spare:
		return r[0]
	case len(r) > 2 && r.Less(2, 1):
		return r[2]
	default:
		return r[1]
	}
}

// ranking is a heap of entries, least used first.
type ranking []*entry

func (r ranking) Len() int { return len(r) }

func (r ranking) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(r[i].uses, r[j].uses), cmp.Compare(r[i].tick, r[j].tick)) < 0
}

func (r ranking) Swap(i, j int) {
	r[i], r[j] = r[j], r[i]
	r[i].rank, r[j].rank = int32(i), int32(j)
}

func (r *ranking) Push(x any) {
	e, _ := x.(*entry)
	e.rank = int32(len(*r))
	*r = append(*r, e)
}

func (r *ranking) Pop() any {
	last := len(*r) - 1
	e := (*r)[last]
	(*r)[last], *r = nil, (*r)[:last]
	return e
}
