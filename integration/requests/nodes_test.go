package requests

import (
	"net"
	"regexp"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// storeOnEachNode returns a key of each node, and the values that it gave them.
func (s *stack) storeOnEachNode(c *testbed.Conn) (keys, values []string) {
	for node := range s.nodes {
		keys, values = append(keys, s.keyOn(node)), append(values, "on "+testbed.NodeName(node))
		s.store(c, keys[node], values[node])
	}
	return keys, values
}

func TestFrozenNodeFailsAMultiKeyRequestOnce(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.start(impatient)
		c := s.dial()
		keys, values := s.storeOnEachNode(c)
		s.nodes[nodeA].Freeze()
		c.Send(s.getMany(keys...) + s.get(keys[nodeB]))
		c.ExpectLine(s.failure)
		c.Expect(s.hit(keys[nodeB], values[nodeB]))
	})
}

func TestFailedReadsCountAsMissesButWritesFail(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.start(impatient, "failed_reads: miss")
		c := s.dial()
		keys, values := s.storeOnEachNode(c)
		s.nodes[nodeA].Freeze()
		values[nodeA] = ""
		writes := []string{s.set(keys[nodeA], "v"), s.del(keys[nodeA])}
		if s.protocol == testbed.Redis {
			writes = append(writes, resp("MSET", keys[nodeA], "1", keys[nodeB], "2"), resp("DEL", keys[nodeA], keys[nodeB]))
		}
		c.Exchange(s.getMany(keys...)+s.get(keys[nodeA])+strings.Join(writes, ""), s.hits(keys, values)+s.miss)
		for range writes {
			c.ExpectLine(s.failure)
		}
	})
}

func TestDeadNodeFailsFastAndIsUsedAgainOnItsReturn(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.start("timeout: 10m") // a request that waited for it would outlast the test's patience
		c := s.dial()
		keys, values := s.storeOnEachNode(c)
		s.nodes[nodeA].Kill()
		c.Send(s.get(keys[nodeA]))
		c.ExpectLine(s.failure)
		s.fetch(c, keys[nodeB], values[nodeB])
		s.awaitDown(nodeA)
		if !s.proxy.Ready() {
			t.Error("/ready fails because one node is down")
		}
		s.nodes[nodeA].Start()
		s.awaitValue(c, keys[nodeA], s.miss)
	})
}

func TestOutOfMemoryErrorPassesUnchanged(t *testing.T) {
	redisStacks(t, func(t *testing.T, s *stack) {
		s.start(patient)
		c, key, node := s.dial(), s.keyOn(nodeA), s.nodes[nodeA]
		s.store(c, key, "four")
		node.Do("CONFIG", "SET", "maxmemory", "1")
		refusal := node.Do("SET", key, "1")
		if !strings.HasPrefix(refusal, "-OOM") {
			t.Fatalf("the server itself gave %q", refusal)
		}
		before := s.connectionsTo(nodeA)
		for range 20 {
			c.Exchange(s.set(key, "1")+resp("STRLEN", key), refusal+":4\r\n")
		}
		s.expectUndisturbed(nodeA, before)
	})
}

func TestLoadingNodeGetsNoTraffic(t *testing.T) {
	redisStacks(t, func(t *testing.T, s *stack) {
		s.start(impatient)
		c, key, node := s.dial(), s.keyOn(nodeA), s.nodes[nodeA]
		s.store(c, key, "saved")
		node.Do("DEBUG", "POPULATE", "50000")
		node.Do("SAVE")
		node.Kill()
		node.Args = append(node.Args, "--key-load-delay", "1000", "--loading-process-events-interval-bytes", "1024")
		node.Launch()
		node.AwaitLog("Loading RDB")

		read := resp("STRLEN", key) // since the proxy reads its owner record with GET
		testbed.Eventually(t, "the proxy to try the loading node", func() bool {
			c.Send(read)
			c.ExpectLine(s.failure)
			return node.Stat("errorstat_LOADING") != ""
		})
		c.Send(read)
		c.ExpectLine(s.failure)
		if stat := node.Stat("cmdstat_strlen"); stat != "" {
			t.Errorf("the node was sent a request while loading: %s", stat)
		}
		node.Do("CONFIG", "SET", "key-load-delay", "0")
		s.awaitValue(c, key, s.hit(key, "saved"))
	})
}

