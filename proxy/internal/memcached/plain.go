package memcached

import (
	"bytes"
	"encoding/binary"
	"math/bits"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// maxPlainDigits keeps a number within 32 bits without a check.
const maxPlainDigits = 9

// common is a request of the sort that makes up most traffic: a get or gets of one key,
// or a set, that has arrived whole and is written as clients write it.
type common struct {
	keyStart, keyEnd, size int
	shape                  wire.Shape
	verb                   wire.Verb
	// noreplyAt is where a set has its " noreply", if its shape is quiet.
	noreplyAt int
}

const noreplyWord = " noreply"

// read describes the request at the start of in. It reports false for any other sort,
// which nextLine then reads to the same effect.
func (r *common) read(in []byte, limits *router.Limits) bool {
	if len(in) < len("get k\r\n") {
		return false
	}
	switch string(in[:4]) {
	case "get ":
		r.verb = verbGet
		return r.readGet(in, len("get "), shapeValues)
	case "gets":
		r.verb = verbGets
		return in[4] == ' ' && r.readGet(in, len("gets "), shapeValues|tokens)
	case "set ":
		r.verb = verbSet
		return r.readSet(in, limits)
	}
	return false
}

func (r *common) action() action {
	if r.shape&kindBits == shapeStatus {
		return writing
	}
	return reading
}

func (r *common) readGet(in []byte, start int, shape wire.Shape) bool {
	end := plainKeyEnd(in, start)
	r.keyStart, r.keyEnd, r.size, r.shape = start, end, end+len(crlf), shape
	return end != 0 && hasPrefix(in[end:], crlf)
}

func (r *common) readSet(in []byte, limits *router.Limits) bool {
	r.keyStart, r.shape = len("set "), shapeStatus
	if r.keyEnd = plainKeyEnd(in, r.keyStart); r.keyEnd == 0 {
		return false
	}
	lineEnd, length := r.keyEnd, 0
	for range 3 { // flags, expiry and length
		if length, lineEnd = plainNumber(in, lineEnd); lineEnd == 0 {
			return false
		}
	}
	if hasPrefix(in[lineEnd:], noreplyWord) {
		r.noreplyAt, r.shape = lineEnd, shapeStatus|quiet
		lineEnd += len(noreplyWord)
	}
	r.size = lineEnd + len(crlf) + length + len(crlf)
	return r.size <= len(in) && length <= limits.ValueSize && lineEnd < limits.LineLength &&
		hasPrefix(in[lineEnd:], crlf) && terminated(in[:r.size])
}

// NextPlain takes the common requests and the meta commands whose replies need no change.
func (s *session) NextPlain(in []byte, run []wire.Plain) (n int, mode wire.ConnMode) {
	if s.dialect != textDialect || s.Locked() || s.mayLogIn || s.need+s.searched+s.discard > 0 {
		return 0, textMode
	}
	var r common
	for at := 0; n < len(run); n, at = n+1, at+r.size {
		p := &run[n]
		if r.read(in[at:], &s.env.Limits) {
			if !s.mayUse(r.action(), in[at+r.keyStart:at+r.keyEnd]) {
				break
			}
			p.Write, p.Lookup = r.shape == shapeStatus, r.shape == shapeValues
		} else if !s.readPlainMeta(in[at:], &r, p) {
			break
		}
		if r.shape&^kindBits != 0 || p.Write && s.env.Routes.Jitters {
			break
		}
		p.KeyStart, p.KeyEnd, p.End, p.Shape = uint32(at+r.keyStart), uint32(at+r.keyEnd), uint32(at+r.size), r.shape
		p.Verb, p.Sought = r.verb, 0
	}
	return n, textMode
}

// readPlainMeta reports whether in starts with a meta command that would be forwarded as
// it came. If so, it describes that in r, and says in p what it does.
func (s *session) readPlainMeta(in []byte, r *common, p *wire.Plain) bool {
	const keyStart = len("mg ")
	if len(in) <= keyStart || in[0] != 'm' || in[2] != ' ' {
		return false
	}
	trial, c := &s.trialSession, &s.trialCommand
	*trial, *c = session{codec: s.codec, dialect: textDialect, rights: s.rights}, wire.Command{}
	size := trial.nextLine(in, c)
	if size == 0 || c.Action != wire.Forward || c.Memo != nil || !bytes.Equal(c.Frame, in[:size]) || !bytes.HasPrefix(in[keyStart:], c.Keys[0]) {
		return false
	}
	r.keyStart, r.keyEnd, r.size, r.shape = keyStart, keyStart+len(c.Keys[0]), size, c.Shape
	r.verb, p.Write, p.Lookup = c.Verb, c.Write, c.Lookup
	return true
}

// nextCommon is Next for a common request. It returns 0 for any other.
func (s *session) nextCommon(in []byte, c *wire.Command) int {
	var r common
	if !r.read(in, &s.env.Limits) || !s.mayUse(r.action(), in[r.keyStart:r.keyEnd]) {
		return 0
	}
	frame := in[:r.size]
	if r.shape&quiet != 0 {
		frame = append(append(s.newFrame(r.size), in[:r.noreplyAt]...), in[r.noreplyAt+len(noreplyWord):r.size]...)
	}
	s.forward(c, in[r.keyStart:r.keyEnd], frame, r.shape)
	c.Write = r.shape&kindBits == shapeStatus
	c.Verb, c.Lookup = r.verb, !c.Write
	return r.size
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
