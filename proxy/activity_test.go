package proxy_test

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

func (r *rig) figures() stats.Pool { return r.Stats().Pools[0] }

// commandCounts returns calls/failed/rejected for each command.
func commandCounts(figures stats.Pool) map[string]string {
	counts := map[string]string{}
	for _, c := range figures.ByCommand {
		counts[c.Name] = fmt.Sprintf("%d/%d/%d", c.Calls, c.Failed, c.Rejected)
	}
	return counts
}

func refusalCounts(figures stats.Pool) map[stats.Cause]uint64 {
	counts := map[stats.Cause]uint64{}
	for _, r := range figures.Refusals {
		counts[r.Cause] = r.Count
	}
	return counts
}

func expectEqual(t *testing.T, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

// do sends inline commands, one after another.
func do(c *testbed.Conn, commands ...string) {
	for _, command := range commands {
		c.Do(strings.Fields(command)...)
	}
}

func TestEachRedisRequestIsCountedOnce(t *testing.T) {
	r := newRig(t, router.Redis, 2)
	r.apply()
	c, a, b := r.dial(), r.keyOn(0), r.keyOn(1)
	c.Exchange("SET "+a+" 1\r\n\r\n"+testbed.RESP("GET", a)+testbed.RESP("GET", b)+testbed.RESP("LPOP", a), "+OK\r\n$1\r\n1\r\n$-1\r\n")
	c.ExpectLine("-WRONGTYPE")
	do(c, "MGET "+a+" "+b, "HSET h f 1", "HMGET h f g g", "SMEMBERS none", "DBSIZE", "PING", "NOSUCH", "GET", "SAVE", "RENAME "+a+" "+b,
		"GET "+router.ReservedPrefix+"x", "MULTI", "INCR "+a, "LPOP "+a, "INCR "+b, "EXEC", "BLPOP "+a+" 1", "CLIENT GETNAME")
	r.servers[0].Do("CONFIG", "SET", "maxmemory", "1")
	do(c, "MSET "+a+" 1 "+b+" 1")
	r.servers[1].Kill()
	do(c, "GET "+b, "KEYS *")

	figures := r.figures()
	expectEqual(t, "commands", commandCounts(figures), map[string]string{
		"set": "1/0/0", "get": "4/2/1", "lpop": "2/2/0", "mget": "1/0/0", "hset": "1/0/0", "hmget": "1/0/0", "smembers": "1/0/0",
		"dbsize": "1/0/0", "ping": "1/0/0", "unknown": "0/0/1", "save": "0/0/1", "rename": "1/1/0", "multi": "1/0/0", "incr": "2/0/0",
		"exec": "1/0/0", "blpop": "1/1/0", "client|getname": "1/0/0", "mset": "1/1/0", "keys": "1/1/0",
	})
	expectEqual(t, "refusals", refusalCounts(figures), map[stats.Cause]uint64{
		stats.WrongType: 3, stats.UnknownCommand: 1, stats.BadRequest: 1, stats.NotPassedOn: 1, stats.CrossNode: 1,
		stats.ReservedKey: 1, stats.OutOfMemory: 1, stats.Unavailable: 2,
	})
	expectEqual(t, "errors", figures.Errors, map[string]uint64{"WRONGTYPE": 3, "ERR": 6, "CROSSSLOT": 1, "OOM": 1})
	expectEqual(t, "all commands", figures.Commands, uint64(25))
	hits, misses := figures.Nodes[0].Hits+figures.Nodes[1].Hits, figures.Nodes[0].Misses+figures.Nodes[1].Misses
	expectEqual(t, "hits and misses", []uint64{hits, misses}, []uint64{3, 5})
}

func TestEachMemcachedRequestIsCountedOnce(t *testing.T) {
	r := newRig(t, router.Memcached, 2)
	r.apply()
	c, a, b := r.dial(), r.keyOn(0), r.keyOn(1)
	c.Send("set " + a + " 0 0 1\r\nx\r\nget " + a + "\r\ngets " + a + " " + b + "\r\nmg " + b + " v\r\nincr " + a + " 1 noreply\r\nnosuch\r\n" +
		"set " + strings.Repeat("k", 300) + " 0 0 1\r\nx\r\nflush_all\r\nmn\r\n")
	c.ReadThrough("MN\r\n")
	binary := r.dial().Speaking(router.Memcached)
	binary.Send("\x80\x00\x00\x01" + strings.Repeat("\x00", 7) + "\x01" + strings.Repeat("\x00", 12) + "k")
	binary.ReadN(24)

	figures := r.figures()
	expectEqual(t, "commands", commandCounts(figures), map[string]string{
		"set": "1/0/1", "get": "2/0/0", "gets": "1/0/0", "mg": "1/0/0", "incr": "1/1/0", "unknown": "0/0/1", "flush_all": "1/0/0", "mn": "1/0/0",
	})
	expectEqual(t, "refusals", refusalCounts(figures), map[stats.Cause]uint64{stats.WrongType: 1, stats.UnknownCommand: 1, stats.BadRequest: 1})
}

func TestTheBusiestClientsIncludeThoseThatConnectForEachRequest(t *testing.T) {
	r := newRig(t, router.Redis, 1)
	r.apply()
	quiet, busy := r.dial(), r.dial()
	do(quiet, "CLIENT SETNAME quiet")
	do(busy, "CLIENT SETNAME busy")
	testbed.Retry(t, "the order of the clients", func() error {
		do(quiet, "PING")
		for range 10 {
			c := r.dial()
			c.Exchange("CLIENT SETNAME brief\r\nINCR x y\r\nQUIT\r\n", "+OK\r\n")
			c.ReadThrough("+OK\r\n")
			_ = c.Close()
		}
		busy.Exchange(strings.Repeat(testbed.RESP("GET", "k"), 200), strings.Repeat("$-1\r\n", 200))
		var got string
		for _, c := range r.figures().ByClient {
			got += fmt.Sprintln(c.Host, c.Name, c.Command, c.Connections > 1, c.Errors > 0)
		}
		return testbed.CheckText(got, "127.0.0.1 busy get false false\n127.0.0.1 brief quit true true\n127.0.0.1 quiet ping false false\n")
	})
}

func TestTheBiggestValuesAreFoundOnEveryPath(t *testing.T) {
	r := newRig(t, router.Redis, 2)
	r.apply()
	c, sizes := r.dial(), map[string]int{}
	stored := func(key string, size int) string {
		sizes[key] = size
		r.servers[r.routes.Home([]byte(key))].Do("SET", key, strings.Repeat("v", size))
		return key
	}
	sent := func(key string, size int) string {
		sizes[key] = size
		return strings.Repeat("v", size)
	}
	for i := range 30 { // more than the list holds
		c.Do("SET", fmt.Sprint("filler", i), strings.Repeat("v", 2000))
	}
	c.Do("SET", "set", sent("set", 10_000))
	c.Do("MSET", "small", "1", "mset", sent("mset", 20_000))
	do(c, "GET "+stored("get", 30_000), "MGET small "+stored("mget", 40_000)+" filler1", "MULTI")
	c.Do("SET", "queued", sent("queued", 50_000))
	do(c, "GET "+r.keyOn(0), "GET "+r.keyOn(1), "GET "+stored("exec", 100_000), "EXEC", "GET "+stored("streamed", 9<<20))

	biggest := r.figures().Biggest
	for i, key := range slices.SortedFunc(maps.Keys(sizes), func(a, b string) int { return sizes[b] - sizes[a] }) {
		v := biggest[i]
		if v.Key != key || v.Bytes < sizes[key] || v.Bytes > sizes[key]+100 || v.Node != r.pool.Nodes[r.routes.Home([]byte(key))].Name {
			t.Errorf("place %d: want %s of %d bytes, got %+v", i, key, sizes[key], v)
		}
	}

	m := newRig(t, router.Memcached, 2)
	m.apply()
	m.servers[1].Client().Set(m.keyOn(1), strings.Repeat("v", 5000))
	c = m.dial()
	c.Send("gets " + m.keyOn(0) + " " + m.keyOn(1) + "\r\n")
	c.ReadThrough("END\r\n")
	if biggest = m.figures().Biggest; len(biggest) != 1 || biggest[0].Key != m.keyOn(1) || biggest[0].Command != "gets" {
		t.Errorf("memcached: %+v", biggest)
	}
}

func TestLongKeysWithTheSameStartAreApart(t *testing.T) {
	r := newRig(t, router.Redis, 1)
	r.apply()
	start := strings.Repeat("k", stats.ShownKeyLength)
	do(r.dial(), "GET "+start+"a", "GET "+start+"b")
	if hot := r.figures().HotKeys; len(hot) != 2 || hot[0].Digest == hot[1].Digest {
		t.Errorf("want two keys, got %+v", hot)
	}
}

func TestATailPicksRequestsAndKeepsToItsRate(t *testing.T) {
	r := newRig(t, router.Redis, 2)
	r.apply()
	c, other, a, b := r.dial(), r.dial(), r.keyOn(0), r.keyOn(1)
	do(other, "CLIENT SETNAME other")
	tests := []struct {
		filter stats.Filter
		want   string
	}{
		{stats.Filter{Pool: "p"}, "set A ok, get A hit, mget A ok, get B miss, unknown  unknown_command, blpop B ok, client|id  ok"},
		{stats.Filter{Pool: "another"}, ""},
		{stats.Filter{Prefix: []byte(b)}, "mget B ok, get B miss, blpop B ok"},
		{stats.Filter{Node: r.pool.Nodes[0].Name}, "set A ok, get A hit, mget A ok"},
		{stats.Filter{Commands: []string{"client", "set"}, Client: "127.0.0.1"}, "set A ok, client|id  ok"},
		{stats.Filter{Client: "other"}, "get B miss"},
		{stats.Filter{Client: "127.0.0.1:1"}, ""},
		{stats.Filter{Slower: 20 * time.Millisecond, Commands: []string{"blpop"}}, "blpop B ok"},
		{stats.Filter{Slower: time.Hour}, ""},
	}
	takes := make([]func() stats.Tailed, len(tests))
	for i, tt := range tests {
		var stop func()
		takes[i], stop = r.Tail(tt.filter)
		defer stop()
	}
	do(c, "SET "+a+" 1", "GET "+a, "MGET "+a+" "+b)
	do(other, "GET "+b)
	do(c, "NOSUCH", "BLPOP "+b+" 0.03", "CLIENT ID")
	for i, tt := range tests {
		var got []string
		for _, request := range takes[i]().Requests {
			got = append(got, request.Command+" "+map[string]string{a: "A", b: "B"}[request.Key]+" "+request.Outcome)
		}
		expectEqual(t, fmt.Sprintf("%+v", tt.filter), strings.Join(got, ", "), tt.want)
	}

	const flood = 5 * stats.TailRate
	c.Exchange(strings.Repeat(testbed.RESP("GET", b), flood), strings.Repeat("$-1\r\n", flood))
	if tailed := takes[0](); len(tailed.Requests) > 2*stats.TailRate || len(tailed.Requests)+int(tailed.Dropped) != flood {
		t.Errorf("of %d requests, %d were kept and %d dropped", flood, len(tailed.Requests), tailed.Dropped)
	}
}

func TestTheRequestsOfAClientThatGivesUpAreCounted(t *testing.T) {
	r := newRig(t, router.Redis, 2)
	r.apply()
	c, a, b := r.named("impatient"), r.keyOn(0), r.keyOn(1)
	do(c, "MGET "+a+" "+b)
	r.servers[0].Freeze()
	c.Send(testbed.RESP("GET", a) + testbed.RESP("MGET", a, b))
	testbed.Eventually(t, "the requests", func() bool { return r.figures().Commands == 4 })
	r.dial().Exchange("CLIENT KILL NAME impatient\r\n", ":1\r\n")
	r.servers[0].Thaw()
	testbed.Eventually(t, "their counts", func() bool {
		counts := commandCounts(r.figures())
		return counts["get"] == "1/0/0" && counts["mget"] == "2/0/0"
	})
}
