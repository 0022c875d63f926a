package netio

import "slices"

const (
	firstPiece   = 2 << 10
	laterPiece   = 32 << 10
	largestPiece = 1 << 20
	// worthAdopting is the size from which another piece costs less than a copy.
	worthAdopting = 2 << 10
	// loanCost is about what a queue takes to hold a loan, with the piece before it.
	loanCost = 256
)

// Loan is some bytes that several queues may hold at once. They never change.
type Loan interface {
	Bytes() []byte
	// Return says that one queue is done with them.
	Return()
}

// Queue holds a socket's output, in pieces that it borrows from Buffers and
// returns as they are written. The zero value is empty.
type Queue struct {
	pieces [][]byte
	sent   int // bytes of the first piece that are gone
	size   int
	// usual is about the size of the last write, so that the next is one piece.
	usual int
	// loans are the pieces that are not the queue's own, in order, and lent their bytes.
	loans []Loan
	lent  int
}

// Len returns the bytes that wait.
func (q *Queue) Len() int { return q.size }

// Borrowed returns how many of the bytes that wait are in loans.
func (q *Queue) Borrowed() int {
	if len(q.loans) > 0 && q.isLoan(q.pieces[0]) {
		return q.lent - q.sent
	}
	return q.lent
}

// Own returns the other bytes that wait, and what it takes to hold the loans.
func (q *Queue) Own() int { return q.size - q.Borrowed() + len(q.loans)*loanCost }

// Append adds a copy of p.
func (q *Queue) Append(b *Buffers, p []byte) {
	q.size += len(p)
	if n := len(q.pieces); n > 0 {
		last := &q.pieces[n-1]
		if start := len(*last); len(p) <= cap(*last)-start {
			*last = (*last)[:start+len(p)]
			copy((*last)[start:], p)
			return
		}
	}
	q.appendPieces(b, p)
}

// appendPieces is Append for bytes that do not fit the last piece.
func (q *Queue) appendPieces(b *Buffers, p []byte) {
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

// Borrow adds the bytes of a loan, of which there is at least one, without a copy.
// The loan is returned when they are written or discarded.
func (q *Queue) Borrow(b *Buffers, l Loan) {
	if n := len(q.pieces); n > 0 {
		// Nothing more will fill the last piece, so it gives up its room.
		if last := q.pieces[n-1]; cap(last) > max(2*len(last), 1<<smallestClass) {
			q.pieces[n-1] = b.Copy(last)
			b.Put(last)
		}
	}
	p := slices.Clip(l.Bytes()) // so that Append finds no room in it
	q.pieces, q.loans = append(q.pieces, p), append(q.loans, l)
	q.size, q.lent = q.size+len(p), q.lent+len(p)
}

// isLoan reports whether a piece is the first of the loans, of which there is one.
func (q *Queue) isLoan(piece []byte) bool { return &piece[0] == &q.loans[0].Bytes()[0] }

// release lets go of the first piece that has not been released.
func (q *Queue) release(b *Buffers, piece []byte) {
	if len(q.loans) == 0 || !q.isLoan(piece) {
		b.Put(piece)
		return
	}
	q.loans[0].Return()
	q.loans[0] = nil
	if q.loans, q.lent = q.loans[1:], q.lent-len(piece); len(q.loans) == 0 {
		q.loans = nil
	}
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
		q.release(b, q.pieces[0])
		q.pieces[0] = nil
	}
	return n, err
}

// Discard empties the queue.
func (q *Queue) Discard(b *Buffers) {
	for i, p := range q.pieces {
		q.release(b, p)
		q.pieces[i] = nil
	}
	q.pieces, q.sent, q.size = q.pieces[:0], 0, 0
	if cap(q.pieces) > 16 {
		q.pieces = nil
	}
}
