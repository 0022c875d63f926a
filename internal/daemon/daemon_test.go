package daemon

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"ringproxy/ha/cluster"
	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

// oddName needs escaping in a URL.
const oddName = "a/../b?%"

func startDaemon(t *testing.T) (*Daemon, *DevPool) {
	pool, err := StartDevPool(router.Redis, "127.0.0.1:0", 0)
	testbed.Must(t, err)
	t.Cleanup(pool.Close)
	pool.Name, pool.Password = oddName, "hunter2"
	d, err := Start(t.Context(), Config{
		Cluster: cluster.Config{Topology: &router.Topology{Pools: []router.Pool{pool.Pool}}},
		Admin:   "127.0.0.1:0", Workers: 3, Logger: slog.New(slog.DiscardHandler),
	})
	testbed.Must(t, err)
	t.Cleanup(func() {
		stopped, stop := context.WithCancel(context.Background())
		stop()
		testbed.Must(t, d.Run(stopped, nil))
	})
	return d, pool
}

func TestSeveralRunInOneProcess(t *testing.T) {
	for range 2 {
		d, _ := startDaemon(t)
		testbed.Dial(t, d.Addrs()[oddName]).Exchange("AUTH hunter2\r\nINCR n\r\n", "+OK\r\n:1\r\n")
	}
	if got := runtime.GOMAXPROCS(0); got < 3+spareProcs {
		t.Errorf("GOMAXPROCS is %d with 3 workers", got)
	}
}

func TestAPI(t *testing.T) {
	d, pool := startDaemon(t)
	move := "/api/v1/" + api.Path("pools", oddName, "move")
	add := `{"op": "add-node", "node": "d", "addr": "` + pool.Spare + `"`
	tests := []struct {
		name, method, path, body string
		status                   int
		want                     string
	}{
		{"ready", "GET", "/ready", "", 200, "ready"},
		{"passwords are masked", "GET", "/api/v1/topology", "", 200, `"password":"********"`},
		{"unknown route", "GET", "/api/v2/status", "", 404, `"code":"not_found"`},
		{"a GET changes nothing", "GET", "/api/v1/changes", add + "}", 404, `"code":"not_found"`},
		{"no JSON", "POST", "/api/v1/changes", "op=add-node", 400, `"code":"invalid"`},
		{"misspelt option", "POST", "/api/v1/changes", add + `, "dry_run": true}`, 400, "dry_run"},
		{"two changes", "POST", "/api/v1/changes", add + "}{}", 400, "something follows"},
		{"endless pause", "POST", "/api/v1/changes", add + `, "max_pause_ms": 1e300}`, 400, "at most 1m0s"},
		{"too large", "POST", "/api/v1/changes", strings.Repeat(" ", api.MaxBody+1), 413, "over 16 MiB"},
		{"empty topology", "POST", "/api/v1/changes", `{"op": "apply", "topology": {}}`, 422, `"code":"refused"`},
		{"stale", "POST", "/api/v1/changes", add + `, "if_version": 99}`, 409, `"code":"stale"`},
		{"unknown pool", "GET", "/api/v1/pools/nope/move", "", 404, "no pool"},
		{"no move yet", "GET", move, "", 404, "no move"},
		{"nothing to abort", "DELETE", move, "", 200, `"changed":false`},
		{"plan", "POST", "/api/v1/plans", add + "}", 200, `"version":1,`},
		{"change", "POST", "/api/v1/changes", add + "}", 200, `"number":1`},
		{"its move", "GET", move, "", 200, `"number":1`},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			request, err := http.NewRequest(tt.method, "http://"+d.AdminAddr()+tt.path, strings.NewReader(tt.body))
			testbed.Must(t, err)
			response, err := http.DefaultClient.Do(request)
			testbed.Must(t, err)
			defer response.Body.Close()
			got, _ := io.ReadAll(response.Body)
			if response.StatusCode != tt.status || !strings.Contains(string(got), tt.want) {
				t.Errorf("got %s %s, want %d with %s", response.Status, got, tt.status, tt.want)
			}
		})
	}
}

func TestAdminConnectionsAreLimited(t *testing.T) {
	d, _ := startDaemon(t)
	var last *testbed.Conn
	for range maxAdminConnections {
		last = testbed.Dial(t, d.AdminAddr())
		last.Exchange("GET /ready HTTP/1.1\r\nHost: anywhere.example\r\n\r\n", "HTTP/1.1 200")
	}
	testbed.Dial(t, d.AdminAddr()).ExpectEOF()
	last.Close()
	testbed.Retry(t, "room for another", func() error {
		_, err := (&api.Client{Addrs: []string{d.AdminAddr()}}).Status(t.Context())
		return err
	})
}
