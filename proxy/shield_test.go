package proxy_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

func (r *rig) stats() (pool stats.Pool, nodes stats.NodeCounts) {
	pool = r.Stats().Pools[0]
	for _, n := range pool.Nodes {
		nodes.Add(&n.NodeCounts)
	}
	return pool, nodes
}

func (r *rig) awaitWaiters(n uint64) {
	testbed.Eventually(r.t, "readers to wait", func() bool { pool, _ := r.stats(); return pool.FillWaits == n })
}

func TestHitsAndMissesAreCountedByKey(t *testing.T) {
	tests := []struct {
		protocol   router.Protocol
		send, want string
	}{
		{router.Redis, "SET a x\r\nGET a\r\nGET b\r\nMGET b a c\r\nINCR a\r\n",
			"+OK\r\n$1\r\nx\r\n$-1\r\n*3\r\n$-1\r\n$1\r\nx\r\n$-1\r\n-ERR value is not an integer or out of range\r\n"},
		{router.Memcached, "set a 0 0 1\r\nx\r\nmg a\r\nget b\r\nget b a c\r\nincr a 1\r\n",
			"STORED\r\nHD\r\nEND\r\nVALUE a 0 1\r\nx\r\nEND\r\nCLIENT_ERROR cannot increment or decrement non-numeric value\r\n"},
	}
	for _, tt := range tests {
		r := newRig(t, tt.protocol, 3)
		r.apply()
		r.dial().Exchange(tt.send, tt.want)
		pool, nodes := r.stats()
		if pool.Commands != 5 || pool.Clients != 1 || nodes.Hits != 2 || nodes.Misses != 3 || nodes.ErrorReplies != 1 || len(pool.HotKeys) == 0 {
			t.Errorf("%s: counted %+v and %+v", tt.protocol, pool, nodes)
		}
	}
}

func TestTheNearCacheServesHotKeysAndSeesWritesAtOnce(t *testing.T) {
	r := newRig(t, router.Redis, 2)
	r.pool.Rules = []router.Rule{{Prefix: "hot", NearCache: time.Hour}, {Prefix: "hot:not"}}
	r.apply()
	a, b := r.dial(), r.dial()
	a.Exchange("MSET hot 1 hot:not 1\r\n", "+OK\r\n")
	const read = "GET hot\r\nMGET hot:not hot\r\n"
	replies := func(hot, not string) string {
		return testbed.Bulk(hot) + "*2\r\n" + testbed.Bulk(not) + testbed.Bulk(hot)
	}
	a.Exchange(read, replies("1", "1"))
	behindTheProxy := func(value string) {
		for _, s := range r.servers {
			s.Do("MSET", "hot", value, "hot:not", value)
		}
	}
	behindTheProxy("2")
	b.Exchange(read, replies("1", "2"))
	b.Exchange("INCR hot\r\n"+read, ":3\r\n"+replies("3", "2"))
	a.Exchange(read, replies("3", "2"))
	b.Exchange("MULTI\r\nINCR hot\r\nEXEC\r\n", "+OK\r\n+QUEUED\r\n*1\r\n:4\r\n")
	a.Exchange(read, replies("4", "2"))

	behindTheProxy("5")
	r.pool.Epoch++
	r.apply()
	r.drain()
	a.Exchange(read, replies("5", "5"))
	b.Exchange("FLUSHALL\r\nGET hot\r\n", "+OK\r\n$-1\r\n")
}

