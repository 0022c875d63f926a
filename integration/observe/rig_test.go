// Package observe tests what an operator sees of the built proxies: metrics,
// alerts, the dashboard, proxyctl top and status, and the log.
package observe

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
)

const (
	pool = "sessions"
	// patient keeps a busy test machine from causing client errors.
	patient = "timeout: 20s"
	hottest = "product:4021"
)

// get returns the status and the body of a page of the admin address.
func get(t *testing.T, p *testbed.Proxy, path string, prepare ...func(*http.Request)) (int, string) {
	t.Helper()
	request, err := http.NewRequest(http.MethodGet, "http://"+p.Admin+path, nil)
	testbed.Must(t, err)
	for _, f := range prepare {
		f(request)
	}
	response, err := http.DefaultClient.Do(request)
	testbed.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	testbed.Must(t, err)
	return response.StatusCode, string(body)
}

func liveView(t *testing.T, p *testbed.Proxy) api.Live {
	t.Helper()
	return testbed.Decode[api.Live](t, p.MustCtl("top", "--json"))
}

const shopKeys = 5000

func shopKey(rank uint64) string {
	return fmt.Sprintf("%s:%d", []string{"product", "user", "cart", "price", "feed"}[rank%5], 4021+rank*7919%90000)
}

// stock stores all but every 25th of the keys that browse reads.
func stock(t *testing.T, addr string) {
	client := redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: testbed.Patience})
	defer client.Close()
	batch := client.Pipeline()
	for rank := range uint64(shopKeys) {
		if rank%25 != 24 {
			batch.Set(t.Context(), shopKey(rank), "value", 0)
		}
	}
	_, err := batch.Exec(t.Context())
	testbed.Must(t, err)
}

// browse reads keys of skewed popularity through each address, a pipeline every
// 20 ms, until the test ends. It reads the extra keys in every pipeline.
func browse(t *testing.T, addrs []string, pipeline int, extra ...string) {
	ctx, stop := context.WithTimeout(t.Context(), 5*time.Minute)
	var running sync.WaitGroup
	t.Cleanup(func() { stop(); running.Wait() })
	for i, addr := range addrs {
		running.Go(func() {
			client := redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1})
			defer client.Close()
			ranks := rand.NewZipf(rand.New(rand.NewPCG(1, uint64(i))), 1.2, 1, shopKeys-1)
			for ticks := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-ticks {
				batch := client.Pipeline()
				for range pipeline {
					batch.Get(ctx, shopKey(ranks.Uint64()))
				}
				for _, key := range extra {
					batch.Get(ctx, key)
				}
				_, _ = batch.Exec(ctx) // tests kill nodes and proxies under it
			}
		})
	}
}
