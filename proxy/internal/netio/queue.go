package netio

const (
	firstPiece   = 2 << 10
	laterPiece   = 32 << 10
	largestPiece = 1 << 20
	// worthAdopting is the size from which another piece costs less than a copy.
	worthAdopting = 2 << 10
)

// Queue holds a socket's output, in pieces that it borrows from Buffers and
// returns as they are written. The zero value is empty.
type Queue struct {
	pieces [][]byte
	sent   int // bytes of the first piece that are gone
	size   int
	// usual is about the size of the last write, so that the next is one piece.
	usual int
}

// Len returns the bytes that wait.
func (q *Queue) Len() int { return q.size }

// Append adds a copy of p.
func (q *Queue) Append(b *Buffers, p []byte) {
	q.size += len(p)
	least := max(firstPiece, q.usual)
	if n := len(q.pieces); n > 0 {
		last := &q.pieces[n-1]
		fits := min(len(p), cap(*last)-len(*last))
		*last, p = append(*last, p[:fits]...), p[fits:]
		least = laterPiece
	}
	for len(p) > 0 {
		n := min(len(p), largestPiece)
		q.pieces, p = append(q.pieces, append(b.Get(max(n, least)), p[:n]...)), p[n:]
	}
}

// Adopt adds p, which came from b and now belongs to the queue.
func (q *Queue) Adopt(b *Buffers, p []byte) {
	if len(p) < worthAdopting {
		q.Append(b, p)
		b.Put(p)
		return
	}
	q.pieces = append(q.pieces, p)
	q.size += len(p)
}

// Flush writes once, and returns how many bytes went.
func (q *Queue) Flush(b *Buffers, s Socket) (int, error) {
	if q.size == 0 {
		return 0, nil
	}
	q.usual = min(q.size+q.size/2, laterPiece)
	first := q.pieces[0]
	q.pieces[0] = first[q.sent:]
	n, err := s.Write(q.pieces)
	q.pieces[0] = first
	if q.size -= n; q.size == 0 {
		q.Discard(b)
		return n, err
	}
	for q.sent += n; q.sent >= len(q.pieces[0]); q.pieces = q.pieces[1:] {
		q.sent -= len(q.pieces[0])
		b.Put(q.pieces[0])
		q.pieces[0] = nil
	}
	return n, err
}

// Discard empties the queue.
func (q *Queue) Discard(b *Buffers) {
	for i, p := range q.pieces {
		b.Put(p)
		q.pieces[i] = nil
	}
	q.pieces, q.sent, q.size = q.pieces[:0], 0, 0
	if cap(q.pieces) > 16 {
		q.pieces = nil
	}
}
