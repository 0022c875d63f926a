package memcached

import (
	"bytes"
	"math"

	"ringproxy/proxy/internal/wire"
)

// maxWords is the most words in any line but a retrieval, as in memcached.
const maxWords = 19

// split returns the words of a line: all of them, or one more than maxWords.
func (k *codec) split(line []byte) [][]byte {
	words := k.words[:0]
	for word, rest := nextWord(line); len(word) > 0 && len(words) <= maxWords; word, rest = nextWord(rest) {
		words = append(words, word)
	}
	return words
}

// noreply returns the shape of a classic write with these words.
func noreply(words [][]byte) wire.Shape {
	if string(words[len(words)-1]) == "noreply" {
		return shapeStatus | quiet
	}
	return shapeStatus
}

// textCommand reads a command and returns its size, or 0 if its value has yet
// to arrive.
func (s *session) textCommand(r request, c *wire.Command) int {
	name, _ := nextWord(r.line)
	if retrievals(name) {
		s.retrieval(r, c)
		return r.size
	}
	words := s.split(r.line)
	switch string(name) {
	case "set", "add", "replace", "append", "prepend", "cas":
		return s.storage(r, words, c)
	case "ms":
		return s.metaSet(r, words, c)
	case "mg", "md", "ma", "me":
		s.meta(words, c)
	case "mn":
		s.answer(c, 0, "MN\r\n")
	case "delete":
		s.delete(words, c)
	case "incr", "decr", "touch":
		s.update(words, c)
	case "flush_all":
		s.flushAll(words, c)
	case "stats":
		s.textStats(words, c)
	case "verbosity":
		s.verbosity(words, c)
	case "version":
		s.answer(c, 0, "VERSION "+version+crlf)
	case "quit":
		s.hangUp(c, "")
	default:
		if _, last := cutLastWord(r.line); hasPrefix(last, "HTTP/") {
			s.hangUp(c, "") // or the body of a browser's request would run as commands
		} else {
			s.answer(c, 0, replyError)
		}
	}
	return r.size
}

// storage reads: NAME KEY FLAGS EXPIRY LENGTH [TOKEN] [noreply], and a value.
func (s *session) storage(r request, words [][]byte, c *wire.Command) int {
	isCAS, count := string(words[0]) == "cas", 5
	if isCAS {
		count++
	}
	if len(words) != count && len(words) != count+1 {
		s.answer(c, 0, replyError)
		return r.size
	}
	shape := noreply(words)
	length, ok := parseLength(words[4])
	if !ok {
		s.answer(c, shape, replyBadLine)
		return r.size
	}
	key, ok := s.textKey(words[1])
	if !ok || !isUint(words[2], math.MaxUint32) || !isExpiry(words[3]) || isCAS && !isUint(words[5], math.MaxUint64) {
		// memcached would go on to run the value as commands.
		s.answer(c, shape, replyBadLine)
		s.discard = length + len(crlf)
		return r.size
	}
	if !s.mayUse(writing, words[1]) {
		s.deny(c, shape, writing)
		s.discard = length + len(crlf)
		return r.size
	}
	if length > s.env.Limits.ValueSize {
		s.refuseValue(c, key, string(words[0]) == "set", shape)
		s.discard = length + len(crlf)
		return r.size
	}
	value := s.value(r, length)
	if value == nil {
		return 0
	}
	words[1], c.Write = key, true
	words[2], words[3], words[4] = plainForm(words[2]), plainForm(words[3]), plainForm(words[4])
	switch {
	case !terminated(value):
		s.answer(c, shape, replyBadChunk)
	case isCAS:
		s.forwardLate(c, key, append(words[:count], value), shape)
	default:
		s.forward(c, key, append(appendLine(s.newFrame(len(value)), words[:count]), value...), shape)
	}
	return r.size + len(value)
}

