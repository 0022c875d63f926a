package memcached

import (
	"bytes"

	"ringproxy/proxy/internal/wire"
)

const valuePrefix = "VALUE "

// hit is one VALUE block of a reply that a scanner has accepted.
type hit struct {
	line []byte // up to the end of the length
	cas  []byte // nil unless the shape has tokens
	data []byte // with its CRLF
}

// splitValueLine takes the length and any CAS value from the end of a VALUE line.
func splitValueLine(line []byte, shape wire.Shape) (front, cas []byte, length int, ok bool) {
	if shape&tokens != 0 {
		line, cas = cutLastWord(line)
	}
	const mostDigits = 10
	at := len(line) - 1
	for unit := 1; at > len(valuePrefix) && at >= len(line)-mostDigits && line[at]-'0' <= 9; at, unit = at-1, unit*10 {
		length += unit * int(line[at]-'0')
	}
	return line, cas, length, at > len(valuePrefix) && at < len(line)-1 && line[at] == ' '
}

// cutHit splits off the VALUE block that starts a reply.
func cutHit(reply []byte, shape wire.Shape) (h hit, rest []byte) {
	line, rest := cutLine(reply)
	line, cas, length, _ := splitValueLine(line, shape)
	size := length + len(crlf)
	return hit{line, cas, rest[:size]}, rest[size:]
}

// appendTo appends the block with a client's token for the CAS value.
func (h *hit) appendTo(dst []byte, o offset) []byte {
	dst = append(dst, h.line...)
	if h.cas != nil {
		dst = o.appendToken(append(dst, ' '), h.cas)
	}
	return append(append(dst, crlf...), h.data...)
}

// appendValues appends one server's reply to a retrieval.
func appendValues(dst []byte, shape wire.Shape, reply []byte, o offset) []byte {
	for hasPrefix(reply, valuePrefix) {
		var h hit
		h, reply = cutHit(reply, shape)
		dst = h.appendTo(dst, o)
	}
	return append(dst, reply...)
}

// AppendSlice appends the hits of several servers in the order that the
// client named the keys. A server answers in the order that it was asked, so a
// key's hit, if it has one, is the next block of its part.
func (k *codec) AppendSlice(dst []byte, t *wire.Ticket, s wire.Slice) (_ []byte, ended bool) {
	m := s.Merge
	for i := range m.Parts {
		if err := m.Parts[i].Err; err != nil && !wire.Missable(k.env.Routes.Pool, err) {
			return appendError(dst, err), true
		}
	}
	start, names := len(dst), t.Memo
	if t.Shape&renamed != 0 {
		for range s.Before {
			_, names = nextWord(names)
		}
	}
	for i, key := range m.Keys {
		name := key
		if t.Shape&renamed != 0 {
			name, names = nextWord(names)
		}
		part := &m.Parts[m.PartOf[i]]
		if part.Reply = skipEnds(part.Reply); part.Err != nil || !startsWithHit(part.Reply, key) {
			continue
		}
		var h hit
		h, part.Reply = cutHit(part.Reply, t.Shape)
		if len(name) != len(key) {
			dst = append(append(dst, valuePrefix...), name...)
			h.line = h.line[len(valuePrefix)+len(key):]
		}
		var o offset
		if h.cas != nil {
			o = offsetOf(part.Server)
		}
		dst = h.appendTo(dst, o)
	}
	for i := range m.Parts {
		if rest := skipEnds(m.Parts[i].Reply); hasPrefix(rest, "SERVER_ERROR") || hasPrefix(rest, replyError) {
			line, _ := cutLine(rest)
			return append(append(dst[:start], line...), crlf...), true
		}
	}
	if s.After > 0 {
		return dst, false
	}
	return append(dst, replyEnd...), true
}

func skipEnds(reply []byte) []byte {
	for hasPrefix(reply, replyEnd) {
		reply = reply[len(replyEnd):]
	}
	return reply
}

func startsWithHit(reply, key []byte) bool {
	end := len(valuePrefix) + len(key)
	return len(reply) > end && reply[end] == ' ' && hasPrefix(reply, valuePrefix) && bytes.Equal(reply[len(valuePrefix):end], key)
}
