package proxy

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// binaryGet returns a memcached GET packet, and a hit for it.
func binaryGet(key, value string) (request, reply string) {
	packet := func(magic byte, extras int, key, body string) string {
		h := [24]byte{0: magic, 3: byte(len(key)), 4: byte(extras)}
		binary.BigEndian.PutUint32(h[8:], uint32(len(key)+len(body)))
		return string(h[:]) + key + body
	}
	return packet(0x80, 0, key, ""), packet(0x81, 4, "", "\x00\x00\x00\x00"+value)
}

func TestRepliesComeOutExactHoweverTheyArrive(t *testing.T) {
	type exchange struct{ request, reply string }
	hit := func(key, value string) string { return fmt.Sprintf("VALUE %s 0 %d\r\n%s\r\n", key, len(value), value) }
	tests := []struct {
		name     string
		protocol router.Protocol
		dialect  uint8
		exchange func(key, a, b string) exchange
	}{
		{"GET", router.Redis, 0, func(key, a, _ string) exchange {
			return exchange{request: testbed.RESP("GET", key), reply: testbed.Bulk(a)}
		}},
		{"LRANGE", router.Redis, 0, func(key, a, b string) exchange {
			return exchange{request: testbed.RESP("LRANGE", key, "0", "1"), reply: testbed.RESP(a, b)}
		}},
		{"EXEC", router.Redis, 0, func(key, a, b string) exchange {
			const queued = "+OK\r\n+QUEUED\r\n+QUEUED\r\n"
			return exchange{fmt.Sprintf("MULTI\r\nLPOP %s\r\nLPOP %[1]s\r\nEXEC\r\n", key), queued + testbed.RESP(a, b)}
		}},
		{"get", router.Memcached, 0, func(key, a, b string) exchange {
			return exchange{request: fmt.Sprintf("get %s %[1]s\r\n", key), reply: hit(key, a) + hit(key, b) + "END\r\n"}
		}},
		{"mg", router.Memcached, 0, func(key, a, _ string) exchange {
			return exchange{request: "mg " + key + " v\r\n", reply: fmt.Sprintf("VA %d\r\n%s\r\n", len(a), a)}
		}},
		{"binary", router.Memcached, 1, func(key, a, _ string) (e exchange) {
			e.request, e.reply = binaryGet(key, a)
			return e
		}},
	}
	var noise [2 * readSize]byte
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise[:])
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 2))
			size := func() int {
				edges := []int{0, 0, shortRead, largeValue, largeValue + shortRead, readSize}
				return max(edges[random.IntN(len(edges))]+random.IntN(4*trailer)-2*trailer, 0)
			}
			value := func() string { return string(noise[random.IntN(1000):][:size()]) }
			b := newTurns(t, tt.protocol, tt.dialect, router.Limits{})
			for round := range 40 {
				var all exchange
				for range 3 {
					e := tt.exchange(b.keys[0], value(), value())
					all = exchange{all.request + e.request, all.reply + e.reply}
				}
				b.request(all.request)
				for rest := all.reply; rest != ""; {
					n := min(max(size(), 1), len(rest))
					b.reply(0, rest[:n])
					rest = rest[n:]
				}
				if got := strings.Join(b.written(), ""); got != all.reply {
					t.Fatalf("round %d: got %d bytes, want %d others: %.80q", round, len(got), len(all.reply), got)
				}
			}
		})
	}
}

func TestNeighbouringGetsGoAsOneAndAreAnsweredApart(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	size := func() int { return []int{1, 10, 100, largeValue, readSize}[random.IntN(5)] + random.IntN(2*trailer) }
	b := newTurns(t, router.Memcached, 0, router.Limits{})
	var keys []string
	for i := 0; len(keys) < 3; i++ {
		if key := fmt.Sprint("k", i); b.home.table.routes.Owner([]byte(key)) == 0 {
			keys = append(keys, key)
		}
	}
	gets, joined := "get "+strings.Join(keys, "\r\nget ")+"\r\n", "get "+strings.Join(keys, " ")+"\r\n"
	between, node := "delete "+keys[0]+"\r\n", b.nodes[0].socket.(*fakeSocket)
	for round := range 40 {
		var replies, want string
		for _, after := range []string{"DELETED\r\n", ""} {
			for _, key := range keys {
				var hit string
				if n := size(); random.IntN(3) > 0 {
					hit = fmt.Sprintf("VALUE %s 0 %d\r\n%s\r\n", key, n, strings.Repeat(key[1:2], n))
				}
				replies, want = replies+hit, want+hit+"END\r\n"
			}
			replies, want = replies+"END\r\n"+after, want+after
		}
		node.writes = nil
		if b.request(gets + between + gets); strings.Join(node.writes, "") != joined+between+joined {
			t.Fatalf("round %d: the node got %q", round, node.writes)
		}
		for replies != "" {
			n := min(size(), len(replies))
			b.reply(0, replies[:n])
			replies = replies[n:]
		}
		if got := strings.Join(b.written(), ""); got != want {
			t.Fatalf("round %d: got %d bytes, want %d others: %.80q", round, len(got), len(want), got)
		}
	}
}

func TestALargeValueIsReadInPlace(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{})
	reply := testbed.Bulk(strings.Repeat("v", 4*readSize))
	b.request(b.get(0) + b.get(0) + b.get(0))
	b.reply(0, reply[:100])
	clear(b.input)
	b.reply(0, reply[100:])
	b.reply(0, ":1\r\n")
	b.reply(0, reply)
	if copied := strings.Count(string(b.input), "v"); copied > shortRead {
		t.Errorf("%d bytes of the values went through the worker's input", copied)
	}
	b.expectWrites(t, "after both values", reply, ":1\r\n"+reply)
}

func TestAReplyOverTheLimitFailsAlone(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{ValueSize: readSize, ClientBuffer: readSize})
	value := strings.Repeat("v", b.limits.LargestRequest()*2/3)
	for _, reply := range []string{testbed.Bulk(value + value), testbed.RESP(value, value, value)} {
		b.request(b.get(0) + b.get(0))
		b.reply(0, reply+":1\r\n")
		b.expectWrites(t, "after a reply over the limit", "-ERR "+wire.ErrTooLarge.Error()+"\r\n:1\r\n")
	}
}

func TestALargeValueThatEndsWronglyFailsTheLink(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{})
	b.request(b.get(0))
	b.reply(0, strings.TrimSuffix(testbed.Bulk(strings.Repeat("v", 2*readSize)), "\r\n")+"vv\r\n")
	if got := b.written(); len(got) != 1 || !strings.HasPrefix(got[0], "-ERR") || b.nodes[0].state != linkClosed {
		t.Errorf("the client got %.60q, and the link's closing is %t", got, b.nodes[0].state == linkClosed)
	}
}
