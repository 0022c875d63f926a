package proxy

// fifo is a queue in a ring that grows as needed. The zero value is empty.
type fifo[T any] struct {
	ring        []T // its length is a power of two
	start, size int
}

func (q *fifo[T]) len() int { return q.size }

func (q *fifo[T]) first() *T { return &q.ring[q.start] }

// last returns the newest item, or nil.
func (q *fifo[T]) last() *T {
	if q.size == 0 {
		return nil
	}
	return &q.ring[(q.start+q.size-1)&(len(q.ring)-1)]
}

// add appends a zero item, for the caller to fill in.
func (q *fifo[T]) add() *T {
	if q.size == len(q.ring) {
		ring := make([]T, max(2*q.size, 8))
		copy(ring[copy(ring, q.ring[q.start:]):], q.ring[:q.start])
		q.ring, q.start = ring, 0
	}
	q.size++
	return &q.ring[(q.start+q.size-1)&(len(q.ring)-1)]
}

// drop removes the first item.
func (q *fifo[T]) drop() {
	var zero T
	q.ring[q.start] = zero
	q.start = (q.start + 1) & (len(q.ring) - 1)
	q.size--
}

func (q *fifo[T]) all(yield func(*T) bool) {
	for i := range q.size {
		if !yield(&q.ring[(q.start+i)&(len(q.ring)-1)]) {
			return
		}
	}
}
