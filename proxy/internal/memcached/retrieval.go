package memcached

import (
	"bytes"

	"ringproxy/proxy/internal/wire"
)

// safeLine is the longest line that every memcached waits for. It closes the
// connection over a longer one that arrives in pieces, unless that starts with
// "get " or "gets ".
const safeLine = 1000

func retrievals(name []byte) bool {
	switch string(name) {
	case "get", "gets", "gat", "gats":
		return true
	}
	return false
}

func isRetrieval(shape wire.Shape) bool {
	return shape&kindBits == shapeValues || shape&kindBits == shapeFenced
}

// retrieval reads: get|gets KEY..., or gat|gats EXPIRY KEY...
func (s *session) retrieval(r request, c *wire.Command) {
	name, names := nextWord(r.line)
	head := append(s.args[:0], name)
	first, rest := nextWord(names)
	if len(first) == 0 {
		s.answer(c, 0, replyError)
		return
	}
	if name[len(name)-1] == 's' {
		c.Shape |= tokens
	}
	asSent := tidy(r)
	if name[1] == 'a' {
		if !isExpiry(first) {
			s.answer(c, 0, replyBadExpiry)
			return
		}
		expiry := plainForm(first)
		asSent = asSent && bytes.Equal(expiry, first)
		head, names, c.Write = append(head, expiry), rest, true
		if r.size > safeLine {
			c.Shape |= shapeFenced
		}
	}
	if refusal := s.readKeys(names, c); refusal != "" {
		s.answer(c, 0, refusal)
		return
	}
	c.Action, c.Args, c.Lookup, c.Rewrite = wire.Split, head, true, c.Shape&tokens != 0
	if c.Shape&renamed != 0 {
		c.Memo = names
	} else if c.Shape&kindBits == shapeValues && asSent {
		c.Frame = r.in[:r.size]
	}
}

// tidy reports whether a line can be forwarded as it is.
func tidy(r request) bool {
	return r.size == len(r.line)+len(crlf) && r.line[0] != ' ' && r.line[len(r.line)-1] != ' '
}

// readKeys fills in c.Keys, or returns the whole reply.
func (s *session) readKeys(names []byte, c *wire.Command) (reply string) {
	if bytes.IndexByte(names, 0) >= 0 {
		return replyBadLine
	}
	keys, a := s.keys[:0], reading
	if c.Write {
		a |= writing
	}
	for name, rest := nextWord(names); len(name) > 0; name, rest = nextWord(rest) {
		key, ok := s.nodeKey(name)
		if !ok {
			return replyBadLine
		}
		if !s.mayUse(a, name) {
			return s.deniedLine(a)
		}
		if len(keys) == s.env.Limits.Arguments {
			return "CLIENT_ERROR too many keys; ask for fewer at a time\r\n"
		}
		if len(key) != len(name) {
			c.Shape |= renamed
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return replyEnd
	}
	if cap(keys) <= keptKeys {
		s.keys = keys
	}
	c.Keys = keys
	return ""
}

// appendRetrieval appends one node's part of a retrieval. A fenced one goes as
// several safe lines, and a version command whose reply marks the end.
func appendRetrieval(dst []byte, c *wire.Command, keys []int32) []byte {
	fenced := c.Shape&kindBits == shapeFenced
	for len(keys) > 0 {
		start := len(dst)
		dst = appendWords(append(dst, c.Args[0]...), c.Args[1:]...)
		for len(keys) > 0 && (!fenced || len(dst)-start+maxKey < safeLine) {
			dst, keys = append(append(dst, ' '), c.Keys[keys[0]]...), keys[1:]
		}
		dst = append(dst, crlf...)
	}
	if fenced {
		dst = append(dst, textProbe...)
	}
	return dst
}
