package redis

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/protocol"
)

func (c client) info(sections ...string) protocol.Info {
	return protocol.ParseInfo(c.Do(append([]string{"INFO"}, sections...)...))
}

func expectFields(t *testing.T, got protocol.Info, want map[string]string) {
	t.Helper()
	for field, prefix := range want {
		if value, found := got[field]; found != (prefix != "") || !strings.HasPrefix(value+"$", prefix) {
			t.Errorf("%s is %q, want %q", field, value, prefix)
		}
	}
}

func TestReports(t *testing.T) {
	p := startPool(t)
	lone := testbed.Redis7.Start(t).Dial()
	connect := func(t *testing.T, version int) client { return greet(t, testbed.Dial(t, p.Addr("cache")), version) }

	t.Run("sections are chosen as in Redis", func(t *testing.T) {
		c, titles := connect(t, 2), regexp.MustCompile(`(?m)^# \w+`)
		for _, args := range []string{"", "default", "ALL", "everything", "Cpu", "keyspace server cpu cpu", "commandstats default", "nope",
			"nope memory", "modules", "latencystats errorstats"} {
			words := strings.Fields("INFO " + args)
			got := slices.DeleteFunc(titles.FindAllString(c.Do(words...), -1), func(title string) bool { return title == "# Ringproxy" })
			if want := titles.FindAllString(lone.Do(words...), -1); !slices.Equal(got, want) {
				t.Errorf("INFO %s has %q, want %q", args, got, want)
			}
		}
		all := c.info("all")
		for _, section := range strings.Fields("server clients memory persistence stats replication cpu") {
			alone := c.info(section)
			for field := range protocol.ParseInfo(lone.Do("INFO", section)) {
				if (alone[field] == "") != (all[field] == "") {
					t.Errorf("%s is %q in its section alone, and %q among all", field, alone[field], all[field])
				}
			}
		}
	})

	t.Run("the proxy's own fields", func(t *testing.T) {
		c := connect(t, 3)
		c.check("CLIENT TRACKING ON|GET tracked", "+OK|_")
		expectFields(t, c.info(), map[string]string{"process_id": fmt.Sprint(p.PID(), "$"), "tcp_port": testbed.Port(p.Addr("cache")) + "$",
			"tracking_clients": "1$", "tracking_total_keys": "1$", "executable": "", "master_replid": ""})
	})

	t.Run("RESETSTAT resets only this INFO", func(t *testing.T) {
		c := connect(t, 2)
		c.check("SET k v|GET k|GET k|INCR k|NOPE", "+OK|$1|v|$1|v|-ERR…|-ERR…")
		for range 500 {
			c.check("STRLEN k", ":1")
		}
		nodeHits := func() (hits int64) {
			for _, node := range p.nodes {
				hits += node.StatInt("keyspace_hits")
			}
			return hits
		}
		before, hits := c.info().Int("keyspace_hits"), nodeHits()
		c.check("CONFIG RESETSTAT|GET k|LPUSH k x|GET", "+OK|$1|v|-WRONGTYPE…|-ERR…")
		got := c.info("all")
		expectFields(t, got, map[string]string{"cmdstat_get": "calls=1,", "cmdstat_lpush": "calls=1,", "cmdstat_set": "",
			"errorstat_WRONGTYPE": "count=1$", "errorstat_ERR": "count=1$", "total_error_replies": "2$", "total_connections_received": "0$",
			"latency_percentiles_usec_get": "p50=", "latency_percentiles_usec_set": ""})
		if got.Parts("cmdstat_get").Int("rejected_calls") != 1 || got.Parts("cmdstat_lpush").Int("failed_calls") != 1 {
			t.Errorf("GET has %s, and LPUSH %s", got["cmdstat_get"], got["cmdstat_lpush"])
		}
		// The proxy's own reads count on the nodes too.
		if after := got.Int("keyspace_hits"); before < 500 || after < 1 || after > nodeHits()-hits+before-500 {
			t.Errorf("keyspace_hits was %d and is %d", before, after)
		}
		if nodeHits() < hits {
			t.Error("the nodes were reset")
		}
		c.check("LATENCY HISTOGRAM GET set nope", "*2|"+bulks("get")+"|*4|"+bulks("calls")+"|:1|"+bulks("histogram_usec")+"|*2|:…|:1")
		connect(t, 3).check("LATENCY HISTOGRAM config", "%1|$16|config…|%2|"+bulks("calls")+"|:1|"+bulks("histogram_usec")+"|%1|:…|:1")
	})

	t.Run("latency events", func(t *testing.T) {
		c := connect(t, 2)
		c.check("LATENCY LATEST|LATENCY HISTORY command|LATENCY RESET", "*0|*0|:0")
		worst := 0
		for i, node := range p.nodes[1:] {
			node.Do("CONFIG", "SET", "latency-monitor-threshold", "20")
			node.Do("DEBUG", "SLEEP", fmt.Sprint(0.06-0.03*float64(i)))
			node.Do("CONFIG", "SET", "latency-monitor-threshold", "0")
			_, latest, _ := strings.Cut(node.Do("LATENCY", "LATEST"), "\ncommand\r\n")
			n, _ := strconv.Atoi(strings.Fields(latest)[2][1:])
			worst = max(worst, n)
		}
		if latest := c.Do("LATENCY", "LATEST"); !regexp.MustCompile(fmt.Sprintf(`\ncommand\r\n:\d+\r\n:\d+\r\n:%d\r`, worst)).MatchString(latest) {
			t.Errorf("LATEST is %q, want the worst of %d", latest, worst)
		}
		testbed.ExpectText(t, c.Do("LATENCY", "HISTORY", "command"), fmt.Sprintf(":%d\r\n", worst))
		c.check("LATENCY RESET nope|LATENCY RESET COMMAND|LATENCY HISTORY command", ":0|:1|*0")
	})

	t.Run("in a transaction across nodes", func(t *testing.T) {
		c := connect(t, 2)
		c.check("MULTI|MSET a 1 b 2 c 3 d 4|INFO cluster|CONFIG RESETSTAT|LATENCY HISTOGRAM nope|LASTSAVE|DEL a b c d|EXEC",
			"+OK"+strings.Repeat("|+QUEUED", 6)+"|*6|+OK|$30|# Cluster|cluster_enabled:0||+OK|*0|:…|:4")
	})

	t.Run("Redis's tools", func(t *testing.T) {
		port := testbed.Port(p.Addr("cache"))
		connect(t, 2).check("FLUSHALL|SET big "+strings.Repeat("x", 5000), "+OK|+OK")
		for _, args := range []string{"redis-cli --bigkeys", "redis-cli --memkeys", "redis-benchmark -n 1 -c 1 -t ping"} {
			words := strings.Fields(args)
			result := testbed.Host{}.Exec(t, append([]string{testbed.Program(t, words[0]), "-p", port}, words[1:]...)...)
			if text := result.Must(t); result.Stderr != "" || !strings.Contains(text, `"big"`) && !strings.Contains(text, `"appendonly": no`) {
				t.Errorf("%s: %v", args, result)
			}
		}
	})

	t.Run("a node is down", func(t *testing.T) {
		c := connect(t, 2)
		before := c.info().Int("keyspace_misses")
		p.nodes[0].Kill()
		if after := c.info().Int("keyspace_misses"); after < before {
			t.Errorf("keyspace_misses fell from %d to %d", before, after)
		}
		c.check("LATENCY HISTORY nope|LASTSAVE|LATENCY RESET", "*0|-ERR…|-ERR…")
	})
}

