// Package settings_test runs a pool's `databases`, the weights of its nodes and
// the figures of their memory through proxyctl and real servers.
package settings_test

import (
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

const pool = "cache"

// startStored starts a proxy that takes changes.
func startStored(t *testing.T, pools ...string) *testbed.Proxy {
	p := testbed.StartProxy(t, testbed.Topology(pools...), "--data-dir", t.TempDir())
	p.AwaitWhole()
	return p
}

// edited returns the path of a copy of the proxy's topology file with one change.
func edited(t *testing.T, p *testbed.Proxy, from, to string) string {
	return p.WriteFile("edited.yaml", strings.Replace(testbed.ReadFile(t, p.Config), from, to, 1))
}

// converse sends the first of each pair of texts as an inline command, and expects
// a reply that contains the second.
func converse(t *testing.T, c *testbed.Conn, pairs ...string) {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		c.Send(pairs[i] + "\r\n")
		testbed.ExpectTextOf(t, pairs[i], c.ReadRESP(), pairs[i+1])
	}
}

// refused expects proxyctl to fail, and to say so much.
func refused(t *testing.T, r testbed.Result, want string) {
	t.Helper()
	if r.Code == 0 || !strings.Contains(r.Stdout+r.Stderr, want) {
		t.Errorf("want a failure with %q, got %v", want, r)
	}
}
