package store

// queue is a circular list, in which root lies between the newest and the oldest.
type queue struct{ root *entry }

func newQueue() queue {
	root := new(entry)
	root.newer, root.older = root, root
	return queue{root}
}

func (e *entry) linkBefore(next *entry) {
	e.newer, e.older = next, next.older
	e.newer.older, e.older.newer = e, e
}

func (e *entry) unlink() { e.newer.older, e.older.newer = e.older, e.newer }

func (q queue) added(e *entry) { e.linkBefore(q.root) }
func (queue) removed(e *entry) { e.unlink() }

// renew makes an entry of any queue the newest of this one.
func (q queue) renew(e *entry) {
	e.unlink()
	q.added(e)
}

// victim returns the oldest entry but spare, or nil.
func (q queue) victim(spare *entry) *entry {
	e := q.root.newer
	if e == spare {
		e = e.newer
	}
	if e == q.root {
		return nil
	}
	return e
}

// take moves all of another queue's entries behind the newest.
func (q queue) take(other queue) {
	first, last := other.root.newer, other.root.older
	if first == other.root {
		return
	}
	first.older, last.newer = q.root.older, q.root
	first.older.newer, last.newer.older = first, last
	other.root.newer, other.root.older = other.root, other.root
}

// NewLRU returns a policy that evicts the item unused for longest.
func NewLRU() Policy { return &lru{newQueue()} }

type lru struct{ queue }

func (l *lru) used(e *entry, _ bool) { l.renew(e) }

// fifo evicts the item that was added first.
type fifo struct{ queue }

func (*fifo) used(*entry, bool) {}

// secondChance is fifo that sends a used item to the back of the queue, once.
type secondChance struct{ queue }

func (*secondChance) used(e *entry, _ bool) { e.marked = true }

func (s *secondChance) victim(spare *entry) *entry {
	for {
		e := s.queue.victim(spare)
		if !e.marked {
			return e
		}
		e.marked = false
		s.renew(e)
	}
}

// clock is secondChance with a hand that goes round the items in place of
// moving them. A new item goes just behind the hand.
type clock struct{ hand *entry }

func (c *clock) added(e *entry) {
	if c.hand == nil {
		e.newer, e.older, c.hand = e, e, e
		return
	}
	e.linkBefore(c.hand)
}

func (*clock) used(e *entry, _ bool) { e.marked = true }

func (c *clock) removed(e *entry) {
	if e.unlink(); e.newer == e {
		c.hand = nil
	} else if c.hand == e {
		c.hand = e.newer
	}
}

func (c *clock) victim(spare *entry) *entry {
	for ; c.hand.marked || c.hand == spare; c.hand = c.hand.newer {
		c.hand.marked = false
	}
	return c.hand
}
