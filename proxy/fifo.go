package proxy

// fifo is a queue in a ring that grows as needed. The zero value is empty.
type fifo[T any] struct {
	ring        []T // its length is a power of two
	start, size int
}

func (q *fifo[T]) len() int { return q.size }

func (q *fifo[T]) first() *T { return &q.ring[q.start] }

func (q *fifo[T]) push(item T) {
	if q.size == len(q.ring) {
		ring := make([]T, max(2*q.size, 8))
		copy(ring[copy(ring, q.ring[q.start:]):], q.ring[:q.start])
		q.ring, q.start = ring, 0
	}
	q.ring[(q.start+q.size)&(len(q.ring)-1)] = item
	q.size++
}

func (q *fifo[T]) pop() T {
	var zero T
	item := q.ring[q.start]
	q.ring[q.start] = zero
	q.start = (q.start + 1) & (len(q.ring) - 1)
	q.size--
	return item
}

func (q *fifo[T]) all(yield func(T) bool) {
	for i := range q.size {
		if !yield(q.ring[(q.start+i)&(len(q.ring)-1)]) {
			return
		}
	}
}
