package failover_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// startRelayed starts servers that can be cut off with their data intact.
func startRelayed(t *testing.T, protocol router.Protocol, n int) (relays []*testbed.Relay, addrs []string) {
	for _, server := range testbed.StartServers(t, protocol, n) {
		relay := testbed.StartRelay(t, server.Addr)
		relays, addrs = append(relays, relay), append(addrs, relay.Addr)
	}
	return relays, addrs
}

func awaitEjected(t *testing.T, p *testbed.Proxy, node string, ejected bool) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprint("node ", node, " to have ejected=", ejected), func() bool {
		n := p.Status().Node(pool, node)
		return n.Ejected == ejected && (ejected || n.Up)
	})
}

func nutcracker(t *testing.T, protocol router.Protocol, addrs []string) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s:\n  listen: %s\n  redis: %v\n  distribution: modula\n  timeout: 2000\n", pool, testbed.FreeAddr(t), protocol == router.Redis)
	text.WriteString("  auto_eject_hosts: true\n  server_failure_limit: 2\n  server_retry_timeout: 100\n  servers:\n")
	for i, addr := range addrs {
		fmt.Fprintf(&text, "   - %s:1 %s\n", addr, testbed.NodeName(i))
	}
	return text.String()
}

func TestFlappingNodeBringsBackNoOldValue(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		relays, addrs := startRelayed(t, protocol, 3)
		p := testbed.StartProxy(t, nutcracker(t, protocol, addrs))
		c, keys, elsewhere := p.Dial(pool).Speaking(protocol), p.KeysOn(pool, "a", 3), p.KeysOn(pool, "b", 20)
		deleted, replaced, untouched := keys[0], keys[1], keys[2]
		for _, key := range append(keys, elsewhere...) {
			c.Set(key, "old")
		}

		relays[0].Cut()
		awaitEjected(t, p, "a", true)
		c.DeleteAbsent(deleted)
		c.Set(replaced, "on the stand-in")
		for _, key := range elsewhere {
			c.ExpectValue(key, "old")
		}
		relays[0].Restore()
		awaitEjected(t, p, "a", false)
		c.ExpectMiss(deleted)
		c.ExpectMiss(replaced)
		c.ExpectValue(untouched, "old")

		c.Set(replaced, "new")
		relays[0].Cut()
		awaitEjected(t, p, "a", true)
		c.ExpectMiss(replaced)

		// A proxy that restarts has lost its notes, and the stand-ins' copies.
		c.Set(replaced, "on the stand-in")
		c.DeleteAbsent(untouched)
		p.Kill()
		p.Launch()
		testbed.Eventually(t, "a second start", func() bool { _, err := p.TryStatus(); return err == nil })
		awaitEjected(t, p, "a", true)
		c.Conn = p.Dial(pool)
		c.ExpectMiss(replaced)
		relays[0].Restore()
		awaitEjected(t, p, "a", false)
		c.ExpectMiss(untouched)
	})
}

func TestLostNotesBringBackNoOldValueInAnotherDatabase(t *testing.T) {
	t.Parallel()
	relays, addrs := startRelayed(t, router.Redis, 2)
	p := testbed.StartProxy(t, nutcracker(t, router.Redis, addrs), "--data-dir", t.TempDir())
	dial := func() testbed.Client {
		c := p.Dial(pool).Speaking(router.Redis)
		c.Exchange(testbed.RESP("SELECT", "3"), ok)
		return c
	}
	c, key := dial(), p.KeysOn(pool, "a", 1)[0]
	c.Set(key, "old")
	relays[0].Cut()
	awaitEjected(t, p, "a", true)
	before := p.Status().Version
	c.DeleteAbsent(key)
	testbed.Eventually(t, "the database to be on record", func() bool { return p.Status().Version > before })
	p.Restart()
	relays[0].Restore()
	awaitEjected(t, p, "a", false)
	dial().ExpectMiss(key)
}

func TestAnEjectedAddressThatLeadsToAnotherNodeIsNotEmptied(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, router.Redis, 2)
	addrs := append([]string{"127.0.0.2:" + testbed.Port(servers[0].Addr)}, testbed.Addrs(servers)...)
	p := testbed.StartProxy(t, testbed.Topology(testbed.PoolAt(testbed.FreeAddr(t), pool, router.Redis, addrs, "on_failure: rehash", patient)))
	awaitEjected(t, p, "a", true)
	c, key := p.Dial(pool).Speaking(router.Redis), p.KeysOn(pool, "b", 1)[0]
	c.Set(key, "kept")
	servers[0].Dial().Exchange(testbed.RESP("CONFIG", "SET", "bind", "127.0.0.1 127.0.0.2"), ok)
	p.AwaitLog("now leads to the same server as " + servers[0].Addr)
	c.ExpectValue(key, "kept")
}

