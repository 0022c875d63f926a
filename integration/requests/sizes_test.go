package requests

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

const (
	bulkLimit  = "proto-max-bulk-len"
	inputLimit = "client-query-buffer-limit"
)

// expectRefusal sends a request whose last reply must be an error that names a setting.
func expectRefusal(t *testing.T, c *testbed.Conn, request string, earlierReplies int, setting string) {
	t.Helper()
	c.Send(request)
	for range earlierReplies {
		c.ReadRESP()
	}
	if got := c.ReadRESP(); got[0] != '-' || !strings.Contains(got, "too large for the node") || !strings.Contains(got, setting) {
		t.Errorf("%.60q got %.200q, want an error that names %s", request, got, setting)
	}
}

// expectNoLostLink fails if any shared link has been closed.
func expectNoLostLink(t *testing.T, p *testbed.Proxy) {
	t.Helper()
	for line := range strings.Lines(p.Metrics()) {
		if strings.HasPrefix(line, "ringproxy_node_disconnects_total") && !strings.HasSuffix(line, " 0\n") {
			t.Errorf("a link was lost: %s", line)
		}
	}
}

func TestRequestOverANodesLimitFailsOnlyItsSender(t *testing.T) {
	t.Parallel()
	large := strings.Repeat("x", 2<<20)
	for _, flavour := range testbed.AllFlavours {
		for _, config := range []string{"+config", "-config"} {
			t.Run(string(flavour)+config, func(t *testing.T) {
				t.Parallel()
				user := []string{"--user", "proxy", "on", ">pw", "~*", "&*", "+@all", config}
				nodes := []*testbed.Server{flavour.Start(t, user...), flavour.Start(t, user...)}
				p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, nodes, patient, "backend_user: proxy", "backend_password: pw")), "--workers", "1")
				c, strict, lenient := p.Dial(pool), p.KeysOn(pool, "a", 2), p.KeysOn(pool, "b", 1)[0]
				set := func(setting, value string) {
					nodes[0].Dial().Exchange(resp("CONFIG", "SET", setting, value), "+OK\r\n")
				}
				multi := func(requests ...string) string { return resp("MULTI") + strings.Join(requests, "") + resp("EXEC") }

				for _, setting := range []string{bulkLimit, inputLimit} {
					c.Exchange(resp("SET", strict[0], large), "+OK\r\n")
					set(setting, "1mb")
					expectRefusal(t, c, resp("SET", strict[0], large), 0, setting)
					expectRefusal(t, c, resp("MSET", lenient, "untouched", strict[0], large), 0, setting)
					expectRefusal(t, c, multi(resp("SET", strict[0], large)), 2, setting)
					expectRefusal(t, c, multi(resp("SET", lenient, "untouched"), resp("SET", strict[0], large)), 3, setting)
					expectRefusal(t, c, resp("WATCH", strict[0])+multi(resp("SET", strict[0], large)), 3, setting)
					expectRefusal(t, c, resp("EVAL", "return 1", "1", strict[0], large), 0, setting)
					expectRefusal(t, c, resp("SCRIPT", "LOAD", "return 1 --"+large), 0, setting)
					c.Exchange(resp("EXISTS", lenient), ":0\r\n")

					// For a moment Redis keeps the buffer of the first SET, and would fill that past its new limit.
					testbed.Eventually(t, "the node to shrink its buffers", func() bool {
						return !regexp.MustCompile(`qbuf-free=[2-9]\d{6}`).MatchString(nodes[0].Do("CLIENT", "LIST"))
					})
					// What the nodes do take passes, and in order.
					c.Exchange(resp("MSET", lenient, large, strict[0], large[:1000000], strict[1], large[:1000000])+resp("DEL", lenient), "+OK\r\n:1\r\n")
					set(setting, "512mb")
				}

				set(inputLimit, "1mb")
				for _, queue := range [][]string{
					slices.Repeat([]string{resp("SET", strict[0], large[:400000])}, 5),
					slices.Repeat([]string{resp(append([]string{"RPUSH", strict[1] + "{" + strict[1] + "}"}, make([]string, 1000)...)...)}, 150),
				} {
					if flavour == testbed.Redis8 || flavour == testbed.Valkey {
						expectRefusal(t, c, multi(queue...), 1+len(queue), inputLimit)
					} else {
						c.Exchange(multi(queue...), "+OK\r\n"+strings.Repeat("+QUEUED\r\n", len(queue)))
						if got := c.ReadRESP(); !strings.HasPrefix(got, fmt.Sprint("*", len(queue))) {
							t.Errorf("a release that does not count the queue gave %.200q", got)
						}
					}
				}
				expectNoLostLink(t, p)
			})
		}
	}
}

func TestLimitsOfARedisClusterNodeWhoseConfigIsRenamed(t *testing.T) {
	t.Parallel()
	servers := testbed.StartRedisCluster(t, 3, "--"+bulkLimit, "1mb", "--rename-command", "CONFIG", "")
	p := testbed.StartProxy(t, testbed.Topology(testbed.PoolAt(testbed.FreeAddr(t), pool, "redis-cluster", []string{servers[0].Addr}, patient)))
	c, large := p.Dial(pool), strings.Repeat("x", 1<<20)
	expectRefusal(t, c, resp("SET", "a", large+"x"), 0, bulkLimit)
	expectRefusal(t, c, resp("MSET", "a", "small", "b", large+"x"), 0, bulkLimit)
	c.Exchange(resp("SET", "a", large), "+OK\r\n")
	expectNoLostLink(t, p)
}

func TestLinksAreNotEvictedForOneClientsLargeValue(t *testing.T) {
	t.Parallel()
	for _, flavour := range testbed.Flavours {
		node := flavour.Start(t, "--maxmemory-clients", "1mb")
		p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, []*testbed.Server{node}, patient)))
		large := strings.Repeat("x", 4<<20)
		p.Dial(pool).Exchange(resp("SET", "k", large)+resp("GET", "k"), "+OK\r\n"+testbed.Bulk(large))
		expectNoLostLink(t, p)
	}
}

// A link is blocked while it waits for a replica, and Redis buffers all that comes meanwhile.
func TestRequestsBehindAWaitStayWithinTheNodesLimit(t *testing.T) {
	t.Parallel()
	group := testbed.StartGroup(t, testbed.Host{}, testbed.Host{})
	p := testbed.StartProxy(t, testbed.Topology(testbed.GroupPool(t, pool, []testbed.Group{group}, patient)), "--workers", "1")
	p.AwaitWhole()
	group[0].Do("CONFIG", "SET", inputLimit, "1mb")
	var clients []*testbed.Conn
	for range 40 {
		clients = append(clients, p.Dial(pool))
	}
	set := resp("SET", "k", strings.Repeat("x", 200000))
	group[1].Freeze()
	for _, c := range clients {
		c.Send(set)
	}
	group[1].Thaw()
	for _, c := range clients {
		c.Expect("+OK\r\n")
	}
	expectNoLostLink(t, p)
}
