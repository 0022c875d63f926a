package failover_test

import (
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/netns"
)

func TestScriptsDoNotExcuseAHostThatIsGone(t *testing.T) {
	t.Parallel()
	network := netns.New(t)
	proxyHost, serverHost := network.AddHost(), network.AddHost()
	server := serverHost.StartServer(t, testbed.Redis)
	p := proxyHost.StartProxy(t, testbed.Topology(testbed.PoolAt(proxyHost.FreeAddr(t), pool, testbed.Redis, []string{server.Addr})), "--workers", "1")
	clients := make([]*testbed.Conn, 8) // whose scripts would be waited for as long as the test's patience
	for i := range clients {
		clients[i] = p.Dial(pool)
		clients[i].Exchange(testbed.RESP("SET", "k", "before"), ok)
	}

	network.Isolate(serverHost)
	for _, c := range clients {
		c.Send(testbed.RESP("EVAL", "return redis.call('SET', KEYS[1], 'stray')", "1", "k"))
	}
	for _, c := range clients {
		if reply := c.ReadRESP(); !strings.Contains(reply, "timed out") {
			t.Errorf("got %q", reply)
		}
	}
	network.Heal()
	clients[0].Exchange(testbed.RESP("SET", "k", "after")+testbed.RESP("GET", "k"), ok+testbed.Bulk("after"))
}
