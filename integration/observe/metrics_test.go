package observe

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"ringproxy/integration/testbed"
)

const (
	alertsFile  = "../../configs/monitoring/alerts.yml"
	jobFile     = "../../configs/monitoring/prometheus.yml"
	grafanaFile = "../../configs/monitoring/grafana.json"
)

// scrape is the text of /metrics.
type scrape string

// sum adds up the series that a selector such as `node_up node="a"` matches. It
// is -1 if there are none.
func (s scrape) sum(selector string) float64 {
	words, total := strings.Fields(selector), -1.0
	for _, series := range regexp.MustCompile(`(?m)^ringproxy_`+words[0]+`(\{.*\})? (.*)$`).FindAllStringSubmatch(string(s), -1) {
		if value, err := strconv.ParseFloat(series[2], 64); err == nil && testbed.CheckText(series[1], words[1:]...) == nil {
			total = max(total, 0) + value
		}
	}
	return total
}

func awaitMetrics(t *testing.T, want map[string]float64, proxies ...*testbed.Proxy) {
	t.Helper()
	testbed.Retry(t, "the metrics", func() error {
		var all scrape
		for _, p := range proxies {
			all += scrape(p.Metrics())
		}
		for selector, value := range want {
			if got := all.sum(selector); got != value {
				return fmt.Errorf("%s is %v, want %v", selector, got, value)
			}
		}
		return nil
	})
}

func TestMetricsCountExactly(t *testing.T) {
	t.Parallel()
	redis := testbed.StartServers(t, testbed.Redis, 2)
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "r", redis, patient),
		testbed.Pool(t, "m", testbed.StartServers(t, testbed.Memcached, 1), patient)), "--workers", "2")
	a, b := p.KeysOn("r", "a", 2), p.KeysOn("r", "b", 1)
	one, two := p.Dial("r"), p.Dial("r")
	one.Do("SET", a[0], "v")
	two.Do("GET", a[0])
	one.Do("MGET", a[0], a[1], b[0])
	two.Do("LPUSH", a[0], "wrong type")
	p.Dial("m").Exchange("set k 0 0 1\r\nv\r\nget k x y\r\n", "STORED\r\nVALUE k 0 1\r\nv\r\nEND\r\n")
	awaitMetrics(t, map[string]float64{
		`requests_total pool="r"`: 4, `clients pool="r"`: 2, `request_failures_total`: 0,
		`node_requests_total pool="r" node="a"`: 4, `node_latency_seconds_count pool="r" node="a"`: 4,
		`node_latency_seconds_bucket pool="r" node="b" le="+Inf"`: 1,
		`node_hits_total pool="r"`:                                2, `node_misses_total pool="r" node="a"`: 1, `node_misses_total pool="r" node="b"`: 1,
		`node_errors_total kind="error_reply"`: 1, `node_errors_total kind="no_reply"`: 0,
		`requests_total pool="m"`: 2, `node_hits_total pool="m"`: 1, `node_misses_total pool="m"`: 2,
		`command_requests_total pool="r"`: 4, `command_requests_total pool="r" command="mget"`: 1, `command_requests_total pool="m" command="get"`: 1,
		`command_errors_total`: 1, `command_errors_total command="lpush"`: 1, `refusals_total`: 1, `refusals_total cause="wrong_type"`: 1,
		`node_up`: 3, `lease_held`: 2, `ready`: 1, `raft_is_leader`: 1, `vip_held`: -1,
	}, p)

	redis[1].Kill()
	one.Do("GET", b[0])
	testbed.Must(t, two.Close())
	awaitMetrics(t, map[string]float64{
		`node_up node="b"`: 0, `request_failures_total pool="r"`: 1, `node_errors_total node="b" kind="no_reply"`: 1,
		`refusals_total`: 2, `refusals_total cause="unavailable"`: 1, `command_errors_total pool="r" command="get"`: 1,
		`clients pool="r"`: 1, `client_disconnects_total cause="eof"`: 1,
	}, p)

	problems, err := promlint.New(strings.NewReader(p.Metrics())).Lint()
	if err != nil || len(problems) > 0 {
		t.Errorf("the linter says %v, %v", problems, err)
	}
}

