package users

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// roster gives each user's rules by its name.
type roster map[string]string

func passwordOf(user string) string { return "secret-of-" + user }

// setting returns the roster as a line of a pool's settings.
func (r roster) setting() string {
	var users []string
	for _, name := range slices.Sorted(maps.Keys(r)) {
		password := fmt.Sprintf("password: %q, ", passwordOf(name))
		if name == router.DefaultUser {
			password = ""
		}
		users = append(users, fmt.Sprintf("{name: %q, %sacl: %q}", name, password, r[name]))
	}
	return "users: [" + strings.Join(users, ", ") + "]"
}

// patient is a timeout that a loaded machine does not reach.
const patient = "timeout: 20s"

// site is a pool as one test uses it.
type site struct {
	*testbed.Proxy
	t    *testing.T
	pool string
}

func (s site) dial() client { return client{testbed.Dial(s.t, s.Addr(s.pool)), s.t} }

// as returns a client that has logged in, in RESP2.
func (s site) as(user string) client {
	s.t.Helper()
	c := s.dial()
	c.check("AUTH "+user+" "+passwordOf(user), "+OK")
	return c
}

// as3 is as for RESP3.
func (s site) as3(user string) client {
	s.t.Helper()
	c := s.dial()
	c.check("HELLO 3 AUTH "+user+" "+passwordOf(user), "%7…")
	return c
}

// client writes commands and replies in short. A | separates commands, and replies. A reply
// is as brief has it, and one that ends in … is a prefix.
type client struct {
	*testbed.Conn
	t *testing.T
}

func (c client) send(commands string) {
	c.t.Helper()
	var frames string
	for command := range strings.SplitSeq(commands, "|") {
		frames += testbed.RESP(strings.Fields(command)...)
	}
	c.Send(frames)
}

func (c client) expect(replies string) {
	c.t.Helper()
	for _, want := range strings.Split(replies, "|") { // an iterator would hide the caller's line
		got := brief(c.ReadRESP())
		if prefix, partial := strings.CutSuffix(want, "…"); got != want && (!partial || !strings.HasPrefix(got, prefix)) {
			c.t.Fatalf("got %q, want %q", got, want)
		}
	}
}

func (c client) check(commands, replies string) {
	c.t.Helper()
	c.send(commands)
	c.expect(replies)
}

// ask returns the reply to one command, as brief has it.
func (c client) ask(command string) string {
	c.t.Helper()
	return brief(c.Do(strings.Fields(command)...))
}

// brief puts a reply on one line, without the lengths of its strings: "*2 a :1".
func brief(reply string) string {
	lines := strings.Split(strings.TrimSuffix(reply, "\r\n"), "\r\n")
	return strings.Join(slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, "$") && line != "$-1" }), " ")
}

// The denials, as client.expect takes them.
const (
	noKey     = "-NOPERM No permissions to access a key"
	noChannel = "-NOPERM No permissions to access a channel"
	noCommand = "-NOPERM User …"
)
