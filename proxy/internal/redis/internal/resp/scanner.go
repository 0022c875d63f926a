package resp

import (
	"bytes"
	"errors"
)

// ErrOutOfStep means that a node sent something that is not a reply.
var ErrOutOfStep = errors.New("the server's reply is not valid RESP")

// maxElements is above what Redis can hold in one key, and keeps the count of
// values owed far from overflowing.
const maxElements = 1 << 36

// Scanner finds the ends of replies. Nesting needs no stack, because an
// aggregate only adds its elements to the count of values still owed. The zero
// value is ready.
type Scanner struct {
	owed   int  // values of the current reply that have not begun
	body   int  // bytes left of the current bulk string, with its CRLF
	inLine bool // within a simple value, which a script can make of any length

	// Of the current or last reply: how many values are null or empty aggregates,
	// and whether it is an error.
	Absent  int
	Refused bool
}

// Scan consumes as much as it can of the current reply, and reports whether
// the reply ended there. It leaves at most an unfinished header.
func (s *Scanner) Scan(in []byte) (n int, done bool, err error) {
	if s.Between() {
		if len(in) == 0 {
			return 0, false, nil
		}
		s.owed, s.Absent, s.Refused = 1, 0, in[0] == '-' || in[0] == '!'
	}
	for {
		if s.body > 0 {
			if left := len(in) - n; left < s.body {
				take := min(left, s.body-2)
				s.body -= take
				return n + take, false, nil
			}
			n, s.body = n+s.body, 0
			if in[n-2] != '\r' || in[n-1] != '\n' {
				return n, false, ErrOutOfStep
			}
		} else if s.inLine {
			if n = s.skipLine(in, n); s.inLine {
				return n, false, nil
			}
		}
		for s.owed > 0 { // most values are short strings, whole in what has been read
			size := ShortBulk(in[n:])
			if size == 0 {
				break
			}
			n, s.owed = n+size, s.owed-1
		}
		if s.owed == 0 || n == len(in) {
			return n, s.owed == 0, nil
		}

		switch kind := in[n]; kind {
		case '+', '-', ':', '_', ',', '#', '(':
			if kind == '_' {
				s.Absent++
			}
			s.inLine = true
			n++
		case '$', '=', '!', '*', '~', '>', '%', '|':
			size, next := header(in, n+1)
			if next == incomplete {
				return n, false, nil
			} else if next == malformed || size < -1 || size > maxElements || size < 0 && kind != '$' && kind != '*' {
				return n, false, ErrOutOfStep
			}
			n = next
			switch {
			case size < 0, size == 0 && (kind == '*' || kind == '%' || kind == '~'): // RESP2's nulls are negative
				s.Absent++
			case kind == '$' || kind == '=' || kind == '!':
				s.body = size + 2
			case kind == '%':
				s.owed += 2 * size
			case kind == '|': // attributes come before the value that is owed
				s.owed += 2*size + 1
			default:
				s.owed += size
			}
		default:
			return n, false, ErrOutOfStep
		}
		s.owed--
	}
}

// Between reports whether the next byte starts a reply.
func (s *Scanner) Between() bool { return s.owed == 0 && s.body == 0 && !s.inLine }

// Owed returns how many bytes are left of the current bulk string.
func (s *Scanner) Owed() int { return s.body }

// skipLine consumes in[n:] through the next CRLF. Without one it leaves a
// final CR for the next call.
func (s *Scanner) skipLine(in []byte, n int) int {
	const short = 16 // +OK and most integers end before a vector search would start
	for i := n; i+1 < len(in) && i < n+short; i++ {
		if in[i] == '\r' && in[i+1] == '\n' {
			s.inLine = false
			return i + 2
		}
	}
	if i := bytes.Index(in[n:], []byte("\r\n")); i >= 0 {
		s.inLine = false
		return n + i + 2
	}
	if len(in) > n && in[len(in)-1] == '\r' {
		return len(in) - 1
	}
	return len(in)
}
