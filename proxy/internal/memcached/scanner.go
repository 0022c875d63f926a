package memcached

import (
	"bytes"
	"errors"
	"fmt"

	releases "ringproxy/internal/protocol"
	"ringproxy/proxy/internal/wire"
)

// maxReplyLine is far above any line that memcached writes.
const maxReplyLine = 8 << 10

var errOutOfStep = errors.New("unexpected reply from memcached")

// textScanner finds the ends of text and meta replies. It accepts only what
// can answer the request, so that a link that has slipped is closed before one
// client gets another's reply.
type textScanner struct {
	left int  // bytes still to come of a value and its CRLF
	last bool // the reply ends with that value

	found   int // since the last Outcome
	refused bool

	release releases.Release // 0 until the server has told
}

func (s *textScanner) Owed() int { return s.left }

func (s *textScanner) Outcome(keys int) (missing int, refused bool) {
	missing, refused = max(keys-s.found, 0), s.refused
	s.found, s.refused = 0, false
	return missing, refused
}

func (s *textScanner) Scan(in []byte, shape wire.Shape) (n int, done bool, err error) {
	for {
		if s.left > 0 {
			if len(in)-n < s.left {
				// The CRLF is taken whole or not at all, so that it can be checked.
				taken := min(len(in)-n, s.left-len(crlf))
				s.left -= taken
				return n + taken, false, nil
			}
			n, s.left = n+s.left, 0
			if !terminated(in[:n]) {
				return n, false, fmt.Errorf("%w: a value is longer than announced", errOutOfStep)
			}
			if s.last {
				return n, true, nil
			}
		}
		rest := in[n:]
		switch kind := shape & kindBits; {
		case kind == shapeValues && hasPrefix(rest, replyEnd):
			return n + len(replyEnd), true, nil
		case kind == shapeStatus && hasPrefix(rest, replyStored):
			return n + len(replyStored), true, nil
		}
		end := bytes.IndexByte(rest, '\n')
		if end < 0 && len(rest) <= maxReplyLine {
			return n, false, nil
		}
		if end < 1 || rest[end-1] != '\r' {
			return n, false, fmt.Errorf("%w: a line does not end in CRLF", errOutOfStep)
		}
		n += end + 1
		if done, err = s.line(rest[:end-1], shape); done || err != nil {
			return n, done, err
		}
	}
}

// line takes in one line of a reply and reports whether the reply ends with it.
func (s *textScanner) line(line []byte, shape wire.Shape) (done bool, err error) {
	if hasPrefix(line, valuePrefix) || hasPrefix(line, "VA ") || hasPrefix(line, "HD") {
		s.found++
	} else if hasPrefix(line, "SERVER_ERROR") || hasPrefix(line, "CLIENT_ERROR") {
		s.refused = true
	} else if s.substituted(line, shape) {
		s.refused = true
		return shape&kindBits != shapeFenced, nil
	}
	switch kind := shape & kindBits; kind {
	case shapeValues, shapeFenced:
		if hasPrefix(line, valuePrefix) {
			if _, _, length, ok := splitValueLine(line, shape); ok {
				s.left, s.last = length+len(crlf), shape&joined != 0
				return false, nil
			}
		} else if isServerError(line) {
			return kind == shapeValues, nil
		} else if kind == shapeFenced && (string(line) == "END" || hasPrefix(line, "VERSION ")) {
			return line[0] == 'V', nil
		}
	case shapeStatus:
		if isStatus(line) {
			return true, nil
		}
	case shapeMetaGet, shapeMeta:
		if hasPrefix(line, "VA ") {
			digits, _ := nextWord(line[len("VA "):])
			if length, ok := parseLength(digits); ok {
				s.left, s.last = length+len(crlf), true
				return false, nil
			}
		} else if isMetaStatus(line) {
			return true, nil
		}
	case shapeStats:
		return !hasPrefix(line, "STAT ") && !hasPrefix(line, "ITEM ") && !hasPrefix(line, "PREFIX "), nil
	default:
		s.noteRelease(line)
		return true, nil
	}
	return false, strayLine(line)
}

func strayLine(line []byte) error {
	word, _ := nextWord(line) // the rest may be a key
	return fmt.Errorf("%w: a line starts with %.16q", errOutOfStep, word)
}

// isServerError reports whether a line is an error that leaves the link in
// step. With the one excepted, memcached drops the replies that it had queued.
func isServerError(line []byte) bool {
	return hasPrefix(line, "SERVER_ERROR") && string(line) != "SERVER_ERROR out of memory writing get response"
}

func isStatus(line []byte) bool {
	switch string(line) {
	case "STORED", "NOT_STORED", "EXISTS", "NOT_FOUND", "DELETED", "TOUCHED":
		return true
	}
	return len(line) > 0 && line[0]-'0' <= 9 || isServerError(line) || hasPrefix(line, "CLIENT_ERROR cannot ")
}

func isMetaStatus(line []byte) bool {
	code, _ := nextWord(line)
	switch string(code) {
	case "HD", "EN", "NF", "NS", "EX", "ME", "OK": // OK is HD under -o meta_response_old
		return true
	case "CLIENT_ERROR": // such as a flag that this server is too old for
		return !hasPrefix(line, "CLIENT_ERROR bad data chunk")
	}
	return isServerError(line)
}

// binaryScanner finds the ends of binary replies.
type binaryScanner struct {
	left   int // bytes still to come of a body
	status uint16
}

func (s *binaryScanner) Owed() int { return s.left }

func (s *binaryScanner) Outcome(keys int) (missing int, refused bool) {
	if s.status == statusNotFound {
		missing = keys
	}
	return missing, s.status > statusExists && s.status != statusNotStored
}

func (s *binaryScanner) Scan(in []byte, shape wire.Shape) (n int, done bool, err error) {
	if s.left == 0 {
		if len(in) > 0 && in[0] != magicReply {
			return 0, false, fmt.Errorf("%w: it is not in the binary protocol", errOutOfStep)
		}
		if len(in) < headerSize {
			return 0, false, nil
		}
		h := header(in)
		if binaryShape(h.opcode())>>opcodeShift != shape>>opcodeShift || h.valueSize() < 0 {
			return 0, false, fmt.Errorf("%w: a packet with opcode %#x", errOutOfStep, h.opcode())
		}
		s.left, s.status = headerSize+h.bodySize(), h.status()
	}
	n = min(s.left, len(in))
	s.left -= n
	return n, s.left == 0, nil
}
