package metrics

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"ringproxy/ha/cluster"
	"ringproxy/ha/move"
	"ringproxy/internal/observe/survey"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

// scrapeEverything returns a scrape of a leader that has a VIP and a move under
// way, and so a series of every family.
func scrapeEverything(t *testing.T) string {
	const pool, node = "p", "a\"\n\\"
	figures := stats.Node{Name: node}
	figures.Latency.Buckets[0], figures.Latency.Buckets[2], figures.Latency.Buckets[18] = 1, 2, 4
	crossings := []stats.Crossing{{Prefixes: []string{`a"b:`, "bull:"}, PerSecond: 2}}
	get := stats.Command{Name: "get", CommandCounts: stats.CommandCounts{Calls: 10, Failed: 1, Rejected: 2, Latency: stats.Histogram{Sum: time.Second / 4}}}
	scrape := Scrape{
		Stats: stats.Proxy{Pools: []stats.Pool{{
			Name: pool, Nodes: []stats.Node{figures}, Crossings: crossings,
			ByCommand: []stats.Command{get}, Refusals: []stats.Refusal{{Cause: stats.WrongType, Count: 3}},
			Rates: []stats.Rate{{User: "web", Rate: 10, Held: 1500 * time.Millisecond}},
		}}},
		Cluster: cluster.Status{ID: "p1", Leader: "p1", Proxies: []cluster.ProxyStatus{{ID: "p1"}}},
		Topology: router.Topology{VIP: &router.VIP{}, Pools: []router.Pool{{
			Name: pool, Placement: router.Placement{Nodes: []router.Node{{Name: node}, {Name: "b"}}}, LastMove: &router.MoveRecord{Number: 1},
			Settings: router.Settings{AtomicCrossNode: true},
		}}},
		Moves: map[string]move.Status{pool: {Step: move.Copy, Listed: 1, Total: 4}},
		Usage: func(string, string) survey.Usage {
			return survey.Usage{Used: new(int64), Limit: new(int64), Evictions: new(int64)}
		},
	}
	response := httptest.NewRecorder()
	Handler(func() Scrape { return scrape }, slog.Default()).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if got := strings.Count(response.Body.String(), "# TYPE ringproxy_"); got != len(families) {
		t.Fatalf("%d of %d families are in:\n%s", got, len(families), response.Body)
	}
	return response.Body.String()
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile("../../../" + path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestBucketsAccumulateAndNamesStayText(t *testing.T) {
	text := scrapeEverything(t)
	const bucket = `ringproxy_node_latency_seconds_bucket{node="a\"\n\\",pool="p",le=`
	for _, want := range []string{
		bucket + `"2.5e-05"} 1`, bucket + `"5e-05"} 1`, bucket + `"0.0001"} 3`, bucket + `"3.2768"} 3`, bucket + `"+Inf"} 7`,
		`ringproxy_command_requests_total{command="get",pool="p"} 12`, `ringproxy_command_errors_total{command="get",pool="p"} 3`,
		`ringproxy_command_seconds_total{command="get",pool="p"} 0.25`, `ringproxy_refusals_total{cause="wrong_type",pool="p"} 3`,
		`ringproxy_move_progress_ratio{pool="p",step="copy"} 0.25`, `ringproxy_user_held_seconds_total{pool="p",user="web"} 1.5`,
		`ringproxy_cross_node_prefix_requests_per_second{command="proxyctl together 'a\"b:' bull:",pool="p",prefixes="'a\"b:' bull:"} 2`,
	} {
		if !strings.Contains(text, want+"\n") {
			t.Errorf("no line %s", want)
		}
	}
}

func TestEveryMetricThatIsNamedExists(t *testing.T) {
	text := scrapeEverything(t)
	for _, path := range []string{"configs/monitoring/alerts.yml", "configs/monitoring/grafana.json", "docs/monitoring.md"} {
		names := regexp.MustCompile(`\b(ringproxy|process)_\w+`).FindAllString(read(t, path), -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", path)
		}
		for _, name := range names {
			if !strings.Contains(text, "\n"+name+"{") && !strings.Contains(text, "\n"+name+" ") {
				t.Errorf("%s names %s, which does not exist", path, name)
			}
		}
	}
}

func TestManualListsEveryMetric(t *testing.T) {
	manual := read(t, "docs/monitoring.md")
	for _, family := range regexp.MustCompile(`# HELP ringproxy_(\w+) (.*)`).FindAllStringSubmatch(scrapeEverything(t), -1) {
		if !regexp.MustCompile("(?m)^\\| `" + family[1] + "` \\|.*\\| " + regexp.QuoteMeta(family[2]) + " \\|$").MatchString(manual) {
			t.Errorf("docs/monitoring.md lacks the row: | `%s` | LABELS | %s |", family[1], family[2])
		}
	}
}
