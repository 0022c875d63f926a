package info

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"ringproxy/internal/protocol"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

// lookAt takes each node's INFO with spaces for line ends. An empty one did not answer.
func lookAt(figures stats.Pool, nodes ...string) Look {
	look := Look{Pool: new(router.Pool), Asked: time.Now(), Proxy: Proxy{
		Figures: func() stats.Pool { return figures }, Tracking: func() Tracking { return Tracking{} },
	}}
	for i, text := range nodes {
		addr := fmt.Sprint("node", i)
		if look.Pool.Nodes = append(look.Pool.Nodes, router.Node{Addr: addr, Weight: 1}); text != "" {
			look.Nodes = append(look.Nodes, Parse(addr, strings.ReplaceAll(text, " ", "\r\n")))
		}
	}
	return look
}

var everything = Select([][]byte{[]byte("everything")})

func fieldsOf(c *Counts, look Look) protocol.Info {
	return protocol.ParseInfo(string(c.Text(everything, look)))
}

func TestFieldsOfNodesThatDiffer(t *testing.T) {
	for _, tt := range []struct{ a, b, field, want string }{
		{"maxmemory:1048576", "maxmemory:524288", "maxmemory_human", "1.50M"},
		{"maxmemory:100", "maxmemory:0", "maxmemory", "0"},
		{"maxmemory_policy:noeviction", "maxmemory_policy:volatile-ttl", "maxmemory_policy", "volatile-ttl"},
		{"maxmemory_policy:allkeys-lfu", "maxmemory_policy:volatile-ttl", "maxmemory_policy", "allkeys-lfu"},
		{"used_memory_rss:300 mem_fragmentation_bytes:200 mem_fragmentation_ratio:3", "used_memory_rss:900 mem_fragmentation_bytes:0",
			"mem_fragmentation_ratio", "1.20"},
		{"number_of_cached_scripts:7", "number_of_cached_scripts:5", "number_of_cached_scripts", "7"},
		{"rdb_last_bgsave_status:ok", "rdb_last_bgsave_status:err", "rdb_last_bgsave_status", "err"},
		{"rdb_last_save_time:1700000009", "rdb_last_save_time:1700000001", "rdb_last_save_time", "1700000001"},
		{"aof_enabled:1", "aof_enabled:0", "aof_enabled", "0"},
		{"connected_slaves:2 slave0:ip=10.0.0.1", "connected_slaves:1", "connected_slaves", "1"},
		{"connected_slaves:2 slave0:ip=10.0.0.1", "connected_slaves:1", "slave0", ""},
		{"mem_allocator:libc", "mem_allocator:jemalloc", "mem_allocator", ""},
		{"server_name:valkey", "hz:10", "server_name", ""},
		{"db0:keys=3,expires=1,avg_ttl=100", "db0:keys=4,expires=3,avg_ttl=500", "db0", "keys=7,expires=4,avg_ttl=400"},
		{"module:name=a,ver=2,api=1 module:name=b,ver=1", "module:name=a,ver=1,api=1", "module", "name=a,ver=1,api=1"},
	} {
		if got := fieldsOf(new(Counts), lookAt(stats.Pool{}, tt.a, tt.b))[tt.field]; got != tt.want {
			t.Errorf("%q and %q: %s is %q, want %q", tt.a, tt.b, tt.field, got, tt.want)
		}
	}
}

func TestCountersNeitherFallNorLeap(t *testing.T) {
	server := func(id string, uptime, hits int) string {
		return fmt.Sprintf("run_id:%s uptime_in_seconds:%d keyspace_hits:%d", id, uptime, hits)
	}
	synctest.Test(t, func(t *testing.T) {
		var c Counts
		step := func(what string, want int64, nodes ...string) {
			t.Helper()
			time.Sleep(10 * time.Second)
			if got := fieldsOf(&c, lookAt(stats.Pool{}, nodes...)).Int("keyspace_hits"); got != want {
				t.Fatalf("%s: %d hits, want %d", what, got, want)
			}
		}
		step("at first", 1100, server("a", 900, 1000), server("b", 900, 100))
		step("a is silent", 1101, "", server("b", 900, 101))
		step("a is back", 1103, server("a", 900, 1002), server("b", 900, 101))
		step("b has restarted", 1108, server("a", 900, 1002), server("b2", 3, 5))
		step("an old replica takes over from a", 1108, server("r", 900, 7000), server("b2", 13, 5))
		step("it counts on", 1109, server("r", 900, 7001), server("b2", 23, 5))
		step("its own counts are reset", 1111, server("r", 900, 2), server("b2", 33, 5))

		// Two INFOs overlap, and either may have the older answer or finish first.
		time.Sleep(time.Second)
		early := lookAt(stats.Pool{}, server("r", 900, 3), server("b2", 43, 5))
		time.Sleep(time.Second)
		middle, late := lookAt(stats.Pool{}, server("r", 900, 10), ""), lookAt(stats.Pool{}, server("r", 900, 9), "")
		time.Sleep(time.Second)
		for _, look := range []Look{middle, early, late} {
			if got := fieldsOf(&c, look).Int("keyspace_hits"); got != 1119 {
				t.Fatalf("overlapping: %d hits, want 1119", got)
			}
		}

		time.Sleep(time.Second)
		c.Reset(lookAt(stats.Pool{}, server("r", 900, 20), ""))
		step("after a reset that b missed", 1, server("r", 900, 21), server("b2", 900, 500))
		step("b leaves", 2, server("r", 900, 22))
		if len(c.servers) != 1 {
			t.Errorf("%d servers are remembered", len(c.servers))
		}
	})
}

func TestCommandSections(t *testing.T) {
	get := stats.Command{Name: "get", CommandCounts: stats.CommandCounts{Calls: 1000, Failed: 2, Rejected: 3}}
	get.Latency.Observe(40*time.Microsecond, 985)
	get.Latency.Observe(time.Millisecond, 13)
	get.Latency.Observe(time.Minute, 2)
	figures := stats.Pool{
		ByCommand: []stats.Command{get, {Name: "unknown", CommandCounts: stats.CommandCounts{Rejected: 1}}},
		Errors:    map[string]uint64{"ERR": 4, "a:b": 1, "a#b": 1, "\xff\r\nrole": 1},
	}
	var c Counts
	got := fieldsOf(&c, lookAt(figures))
	for field, want := range map[string]string{
		"cmdstat_get":                  "calls=1000,usec=120052400,usec_per_call=120052.40,rejected_calls=3,failed_calls=2",
		"latency_percentiles_usec_get": "p50=50.000,p99=1600.000,p99.9=3276800.000",
		"cmdstat_unknown":              "", "errorstat_a_b": "count=2", "errorstat____role": "count=1", "total_error_replies": "7",
	} {
		if got[field] != want {
			t.Errorf("%s is %q, want %q", field, got[field], want)
		}
	}
}

func FuzzText(f *testing.F) {
	f.Add("keyspace_hits:1 db0:keys=1,expires=9 module:name=a,ver=1", "keyspace_hits:NaN maxmemory:1e999 module:")
	f.Fuzz(func(t *testing.T, a, b string) {
		text := string(new(Counts).Text(everything, lookAt(stats.Pool{}, a, b)))
		if got := strings.Count("\n"+text, "\n#"); got != len(sections) {
			t.Errorf("%d sections in %q", got, text)
		}
	})
}
