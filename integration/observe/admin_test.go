package observe

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
)

// postAtOnce sends n copies of a request, and counts the answers by status. One
// whose turn does not come in time, on a busy machine, is sent again.
func postAtOnce(t *testing.T, p *testbed.Proxy, n int, path, body string) map[int]int {
	var clients sync.WaitGroup
	var mu sync.Mutex
	statuses := map[int]int{}
	for range n {
		clients.Go(func() {
			status := http.StatusServiceUnavailable
			for tries := 0; status == http.StatusServiceUnavailable && tries < 3; tries++ {
				response, err := http.Post("http://"+p.Admin+"/api/v1/"+path, "application/json", strings.NewReader(body))
				if err != nil {
					t.Errorf("%s: %v", path, err)
					return
				}
				status = response.StatusCode
				response.Body.Close()
			}
			mu.Lock()
			defer mu.Unlock()
			statuses[status]++
		})
	}
	clients.Wait()
	return statuses
}

func TestOnlySoManyJobsOnKeysRunAtOnce(t *testing.T) {
	t.Parallel()
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, testbed.StartServers(t, testbed.Redis, 1))))
	ctx, hangUp := context.WithTimeout(t.Context(), 2*testbed.Patience)
	var tracers sync.WaitGroup
	defer tracers.Wait()
	defer hangUp()
	for range 8 {
		tracers.Go(func() {
			client := api.Client{Addrs: []string{p.Admin}}
			for ticks := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-ticks { // a purge may have had its place
				_, _ = client.Trace(ctx, api.Trace{Seconds: 600})
			}
		})
	}
	purge := func() testbed.Result { return p.Ctl("purge", "--prefix", "k", "--dry-run") }
	testbed.Retry(t, "a refusal", func() error { return testbed.CheckText(purge().String(), "already runs 8") })
	hangUp()
	testbed.Eventually(t, "the traces to end", func() bool { return purge().Code == 0 })
}

func TestLargeAdminRequestsTakeBoundedMemory(t *testing.T) {
	t.Parallel()
	p := testbed.Host{}.NewProxy(t, testbed.Topology(testbed.Pool(t, pool, testbed.StartServers(t, testbed.Redis, 1), patient)))
	p.WithoutRace()
	p.Start()
	const room = api.MaxBody - 100
	tests := []struct {
		name, path, body string
		atOnce, want     int
	}{
		{"empty items", "keys/put", `{"items":[` + strings.Repeat("{},", room/3) + `{}]}`, 2, http.StatusRequestEntityTooLarge},
		{"empty pools", "plans", `{"topology":{"pools":[` + strings.Repeat("{},", 200_000) + `{}]}}`, 2, http.StatusRequestEntityTooLarge},
		{"nearly too many", "plans", `{"topology":{"pools":[` + strings.Repeat("{},", 60_000) + `{}]}}`, 12, http.StatusUnprocessableEntity},
		{"empty keys", "keys/has", `{"keys":[` + strings.Repeat(`"",`, room/3) + `""]}`, 2, http.StatusRequestEntityTooLarge},
		{"too many bytes", "plans", strings.Repeat(" ", api.MaxBody+1), 2, http.StatusRequestEntityTooLarge},
		{"large values", "keys/put", `{"items":[{"key":"aw==","value":"` + strings.Repeat("eHh4", 1<<20) + `"}]}`, 30, http.StatusOK},
	}
	for _, tt := range tests {
		if got := postAtOnce(t, p, tt.atOnce, tt.path, tt.body); got[tt.want] != tt.atOnce {
			t.Errorf("%s: got these statuses: %v; want only %d", tt.name, got, tt.want)
		}
		if peak := p.PeakMemory() >> 20; peak > 700 {
			t.Fatalf("%s: memory peaked at %d MiB", tt.name, peak)
		}
	}
}

func TestProfilesFollowTheAccessRules(t *testing.T) {
	t.Parallel()
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, testbed.StartServers(t, testbed.Redis, 1))))
	const gzip = "\x1f\x8b"
	for _, tt := range []struct {
		path    string
		prepare func(*http.Request)
		status  int
		start   string
	}{
		{"profile?seconds=1", func(*http.Request) {}, http.StatusOK, gzip},
		{"heap", func(*http.Request) {}, http.StatusOK, gzip},
		{"cmdline", func(*http.Request) {}, http.StatusNotFound, "there is no such profile"},
		{"profile", func(r *http.Request) { r.Header.Set("Sec-Fetch-Site", "cross-site") }, http.StatusForbidden, `{"code":"forbidden"`},
		{"heap", func(r *http.Request) { r.Host = "cache.example" }, http.StatusUnauthorized, `{"code":"unauthorized"`},
	} {
		if status, body := get(t, p, "/debug/pprof/"+tt.path, tt.prepare); status != tt.status || !strings.HasPrefix(body, tt.start) {
			t.Errorf("%s: got %d %.80q, want %d %q", tt.path, status, body, tt.status, tt.start)
		}
	}
}
