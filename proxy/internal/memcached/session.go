package memcached

import (
	"bytes"

	"ringproxy/proxy/internal/wire"
)

type dialect uint8

const (
	undecided dialect = iota
	textDialect
	binaryDialect
)

// session is one client's place in its stream of requests.
type session struct {
	*codec
	peer wire.Peer

	// need is the size of the current request, once its line or header has told.
	need int
	// searched is how much of the current line is known to hold no line feed.
	searched int
	// discard is how much of a refused value is still to come.
	discard int

	rights

	dialect dialect
	// loggedIn says that the client has given a password.
	loggedIn bool
	// mayLogIn says that the client is the default user for want of a login, and has sent nothing else yet.
	mayLogIn bool
}

func (s *session) Next(in []byte, c *wire.Command) int {
	n := s.next(in, c)
	if c.Write && s.env.Routes.Jitters {
		jitter(s.env.Routes, c)
	}
	return n
}

func (s *session) next(in []byte, c *wire.Command) int {
	if len(in) == 0 || len(in) < s.need {
		return 0
	}
	s.need = 0
	if s.discard > 0 {
		n := min(s.discard, len(in))
		s.discard, c.NoRequest = s.discard-n, true
		return n
	}
	if s.dialect == undecided {
		s.dialect = textDialect
		if in[0] == magicRequest {
			s.dialect = binaryDialect
		}
	}
	if s.dialect == binaryDialect {
		n := s.nextPacket(in, c)
		if len(in) > 1 && in[0] == magicRequest {
			c.Verb = binaryVerbs[in[1]]
		}
		return n
	}
	if s.account != nil && !s.mayLogIn && s.searched == 0 {
		if n := s.nextCommon(in, c); n > 0 {
			return n
		}
	}
	return s.nextLine(in, c)
}

func (s *session) Buffered() int { return 0 }

func (s *session) Locked() bool { return s.account == nil }

func (s *session) Close() {}

// request is a text command whose line has arrived.
type request struct {
	line []byte // without its ending
	size int    // of the line with its ending
	in   []byte // all the input, from the start of the line
}

func (s *session) nextLine(in []byte, c *wire.Command) int {
	end := len(in)
	if i := bytes.IndexByte(in[s.searched:], '\n'); i >= 0 {
		end = s.searched + i
	}
	if end > s.lineLimit(in[:end]) {
		s.hangUp(c, "CLIENT_ERROR line is too long\r\n")
		s.searched = 0
		return len(in)
	}
	if end == len(in) {
		s.searched = end
		return 0
	}
	s.searched = 0
	r := request{line: bytes.TrimSuffix(in[:end], []byte{'\r'}), size: end + 1, in: in}
	name, _ := nextWord(r.line)
	verb, read := textVerbs[string(name)], s.textCommand
	if s.mayLogIn {
		isLogin, known := s.startsWithLogin(r)
		if !known {
			return 0
		}
		s.mayLogIn = isLogin
	}
	if s.account == nil || s.mayLogIn {
		if read = s.textLogin; verb == verbSet {
			verb = verbLogin
		}
	}
	n := read(r, c)
	c.Verb = verb
	return n
}

// lineLimit returns how long a line that starts so may be.
func (s *session) lineLimit(start []byte) int {
	limits := &s.env.Limits
	if s.account == nil {
		return maxLogin
	}
	if len(start) > limits.LineLength {
		if name, _ := nextWord(start[:limits.LineLength]); retrievals(name) {
			return max(limits.LineLength, (limits.Arguments+1)*(maxKey+1))
		}
	}
	return limits.LineLength
}

// value returns the data block of the given length, with its CRLF, that
// follows a line. It returns nil until all of it has arrived.
func (s *session) value(r request, length int) []byte {
	end := r.size + length + len(crlf)
	if len(r.in) < end {
		s.need = end
		return nil
	}
	return r.in[r.size:end]
}

func terminated(block []byte) bool { return string(block[len(block)-len(crlf):]) == crlf }