// refuseValue answers a write that is over the limit. As in memcached, a
// refused set deletes the value that it was meant to replace.
func (s *session) refuseValue(c *wire.Command, key []byte, isSet bool, shape wire.Shape) {
	if !isSet {
		s.answer(c, shape, replyTooLarge)
		return
	}
	s.forwardDelete(c, key, shape|oversized)
}

func (s *session) forwardDelete(c *wire.Command, key []byte, shape wire.Shape) {
	frame := appendWords(append(s.newFrame(0), "delete"...), key)
	if string(key) == "noreply" {
		frame = append(frame, " 0"...) // from 1.6.40 on, a last word of noreply is also the option
	}
	s.forward(c, key, append(frame, crlf...), shape)
	c.Write = true
}

func appendLine(dst []byte, words [][]byte) []byte {
	return append(appendWords(append(dst, words[0]...), words[1:]...), crlf...)
}

// appendCompareAndSwap appends a cas command from its six words and its value.
func appendCompareAndSwap(dst []byte, c *wire.Command, o offset) []byte {
	token, value := c.Args[5], c.Args[6]
	dst = appendWords(append(dst, "cas"...), c.Args[1:5]...)
	dst = o.appendCAS(append(dst, ' '), token)
	return append(append(dst, crlf...), value...)
}

// delete reads: delete KEY [0] [noreply].
func (s *session) delete(words [][]byte, c *wire.Command) {
	if len(words) < 2 || len(words) > 4 {
		s.answer(c, 0, replyError)
		return
	}
	shape, options := shapeStatus, words[2:]
	if len(options) > 0 {
		if shape = noreply(options); shape&quiet != 0 {
			options = options[:len(options)-1]
		}
	}
	if len(options) > 1 || len(options) == 1 && !bytes.Equal(options[0], []byte("0")) {
		s.answer(c, shape, "CLIENT_ERROR bad command line format.  Usage: delete <key> [noreply]\r\n")
		return
	}
	switch key, ok := s.textKey(words[1]); {
	case !ok:
		s.answer(c, shape, replyBadLine)
	case !s.mayUse(writing, words[1]):
		s.deny(c, shape, writing)
	default:
		s.forwardDelete(c, key, shape)
	}
}

// update reads: incr|decr KEY DELTA [noreply], or touch KEY EXPIRY [noreply].
func (s *session) update(words [][]byte, c *wire.Command) {
	if len(words) != 3 && len(words) != 4 {
		s.answer(c, 0, replyError)
		return
	}
	switch shape, isTouch := noreply(words), string(words[0]) == "touch"; {
	case isTouch && !isExpiry(words[2]):
		s.answer(c, shape, replyBadExpiry)
	case !isTouch && !isUint(words[2], math.MaxUint64):
		s.answer(c, shape, "CLIENT_ERROR invalid numeric delta argument\r\n")
	case isTouch:
		s.write(c, words[:3], shape, writing)
	default:
		s.write(c, words[:3], shape, counting)
	}
}

// write forwards a line of a command, a key and a valid number.
func (s *session) write(c *wire.Command, words [][]byte, shape wire.Shape, a action) {
	key, ok := s.textKey(words[1])
	if !ok {
		s.answer(c, shape, replyBadLine)
		return
	}
	if !s.mayUse(a, words[1]) {
		s.deny(c, shape, a)
		return
	}
	words[1], words[2], c.Write = key, plainForm(words[2]), true
	s.forward(c, key, appendLine(s.newFrame(0), words), shape)
}

// verbosity is acknowledged and goes no further: a client of the pool may not
// reconfigure its nodes.
func (s *session) verbosity(words [][]byte, c *wire.Command) {
	switch {
	case len(words) != 2 && len(words) != 3:
		s.answer(c, 0, replyError)
	case !isUint(words[1], math.MaxUint32):
		s.answer(c, noreply(words), replyBadLine)
	default:
		s.answer(c, noreply(words), replyOK)
	}
}
