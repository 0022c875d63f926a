package requests

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"ringproxy/integration/testbed"
)

// slowScript is a request that keeps a Redis busy for that long, and gets 1.
func slowScript(d time.Duration) string {
	const script = `local function now() local t = redis.call('TIME') return t[1] * 1000 + t[2] / 1000 end
		local stop = now() + ARGV[1] while now() < stop do end return redis.call('SETNX', KEYS[1] .. stop, 1)`
	return resp("EVAL", script, "1", "{k}", fmt.Sprint(d.Milliseconds()))
}

// startCounting has 20 clients increment a key each, on the node of slowScript, and
// expect each count in turn. The result stops them.
func startCounting(t *testing.T, addrs ...string) (stop func()) {
	stopping := make(chan struct{})
	var clients sync.WaitGroup
	for i := range 20 {
		c, incr := testbed.Dial(t, addrs[i%len(addrs)]), resp("INCR", fmt.Sprint("{k}", i))
		c.Exchange(incr, ":1\r\n")
		clients.Go(func() {
			replies := bufio.NewReader(c)
			for n, last := 2, false; !last; n++ {
				select {
				case <-stopping:
					last = true
				case <-time.After(20 * time.Millisecond):
				}
				_, _ = io.WriteString(c, incr)
				if got, err := replies.ReadString('\n'); got != fmt.Sprintf(":%d\r\n", n) {
					t.Errorf("increment %d got %q, %v", n, got, err)
					return
				}
			}
		})
	}
	stop = sync.OnceFunc(func() { close(stopping); clients.Wait() })
	t.Cleanup(stop)
	return stop
}

// sleep keeps a server as silent as a script would, and spares the processor. It
// returns once that has begun.
func sleep(t *testing.T, server *testbed.Server, d time.Duration) {
	witness := server.Dial()
	server.Dial().Send(resp("DEBUG", "SLEEP", fmt.Sprint(d.Seconds())))
	testbed.Eventually(t, "the server to fall silent", func() bool {
		witness.Send(resp("PING"))
		_ = witness.SetReadDeadline(time.Now().Add(200 * time.Millisecond))
		_, err := witness.Conn.Read(make([]byte, 64))
		return err != nil
	})
}

func TestSlowCommandFailsNobodyByDefault(t *testing.T) {
	t.Parallel()
	// Each setup returns the proxies' addresses, and the server that has the key {k}.
	for name, start := range map[string]func(*testing.T) ([]string, *testbed.Server){
		"three proxies and a replica": func(t *testing.T) ([]string, *testbed.Server) {
			group := testbed.StartGroup(t, testbed.Host{}, testbed.Host{})
			c := testbed.StartCluster(t, testbed.Topology(testbed.GroupPool(t, pool, []testbed.Group{group})))
			c.Leader().AwaitWhole()
			return c.Addrs(pool), group[0]
		},
		"a Redis Cluster": func(t *testing.T) ([]string, *testbed.Server) {
			servers := testbed.StartRedisCluster(t, 3)
			topology := testbed.Topology(testbed.PoolAt(testbed.FreeAddr(t), pool, "redis-cluster", []string{servers[0].Addr}))
			return []string{testbed.StartProxy(t, topology).Addr(pool)}, servers[testbed.FirstOwner("{k}")].Server
		},
		"no timeout, as in a nutcracker.yml": func(t *testing.T) ([]string, *testbed.Server) {
			servers := testbed.StartServers(t, testbed.Redis, 1)
			return []string{testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, servers, "timeout: 0"))).Addr(pool)}, servers[0]
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			addrs, server := start(t)
			stop := startCounting(t, addrs...)
			newLink, watcher, blocker, subscriber := testbed.Dial(t, addrs[0]), testbed.Dial(t, addrs[0]), testbed.Dial(t, addrs[0]), testbed.Dial(t, addrs[0])
			newLink.Do("HELLO", "3")

			sleep(t, server, 4900*time.Millisecond)
			newLink.Send(resp("GET", "{k}none"))
			watcher.Send(resp("WATCH", "{k}w") + resp("MULTI") + resp("INCR", "{k}w") + resp("EXEC"))
			blocker.Send(resp("BLPOP", "{k}list", "0.01"))
			subscriber.Send(resp("SUBSCRIBE", "c"))
			newLink.Expect("_\r\n")
			watcher.Expect("+OK\r\n+OK\r\n+QUEUED\r\n*1\r\n:1\r\n")
			blocker.Expect("*-1\r\n")
			subscriber.Expect("*3\r\n" + testbed.Bulk("subscribe") + testbed.Bulk("c") + ":1\r\n")
			stop()
			if role := server.Stat("role"); role != "master" {
				t.Errorf("the server is now a %s", role)
			}
		})
	}
}

func TestSlowScriptsInARowAreNoFailure(t *testing.T) {
	t.Parallel()
	group := testbed.StartGroup(t, testbed.Host{}, testbed.Host{})
	p := testbed.StartProxy(t, testbed.Topology(testbed.GroupPool(t, pool, []testbed.Group{group})))
	p.AwaitWhole()
	stop, c := startCounting(t, p.Addr(pool)), p.Dial(pool)
	for range 2 {
		c.Exchange(slowScript(4500*time.Millisecond), ":1\r\n")
	}
	stop()
	if log := p.Log(); p.AwaitWhole().Node(pool, "a").Addr != group[0].Addr || strings.Contains(log, "node is down") {
		t.Errorf("the primary was taken to have failed:\n%s", log)
	}
}

// Redis replies to none of the scripts in one read until it has run them all.
func TestSlowScriptsAtOnceAreNoFailure(t *testing.T) {
	t.Parallel()
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, testbed.StartServers(t, testbed.Redis, 1))), "--workers", "2")
	stop := startCounting(t, p.Addr(pool))
	p.Dial(pool).Exchange(strings.Repeat(slowScript(3500*time.Millisecond), 2), ":1\r\n:1\r\n")
	stop()
}

func TestRequestSucceedsAsSoonAsTheNodeAnswersAgain(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.start(impatient)
		c, key, node := s.dial(), s.keyOn(nodeA), s.nodes[nodeA]
		s.store(c, key, "first")
		node.Freeze()
		c.Send(s.set(key, "stray"))
		c.ExpectLine(s.failure)
		for range 100 { // each would take a second if it waited for the timeout
			c.Send(s.set(key, "unsent"))
			c.ExpectLine(s.failure)
		}
		node.Thaw()
		s.store(node.Dial(), "answers", "again")
		s.store(c, key, "later")
		s.fetch(c, key, "later")

		node.Kill()
		s.awaitDown(nodeA)
		for range 100 {
			c.Send(s.get(key))
			c.ExpectLine(s.failure)
		}
		node.Start()
		s.store(c, key, "restarted")
	})
}
