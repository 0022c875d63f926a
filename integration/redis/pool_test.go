package redis

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

const ok = "+OK\r\n"

// pool is a proxy in front of three servers.
type pool struct {
	*testbed.Proxy
	t     *testing.T
	nodes []*testbed.Server
}

// startPool gives the pool a timeout that a loaded machine does not reach, and
// the proxy a data directory, so that it can move keys.
func startPool(t *testing.T, settings ...string) *pool {
	t.Parallel()
	nodes := testbed.StartServers(t, testbed.Redis, 3)
	proxy := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", nodes, withTimeout(settings)...)), "--data-dir", t.TempDir())
	return &pool{proxy, t, nodes}
}

func withTimeout(settings []string) []string {
	if slices.ContainsFunc(settings, func(s string) bool { return strings.HasPrefix(s, "timeout") }) {
		return settings
	}
	return append(settings, "timeout: 10s")
}

// client connects in a version of RESP.
func (p *pool) client(version int) client { return greet(p.t, p.Dial("cache"), version) }

// keyOn returns a key that starts with prefix and lives on the node.
func (p *pool) keyOn(node int, prefix string) string {
	p.t.Helper()
	c := p.client(2)
	for i := range 1000 {
		key := fmt.Sprint(prefix, i)
		c.Do("SET", key, "")
		there := p.nodes[node].Do("EXISTS", key) == ":1\r\n"
		if c.Do("DEL", key); there {
			return key
		}
	}
	p.t.Fatalf("no key falls on node %d", node)
	return ""
}

// replace moves all of a node's keys to a new server.
func (p *pool) replace(node int) {
	p.t.Helper()
	p.nodes[node] = testbed.StartRedis(p.t)
	p.MustCtl("replace-node", testbed.NodeName(node), p.nodes[node].Addr, "--yes", "--max-pause", "10s")
}

func awaitBlocked(t *testing.T, server *testbed.Server, n int) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprint(n, " blocked clients"), func() bool { return server.Stat("blocked_clients") == fmt.Sprint(n) })
}

// client writes commands and replies in short: | separates commands, and the
// lines of replies.
type client struct {
	*testbed.Conn
	t *testing.T
}

func greet(t *testing.T, conn *testbed.Conn, version int) client {
	if version == 3 {
		if reply := conn.Do("HELLO", "3"); reply[0] != '%' {
			t.Fatalf("HELLO 3: %q", reply)
		}
	}
	return client{conn, t}
}

func (c client) send(commands string) {
	c.t.Helper()
	var frames string
	for command := range strings.SplitSeq(commands, "|") {
		frames += testbed.RESP(strings.Fields(command)...)
	}
	c.Send(frames)
}

// expect takes a line that ends in … as a prefix.
func (c client) expect(lines string) {
	c.t.Helper()
	for _, line := range strings.Split(lines, "|") { // an iterator would hide the caller's line
		if prefix, partial := strings.CutSuffix(line, "…"); partial {
			c.ExpectLine(prefix)
		} else {
			c.Expect(line + "\r\n")
		}
	}
}

func (c client) check(commands, lines string) {
	c.t.Helper()
	c.send(commands)
	c.expect(lines)
}

// bulks returns words as bulk strings, in the form that expect takes.
func bulks(words ...string) string {
	lines := make([]string, len(words))
	for i, word := range words {
		lines[i] = fmt.Sprintf("$%d|%s", len(word), word)
	}
	return strings.Join(lines, "|")
}

// textsOf returns the one-line bulk strings anywhere in a reply.
func textsOf(reply string) (texts []string) {
	lines := strings.Split(reply, "\r\n")
	for i := 0; i < len(lines)-1; i++ {
		if strings.HasPrefix(lines[i], "$") && lines[i] != "$-1" {
			i++
			texts = append(texts, lines[i])
		}
	}
	return texts
}
