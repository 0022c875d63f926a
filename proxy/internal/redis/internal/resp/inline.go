package resp

import (
	"bytes"
	"encoding/hex"
	"strings"

	"github.com/tidwall/redcon"
)

// Inline parses a request typed as a line of words, and appends it to dst as
// an array, the only form that nodes are sent. n is as in Array.
func (p *Parser) Inline(dst, in []byte, limits *Limits) (frame []byte, n int, err error) {
	end := bytes.IndexByte(in[p.checked:], '\n')
	if end < 0 {
		if p.checked = len(in); len(in) > limits.LineLength+1 {
			return dst, 0, errLongLine
		}
		return dst, 0, nil
	}
	end += p.checked
	p.checked = 0
	line := bytes.TrimSuffix(in[:end], []byte("\r"))
	if len(line) > limits.LineLength {
		return dst, 0, errLongLine
	}

	start, count := len(dst), 0
	var wordSpace, headSpace [64]byte
	word := wordSpace[:0]
	for {
		if line = bytes.TrimLeft(line, blanks); len(line) == 0 {
			break
		}
		var ok bool
		if word, line, ok = cutWord(word[:0], line); !ok {
			return dst, 0, errQuotes
		}
		if count++; count > limits.Arguments {
			return dst, 0, limits.tooMany()
		} else if len(word) > limits.ValueSize {
			return dst, 0, limits.tooLong()
		}
		dst = redcon.AppendBulk(dst, word)
	}
	head := redcon.AppendArray(headSpace[:0], count)
	dst = append(dst, head...)
	copy(dst[start+len(head):], dst[start:])
	copy(dst[start:], head)
	return dst, end + 1, nil
}

const blanks = " \t\r\n\v\f"

// cutWord appends the first word of line to dst, without its quoting. A quote
// may open anywhere in a word, and must close at its end.
func cutWord(dst, line []byte) (word, rest []byte, ok bool) {
	for i, b := range line {
		switch b {
		case ' ', '\t', '\r':
			return append(dst, line[:i]...), line[i:], true
		case '"', '\'':
			return cutQuoted(append(dst, line[:i]...), line[i+1:], b)
		}
	}
	return append(dst, line...), nil, true
}

func cutQuoted(dst, line []byte, quote byte) (word, rest []byte, ok bool) {
	for len(line) > 0 {
		b, size := line[0], 1
		switch {
		case b == quote:
			return dst, line[1:], len(line) == 1 || strings.IndexByte(blanks, line[1]) >= 0
		case b == '\\' && len(line) > 1 && (quote == '"' || line[1] == '\''):
			b, size = unescape(line)
		}
		dst, line = append(dst, b), line[size:]
	}
	return dst, nil, false
}

// unescape decodes the backslash sequence at the start of s.
func unescape(s []byte) (b byte, size int) {
	if s[1] == 'x' && len(s) >= 4 {
		var decoded [1]byte
		if _, err := hex.Decode(decoded[:], s[2:4]); err == nil {
			return decoded[0], 4
		}
	}
	if i := strings.IndexByte("nrtba", s[1]); i >= 0 {
		return "\n\r\t\b\a"[i], 2
	}
	return s[1], 2
}