func TestTheFillGuardLetsOneReaderThroughAtATime(t *testing.T) {
	tests := []struct {
		protocol                      router.Protocol
		get, miss, set, stored, found string
	}{
		{router.Redis, "GET k\r\n", "$-1\r\n", "SET k v\r\n", "+OK\r\n", "$1\r\nv\r\n"},
		{router.Memcached, "get k\r\n", "END\r\n", "set k 0 0 1\r\nv\r\n", "STORED\r\n", "VALUE k 0 1\r\nv\r\nEND\r\n"},
	}
	for _, tt := range tests {
		r := newRig(t, tt.protocol, 2)
		r.pool.Rules = []router.Rule{{Prefix: "k", FillGuard: time.Hour}}
		r.apply()
		loader := r.dial()
		loader.Exchange(tt.get+tt.get, tt.miss+tt.miss)
		var waiters []*testbed.Conn
		before, _ := r.stats()
		for range 10 {
			waiters = append(waiters, r.dial())
			waiters[len(waiters)-1].Send(tt.get)
		}
		r.awaitWaiters(before.FillWaits + 10)
		loader.Exchange(tt.set, tt.stored)
		for _, c := range waiters {
			c.Expect(tt.found)
		}
	}
}

// guarded returns a rig in which nobody gives up waiting for a key that starts with k.
func guarded(t *testing.T, protocol router.Protocol) *rig {
	r := newRig(t, protocol, 2)
	r.pool.Rules = []router.Rule{{Prefix: "k", FillGuard: time.Hour}}
	r.apply()
	return r
}

// crowd sends n reads of a key that nobody has claimed on one connection. It takes the two
// misses that they get, and returns when the rest are waiting.
func (r *rig) crowd(c testbed.Client, read, miss string, n int) {
	r.t.Helper()
	before, _ := r.stats()
	c.Exchange(read+read, miss+miss)
	c.Send(strings.Repeat(read, n-2))
	r.awaitWaiters(before.FillWaits + uint64(n-2))
}

func TestTheFillPassesTheReadsThatWaitForItOnOneConnection(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		r := guarded(t, protocol)
		c := r.dial().Speaking(protocol)
		for _, tt := range []struct{ readers, size int }{{3, 1}, {100, 1}, {5000, 1}, {100, 400_000}} {
			key, value := fmt.Sprint("k", tt.readers+tt.size), strings.Repeat("v", tt.size)
			r.crowd(c, c.GetRequest(key), c.MissReply(), tt.readers)
			// Other threads' requests fill more than a window, and are carried out meanwhile.
			c.Send(strings.Repeat(c.SetRequest("other", key), 2000))
			other := r.dial().Speaking(protocol)
			testbed.Eventually(t, "a write of another key", func() bool { return other.Get("other") == key })
			c.Send(c.SetRequest(key, value))
			for range tt.readers - 2 {
				c.Expect(c.HitReply(key, value))
			}
			c.Expect(strings.Repeat(c.StoredReply(), 2001))
		}
	})
}

func TestTransactionsScriptsAndTasksFillOnOneConnection(t *testing.T) {
	r := guarded(t, router.Redis)
	c := r.dial().Speaking(router.Redis)
	for i, tt := range []struct{ fill, want string }{
		{"MULTI\r\nSET @ v\r\nEXEC\r\n", "+OK\r\n+QUEUED\r\n*1\r\n+OK\r\n"},
		{"MULTI\r\nSET @ v\r\nDEL a\r\nDEL b\r\nDEL c\r\nEXEC\r\n", "+OK\r\n" + strings.Repeat("+QUEUED\r\n", 4) + "*4\r\n+OK\r\n:0\r\n:0\r\n:0\r\n"},
		{"EVAL \"return redis.call('SET',KEYS[1],'v')\" 1 @\r\n", "+OK\r\n"},
		{"DEL @\r\nSET @ v\r\nEXPIRE @ 100\r\n", ":0\r\n+OK\r\n:1\r\n"},
		{"KEYS none\r\nMSET @ v d v\r\n", "*0\r\n+OK\r\n"},
	} {
		key := fmt.Sprint("k:", i)
		r.crowd(c, "MGET "+key+" absent\r\n", "*2\r\n$-1\r\n$-1\r\n", 50)
		c.Exchange(strings.ReplaceAll(tt.fill, "@", key), strings.Repeat("*2\r\n$1\r\nv\r\n$-1\r\n", 48)+tt.want)
	}
}

