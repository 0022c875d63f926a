package requests

import (
	"bufio"
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// crowd opens n clients and returns those that were let in. The others must
// be told why not.
func (s *stack) crowd(n int) (admitted []*testbed.Conn) {
	s.t.Helper()
	for range n {
		c := s.dial()
		c.Send(s.get("absent"))
		switch reply := c.ReadLine(); reply {
		case s.miss:
			admitted = append(admitted, c)
		case s.tooManyClients:
			c.ExpectEOF()
		default:
			s.t.Fatalf("got %q, want %q or %q", reply, s.miss, s.tooManyClients)
		}
	}
	return admitted
}

func (s *stack) expectAdmissionAfterClosing(clients []*testbed.Conn) {
	s.t.Helper()
	for _, c := range clients {
		c.Close()
	}
	testbed.Eventually(s.t, "a new client to be let in", func() bool { return len(s.crowd(1)) == 1 })
}

func TestClientsPastTheLimitAreRefused(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.limits = "clients: 10"
		s.start(patient)
		admitted := s.crowd(15)
		if len(admitted) != 9 {
			t.Errorf("%d clients were let in beside the bystander, want 9", len(admitted))
		}
		s.expectAdmissionAfterClosing(admitted)
	})
}

var fewDescriptors = []string{"sh", "-c", `ulimit -n 128 && exec "$@"`, "sh"}

func TestClientsCannotUseUpTheDescriptors(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.prepare(patient)
		s.proxy.Host.Prefix = fewDescriptors
		s.launch()
		admitted := s.crowd(200)
		if len(admitted) < 32 || len(admitted) >= 128 {
			t.Fatalf("%d clients were let in with 128 descriptors", len(admitted))
		}

		s.nodes[nodeA].Restart()
		s.awaitValue(admitted[0], s.keyOn(nodeA), s.miss)
		if !s.proxy.Ready() {
			t.Error("/ready fails while clients are at their limit")
		}
		s.expectAdmissionAfterClosing(admitted)
	})
}

func TestAFullProxyStillTakesPartInItsCluster(t *testing.T) {
	redisStacks(t, func(t *testing.T, s *stack) {
		s.startNodes()
		host := s.host()
		host.Prefix = fewDescriptors
		cluster := testbed.NewCluster(t, testbed.Topology(testbed.Pool(t, pool, s.nodes[:2], patient)), host, s.host())
		s.proxy = cluster.Proxies[0]
		cluster.Start()
		admitted := s.crowd(200)
		s.store(admitted[0], "k", "v")

		// Of two proxies, each is needed for an election and for a commit.
		cluster.Proxies[1].Restart()
		cluster.Leader()
		s.proxy.MustCtl("add-node", "c", s.nodeAddrs[nodeC], "--max-pause", "5s")
		s.fetch(admitted[0], "k", "v")
	})
}

func TestRequestsPastALimitAreRefused(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.limits = "value_size: 100000, arguments: 1000, line_length: 4096"
		s.start(patient)
		c, keys := s.dial(), slices.Repeat([]string{"absent"}, 999)
		s.store(c, "k", filler(100_000))
		c.Exchange(s.getMany(keys...), s.hits(keys, make([]string, len(keys))))

		for name, request := range map[string]string{
			"value":     s.set("big", filler(100_001)),
			"arguments": s.getMany(slices.Concat(keys, keys)...),
			"line":      "set " + strings.Repeat("x", 5000),
		} {
			c := s.dial()
			_, _ = c.Write([]byte(request)) // the proxy may hang up before the end
			if reply := c.ReadLine(); !strings.Contains(reply, "ERR") {
				t.Errorf("past the limit on %s: got %q, want an error", name, reply)
			}
		}
		c.Exchange(s.get("big"), s.miss)
	})
}

func TestOneValueMayExceedTheClientBuffer(t *testing.T) {
	redisStacks(t, func(t *testing.T, s *stack) {
		s.limits = "client_buffer: 1048576"
		s.start(patient)
		c, value := s.dial(), strings.Repeat(filler(100_003), 100)
		s.store(c, "k", value)
		s.fetch(c, "k", value)
	})
}

func TestWideMultiGet(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.start(patient)
		c := s.dial()
		keys, values := make([]string, 50_000), make([]string, 50_000)
		var sets, acks strings.Builder
		for i := range keys {
			if keys[i] = fmt.Sprintf("%040d", i); i%37 == 0 {
				values[i] = fmt.Sprint(i)
				sets.WriteString(s.set(keys[i], values[i]))
				acks.WriteString(s.stored)
			}
		}
		c.Exchange(sets.String(), acks.String())
		c.Exchange(s.getMany(keys...), s.hits(keys, values))

		if s.protocol == testbed.Redis { // memcached counts keys, not requests
			for _, node := range s.nodes {
				if stat := node.Stat("cmdstat_mget"); !strings.HasPrefix(stat, "calls=1,") {
					t.Errorf("%s reports %q for MGET, want one call", node.Name, stat)
				}
			}
		}
	})
}

// blockAll has each client wait on node c, and returns when one is refused.
func (s *stack) blockAll(clients []*testbed.Conn) (refusal string) {
	s.t.Helper()
	replies := make(chan string, len(clients))
	for _, c := range clients {
		c.Send(resp("BLPOP", s.keyOn(nodeC), "0"))
		go func() {
			line, _ := bufio.NewReader(c).ReadString('\n')
			replies <- line
		}()
	}
	return <-replies
}

func TestBlockedClientsCannotUseUpTheDescriptors(t *testing.T) {
	redisStacks(t, func(t *testing.T, s *stack) {
		s.prepare(patient)
		s.proxy.Host.Prefix = fewDescriptors
		s.launch()
		admitted := s.crowd(200)
		if refusal := s.blockAll(admitted[1:]); !strings.Contains(refusal, "open-file limit") {
			t.Errorf("got %q, want an error that names the limit", refusal)
		}
		s.nodes[nodeA].Restart()
		s.awaitValue(admitted[0], s.keyOn(nodeA), s.miss)

		for _, c := range admitted {
			c.Close()
		}
		testbed.Eventually(t, "every descriptor to be free again", func() bool {
			again := s.crowd(len(admitted))
			for _, c := range again {
				c.Close()
			}
			return len(again) == len(admitted)
		})
	})
}

func TestBlockedClientsThatFillANodeDoNotTakeItDown(t *testing.T) {
	redisStacks(t, func(t *testing.T, s *stack) {
		s.startNodes("--maxclients", "10")
		s.start(patient)
		s.proxy.AwaitWhole()
		if refusal := s.blockAll(s.crowd(15)); !strings.HasPrefix(refusal, "-ERR") {
			t.Errorf("got %q, want an error", refusal)
		}
		s.proxy.AwaitLog("max number of clients")
		s.store(s.dial(), s.keysOn(nodeC)[1], "v")
	})
}
