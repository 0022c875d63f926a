package proxy_test

import (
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

func TestAClaimThatIsNeverFilledPassesOn(t *testing.T) {
	const guard = 200 * time.Millisecond
	r := newRig(t, router.Memcached, 1)
	r.pool.Rules = []router.Rule{{FillGuard: guard}}
	r.apply()
	start := time.Now()
	for range 3 {
		r.dial().Exchange("get k\r\n", "END\r\n")
	}
	if took := time.Since(start); took < 2*guard {
		t.Errorf("three readers got the miss within %v", took)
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
