package moves_test

import (
	"fmt"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// What client.reply returns in place of a value.
const (
	done   = "(done)"
	miss   = "(miss)"
	failed = "(error)"
)

// client says the same things in either protocol.
type client struct {
	*testbed.Conn
	t        *testing.T
	protocol router.Protocol
}

func (r *rig) client(p *testbed.Proxy) client { return client{p.Dial(pool), r.t, r.protocol} }

// send pipelines a request for each key. verb is get, set or delete.
func (c client) send(verb string, keys []string, value string) {
	dialect := testbed.Dialect(c.protocol)
	var requests strings.Builder
	for _, key := range keys {
		switch verb {
		case "get":
			requests.WriteString(dialect.GetRequest(key))
		case "set":
			requests.WriteString(dialect.SetRequest(key, value))
		case "delete":
			requests.WriteString(dialect.DeleteRequest(key))
		default:
			c.t.Fatalf("there is no verb %q", verb)
		}
	}
	c.Send(requests.String())
}

// reply reads the reply to one request.
func (c client) reply() string {
	c.t.Helper()
	switch line := strings.TrimSpace(c.ReadLine()); {
	case line == "+OK", line == ":1", line == "STORED", line == "DELETED":
		return done
	case line == "$-1", line == ":0", line == "END", line == "NOT_FOUND":
		return miss
	case strings.HasPrefix(line, "-"), strings.HasPrefix(line, "SERVER_ERROR"):
		return failed
	}
	value := strings.TrimSpace(c.ReadLine())
	if c.protocol == testbed.Memcached {
		c.Expect("END\r\n")
	}
	return value
}

// try returns an error unless the request gets the wanted reply for each key.
func (c client) try(verb string, keys []string, value, want string) (err error) {
	c.t.Helper()
	c.send(verb, keys, value)
	wrong := 0
	for _, key := range keys {
		if got := c.reply(); got != want {
			wrong++
			err = fmt.Errorf("%d of %d replies were wrong, such as %s %s: got %s, want %s", wrong, len(keys), verb, key, got, want)
		}
	}
	return err
}

func (c client) set(keys []string, value string) {
	c.t.Helper()
	testbed.Must(c.t, c.try("set", keys, value, done))
}

func (c client) expect(keys []string, want string) {
	c.t.Helper()
	testbed.Must(c.t, c.try("get", keys, "", want))
}

// await is expect for a proxy that may still give errors. It allows no other
// wrong reply meanwhile.
func (c client) await(keys []string, want string) {
	c.t.Helper()
	testbed.Eventually(c.t, "reads without errors", func() bool {
		c.send("get", keys, "")
		return c.countErrors(keys, want) == 0
	})
}

// countErrors reads a reply for each key, which must be want or an error.
func (c client) countErrors(keys []string, want string) (errors int) {
	c.t.Helper()
	for _, key := range keys {
		if got := c.reply(); got == failed {
			errors++
		} else if got != want {
			c.t.Fatalf("%s: got %s, want %s or an error", key, got, want)
		}
	}
	return errors
}
