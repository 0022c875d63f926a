package memcached

import (
	"bytes"
	"encoding/base64"
	"math"
	"slices"

	"ringproxy/proxy/internal/wire"
)

// maxOpaque is the longest O flag, with its letter.
const maxOpaque = 32

const (
	replyBadToken = "CLIENT_ERROR bad token in command line format\r\n"
	replyBadKey   = "CLIENT_ERROR error decoding key\r\n"
	replyOpaque   = "CLIENT_ERROR opaque token too long\r\n"
)

// metaRequest is a meta command whose line is valid.
type metaRequest struct {
	key   []byte // as the node stores it
	shape wire.Shape
	// words make the node's line: without q, and with a long key hashed.
	words [][]byte
	// name is the client's own word for the key.
	name []byte
	// clientKey is that word decoded, and not hashed.
	clientKey []byte
	flags     flagSet
}

// flagSet holds the letters of a command's flags.
type flagSet [2]uint64

func (f *flagSet) add(letter byte) { f[letter>>6&1] |= 1 << (letter & 63) }

func (f *flagSet) has(letter byte) bool { return f[letter>>6&1]&(1<<(letter&63)) != 0 }

// meta reads: mg|md|ma|me KEY FLAG...
func (s *session) meta(words [][]byte, c *wire.Command) {
	m, refusal := s.readMeta(words, 2)
	if refusal != "" {
		s.answer(c, 0, refusal)
		return
	}
	// memcached repeats a key as it is, unless ms stored the item in base64. So a
	// line feed in it would end the reply early, and the rest would pass for the next.
	hasLineFeed := m.flags.has('b') && bytes.IndexByte(m.key, '\n') >= 0
	switch command := words[0][1]; {
	case command == 'e' && hasLineFeed:
		s.answer(c, 0, "CLIENT_ERROR me cannot report a key that has a line feed\r\n")
		return
	case command == 'e' && m.flags.has('b'):
		m.words = append(m.words, m.words[2]) // from 1.6.40 on, me overlooks a b that ends its line
	case command == 'g' && hasLineFeed && m.flags.has('k'):
		m.shape |= renamed | keyWithheld
	}
	s.forwardMeta(c, &m, nil)
}

// metaSet reads: ms KEY LENGTH FLAG..., and a value.
func (s *session) metaSet(r request, words [][]byte, c *wire.Command) int {
	length, sized := 0, false
	if len(words) > 2 {
		length, sized = parseLength(words[2])
	}
	if !sized && len(words) > 1 {
		s.answer(c, 0, replyBadLine)
		return r.size
	}
	if sized {
		words[2] = plainForm(words[2])
	}
	m, refusal := s.readMeta(words, 3)
	switch {
	case refusal != "":
		s.answer(c, 0, refusal)
	case length > s.env.Limits.ValueSize:
		// In every mode, memcached deletes the key of an ms that it refuses.
		frame := appendWords(append(s.newFrame(0), "md"...), m.words[1])
		if m.flags.has('b') {
			frame = append(frame, " b"...)
		}
		s.forward(c, m.key, append(frame, crlf...), shapeMeta|oversized)
		c.Write = true
	default:
		value := s.value(r, length)
		if value == nil {
			return 0
		}
		if terminated(value) {
			s.forwardMeta(c, &m, value)
		} else {
			s.answer(c, 0, replyBadChunk)
		}
		return r.size + len(value)
	}
	if sized {
		s.discard = length + len(crlf)
	}
	return r.size
}

// readMeta checks a line whose flags start at words[first].
func (s *session) readMeta(words [][]byte, first int) (m metaRequest, refusal string) {
	command := words[0][1]
	switch {
	case len(words) < 2 && command == 'e':
		return m, replyBadLine
	case len(words) < 2:
		return m, replyError
	case len(words) > maxWords && command == 'g':
		return m, "CLIENT_ERROR options flags are too long\r\n"
	case len(words) > maxWords:
		return m, "CLIENT_ERROR options flags too long\r\n"
	case command == 'e': // its one flag is b, and it ignores the rest
		words = words[:min(len(words), 3)]
		if len(words) == 3 && string(words[2]) != "b" {
			words = words[:2]
		}
	}
	m.name, m.words = words[1], append(s.args[:0], words[:first]...)
	if refusal = m.readFlags(words[first:]); refusal == "" {
		refusal = s.readMetaKey(&m)
	}
	// md and ma have one wording for most faults.
	if (command == 'd' || command == 'a') && refusal != "" && refusal != replyOpaque && len(m.name) <= maxKey {
		refusal = "CLIENT_ERROR invalid or duplicate flag\r\n"
	}
	if a := m.action(command); refusal == "" && !s.mayUse(a, m.clientKey) {
		refusal = s.deniedLine(a)
	}
	return m, refusal
}

// action returns what the command does. An mg that writes and asks for nothing of the item is a touch.
func (m *metaRequest) action(command byte) action {
	has := m.flags.has
	switch {
	case command == 'a':
		return counting
	case command == 's' || command == 'd':
		return writing
	case !has('T') && !has('N') && !has('R'):
		return reading
	case has('v') || has('f') || has('c') || has('s') || has('t') || has('h') || has('l'):
		return reading | writing
	}
	return writing
}