func TestAPipelineGetsTheAnswersThatRedisWouldGive(t *testing.T) {
	r := guarded(t, router.Redis)
	for i, tt := range []struct{ read, then, want string }{
		{"GET @\r\n", "SET @ v\r\nGET @\r\n", "$-1\r\n+OK\r\n$1\r\nv\r\n"},
		{"GET @\r\n", "DEL @\r\n", "$-1\r\n:0\r\n"},
		{"GET @\r\n", "TTL @\r\n", "$-1\r\n:-2\r\n"},
		{"MGET @ u@\r\n", "INCR u@\r\n", "*2\r\n$-1\r\n$-1\r\n:1\r\n"},
		{"GET @\r\n", "MULTI\r\nINCR @\r\nEXEC\r\n", "$-1\r\n+OK\r\n+QUEUED\r\n*1\r\n:1\r\n"},
		{"GET @\r\n", "KEYS @\r\n", "$-1\r\n*0\r\n"},
		{"", strings.Repeat("GET @\r\n", 200) + "INCR @\r\n", strings.Repeat("$-1\r\n", 200) + ":1\r\n"},
	} {
		for _, apart := range []bool{false, true} {
			in := strings.NewReplacer("@", fmt.Sprintf("k%d%t", i, apart)).Replace
			r.dial().Exchange(in("GET @\r\n"), "$-1\r\n") // so that another client has the claim
			c, send := r.dial(), tt.read+tt.then
			if before, _ := r.stats(); apart && tt.read != "" {
				c.Send(in(tt.read))
				r.awaitWaiters(before.FillWaits + 1)
				send = tt.then
			}
			c.Exchange(in(send), tt.want)
		}
	}
}

func TestRandomPipelinesUnderAGuardAgreeWithRedis(t *testing.T) {
	r, reference := newRig(t, router.Redis, 2), testbed.StartRedis(t).Dial()
	r.pool.Rules = []router.Rule{{Prefix: "k", FillGuard: 10 * time.Millisecond}, {Prefix: "k0", FillGuard: 10 * time.Millisecond, NearCache: time.Hour}}
	r.apply()
	c, random := r.dial(), rand.New(rand.NewPCG(1, 1))
	key := func() string { return []string{"k0", "k1", "k2", "u"}[random.IntN(4)] }
	for round := range 60 {
		rival := r.dial()
		rival.Send("MGET " + key() + " " + key() + "\r\n") // which claims them, or leaves while it waits
		var pipeline string
		n := 1 + random.IntN(60)
		for i := range n {
			pipeline += []string{
				"GET " + key(), "GET " + key(), "MGET " + key() + " " + key(), "DEL " + key(), "DEL " + key(),
				fmt.Sprint("SET ", key(), " ", 100*round+i), "STRLEN " + key(), "KEYS " + key(),
			}[random.IntN(8)] + "\r\n"
		}
		reference.Send(pipeline)
		c.Send(pipeline)
		for i := range n {
			if got, want := c.ReadRESP(), reference.ReadRESP(); got != want {
				t.Fatalf("reply %d to %q is %q, want %q", i, pipeline, got, want)
			}
		}
		rival.CloseWrite()
	}
}

func TestAFillPassesReadsThatBeganOnAReplica(t *testing.T) {
	r := newRig(t, router.Redis, 1)
	// The second server has none of the first's writes, as if it lagged.
	replica := testbed.StartRedis(t).Addr
	r.pool.Nodes[0].Replicas, r.pool.ReadFromReplicas = []string{replica}, true
	r.pool.Rules = []router.Rule{{FillGuard: time.Hour}}
	r.apply()
	r.TrustReplica("p", replica, time.Now().Add(time.Hour))
	c := r.dial().Speaking(router.Redis)
	r.crowd(c, "GET k\r\n", "$-1\r\n", 50)
	c.Exchange("SET k v\r\nGET k\r\n", strings.Repeat(testbed.Bulk("v"), 48)+"+OK\r\n"+testbed.Bulk("v"))
}