// stock gives a server keys that no pool has placed there, and returns a check that it still has them.
func stock(server *testbed.Server) (intact func()) {
	keys := func(visit func(c testbed.Client, key string)) {
		c := server.Client()
		for i := range 300 {
			visit(c, fmt.Sprint(i*7919, ":billing")) // Twemproxy's hashes spread a plain series badly
		}
	}
	keys(func(c testbed.Client, key string) { c.Set(key, "kept") })
	return func() { keys(func(c testbed.Client, key string) { c.ExpectValue(key, "kept") }) }
}

func TestRehashLeavesAloneAServerWhoseKeysAreNotThePools(t *testing.T) {
	t.Parallel()
	for _, protocol := range testbed.Protocols {
		start := func(t *testing.T, stocked int) (p *testbed.Proxy, relay *testbed.Relay, intact func()) {
			t.Parallel()
			servers := testbed.StartServers(t, protocol, 3)
			intact, relay = stock(servers[stocked]), testbed.StartRelay(t, servers[0].Addr)
			relay.Cut()
			addrs := append([]string{relay.Addr}, testbed.Addrs(servers[1:])...)
			return testbed.StartProxy(t, nutcracker(t, protocol, addrs)), relay, intact
		}
		t.Run(string(protocol)+", a mistyped address", func(t *testing.T) {
			p, relay, intact := start(t, 0)
			awaitEjected(t, p, "a", true)
			relay.Restore()
			p.AwaitProblem("", "do not fit the pool's placement")
			awaitEjected(t, p, "a", true)
			intact()
		})
		t.Run(string(protocol)+", a stand-in under a wrong file", func(t *testing.T) {
			p, relay, intact := start(t, 1)
			p.AwaitProblem("", "do not fit the pool's placement")
			if p.Status().Node(pool, "a").Ejected {
				t.Error("the node was ejected")
			}
			relay.Restore()
			p.AwaitWhole()
			intact()
		})
	}
}

func TestMistypedServerInAPoolOfTwoIsStillLeftAloneAfterARestart(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, router.Redis, 2)
	intact, relay := stock(servers[0]), testbed.StartRelay(t, servers[0].Addr)
	relay.Cut()
	file := testbed.PoolAt(testbed.FreeAddr(t), pool, router.Redis, []string{relay.Addr, servers[1].Addr}, "on_failure: rehash", patient)
	p := testbed.StartProxy(t, testbed.Topology(file), "--data-dir", t.TempDir())
	awaitEjected(t, p, "a", true)
	p.Restart()
	relay.Restore()
	p.AwaitProblem("", "do not fit the pool's placement")
	intact()
}

// The lone stand-in of a pool of two has as many of the other's keys as of its own.
func TestStandInThatFailsInItsTurnComesBack(t *testing.T) {
	t.Parallel()
	standIn := testbed.StartRedis(t, testbed.AOF...)
	standIn.Kill()
	p := testbed.StartProxy(t, nutcracker(t, router.Redis, []string{standIn.Addr, testbed.StartRedis(t).Addr}))
	awaitEjected(t, p, "a", true)
	standIn.Start()
	p.AwaitWhole() // so it has certainly been seen

	stock(standIn) // as an ejection that no proxy remembers leaves it
	standIn.Kill()
	awaitEjected(t, p, "a", true)
	standIn.Start()
	p.AwaitWhole()
}

func TestAStrayDoesNotKeepOutANodeThatTwoPoolsShare(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, router.Redis, 3)
	relay := testbed.StartRelay(t, servers[0].Addr)
	addrs := append([]string{relay.Addr}, testbed.Addrs(servers[1:])...)
	p := testbed.StartProxy(t, testbed.Topology(
		testbed.PoolAt(testbed.FreeAddr(t), pool, router.Redis, addrs, "on_failure: rehash", patient),
		testbed.PoolAt(testbed.FreeAddr(t), "twin", router.Redis, addrs, "on_failure: rehash", patient),
	))
	for _, key := range append(p.KeysOn(pool, "a", 10), p.KeysOn(pool, "b", 1)...) {
		servers[0].Do("SET", key, "old")
	}
	relay.Cut()
	p.Restart() // so that it has never seen the server
	awaitEjected(t, p, "a", true)
	relay.Restore()
	p.AwaitWhole()
}

