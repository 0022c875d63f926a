package settings_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

func matches(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
		t.Errorf("no %s in:\n%s", pattern, text)
	}
}

func TestMemoryOfAFullServerIsShown(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t, "--maxmemory", "4mb", "--maxmemory-policy", "allkeys-lru")
	memcached := testbed.StartMemcached(t, "-m", "4")
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "r", []*testbed.Server{redis}), testbed.Pool(t, "m", []*testbed.Server{memcached})))
	value, r, m := strings.Repeat("x", 20_000), redis.Dial(), memcached.Dial()
	for i := range 400 {
		r.Exchange(testbed.RESP("SET", fmt.Sprint(i), value), "+OK\r\n")
		m.Send(fmt.Sprintf("set %d 0 0 %d\r\n%s\r\n", i, len(value), value))
		m.ReadLine()
	}
	for i, s := range []struct {
		pool, stat string
		server     *testbed.Server
	}{{"r", "evicted_keys", redis}, {"m", "evictions", memcached}} {
		testbed.Retry(t, "the server's own count of evictions", func() error {
			n, want := statusOf(t, p).Pools[i].Nodes[0], s.server.Stat(s.stat)
			if n.Evictions == nil || fmt.Sprint(*n.Evictions) != want || want == "0" || *n.MemoryLimit != 4<<20 || *n.MemoryUsed < 2<<20 {
				return fmt.Errorf("want %s in %s", want, p.MustCtl("--json", "status"))
			}
			return nil
		})
		matches(t, p.MustCtl("status"), s.server.Addr+` +1 +[\d.]+ MiB of 4.0 MiB \(\d+%\) +[1-9]\d* +up$`)
		labels := regexp.QuoteMeta(`{node="a",pool="` + s.pool + `"} `)
		matches(t, p.Metrics(), `^ringproxy_node_memory_used_bytes`+labels+`[2-4][\d.]*e\+06$`)
		matches(t, p.Metrics(), `^ringproxy_node_memory_limit_bytes`+labels+`4.194304e\+06$`)
		matches(t, p.Metrics(), `^ringproxy_node_evictions_total`+labels+`[1-9]\d*$`)
	}
}

func TestUnknownMemoryIsNotShownAsZero(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 3)
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, servers)))
	testbed.Eventually(t, "the figures of all", func() bool { return strings.Count(p.MustCtl("status"), "no limit") == 3 })
	servers[1].Kill()
	converse(t, servers[2].Dial(), "ACL SETUSER default -info", "OK")
	testbed.Eventually(t, "the figures of b and c to go", func() bool { return strings.Count(p.MustCtl("status"), "no limit") == 1 })

	table, asJSON, metrics := p.MustCtl("status"), p.MustCtl("--json", "status"), p.Metrics()
	matches(t, table, servers[0].Addr+` +1 +[\d.]+ .iB, no limit +0 +up$`)
	matches(t, table, servers[1].Addr+` +1 +\? +\? +down$`)
	matches(t, table, servers[2].Addr+` +1 +\? +\? +up$`)
	for _, once := range []string{`"memory_used_bytes"`, `"memory_limit_bytes": 0`, `"memory_limit_bytes"`, `"evictions"`,
		"node_memory_used_bytes{", "node_memory_limit_bytes{", "node_evictions_total{"} {
		if n := strings.Count(asJSON+metrics, once); n != 1 {
			t.Errorf("%s is given for %d nodes, want only for a", once, n)
		}
	}
}