func TestReadsStopWaitingWhenTheirConnectionCanTakeNoMore(t *testing.T) {
	r := guarded(t, router.Redis)
	r.dial().Exchange("GET k\r\n", "$-1\r\n")
	const pings = 40_000
	r.dial().Exchange("GET k\r\n"+strings.Repeat("PING\r\n", pings), "$-1\r\n"+strings.Repeat("+PONG\r\n", pings))

	c := r.dial()
	before, _ := r.stats()
	c.Send("GET k\r\n")
	r.awaitWaiters(before.FillWaits + 1)
	r.pool.Rules = nil
	r.apply()
	c.Exchange("SET k v\r\n", "$-1\r\n+OK\r\n")
}

func TestPipelinesWithClaimsDoNotWaitForEachOther(t *testing.T) {
	r := guarded(t, router.Redis)
	var clients []*testbed.Conn
	for i := range 4 {
		clients = append(clients, r.dial())
		clients[i].Exchange(fmt.Sprintf("GET k%d\r\n", i), "$-1\r\n")
	}
	for i, c := range clients {
		c.Exchange(strings.Replace("GET k0\r\nGET k1\r\nGET k2\r\nGET k3\r\n", fmt.Sprintf("GET k%d\r\n", i), "", 1), strings.Repeat("$-1\r\n", 3))
	}
}

func TestClientsWithClaimsDoNotWaitForEachOther(t *testing.T) {
	r := newRig(t, router.Redis, 3)
	r.pool.Rules = []router.Rule{{FillGuard: time.Hour}}
	r.apply()
	a, b := r.dial(), r.dial()
	a.Exchange("GET a\r\n", "$-1\r\n")
	b.Exchange("GET b\r\n", "$-1\r\n")
	a.Exchange("MGET b a\r\n", "*2\r\n"+strings.Repeat("$-1\r\n", 2))
	b.Exchange("GET a\r\nSET a 1\r\nGET a\r\n", "$-1\r\n+OK\r\n$1\r\n1\r\n")
}

func TestTheNearCacheDoesNotRepeatMemcachedsLease(t *testing.T) {
	r := newRig(t, router.Memcached, 1)
	r.pool.Rules = []router.Rule{{NearCache: time.Hour}}
	r.apply()
	c := r.dial()
	for _, tt := range []struct{ read, head, body string }{{"mg k v\r\n", "VA 1", "v\r\n"}, {"mg k\r\n", "HD", ""}} {
		c.Exchange("ms k 1\r\nv\r\nmd k I\r\n", "HD\r\nHD\r\n")
		c.Exchange(tt.read, tt.head+" X W\r\n"+tt.body)
		c.Exchange(tt.read, tt.head+" Z X\r\n"+tt.body)
		r.servers[0].Dial().Exchange("ms k 1\r\nv\r\n", "HD\r\n")
		c.Exchange(tt.read, tt.head+"\r\n"+tt.body)
	}
}

func TestReadersThatLeaveAreForgotten(t *testing.T) {
	const keys = 20
	r := newRig(t, router.Redis, 1)
	r.pool.Rules = []router.Rule{{FillGuard: time.Hour}}
	r.apply()
	var waiters []*testbed.Conn
	for i := range keys {
		get := testbed.RESP("GET", strconv.Itoa(i))
		r.dial().Exchange(get, "$-1\r\n")
		waiters = append(waiters, r.dial())
		waiters[i].Send(get)
	}
	testbed.Eventually(t, "a record for each key", func() bool { return r.PollRecords() == keys })
	for _, c := range waiters {
		c.CloseWrite()
		c.Expect("$-1\r\n")
	}
	testbed.Eventually(t, "the records to expire", func() bool { return r.PollRecords() == 0 })
}
