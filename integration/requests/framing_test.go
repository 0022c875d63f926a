package requests

import (
	"strconv"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// wireCase is bytes in and lines out. A wanted line that ends in "..." is a prefix.
type wireCase struct{ name, send, want string }

// runWire sends each case whole, and then a byte at a time.
func (s *stack) runWire(cases []wireCase) {
	for _, tt := range cases {
		s.t.Run(tt.name, func(t *testing.T) {
			c := testbed.Dial(t, s.proxy.Addr(pool))
			for _, pieces := range [][]string{{tt.send}, strings.Split(tt.send, "")} {
				for _, piece := range pieces {
					c.Send(piece)
				}
				for line := range strings.SplitSeq(tt.want, "|") {
					if prefix, ok := strings.CutSuffix(line, "..."); ok {
						c.ExpectLine(prefix)
					} else {
						c.Expect(line + "\r\n")
					}
				}
			}
		})
	}
}

func TestRedisWire(t *testing.T) {
	redisStacks(t, func(t *testing.T, s *stack) {
		s.start(patient)
		a, b := s.keyOn(nodeA), s.keyOn(nodeB)
		s.runWire([]wireCase{
			{"empty key and value", resp("SET", "", "") + resp("GET", "") + resp("DEL", ""), "+OK|$0||:1"},
			{"value that looks like a reply", resp("SET", "e", "\r\nEND\r\n") + resp("GET", "e"), "+OK|$7||END|"},
			{"nested reply",
				resp("EVAL", "return {1,{},{false,{'a'}},{ok='Y'},{err='E z'}}", "1", "k"),
				"*5|:1|*0|*2|$-1|*1|$1|a|+Y|-E z"},
			{"null array", resp("LPOP", "none", "2"), "*-1"},
			{"inline commands", "SET i 'a b'\r\n\r\nGET i\n", "+OK|$3|a b"},
			{"bad arguments change nothing",
				resp("MGET") + resp("MSET", "a", "1", "b") + resp("NOPE", "x") + resp("EVAL", "return 1", "3", "k") + resp("PING") + resp("GET", "a"),
				"-ERR ...|-ERR ...|-ERR unknown command...|-ERR ...|+PONG|$-1"},
			{"handshake",
				resp("HELLO", "4") + resp("CLIENT", "SETINFO", "lib-name", "x") + resp("CLIENT", "SETNAME", "a") + resp("SELECT", "0") + resp("PING"),
				"-NOPROTO ...|+OK|+OK|+OK|+PONG"},
			{"commands split across nodes",
				resp("MSET", a, "1", b, "2") + resp("MGET", b, "none", a) + resp("EXISTS", a, b, a) + resp("DEL", a, b, "none"),
				"+OK|*3|$1|2|$-1|$1|1|:3|:2"},
			{"command that cannot be split", resp("SET", a, "1") + resp("RENAME", a, b) + resp("GETDEL", b), "+OK|+OK|$1|1"},
		})
	})
}

func TestMemcachedWire(t *testing.T) {
	memcachedStacks(t, func(t *testing.T, s *stack) {
		s.start(patient)
		s.runWire([]wireCase{
			{"empty value", "set e 0 0 0\r\n\r\nget e\r\n", "STORED|VALUE e 0 0||END"},
			{"value that looks like a reply", s.set("e", "\r\nEND\r\n") + s.get("e"), "STORED|VALUE e 0 7||END||END"},
			{"get without a key", "get\r\nget none\r\n", "ERROR|END"},
			{"unknown command", "nope\r\nget none\r\n", "ERROR|END"},
			{"noreply", "set q 5 0 1 noreply\r\n1\r\nincr q 2 noreply\r\nget q\r\n", "VALUE q 5 1|3|END"},
			{"long key leaves earlier replies alone",
				s.set("l", "1") + s.get(strings.Repeat("k", 251)) + s.del("l"), "STORED|CLIENT_ERROR ...|DELETED"},
		})
	})
}

func TestHandshakeLeavesSharedLinksAlone(t *testing.T) {
	redisStacks(t, func(t *testing.T, s *stack) {
		s.start(patient)
		c, other, key := s.dial(), s.dial(), s.keyOn(nodeA)
		c.Exchange(resp("CLIENT", "SETNAME", "private"), "+OK\r\n")
		c.Send(resp("HELLO", "3"))
		if reply := c.ReadRESP(); !strings.Contains(reply, testbed.Bulk("proto")+":3\r\n") {
			t.Fatalf("HELLO 3 gave %q", reply)
		}
		c.Exchange(s.get(key), "_\r\n")
		other.Exchange(s.get(key), "$-1\r\n")
		if list := s.nodes[nodeA].Do("CLIENT", "LIST"); strings.Contains(list, "private") {
			t.Errorf("a client's name reached a link:\n%s", list)
		}
	})
}

func TestBrokenFramingEndsOnlyThatClient(t *testing.T) {
	redisStacks(t, func(t *testing.T, s *stack) {
		s.start(patient)
		key := s.keyOn(nodeC) // on the bystander's link
		for _, broken := range []string{
			"*1\r\n$9223372036854775807\r\n",
			"*2000000000\r\n",
			"*2\r\n$3\r\nGET\r\n$-2\r\n",
			"*2\r\n$03\r\nGET\r\n" + testbed.Bulk(key),
			"*1\r\n*1\r\n*1\r\n",
			"GET \"unbalanced\r\n",
		} {
			c := s.dial()
			c.Exchange(s.get(key)+broken, s.miss)
			c.ExpectLine("-ERR Protocol error")
			c.ExpectEOF()
		}
	})
}

func TestValuesNearBufferSizesComeBackExact(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		const margin = 64
		largest := sized(64<<10, 512<<10)
		s.start(patient)
		c, text := s.dial(), filler(largest+margin)
		for edge := 256; edge <= largest; edge *= 2 {
			step := sized(1+edge/(16<<10), 1)
			for size := edge - margin; size <= edge+margin; size += step {
				value := text[len(text)-size:]
				c.Exchange(s.set("k", value)+s.get("k"), s.stored+s.hit("k", value))
			}
		}
	})
}

