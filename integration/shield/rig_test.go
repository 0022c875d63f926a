package shield

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// client adds what the tests of rules and bulk tools ask of either protocol.
type client struct {
	testbed.Client
	t        *testing.T
	protocol router.Protocol
}

func dial(t *testing.T, protocol router.Protocol, addr string) client {
	return client{testbed.Dial(t, addr).Speaking(protocol), t, protocol}
}

// ttl returns seconds, or -1 for a key that never expires.
func (c client) ttl(key string) int {
	c.Send(c.Pick(testbed.RESP("TTL", key), "mg "+key+" t\r\n"))
	line := c.ReadLine()
	n, err := strconv.Atoi(regexp.MustCompile(`-?\d+`).FindString(line))
	if err != nil {
		c.t.Fatalf("the TTL of %s is %q", key, line)
	}
	return n
}

// fill stores prefix0, prefix1 and so on.
func (c client) fill(prefix string, n int) {
	c.SetAll(testbed.KeyNames(prefix, n), func(string) string { return "v" })
}

// count returns how many of the keys that fill made are there.
func (c client) count(prefix string, n int) int {
	if c.Send(c.GetManyRequest(testbed.KeyNames(prefix, n)...)); c.protocol == testbed.Redis {
		return strings.Count(c.ReadRESP(), "\r\nv\r\n")
	}
	return strings.Count(c.ReadThrough("END\r\n"), "\r\nv\r\n")
}
