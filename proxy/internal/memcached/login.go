package memcached

import (
	"bytes"

	"ringproxy/internal/secret"
	"ringproxy/proxy/internal/wire"
)

// maxLogin bounds a line, value or packet of a client that has not logged in.
const maxLogin = 2048

const plainMechanism = "PLAIN"

// textLogin reads the one command open to a client that has not logged in, as
// with memcached -Y: a set of any key to "USER PASSWORD". A pool has no users,
// so any name will do.
func (s *session) textLogin(r request, c *wire.Command) int {
	words := s.split(r.line)
	length, ok := 0, len(words) >= 5 && string(words[0]) == "set"
	if ok {
		length, ok = parseLength(words[4])
	}
	if !ok {
		s.answer(c, 0, replyUnauthenticated)
		return r.size
	}
	if length > maxLogin {
		s.hangUp(c, replyUnauthenticated)
		return r.size
	}
	value := s.value(r, length)
	if value == nil {
		return 0
	}
	switch _, password, ok := bytes.Cut(value[:length], []byte{' '}); {
	case !terminated(value):
		s.answer(c, 0, "CLIENT_ERROR bad command line termination\r\n")
	case !ok:
		s.answer(c, 0, "CLIENT_ERROR bad authentication token format\r\n")
	case !s.admit(password):
		s.answer(c, 0, "CLIENT_ERROR authentication failure\r\n")
	default:
		s.answer(c, 0, replyStored)
	}
	return r.size + len(value)
}

func beforeLogin(opcode byte) bool {
	return opcode == opMechanisms || opcode == opAuth || opcode == opVersion
}

// binaryLogin reads a SASL PLAIN message: a role, a user and a password,
// separated by NULs.
func (s *session) binaryLogin(h header, c *wire.Command) {
	fields := bytes.SplitN(h.value(), []byte{0}, 3)
	if string(h.key()) == plainMechanism && len(fields) == 3 && s.admit(fields[2]) {
		s.answerPacket(c, h, statusOK, "Authenticated")
	} else {
		s.answerPacket(c, h, statusAuth, statusText(statusAuth))
	}
}

func (s *session) admit(password []byte) bool {
	ok := secret.Matches(s.env.Routes.Pool.Password, password)
	s.admitted = s.admitted || ok
	return ok
}
