package backend

import (
	"bytes"
	"errors"
	"fmt"

	"ringproxy/internal/protocol"
	"ringproxy/internal/secret"
	"ringproxy/router"
)

// ErrPassword is the Reason of a Refusal when the server takes none of the passwords.
var ErrPassword = errors.New("the server refused backend_password")

// Login is whom to log in as.
type Login struct {
	Protocol router.Protocol
	User     string
	// Password is as in a topology, so it may name a variable or a file.
	Password string
}

// LoginFor returns the login for a pool's servers.
func LoginFor(pool *router.Pool) Login {
	return Login{pool.Protocol, pool.BackendUser, pool.BackendPassword}
}

// Run tries each password, as a server may be on either side of a rotation,
// and does nothing if there is none. ask sends a request, and returns the one
// line that answers it. An error is ask's own, or else a Refusal.
func (l Login) Run(ask func(request []byte) (line []byte, err error)) error {
	passwords, err := secret.Resolve(l.Password)
	if err != nil {
		return &Refusal{Command: "AUTH", Reason: fmt.Errorf("backend_password: %w", err)}
	}
	for _, password := range passwords {
		line, askErr := ask(l.request(password))
		if askErr != nil {
			return askErr
		}
		if err = judgeLogin(bytes.TrimRight(line, "\r\n")); !errors.Is(err, ErrPassword) {
			break
		}
	}
	return err
}

func (l Login) request(password string) []byte {
	if l.Protocol == router.Memcached {
		// memcached -Y takes the login as the value of a first set. A server that
		// asks for no login stores that value, so it expires at once.
		token := l.User + " " + password
		return fmt.Appendf(nil, "set %sauth 0 -1 %d\r\n%s\r\n", router.ReservedPrefix, len(token), token)
	}
	var p protocol.Pipeline
	if l.User == "" {
		p.Add("AUTH", password)
	} else {
		p.Add("AUTH", l.User, password)
	}
	return p.Bytes()
}

// judgeLogin reads either server's answer to a login.
func judgeLogin(line []byte) error {
	if string(line) == "+OK" || string(line) == "STORED" {
		return nil
	}
	text := bytes.TrimPrefix(line, []byte("-"))
	says := func(prefix string) bool { return bytes.HasPrefix(text, []byte(prefix)) }
	r := refusal("AUTH", text)
	switch {
	case says("WRONGPASS"), says("ERR invalid password"), says("CLIENT_ERROR authentication failure"):
		r.Reason = fmt.Errorf("authentication failed (%s): %w", r.Code, ErrPassword)
	case says("ERR AUTH <password> called without"), says("ERR Client sent AUTH, but no password"):
		r.Reason = errors.New("authentication failed: the server has no password; remove backend_password")
	case says("ERR max number of clients"), says("ERROR Too many open connections"):
		r.Reason = errors.New("the server has reached its max number of clients")
	default: // a server of another make may word a wrong password its own way
		r.Reason = fmt.Errorf("authentication failed: %w", ErrPassword)
	}
	return r
}
