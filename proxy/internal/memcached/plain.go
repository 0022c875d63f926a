package memcached

import (
	"encoding/binary"
	"math/bits"

	"ringproxy/proxy/internal/wire"
)

// maxPlainDigits keeps a number within 32 bits without a check.
const maxPlainDigits = 9

// nextPlain is a short cut for most traffic: a get or gets of one key, or a set,
// that has arrived whole and is written as clients write it. It returns 0 for
// anything else, which nextLine then reads to the same effect.
func (s *session) nextPlain(in []byte, c *wire.Command) int {
	if len(in) < len("get k\r\n") {
		return 0
	}
	switch string(in[:4]) {
	case "get ":
		return s.plainGet(in, len("get "), shapeValues, c)
	case "gets":
		if in[4] == ' ' {
			return s.plainGet(in, len("gets "), shapeValues|tokens, c)
		}
	case "set ":
		return s.plainSet(in, c)
	}
	return 0
}

func (s *session) plainGet(in []byte, start int, shape wire.Shape, c *wire.Command) int {
	end := plainKeyEnd(in, start)
	if end == 0 || !hasPrefix(in[end:], crlf) {
		return 0
	}
	size := end + len(crlf)
	s.forward(c, in[start:end], in[:size], shape)
	c.Lookup = true
	return size
}

func (s *session) plainSet(in []byte, c *wire.Command) int {
	const start = len("set ")
	end := plainKeyEnd(in, start)
	if end == 0 {
		return 0
	}
	at, length := end, 0
	for range 3 { // flags, expiry and length
		if length, at = plainNumber(in, at); at == 0 {
			return 0
		}
	}
	lineEnd := at
	if hasPrefix(in[at:], " noreply") {
		lineEnd += len(" noreply")
	}
	size := lineEnd + len(crlf) + length + len(crlf)
	if size > len(in) || length > s.env.Limits.ValueSize || lineEnd >= s.env.Limits.LineLength ||
		!hasPrefix(in[lineEnd:], crlf) || !terminated(in[:size]) {
		return 0
	}
	frame, shape := in[:size], shapeStatus
	if lineEnd != at {
		frame, shape = append(append(s.newFrame(length), in[:at]...), in[lineEnd:size]...), shape|quiet
	}
	s.forward(c, in[start:end], frame, shape)
	c.Write = true
	return size
}

// plainKeyEnd returns the index of the first space or control character after
// start, or 0 unless that ends a key of a legal length.
func plainKeyEnd(in []byte, start int) int {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	in = in[:min(len(in), start+maxKey+1)]
	end := start
	for ; end+8 <= len(in); end += 8 {
		// Eight bytes at a time: the first that is below '!' gets its high bit set.
		word := binary.LittleEndian.Uint64(in[end:])
		if low := (word - '!'*ones) &^ word & highBits; low != 0 {
			end += bits.TrailingZeros64(low) / 8
			break
		}
	}
	for end < len(in) && in[end] > ' ' {
		end++
	}
	if end == start || end == len(in) {
		return 0
	}
	return end
}

// plainNumber reads a space and a short number at in[at:]. It returns where
// they end, or 0 if they are not there.
func plainNumber(in []byte, at int) (n, end int) {
	if at >= len(in) || in[at] != ' ' {
		return 0, 0
	}
	start := at + 1
	for end = start; end < len(in) && end-start < maxPlainDigits && in[end]-'0' <= 9; end++ {
		n = n*10 + int(in[end]-'0')
	}
	if end == start {
		return 0, 0
	}
	return n, end
}
