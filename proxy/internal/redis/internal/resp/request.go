// Package resp frames the Redis protocol. Its Parser accepts only requests
// that Redis reads the same way, so forwarding one cannot put a shared link out
// of step, and its Scanner finds the ends of RESP2 and RESP3 replies. Both
// resume where they stopped, never recurse, and allocate nothing of their own.
package resp

import (
	"math"
	"slices"
)

// ProtocolError is a request that cannot be framed. Nothing after it can be
// either, so the connection must end. The texts follow Redis's.
type ProtocolError string

func (e ProtocolError) Error() string { return "Protocol error: " + string(e) }

const (
	errCount        ProtocolError = "invalid multibulk length"
	errLength       ProtocolError = "invalid bulk length"
	errTerminator   ProtocolError = "expected CRLF after a bulk string"
	errManyArgs     ProtocolError = "invalid multibulk length: over the proxy's arguments limit"
	errLongArg      ProtocolError = "invalid bulk length: over the proxy's value_size limit"
	errLongRequest  ProtocolError = "too big request: over the proxy's client_buffer limit"
	errLongLine     ProtocolError = "too big inline request"
	errQuotes       ProtocolError = "unbalanced quotes in request"
	errStrangerArgs ProtocolError = "unauthenticated multibulk length"
	errStrangerArg  ProtocolError = "unauthenticated bulk length"
)

// Limits bound one request.
type Limits struct {
	Arguments, ValueSize, LineLength, RequestSize int

	unauthenticated bool
}

// Unauthenticated is what Redis allows a client that has yet to log in.
var Unauthenticated = Limits{Arguments: 10, ValueSize: 16 << 10, LineLength: 16 << 10, RequestSize: 64 << 10, unauthenticated: true}

var unlimited = Limits{Arguments: math.MaxInt, ValueSize: math.MaxInt, RequestSize: math.MaxInt}

func (l *Limits) tooMany() error {
	if l.unauthenticated {
		return errStrangerArgs
	}
	return errManyArgs
}

func (l *Limits) tooLong() error {
	if l.unauthenticated {
		return errStrangerArg
	}
	return errLongArg
}

// Parser remembers how much of one client's unfinished request is checked.
// The zero value is ready.
type Parser struct {
	checked int // bytes
	missing int // arguments that start at or after checked
}

// Resuming reports whether the parser is in the middle of a request.
func (p *Parser) Resuming() bool { return p.checked != 0 }

// Array parses the request at the start of in, whose first byte is '*', and
// appends its arguments to args; they point into in. n is 0 if the request is
// incomplete, and the next call must then have the same bytes and more. An
// empty array is a request with no arguments.
func (p *Parser) Array(in []byte, args [][]byte, limits *Limits) (_ [][]byte, n int, err error) {
	pos, missing := p.checked, p.missing
	resumed := pos != 0
	if !resumed {
		if len(in) >= 4 && in[1]-'0' <= 9 && in[2] == '\r' && in[3] == '\n' {
			missing, pos = int(in[1]-'0'), 4
		} else if missing, pos = header(in, 1); pos == incomplete {
			return args, 0, nil
		} else if pos == malformed {
			return args, 0, errCount
		}
		if missing > limits.Arguments {
			return args, 0, limits.tooMany()
		}
	}
	for ; missing > 0 && pos < len(in); missing-- {
		if in[pos] != '$' {
			return args, 0, ProtocolError("expected '$', got '" + string(in[pos:pos+1]) + "'")
		}
		var size, start int
		if h := in[pos:]; len(h) >= 4 && h[1]-'0' <= 9 && h[2] == '\r' && h[3] == '\n' {
			size, start = int(h[1]-'0'), pos+4
		} else if len(h) >= 5 && h[1]-'1' <= 8 && h[2]-'0' <= 9 && h[3] == '\r' && h[4] == '\n' {
			size, start = int((h[1]-'0')*10+h[2]-'0'), pos+5
		} else if size, start = header(in, pos+1); start == incomplete {
			break
		} else if start == malformed || size < 0 {
			return args, 0, errLength
		}
		end := start + size
		if size > limits.ValueSize {
			return args, 0, limits.tooLong()
		} else if end > limits.RequestSize {
			return args, 0, errLongRequest
		} else if end+2 > len(in) {
			break
		} else if in[end] != '\r' || in[end+1] != '\n' {
			return args, 0, errTerminator
		}
		if !resumed {
			args = append(args, in[start:end])
		}
		pos = end + 2
	}
	if missing > 0 {
		p.checked, p.missing = pos, missing
		return args, 0, nil
	}
	if resumed { // the input may have moved, so arguments are collected only now
		*p = Parser{}
		count, _ := header(in, 1)
		return p.Array(in, slices.Grow(args, count), limits)
	}
	return args, pos, nil
}

// Arguments appends to args the arguments of a frame known to be whole.
func Arguments(args [][]byte, frame []byte) [][]byte {
	args, _, _ = new(Parser).Array(frame, args, &unlimited)
	return args
}

// What header returns in place of a position.
const (
	incomplete = 0
	malformed  = -1
)

const maxDigits = 18 // cannot overflow

// header reads the number at in[i:] and its CRLF, and returns the position
// after them. Like Redis, it refuses a plus sign and leading zeros.
func header(in []byte, i int) (value, next int) {
	negative := i < len(in) && in[i] == '-'
	if negative {
		i++
	}
	first := i
	for ; i < len(in) && in[i]-'0' <= 9; i++ {
		if i-first == maxDigits {
			return 0, malformed
		}
		value = value*10 + int(in[i]-'0')
	}
	if i+1 >= len(in) {
		if i < len(in) && in[i] != '\r' {
			return 0, malformed
		}
		return 0, incomplete
	}
	if i == first || in[i] != '\r' || in[i+1] != '\n' || in[first] == '0' && (negative || i > first+1) {
		return 0, malformed
	}
	if negative {
		value = -value
	}
	return value, i + 2
}

// Integer parses an argument as Redis does, up to 18 digits.
func Integer(arg []byte) (value int, ok bool) {
	var line [maxDigits + 3]byte
	if len(arg) > maxDigits+1 {
		return 0, false
	}
	value, next := header(append(append(line[:0], arg...), '\r', '\n'), 0)
	return value, next == len(arg)+2
}

// Is reports whether Redis would take arg for word, which is in lower case. It ignores
// ASCII case, and all from a NUL on.
func Is(arg []byte, word string) bool {
	if len(arg) < len(word) || len(arg) > len(word) && arg[len(word)] != 0 {
		return false
	}
	for i, b := range arg[:len(word)] {
		if Lower(b) != word[i] {
			return false
		}
	}
	return true
}

// Lower returns an ASCII letter in lower case, and any other byte as it is.
func Lower(b byte) byte {
	if b-'A' <= 'Z'-'A' {
		b += 'a' - 'A'
	}
	return b
}