func TestClientErrorsDoNotCountAgainstANode(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		const repeats = 20
		s.start(patient)
		c, key, big := s.dial(), s.keysOn(nodeA)[0], s.keysOn(nodeA)[1]
		send, errs := s.incr(key)+resp("LPUSH", key, "x"), []string{"-ERR value is not an integer", "-WRONGTYPE"}
		if s.protocol == testbed.Memcached {
			send, errs = s.incr(key)+s.set(big, strings.Repeat("x", 2_000_000)), []string{"CLIENT_ERROR", "SERVER_ERROR"}
		}
		s.store(c, key, "x")
		before := s.connectionsTo(nodeA)
		for range repeats {
			c.Exchange(s.set(key, "x")+send+s.get(key), s.stored)
			c.ExpectLine(errs[0])
			c.ExpectLine(errs[1])
			c.Expect(s.hit(key, "x"))
		}
		s.expectUndisturbed(nodeA, before)
	})
}

func (s *stack) connectionsTo(node int) int {
	n, err := strconv.Atoi(s.nodes[node].Stat(s.connections))
	testbed.Must(s.t, err)
	return n
}

// expectUndisturbed checks that a node is up and its link was not redialled
// for each request, given an earlier connectionsTo.
func (s *stack) expectUndisturbed(node, before int) {
	s.t.Helper()
	const others = 3 // the counting itself, and probes that had yet to connect
	if made := s.connectionsTo(node) - before; made > others {
		s.t.Errorf("%d connections were made to the node", made)
	}
	if !s.proxy.Status().Node(pool, testbed.NodeName(node)).Up {
		s.t.Error("status shows the node down")
	}
}
