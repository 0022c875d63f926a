package resp

import (
	"bytes"

	"github.com/tidwall/redcon"
)

// The functions here read replies that a Scanner has passed. Given a value of
// another type than they expect, they return nothing.

// Cut returns the first value of in, and what follows it.
func Cut(in []byte) (value, rest []byte) {
	if len(in) > 0 && in[0] == '$' { // as most are
		if size, start := header(in, 1); start > 0 && size >= 0 && start+size+2 <= len(in) {
			return in[:start+size+2], in[start+size+2:]
		}
	}
	var s Scanner
	if n, done, _ := s.Scan(in); done {
		return in[:n], in[n:]
	}
	return nil, nil
}

// ShortBulk returns the size of the bulk string at the start of in, framing included, if
// it has under 10,000 bytes and is whole. For anything else it returns 0.
func ShortBulk(in []byte) int {
	if len(in) < 8 || in[0] != '$' {
		return 0
	}
	size, at := int(in[1]-'0'), 2
	if size > 9 {
		return 0
	}
	for ; at < 5 && in[at]-'0' <= 9 && size > 0; at++ {
		size = size*10 + int(in[at]-'0')
	}
	end := at + size + 2
	if end+2 > len(in) || string(in[at:at+2]) != "\r\n" || string(in[end:end+2]) != "\r\n" {
		return 0
	}
	return end + 2
}

// Values returns each of the values that follow one another in in.
func Values(in []byte) [][]byte { return AppendValues(nil, in) }

// AppendValues is Values for a caller that has room for them.
func AppendValues(values [][]byte, in []byte) [][]byte {
	for value, rest := Cut(in); value != nil; value, rest = Cut(rest) {
		values = append(values, value)
	}
	return values
}

// Open returns the length of an array, set or push, and its elements. The
// length is -1 for any other value.
func Open(value []byte) (count int, elements []byte) {
	if len(value) > 0 && (value[0] == '*' || value[0] == '~' || value[0] == '>') {
		if count, next := header(value, 1); next > 0 {
			return count, value[next:]
		}
	}
	return -1, nil
}

// Elements returns the values in an array, set or push.
func Elements(value []byte) [][]byte {
	_, elements := Open(value)
	return Values(elements)
}

// Text returns the content of a string, an error or an integer.
func Text(value []byte) []byte {
	if len(value) < len("+\r\n") {
		return nil
	}
	switch value[0] {
	case '+', '-', ':':
		return value[1 : len(value)-2]
	case '$', '=', '!':
		size, start := header(value, 1)
		if start <= 0 || size < 0 || start+size > len(value) {
			return nil
		} else if value[0] == '=' {
			return bytes.TrimPrefix(value[start:start+size], []byte("txt:"))
		}
		return value[start : start+size]
	}
	return nil
}

// Number returns the value of an integer, or of a string that holds one.
func Number(value []byte) (int, bool) { return Integer(Text(value)) }

// IsError reports whether a value is an error.
func IsError(value []byte) bool { return len(value) > 0 && (value[0] == '-' || value[0] == '!') }

// HasCode reports whether a value is an error whose text starts with code.
func HasCode(value []byte, code string) bool {
	return IsError(value) && bytes.HasPrefix(Text(value), []byte(code))
}

// IsNull reports whether a value is one of the three nulls.
func IsNull(value []byte) bool {
	return string(value) == "_\r\n" || string(value) == "$-1\r\n" || string(value) == "*-1\r\n"
}

// AppendRequest appends the frame of a command.
func AppendRequest(dst []byte, args ...[]byte) []byte {
	dst = redcon.AppendArray(dst, len(args))
	for _, arg := range args {
		dst = redcon.AppendBulk(dst, arg)
	}
	return dst
}

// Request returns the frame of a command.
func Request(words ...string) []byte {
	frame := redcon.AppendArray(nil, len(words))
	for _, word := range words {
		frame = redcon.AppendBulkString(frame, word)
	}
	return frame
}

// AppendBulk is redcon.AppendBulk, and faster for the lengths that keys have.
func AppendBulk(dst, text []byte) []byte {
	const framing = len("$10\r\n\r\n")
	if n, start := len(text), len(dst); n >= 10 && n < 100 && cap(dst)-start >= n+framing {
		dst = dst[:start+n+framing]
		bulk := dst[start:]
		bulk[0], bulk[1], bulk[2], bulk[3], bulk[4] = '$', '0'+byte(n/10), '0'+byte(n%10), '\r', '\n'
		bulk[n+5], bulk[n+6] = '\r', '\n'
		copy(bulk[5:], text)
		return dst
	}
	return redcon.AppendBulk(dst, text)
}
