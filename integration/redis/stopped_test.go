package redis

import (
	"testing"
	"time"

	"ringproxy/integration/testbed"
)

func TestStoppedProxyDoesNotBlameItsNodes(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second
	nodes := testbed.StartServers(t, testbed.Redis, 1)
	p := &pool{testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", nodes, "timeout: 2s")), "--workers", "1"), t, nodes}
	c, other := p.client(2), p.client(2)
	c.check("SET k 1", "+OK")
	nodes[0].Freeze()
	c.send("INCR k")
	other.check("PING", "+PONG")
	other.check("PING", "+PONG")
	p.Freeze()
	nodes[0].Thaw()
	time.Sleep(timeout + timeout/10) // the stop must outlast the timeout
	p.Thaw()
	c.expect(":2")
}