func TestMetricsFollowAMoveAndAnElection(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2)
	moves := testbed.NewMoveHooks(t)
	host := moves.Attach(testbed.Host{})
	c := testbed.NewCluster(t, testbed.Topology(testbed.Pool(t, pool, servers, patient)), host, host, host)
	c.Start()
	for _, key := range c.Proxies[0].KeysOn(pool, "b", 7) {
		c.Proxies[0].Dial(pool).Do("SET", key, "v")
	}
	awaitMetrics(t, map[string]float64{`raft_is_leader`: 1, `raft_has_leader`: 3, `raft_member_in_touch`: 3, `raft_voters`: 9}, c.Proxies...)

	moves.PauseAt("catch-up")
	removed := make(chan testbed.Result, 1)
	go func() { removed <- c.Ctl("remove-node", "b", "--yes") }()
	awaitMetrics(t, map[string]float64{`move_running`: 3, `move_progress_ratio step="catch-up"`: 0}, c.Proxies...)
	moves.Resume("catch-up")
	(<-removed).Must(t)
	awaitMetrics(t, map[string]float64{`move_running`: 0, `moves_total`: 3, `move_keys_moved`: 3 * 7, `node_up node="b"`: -1}, c.Proxies...)

	last := c.Others(c.Leader())[0]
	for _, p := range c.Others(last) {
		p.Kill()
	}
	awaitMetrics(t, map[string]float64{`raft_has_leader`: 0, `topology_current`: 0, `lease_held`: 1, `ready`: 1}, last)
	servers[0].Kill()
	awaitMetrics(t, map[string]float64{`lease_held`: 0, `ready`: 0}, last)
}

// Each alert is in the rules' tests, where it must both fire and stay quiet.
func TestAlertRules(t *testing.T) {
	t.Parallel()
	const cases = "testdata/alerts_test.yml"
	promtool := testbed.Program(t, "promtool")
	testbed.Host{}.Exec(t, promtool, "check", "rules", absolute(t, alertsFile)).Must(t)
	testbed.Host{}.Exec(t, promtool, "test", "rules", absolute(t, cases)).Must(t)
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(testbed.ReadFile(t, alertsFile), -1) {
		if !strings.Contains(testbed.ReadFile(t, cases), `"`+alert[1]+`"`) {
			t.Errorf("%s never fires in %s", alert[1], cases)
		}
	}
}

// The example is checked as it is, and with its lines for https uncommented.
func TestPrometheusExample(t *testing.T) {
	t.Parallel()
	dir, example := t.TempDir(), testbed.ReadFile(t, jobFile)
	encrypted := strings.NewReplacer("# scheme:", "scheme:", "# tls_config:", "tls_config:").Replace(example)
	for name, text := range map[string]string{
		"plain.yml": example, "https.yml": encrypted, "alerts.yml": testbed.ReadFile(t, alertsFile),
		"ringproxy.token": "a-token\n", "ringproxy-ca.pem": testbed.ReadFile(t, testbed.NewIdentity(t, "authority", nil).CertFile),
	} {
		testbed.WriteFile(t, filepath.Join(dir, name), text)
	}
	testbed.Host{}.Exec(t, testbed.Program(t, "promtool"), "check", "config", filepath.Join(dir, "plain.yml"), filepath.Join(dir, "https.yml")).Must(t)
}

// promtool parses Grafana's queries when they are given to it as rules.
func TestGrafanaQueriesParse(t *testing.T) {
	t.Parallel()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	testbed.Must(t, json.Unmarshal([]byte(testbed.ReadFile(t, grafanaFile)), &dashboard))
	rules, queries := "groups:\n- name: grafana\n  rules:\n", 0
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries++
			rules += fmt.Sprintf("  - {record: q%d, expr: %q}\n", queries, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	if queries == 0 {
		t.Fatal("the dashboard has no queries")
	}
	path := filepath.Join(t.TempDir(), "rules.yml")
	testbed.WriteFile(t, path, rules)
	testbed.Host{}.Exec(t, testbed.Program(t, "promtool"), "check", "rules", path).Must(t)
}

func absolute(t *testing.T, path string) string {
	path, err := filepath.Abs(path)
	testbed.Must(t, err)
	return path
}
