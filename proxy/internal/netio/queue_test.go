package netio

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

// choppySocket takes a random part of each write.
type choppySocket struct {
	Socket
	random *rand.Rand
	taken  []byte
}

func (s *choppySocket) Write(pieces [][]byte) (int, error) {
	all := bytes.Join(pieces, nil)
	n := s.random.IntN(len(all) + 1)
	s.taken = append(s.taken, all[:n]...)
	return n, nil
}

type countedLoan struct {
	bytes []byte
	out   int
}

func (l *countedLoan) Bytes() []byte { return l.bytes }
func (l *countedLoan) Return()       { l.out-- }

func TestLoansKeepTheirPlaceAndAreReturnedUntouched(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	// It has the room and the size of a buffer that could be reused.
	room := bytes.Repeat([]byte("L"), 4096)
	loans := []*countedLoan{{bytes: room}, {bytes: room[:3000]}}
	s := &choppySocket{random: random}
	var (
		b    Buffers
		q    Queue
		want []byte
	)
	for range 3000 {
		switch own := bytes.Repeat([]byte("o"), random.IntN(3000)); random.IntN(4) {
		case 0:
			q.Append(&b, own)
			want = append(want, own...)
		case 1:
			q.Adopt(&b, b.Copy(own))
			want = append(want, own...)
		case 2:
			l := loans[random.IntN(len(loans))]
			l.out++
			q.Borrow(&b, l)
			want = append(want, l.bytes...)
		default:
			_, _ = q.Flush(&b, s)
		}
		if waiting := want[len(s.taken):]; q.Len() != len(waiting) || q.Borrowed() != bytes.Count(waiting, []byte("L")) {
			t.Fatalf("%d bytes wait, but Len is %d and Borrowed %d", len(waiting), q.Len(), q.Borrowed())
		}
	}
	q.Discard(&b)
	if !bytes.HasPrefix(want, s.taken) || bytes.Contains(room, []byte("o")) {
		t.Error("the output or a loan was changed")
	}
	if loans[0].out != 0 || loans[1].out != 0 || q.Own() != 0 {
		t.Errorf("%d and %d loans are out, and %d bytes are the queue's", loans[0].out, loans[1].out, q.Own())
	}
}
