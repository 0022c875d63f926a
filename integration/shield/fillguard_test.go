package shield

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"ringproxy/integration/testbed"
)

// multiplexed has a connection to each proxy carry 100 readers. The loader's write comes on
// one that did not get the miss, as it may with a client that multiplexes on several.
func (s site) multiplexed(t *testing.T) {
	const key, readers = "guarded:multiplexed", 100
	s.dial(t, 0).ExpectMiss(key)
	var clients []client
	for i, p := range s.Proxies {
		c, before := s.dial(t, i), fillWaits(t, p)
		c.Send(strings.Repeat(c.GetRequest(key), readers))
		testbed.Eventually(t, "the readers to wait", func() bool { return fillWaits(t, p) == before+readers })
		clients = append(clients, c)
	}
	writer := clients[1]
	writer.Send(writer.SetRequest(key, "v"))
	for _, c := range clients {
		c.Expect(strings.Repeat(c.HitReply(key, "v"), readers))
	}
	writer.Expect(writer.StoredReply())
}

func fillWaits(t *testing.T, p *testbed.Proxy) (n int) {
	_, rest, _ := strings.Cut(p.Metrics(), `ringproxy_fill_guard_waits_total{pool="p"} `)
	_, err := fmt.Sscan(rest, &n)
	testbed.Must(t, err)
	return n
}

// lapses runs side by side the cases that take as long as briefGuard, or nearly twice that.
func (s site) lapses(t *testing.T) {
	cases := map[string]func(*testing.T){"absent keys": s.absentKeys, "a loader dies": s.deadLoader}
	if s.protocol == testbed.Redis {
		cases["go-redis"] = s.goRedis
	}
	var all sync.WaitGroup
	for name, run := range cases {
		all.Go(func() { t.Run(name, run) })
	}
	all.Wait()
}

// absentKeys would take 100 times briefGuard if waits added up. The limit allows for a busy
// machine; the guard's own tests hold it to twice that on a clock of their own.
func (s site) absentKeys(t *testing.T) {
	const readers = 100
	var clients []client
	for i := range readers {
		clients = append(clients, s.dial(t, i))
	}
	same, distinct, claimer := s.dial(t, 0), s.dial(t, 1), s.dial(t, 2)
	keys, pipeline := testbed.KeyNames("brief:never", readers), ""
	claimer.Send(claimer.GetManyRequest(keys...))
	claimer.Expect(claimer.Pick(fmt.Sprintf("*%d\r\n", readers)+strings.Repeat("$-1\r\n", readers), "END\r\n"))
	for _, key := range keys {
		pipeline += distinct.GetRequest(key)
	}
	start := time.Now()
	distinct.Send(pipeline)
	same.Send(strings.Repeat(same.GetRequest("brief:absent"), readers))
	for _, c := range clients {
		c.Send(c.GetRequest("brief:absent"))
	}
	for _, c := range clients {
		c.Expect(c.MissReply())
	}
	same.Expect(strings.Repeat(same.MissReply(), readers))
	distinct.Expect(strings.Repeat(same.MissReply(), readers))
	took := time.Since(start)
	if t.Logf("all were answered in %v", took); took < briefGuard || took > 3*briefGuard {
		t.Errorf("all were answered in %v, under a guard of %v", took, briefGuard)
	}
}

func (s site) deadLoader(t *testing.T) {
	const key = "brief:orphan"
	s.dial(t, 0).ExpectMiss(key)
	var loads atomic.Int32
	var readers sync.WaitGroup
	for i := range 30 {
		c := s.dial(t, i)
		readers.Go(func() {
			if err := c.cacheAside(key, func() { loads.Add(1) }); err != nil {
				t.Error(err)
			}
		})
	}
	if readers.Wait(); loads.Load() != 1 {
		t.Errorf("%d more loads", loads.Load())
	}
}

// goRedis has 100 goroutines share one client, with and without a connection for each.
func (s site) goRedis(t *testing.T) {
	stampede := func(key string, connections int, fills bool) (loads int32) {
		client := redis.NewClient(&redis.Options{Addr: s.Proxies[0].Addr("p"), PoolSize: connections, ReadTimeout: time.Minute})
		defer func() { _ = client.Close() }()
		var count atomic.Int32
		var readers sync.WaitGroup
		start := time.Now()
		for range 100 {
			readers.Go(func() {
				err := client.Get(t.Context(), key).Err()
				if errors.Is(err, redis.Nil) {
					if count.Add(1); !fills {
						return
					}
					time.Sleep(200 * time.Millisecond) // the database's own slowness
					err = client.Set(t.Context(), key, "v", 0).Err()
				}
				if err != nil {
					t.Errorf("%s: %v", key, err)
				}
			})
		}
		readers.Wait()
		t.Logf("%s, on %d connections: %d loads in %v", key, connections, count.Load(), time.Since(start))
		return count.Load()
	}
	var absent sync.WaitGroup
	defer absent.Wait()
	absent.Go(func() { stampede("brief:no row", 20, false) })
	if loads := stampede("guarded:ample", 100, true); loads > 2 {
		t.Errorf("%d loads", loads)
	}
	// On a busy machine a clearing turns away only one reader on each connection, so a
	// smaller pool than this might stay jammed. On a very busy one it may not even do that.
	for try := 0; stampede(fmt.Sprint("brief:jam", try), 40, true) > 2; try++ {
		if try == 3 {
			t.Fatal("a small pool of connections always causes more than 2 loads")
		}
	}
}