func TestEjectionSparesAnotherPoolOnTheSameServers(t *testing.T) {
	t.Parallel()
	relays, addrs := startRelayed(t, router.Redis, 3)
	p := testbed.StartProxy(t, testbed.Topology(
		testbed.PoolAt(testbed.FreeAddr(t), pool, router.Redis, addrs, "on_failure: rehash", patient),
		testbed.PoolAt(testbed.FreeAddr(t), "durable", router.Redis, addrs[1:], patient),
	))
	c, keys := p.Dial("durable").Speaking(router.Redis), p.KeysOn(pool, "a", 10)
	for _, key := range keys {
		c.Set(key, "kept")
	}
	relays[0].Cut()
	awaitEjected(t, p, "a", true)
	for _, key := range keys {
		c.ExpectValue(key, "kept")
	}
}

// The proxy that is cut off reaches most of the servers, so no marker can stop it.
func TestNoNodeIsEjectedWhileAProxyMayStillServeIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, 3)
	var servers []*testbed.Server
	for _, h := range s.serverHosts {
		servers = append(servers, h.StartServer(t, router.Memcached))
	}
	s.serve(testbed.Pool(t, pool, servers, "on_failure: rehash"))
	leader := s.Leader()
	s.Isolate(s.proxyHosts[slices.Index(s.Proxies, s.Others(leader)[0])], s.serverHosts[0], s.serverHosts[1])
	testbed.Eventually(t, "a decision", func() bool {
		status := leader.Status()
		if status.Node(pool, "a").Ejected || status.Node(pool, "b").Ejected {
			t.Fatal("a node was ejected")
		}
		refusals := strings.Join(regexp.MustCompile(".*the node cannot be ejected.*").FindAllString(s.Logs(), -1), " ")
		return strings.Contains(refusals, " node=a ") && strings.Contains(refusals, " node=b ")
	})
	s.Heal()
	s.AwaitWhole()
}

func TestARequestWithoutATimeoutBlocksNoChange(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, router.Memcached, 2)
	p := testbed.StartProxy(t, strings.Replace(nutcracker(t, router.Memcached, []string{servers[0].Addr, servers[1].Addr}), "  timeout: 2000\n", "", 1),
		"--data-dir", t.TempDir())
	c, key := p.Dial(pool).Speaking(router.Memcached), p.KeysOn(pool, "a", 1)[0]
	c.Set(key, "old")
	servers[0].Freeze()
	c.Send("get " + key + "\r\n")
	awaitEjected(t, p, "a", true)
	p.Dial(pool).Speaking(router.Memcached).Set(key, "new")
	p.MustCtl("remove-node", "a", "--cold", "--yes")
	c.Exchange("", "SERVER_ERROR")
}

func TestOverlappingEjectionsBringBackNoOldValue(t *testing.T) {
	t.Parallel()
	relays, addrs := startRelayed(t, router.Memcached, 4)
	p := testbed.StartProxy(t, nutcracker(t, router.Memcached, addrs))
	c, keys := p.Dial(pool).Speaking(router.Memcached), p.KeysOn(pool, "a", 30)
	for i, step := range []struct {
		node int
		out  bool
	}{{0, true}, {1, true}, {1, false}, {1, true}, {0, false}, {0, true}} {
		for _, key := range keys {
			c.Set(key, fmt.Sprint("value", i))
		}
		if step.out {
			relays[step.node].Cut()
		} else {
			relays[step.node].Restore()
		}
		awaitEjected(t, p, testbed.NodeName(step.node), step.out)
		for _, key := range keys {
			c.Send("get " + key + "\r\n")
			if got := c.ReadThrough("END\r\n"); got != "END\r\n" && !strings.Contains(got, fmt.Sprint("value", i)) {
				t.Fatalf("step %d: got %q", i, got)
			}
		}
	}
}

func TestDeletesThroughEveryProxyOutlastAPartition(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		s := newSite(t, 3)
		var servers []*testbed.Server
		for _, h := range s.serverHosts {
			servers = append(servers, h.StartServer(t, protocol))
		}
		s.serve(testbed.Pool(t, pool, servers, "on_failure: rehash", "distribution: modulo", patient))
		first := s.Proxies[0]
		c, keys, elsewhere := first.Dial(pool).Speaking(protocol), first.KeysOn(pool, "a", 3), first.KeysOn(pool, "b", 20)
		for _, restart := range []bool{false, true} {
			for _, key := range append(keys, elsewhere...) {
				c.Set(key, "old")
			}
			s.Isolate(s.serverHosts[0])
			for i, p := range s.Proxies {
				awaitEjected(t, p, "a", true)
				p.Dial(pool).Speaking(protocol).DeleteAbsent(keys[i])
			}
			for _, key := range elsewhere {
				c.ExpectValue(key, "old")
			}
			if restart { // which loses its notes
				s.Proxies[2].Restart()
			}
			s.Heal()
			s.AwaitWhole()
			for _, key := range keys {
				c.ExpectMiss(key)
			}
		}
	})
}
