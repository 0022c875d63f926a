package main

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// workload describes a load of 90% reads and 10% writes, all of them hits.
type workload struct {
	clients, pipeline, valueSize int
	// keysPerRead above 1 makes every request a multi-get.
	keysPerRead int
	// reconnect gives each request a connection of its own.
	reconnect bool
	// readOnly leaves the writes out.
	readOnly bool
	// rate, if not 0, is how many batches all clients together offer a second.
	rate    int
	dialect dialect
	// keys, if not 0, is fewer than the usual 10,000.
	keys int
}

// exchange is a request and the only right reply to it.
type exchange struct{ request, reply []byte }

// script is what a workload sends. A key's value is made from its name and
// never changes, so every reply is known in advance and no two are alike.
type script struct {
	workload
	reads, writes []exchange
	// cycle, if set, is sent in their place and in order. sent counts on from round to round.
	cycle []exchange
	sent  int
	// conns, if set, are the clients' connections. They last from round to
	// round, and each has a goroutine.
	conns []net.Conn
}

func (w workload) script(protocol router.Protocol) *script {
	const (
		mostKeys  = 10_000
		mostBytes = 16 << 20
	)
	s := &script{workload: w}
	keys := make([]string, cmp.Or(w.keys, min(mostKeys, mostBytes/w.valueSize)))
	for i := range keys {
		keys[i] = fmt.Sprintf("bench:%d:%06d", w.valueSize, i)
		s.writes = append(s.writes, w.write(protocol, keys[i]))
	}
	if w.keysPerRead <= 1 {
		for _, key := range keys {
			s.reads = append(s.reads, w.read(protocol, key))
		}
		return s
	}
	random := rand.New(rand.NewPCG(1, 1))
	random.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	for some := range slices.Chunk(keys, w.keysPerRead) {
		s.reads = append(s.reads, w.read(protocol, some...))
	}
	return s
}

func (s *script) pick(random *rand.Rand) exchange {
	if s.cycle != nil {
		s.sent++
		return s.cycle[(s.sent-1)%len(s.cycle)]
	}
	if s.keysPerRead <= 1 && !s.readOnly && random.IntN(10) == 0 {
		return s.writes[random.IntN(len(s.writes))]
	}
	return s.reads[random.IntN(len(s.reads))]
}

// preload writes every key through a proxy.
func (s *script) preload(t testbed.T, addr string) {
	c := testbed.Dial(t, addr)
	defer c.Close()
	s.preloadOn(c)
}

func (s *script) preloadOn(c *testbed.Conn) {
	// In small batches, so that this does not set a proxy's peak memory.
	for batch := range slices.Chunk(s.writes, s.clients) {
		for _, write := range batch {
			c.Send(string(write.request))
		}
		for _, write := range batch {
			c.Expect(string(write.reply))
		}
	}
}

func (w workload) value(key string) string {
	return strings.Repeat(key, w.valueSize/len(key)+1)[:w.valueSize]
}

func (w workload) write(protocol router.Protocol, key string) exchange {
	if w.dialect.write != nil {
		return w.dialect.write(key, w.value(key))
	}
	if protocol == testbed.Memcached {
		return exchange{fmt.Appendf(nil, "set %s 0 0 %d\r\n%s\r\n", key, w.valueSize, w.value(key)), []byte("STORED\r\n")}
	}
	return exchange{[]byte(testbed.RESP("SET", key, w.value(key))), []byte("+OK\r\n")}
}

func (w workload) read(protocol router.Protocol, keys ...string) exchange {
	if w.dialect.read != nil {
		return w.dialect.read(keys[0], w.value(keys[0]))
	}
	var reply []byte
	if protocol == testbed.Memcached {
		for _, key := range keys {
			reply = fmt.Appendf(reply, "VALUE %s 0 %d\r\n%s\r\n", key, w.valueSize, w.value(key))
		}
		return exchange{[]byte("get " + strings.Join(keys, " ") + "\r\n"), append(reply, "END\r\n"...)}
	}
	command := "GET"
	if len(keys) > 1 {
		command, reply = "MGET", fmt.Appendf(nil, "*%d\r\n", len(keys))
	}
	for _, key := range keys {
		reply = append(reply, testbed.Bulk(w.value(key))...)
	}
	return exchange{[]byte(testbed.RESP(append([]string{command}, keys...)...)), reply}
}