func TestInfoCountsReplicasAndNamesNone(t *testing.T) {
	t.Parallel()
	host := testbed.Host{Flavour: testbed.Redis8}
	groups := []testbed.Group{testbed.StartGroup(t, host, host, host), testbed.StartGroup(t, host, host)}
	proxy := testbed.StartProxy(t, testbed.Topology(testbed.GroupPool(t, "cache", groups, "timeout: 10s")), "--data-dir", t.TempDir())
	proxy.AwaitWhole()
	c := greet(t, proxy.Dial("cache"), 2)
	expectFields(t, c.info("replication"), map[string]string{"role": "master$", "connected_slaves": "1$", "slave0": ""})
	c.check("MODULE LIST", "*1|*4|"+bulks("name", "vectorset", "ver")+"|:1")
}

func TestInfoInventsNothingThatAnACLDenies(t *testing.T) {
	t.Parallel()
	node := testbed.StartRedis(t)
	version := node.Stat("redis_version")
	node.Do("ACL", "SETUSER", "limited", "on", ">pw", "~*", "&*", "+@all", "-info")
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", []*testbed.Server{node}, "backend_user: limited", "backend_password: pw")))
	c := greet(t, p.Dial("cache"), 2)
	c.check("SET k v|INFO keyspace", "+OK|-NOPERM…")
	if info := c.Do("INFO"); !strings.Contains(info, "redis_version:"+version+"\r\n") || strings.Contains(info, "# Keyspace") {
		t.Errorf("the node is %s, and INFO gives %s", version, info)
	}
}