func (m *metaRequest) readFlags(flags [][]byte) (refusal string) {
	for _, flag := range flags {
		letter := flag[0]
		if letter >= 127 || m.flags.has(letter) {
			return "CLIENT_ERROR duplicate flag\r\n"
		}
		if refusal = checkFlag(flag); refusal != "" {
			return refusal
		}
		m.flags.add(letter)
		switch letter {
		case 'q':
			m.shape |= quiet
		case 'P', 'L': // hints for proxies, of any length, which servers ignore
		case 'N', 'T', 'R', 'F', 'J', 'D':
			if number := plainForm(flag[1:]); !bytes.Equal(number, flag[1:]) {
				flag = append([]byte{letter}, number...)
			}
			m.words = append(m.words, flag)
		case 'O', 'M', 'C', 'E': // appendMeta writes the numbers of the last two anew
			m.words = append(m.words, flag)
		default: // the rest take no argument, and servers ignore one
			m.words = append(m.words, flag[:1])
		}
	}
	return ""
}

// checkFlag knows E and x, which only newer servers take, so that those decide.
func checkFlag(flag []byte) (refusal string) {
	argument, valid := flag[1:], true
	switch flag[0] {
	case 'b', 'c', 'f', 'h', 'k', 'l', 'q', 's', 't', 'u', 'v', 'x', 'I', 'L', 'P':
	case 'N', 'R', 'T':
		valid, refusal = isExpiry(argument), replyBadToken
	case 'C', 'E':
		valid, refusal = isUint(argument, math.MaxUint64), replyBadToken
	case 'F':
		valid, refusal = isUint(argument, math.MaxUint32), replyBadLine
	case 'J':
		valid, refusal = isUint(argument, math.MaxUint64), "CLIENT_ERROR invalid numeric initial value\r\n"
	case 'D':
		valid, refusal = isUint(argument, math.MaxUint64), "CLIENT_ERROR invalid numeric delta value\r\n"
	case 'M':
		valid, refusal = len(argument) == 1 && argument[0] != 0, "CLIENT_ERROR incorrect length for M token\r\n"
	case 'O':
		if slices.Contains(argument, 0) {
			return replyBadLine
		}
		valid, refusal = len(flag) <= maxOpaque, replyOpaque
	default:
		valid, refusal = false, "CLIENT_ERROR invalid flag\r\n"
	}
	if valid {
		return ""
	}
	return refusal
}

// readMetaKey finds the key that the node will store, and its word for it.
func (s *session) readMetaKey(m *metaRequest) (refusal string) {
	var ok bool
	if !m.flags.has('b') {
		m.key, ok = s.textKey(m.name)
		m.words[1], m.clientKey = m.key, m.name
	} else {
		decoded, err := base64.StdEncoding.AppendDecode(s.decoded[:0], m.name)
		if s.decoded = decoded; len(m.name) <= maxKey && (err != nil || len(decoded) == 0) {
			return replyBadKey
		}
		if m.key, ok = s.nodeKey(decoded); len(m.key) != len(decoded) {
			m.words[1] = base64.StdEncoding.AppendEncode(nil, m.key)
		}
		ok, m.clientKey = ok && err == nil, decoded
	}
	if !ok || len(m.words[1]) > maxKey {
		return replyBadLine
	}
	if len(m.words[1]) != len(m.name) {
		m.shape |= renamed
	}
	return ""
}

func (s *session) forwardMeta(c *wire.Command, m *metaRequest, value []byte) {
	command, has := m.words[0][1], m.flags.has
	if command == 'g' {
		m.shape |= shapeMetaGet
		c.Lookup, c.Write = true, has('T') || has('N') || has('R')
	} else {
		m.shape |= shapeMeta
		c.Write = command != 'e'
	}
	if has('c') || command == 'e' {
		m.shape |= tokens
	}
	if command == 'g' && has('O') && s.nearCached(m.key) {
		c.Memo = s.hideOpaque(m)
	} else if m.shape&renamed != 0 || command == 'g' && s.env.Routes.Pool.FailedReadsMiss {
		c.Memo = s.echoes(m)
	}
	if m.shape&keyWithheld != 0 {
		c.Memo = withholdKey(m, c.Memo)
	}
	if args := append(m.words, value); has('C') || has('E') {
		s.forwardLate(c, m.key, args, m.shape)
	} else {
		s.forward(c, m.key, appendMeta(s.newFrame(len(value)), args, 0), m.shape)
	}
}

// appendMeta appends a meta command from its words, which end with its value
// or nil.
func appendMeta(dst []byte, args [][]byte, o offset) []byte {
	words, value := args[:len(args)-1], args[len(args)-1]
	dst = appendWords(append(dst, words[0]...), words[1])
	for _, word := range words[2:] {
		if word[0] == 'C' || word[0] == 'E' {
			dst = o.appendCAS(append(dst, ' ', word[0]), word[1:])
		} else {
			dst = appendWords(dst, word)
		}
	}
	return append(append(dst, crlf...), value...)
}
