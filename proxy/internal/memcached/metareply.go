package memcached

import (
	"bytes"
	"slices"

	"ringproxy/proxy/internal/wire"
)

// echoes returns the memo of a meta command: the client's word for the key, in
// the form of a k flag, then CRLF, then the flags that a miss repeats.
func (s *session) echoes(m *metaRequest) []byte {
	memo := append(append(s.memo[:0], 'k'), m.name...)
	if m.flags.has('b') {
		memo = append(memo, " b"...)
	}
	keyFlag := len(memo)
	memo = append(memo, crlf...)
	for _, word := range m.words[2:] {
		switch word[0] {
		case 'O':
			memo = appendWords(memo, word)
		case 'k':
			memo = appendWords(memo, memo[:keyFlag])
		}
	}
	s.memo = memo
	return memo
}

// withholdKey takes the k flag out of an mg. It adds a line to the memo: the
// letters of the flags that came before.
func withholdKey(m *metaRequest, memo []byte) []byte {
	at := 2 + slices.IndexFunc(m.words[2:], func(flag []byte) bool { return flag[0] == 'k' })
	memo = append(memo, crlf...)
	for _, flag := range m.words[2:at] {
		memo = append(memo, flag[0])
	}
	m.words = slices.Delete(m.words, at, at+1)
	return memo
}

// splitMemo returns the lines of a meta command's memo.
func splitMemo(memo []byte) (keyFlag, echoed, beforeKey []byte) {
	keyFlag, rest := cutLine(memo)
	echoed, beforeKey = cutLine(rest)
	return keyFlag, echoed, beforeKey
}

// appendMetaMiss appends the reply of a node that does not have an mg's key.
func appendMetaMiss(dst []byte, t *wire.Ticket) []byte {
	if t.Shape&quiet != 0 {
		return dst
	}
	_, flags, _ := splitMemo(t.Memo)
	return append(append(append(dst, "EN"...), flags...), crlf...)
}

// appendMetaReply appends a node's reply to a meta command, unless q hides it,
// with the client's own key and tokens.
func appendMetaReply(dst []byte, t *wire.Ticket, reply []byte, o offset) []byte {
	line, value := cutLine(reply)
	code, flags := nextWord(line)
	if t.Shape&quiet != 0 && hidden(code, t.Shape) {
		return dst
	}
	if t.Shape&(tokens|renamed) == 0 || len(code) != 2 { // errors have longer names
		return append(dst, reply...)
	}
	if dst = append(dst, code...); string(code) == "ME" {
		return appendDebugReply(dst, t, flags, o)
	}
	keyFlag, _, beforeKey := splitMemo(t.Memo)
	keyDue := t.Shape&keyWithheld != 0
	for flag, rest := nextWord(flags); len(flag) > 0; flag, rest = nextWord(rest) {
		// The length after VA is no flag.
		if keyDue && flag[0] > '9' && bytes.IndexByte(beforeKey, flag[0]) < 0 {
			dst, keyDue = appendWords(dst, keyFlag), false
		}
		switch {
		case flag[0] == 'c':
			dst = o.appendToken(append(dst, " c"...), flag[1:])
		case flag[0] == 'k' && t.Shape&renamed != 0:
			dst = appendWords(dst, keyFlag)
		case flag[0] == 'O' && t.Shape&renamed != 0:
			dst = appendWords(dst, ownOpaque(t.Memo, flag))
		case flag[0] == 'b' && t.Shape&renamed != 0: // keyFlag has it where it is due
		default:
			dst = appendWords(dst, flag)
		}
	}
	if keyDue {
		dst = appendWords(dst, keyFlag)
	}
	return append(append(dst, crlf...), value...)
}

// hidden reports whether q hides a reply: a miss of mg, or a success of the others.
func hidden(code []byte, shape wire.Shape) bool {
	if shape&kindBits == shapeMetaGet {
		return string(code) == "EN"
	}
	return string(code) == "HD" || string(code) == "OK" || string(code) == "VA"
}

// appendDebugReply appends what follows ME: a key, then NAME=VALUE pairs.
func appendDebugReply(dst []byte, t *wire.Ticket, words []byte, o offset) []byte {
	key, pairs := nextWord(words)
	if t.Shape&renamed != 0 {
		keyFlag, _ := cutLine(t.Memo)
		key, _ = nextWord(keyFlag[1:])
	}
	dst = appendWords(dst, key)
	for pair, rest := nextWord(pairs); len(pair) > 0; pair, rest = nextWord(rest) {
		if hasPrefix(pair, "cas=") {
			dst = o.appendToken(append(dst, " cas="...), pair[len("cas="):])
		} else {
			dst = appendWords(dst, pair)
		}
	}
	return append(dst, crlf...)
}
