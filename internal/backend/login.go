package backend

import (
	"bytes"
	"errors"
	"fmt"

	"ringproxy/internal/protocol"
	"ringproxy/internal/secret"
	"ringproxy/router"
)

// These are among the reasons that a Refusal of a login wraps.
var (
	// ErrPassword means that the server takes none of the passwords.
	ErrPassword = errors.New("the server refused backend_password")
	// ErrFull means that the server takes no more connections.
	ErrFull = errors.New("the server has reached its max number of clients")
)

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

// Ask sends a request, and returns the one line that answers it, with or
// without its ending.
type Ask func(request []byte) (line []byte, err error)

// Run tries each password, as a server may be on either side of a rotation,
// and does nothing if there is none. An error is ask's own, or else a Refusal.
func (l Login) Run(ask Ask) error {
	passwords, err := secret.Resolve(l.Password)
	if err != nil {
		return &Refusal{Command: "AUTH", Reason: fmt.Errorf("backend_password: %w", err)}
	}
	if l.Protocol == router.Memcached && len(passwords) > 0 {
		if wanted, err := wantsLogin(ask); !wanted {
			return err
		}
	}
	for _, password := range passwords {
		line, askErr := ask(l.request(password))
		if askErr != nil {
			return askErr
		}
		if line = bytes.TrimRight(line, "\r\n"); string(line) == "+OK" || string(line) == "STORED" || needsNoPassword(line) {
			return nil
		}
		if err = loginRefusal(line); !errors.Is(err, ErrPassword) {
			break
		}
	}
	return err
}

// needsNoPassword reports whether a Redis has turned AUTH down because it serves
// everyone. Twemproxy's redis_auth goes to clients and servers alike, and works with those.
func needsNoPassword(line []byte) bool {
	return bytes.HasPrefix(line, []byte("-ERR AUTH <password> called without")) ||
		bytes.HasPrefix(line, []byte("-ERR Client sent AUTH, but no password"))
}

// wantsLogin reports whether a memcached was started with -Y. Its login is a
// set, which any other memcached would carry out, storing the password.
func wantsLogin(ask Ask) (bool, error) {
	line, err := ask([]byte("version\r\n"))
	switch {
	case err != nil || bytes.HasPrefix(line, []byte("VERSION ")):
		return false, err
	case bytes.HasPrefix(line, []byte("CLIENT_ERROR unauthenticated")):
		return true, nil
	}
	return false, loginRefusal(bytes.TrimRight(line, "\r\n"))
}

func (l Login) request(password string) []byte {
	if l.Protocol == router.Memcached {
		token := l.User + " " + password
		return fmt.Appendf(nil, "set auth 0 0 %d\r\n%s\r\n", len(token), token)
	}
	var p protocol.Pipeline
	if l.User == "" {
		p.Add("AUTH", password)
	} else {
		p.Add("AUTH", l.User, password)
	}
	return p.Bytes()
}

// loginRefusal explains the line in which either server turned a login down.
func loginRefusal(line []byte) *Refusal {
	text := bytes.TrimPrefix(line, []byte("-"))
	says := func(prefix string) bool { return bytes.HasPrefix(text, []byte(prefix)) }
	r := refusal("AUTH", text)
	switch {
	case says("ERR max number of clients"), says("ERROR Too many open connections"):
		r.Reason = ErrFull
	case r.Code == "WRONGPASS", r.Code == "ERR", r.Code == "CLIENT_ERROR":
		r.Reason = fmt.Errorf("authentication failed (%s): %w; check it and backend_user", r.Code, ErrPassword)
	}
	return r
}
