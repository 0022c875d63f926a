package memcached

import (
	"bytes"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// maxLogin bounds a line, value or packet of a client that has not logged in.
const maxLogin = 2048

const plainMechanism = "PLAIN"

// textLogin reads the one command open to a client that has not logged in, as
// with memcached -Y: a set of any key to "USER PASSWORD".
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
	switch name, password, ok := bytes.Cut(value[:length], []byte{' '}); {
	case !terminated(value):
		s.answer(c, 0, "CLIENT_ERROR bad command line termination\r\n")
	case !ok:
		s.answer(c, 0, "CLIENT_ERROR bad authentication token format\r\n")
	default:
		switch s.logIn(name, password) {
		case wire.Later:
			return 0
		case wire.Wrong:
			s.answer(c, 0, "CLIENT_ERROR authentication failure\r\n")
		case wire.Right:
			s.answer(c, 0, replyStored)
		}
	}
	return r.size + len(value)
}

// startsWithLogin reports whether a client that need not log in is doing so: whether its first
// request sets a value that starts with a user's name and a space. That must not be stored,
// as it holds a password. known is false until the value has arrived.
func (s *session) startsWithLogin(r request) (isLogin, known bool) {
	words := s.split(r.line)
	if len(words) != 5 || string(words[0]) != "set" {
		return false, true
	}
	length, ok := parseLength(words[4])
	if !ok || length > maxLogin {
		return false, true
	}
	value := s.value(r, length)
	name, _, ok := bytes.Cut(value, []byte{' '})
	return ok && string(name) != router.DefaultUser && s.env.Routes.Account(string(name)) != nil, value != nil
}

func beforeLogin(opcode byte) bool {
	return opcode == opMechanisms || opcode == opAuth || opcode == opVersion
}

// takesLogins reports whether the pool has any password.
func (k *codec) takesLogins() bool {
	return k.env.Routes.Anonymous == nil || len(k.env.Routes.Accounts) > 1
}

// binaryLogin reads a SASL PLAIN message: a role, a user and a password,
// separated by NULs. It reports false if that must wait.
func (s *session) binaryLogin(h header, c *wire.Command) (answered bool) {
	verdict := wire.Wrong
	if fields := bytes.SplitN(h.value(), []byte{0}, 3); string(h.key()) == plainMechanism && len(fields) == 3 {
		verdict = s.logIn(fields[1], fields[2])
	}
	switch verdict {
	case wire.Right:
		s.answerPacket(c, h, statusOK, "Authenticated")
	case wire.Wrong:
		s.answerPacket(c, h, statusAuth, statusText(statusAuth))
	}
	return verdict != wire.Later
}

// logIn takes any name that is no user's with the pool's password. memcached's clients must
// give some name, and go on working when the pool gets its first user.
func (s *session) logIn(name, password []byte) wire.Verdict {
	routes := s.env.Routes
	account := routes.Account(string(name))
	if account == nil && routes.Pool.Password != "" {
		account = routes.Account(router.DefaultUser)
	}
	verdict := s.peer.CheckPassword(account, password)
	if verdict == wire.Right {
		s.loggedIn, s.mayLogIn = s.become(account), false
	}
	return verdict
}