func TestLinksAuthenticateAndSelectBeforeAnyRequest(t *testing.T) {
	redisStacks(t, func(t *testing.T, s *stack) {
		s.startNodes("--requirepass", "s3cret")
		s.prepare(patient, "database: 2", "backend_password: ${NODE_PASSWORD}")
		s.proxy.Host.Env = append(s.proxy.Host.Env, "NODE_PASSWORD=s3cret")
		s.launch()
		c, key, node := s.dial(), s.keyOn(nodeA), s.nodes[nodeA]
		s.store(c, key, "before")

		node.Restart()
		s.awaitValue(c, key, s.miss)
		s.store(c, key, "after")
		direct := node.Dial()
		direct.Exchange(resp("AUTH", "s3cret")+s.get(key), "+OK\r\n"+s.miss)
		direct.Exchange(resp("SELECT", "2")+s.get(key), "+OK\r\n"+s.hit(key, "after"))
		if stat := direct.Do("INFO", "commandstats"); regexp.MustCompile(`cmdstat_[gs]et:.*rejected_calls=[^0]`).MatchString(stat) {
			t.Errorf("a request came before AUTH:\n%s", stat)
		}
	})
}

func TestWrongNodePasswordShowsInStatus(t *testing.T) {
	redisStacks(t, func(t *testing.T, s *stack) {
		s.startNodes("--requirepass", "s3cret")
		s.nodes[nodeA].Dial().Exchange(resp("AUTH", "s3cret")+resp("CONFIG", "SET", "requirepass", "changed"), "+OK\r\n+OK\r\n")
		s.start(patient, "backend_password: s3cret")
		reply := s.read(s.dial(), s.keyOn(nodeA))
		if !strings.HasPrefix(reply, "-ERR") {
			t.Errorf("got %q, want an error that a client will not take for its own wrong password", reply)
		}
		s.awaitDown(nodeA)
		status := s.proxy.Ctl("status").String()
		if !strings.Contains(status, "password") {
			t.Errorf("status does not blame the password:\n%s", status)
		}
		if all := reply + status + s.proxy.Log(); strings.Contains(all, "s3cret") {
			t.Errorf("the password is shown:\n%s", all)
		}
	})
}

func TestProtectedListener(t *testing.T) {
	redisStacks(t, func(t *testing.T, s *stack) {
		s.prepare(patient, "password: right")
		s.proxy.Start()
		s.store(s.nodes[nodeA].Dial(), s.keyOn(nodeA), "v")
		c, get := s.dial(), s.get(s.keyOn(nodeA))
		c.Send(get + resp("AUTH", "wrong") + get + resp("AUTH", "right") + get)
		for _, reply := range []string{"-NOAUTH", "-WRONGPASS", "-NOAUTH", "+OK", "$1", "v"} {
			c.ExpectLine(reply)
		}
		other := s.dial()
		other.Send(get)
		other.ExpectLine("-NOAUTH")
	})
}

func TestFirstRequestSucceedsAfterTheNodesIdleTimeout(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		if s.protocol == testbed.Redis {
			s.startNodes("--timeout", "1")
		} else {
			s.startNodes("-o", "idle_timeout=1")
		}
		s.start(patient)
		c, key := s.dial(), s.keyOn(nodeA)
		s.store(c, key, "before")
		s.nodes[nodeA].Dial().ExpectEOF() // by now the link has been idle for longer
		s.store(c, key, "after")
	})
}

func TestProbesFindALinkThatWasSilentlyDropped(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.startNodes()
		relay := testbed.StartRelay(t, s.nodeAddrs[nodeA])
		s.nodeAddrs[nodeA] = relay.Addr
		s.start(impatient)
		c, key := s.dial(), s.keyOn(nodeA)
		s.store(c, key, "before")

		dropped := relay.Accepted()
		relay.Drop()
		testbed.Eventually(t, "the proxy to replace its connections unasked", func() bool {
			return relay.Accepted() >= 2*dropped && s.proxy.Status().Node(pool, "a").Up
		})
		s.store(c, key, "after")
	})
}

func TestNodeThatTalksNonsenseFailsOnlyItsOwnKeys(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.startNodes()
		s.nodeAddrs[nodeA] = testbed.FreeAddr(t)
		listener, err := net.Listen("tcp", s.nodeAddrs[nodeA])
		testbed.Must(t, err)
		defer listener.Close()
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_, _ = conn.Write([]byte("HTTP/1.1 400 Bad Request\r\n\r\n"))
				defer conn.Close()
			}
		}()
		s.start(impatient)
		c := s.dial()
		c.Send(s.get(s.keyOn(nodeA)) + s.get(s.keyOn(nodeB)))
		c.ExpectLine(s.failure)
		c.Expect(s.miss)
	})
}
