package redis

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// lackedSeries are those that redis_exporter gets of a lone Redis and not of a pool.
var lackedSeries = strings.Fields(`
	redis_client_recent_max_input_buffer_bytes redis_client_recent_max_output_buffer_bytes
	redis_total_reads_processed redis_total_writes_processed redis_io_threaded_reads_processed redis_io_threaded_writes_processed
	redis_cpu_sys_main_thread_seconds_total redis_cpu_user_main_thread_seconds_total
	redis_repl_backlog_first_byte_offset redis_second_repl_offset`)

// series has the value of each series, by its name and labels.
type series map[string]float64

func scrape(t *testing.T, exporter, target string) (series, error) {
	response, err := http.Get("http://" + exporter + "/scrape?target=" + target)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	all := series{}
	for line := range strings.Lines(string(text)) {
		if at := strings.LastIndexByte(line, ' '); strings.HasPrefix(line, "redis_") {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[at:]), 64)
			testbed.Must(t, err)
			all[line[:at]] = value
		}
	}
	return all, err
}

func (all series) names() map[string]bool {
	names := map[string]bool{}
	for key := range all {
		name, _, _ := strings.Cut(key, "{")
		names[name] = true
	}
	return names
}

// giveWork leaves a server, or a pool, with some of everything that the exporter's dashboard shows.
func giveWork(t *testing.T, addr string) {
	c := client{testbed.Dial(t, addr), t}
	for i := range 30 {
		c.check(fmt.Sprintf("SET k%d v|SET expiring%[1]d v EX 1000|GET k%[1]d|GET k%[1]d|GET none%[1]d", i), "+OK|+OK|$1|v|$1|v|$-1")
	}
	c.check("LPUSH k0 x|GET|SET brief v PX 1|SELECT 2|SET k v", "-WRONGTYPE…|-ERR…|+OK|+OK|+OK")
	client{testbed.Dial(t, addr), t}.check("SUBSCRIBE news", "*3|"+bulks("subscribe", "news")+"|:1")
	testbed.Dial(t, addr).Send(testbed.RESP("BLPOP", "jobs", "0"))
}

func TestRedisExporter(t *testing.T) {
	t.Parallel()
	nodes := testbed.Host{Flavour: testbed.Redis7}.StartServers(t, testbed.Redis, 3, "--maxmemory", "100mb")
	lone := testbed.Redis7.Start(t, "--maxmemory", "300mb")
	pool := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", nodes, "timeout: 10s"))).Addr("cache")
	addr := testbed.FreeAddr(t)
	exporter := testbed.Host{}.NewProcess(t, "redis_exporter", testbed.Program(t, "prometheus-redis-exporter"),
		"-redis.addr=", "-web.listen-address", addr)
	exporter.Launch()

	settled := func(target string) (all series) {
		giveWork(t, target)
		exporter.Await("to see the work on "+target, func() (err error) {
			all, err = scrape(t, addr, target)
			if err == nil && (all["redis_expired_keys_total"] != 1 || all["redis_blocked_clients"] != 1 || all["redis_connected_clients"] != 4) {
				err = fmt.Errorf("it has %v", all)
			}
			return err
		})
		return all
	}
	got, want := settled(pool), settled(lone.Addr)

	if got["redis_up"] != 1 {
		t.Error("redis_up is not 1")
	}
	for name := range strings.FieldsSeq(`redis_exporter_last_scrape_error{err=""} redis_memory_max_bytes
		redis_db_keys{db="db0"} redis_db_keys{db="db2"} redis_db_keys{db="db15"} redis_db_keys_expiring{db="db0"}
		redis_evicted_keys_total redis_pubsub_channels redis_connected_slaves
		redis_commands_total{cmd="get"} redis_commands_total{cmd="set"} redis_commands_total{cmd="lpush"}
		redis_commands_failed_calls_total{cmd="lpush"} redis_commands_rejected_calls_total{cmd="get"}
		redis_latency_percentiles_usec_count{cmd="get"} redis_errors_total{err="WRONGTYPE"} redis_rejected_connections_total
		redis_rdb_last_bgsave_status redis_loading_dump_file`) {
		value, found := got[name]
		if wanted, known := want[name]; !found || !known || value != wanted {
			t.Errorf("%s is %v (%t), and on a lone Redis %v (%t)", name, value, found, wanted, known)
		}
	}
	// The nodes also count the proxy's few reads of its own keys.
	for _, field := range []string{"keyspace_hits", "keyspace_misses"} {
		name, most := "redis_"+field+"_total", 0.0
		for _, node := range nodes {
			most += float64(node.StatInt(field))
		}
		if want[name] < 30 || got[name] < want[name] || got[name] > most {
			t.Errorf("%s is %v, on a lone Redis %v, and on the nodes %v", name, got[name], want[name], most)
		}
	}
	// These depend on the processes, or on how often they were scraped.
	for name, least := range map[string]float64{
		"redis_uptime_in_seconds": 0, "redis_memory_used_bytes": 3 * want["redis_memory_used_startup_bytes"] * 0.9,
		"redis_net_input_bytes_total": 30 * 140, "redis_net_output_bytes_total": 30 * 29, "redis_commands_processed_total": 150,
		`redis_commands_duration_seconds_total{cmd="get"}`: 90e-6, `redis_latency_percentiles_usec{cmd="get",quantile="99"}`: 1,
	} {
		if value, found := got[name]; !found || value < least {
			t.Errorf("%s is %v (%t), want %v or more", name, value, found, least)
		}
	}

	lacked, has := want.names(), got.names()
	maps.DeleteFunc(lacked, func(name string, _ bool) bool { return has[name] })
	if names := slices.Sorted(maps.Keys(lacked)); !slices.Equal(names, slices.Sorted(slices.Values(lackedSeries))) {
		t.Errorf("the pool lacks %q", names)
	}
	if log := exporter.Log(); strings.Contains(log, "level=error") {
		t.Errorf("the exporter complains:\n%s", log)
	}
}
