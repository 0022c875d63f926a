package shield

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/internal/tools/evictions"
	"ringproxy/router"
)

const (
	briefGuard = 2 * time.Second
	briefAge   = 200 * time.Millisecond
)

// site is three proxies in front of two nodes.
type site struct {
	*testbed.Cluster
	protocol router.Protocol
	// servers are the two nodes, and one to add.
	servers []*testbed.Server
}

func (s site) dial(t *testing.T, proxy int) client {
	return dial(t, s.protocol, s.Proxies[proxy%len(s.Proxies)].Addr("p"))
}

func TestThreeProxies(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		s := site{protocol: protocol, servers: testbed.StartServers(t, protocol, 3)}
		s.Cluster = testbed.StartCluster(t, testbed.Topology(testbed.Pool(t, "p", s.servers[:2], "timeout: 20s", "recent_keys: 5000", fmt.Sprintf(
			`rules: [{prefix: "guarded:", fill_guard: 1m}, {prefix: "brief:", fill_guard: %v}, {prefix: "aging:", near_cache: %v}, `+
				`{prefix: "old*_v1_hot", near_cache: 1h}]`, briefGuard, briefAge))), "--workers", "2")
		t.Run("200 clients cause one load", s.oneLoad)
		t.Run("multiplexed connections share one load", s.multiplexed)
		t.Run("claims that run out", s.lapses)
		t.Run("reads of several keys do not deadlock", s.noDeadlock)
		t.Run("a near cache is never too old", s.nearAge)
		t.Run("evictions samples every proxy", s.liveTrace)
		t.Run("purge during a move", s.purgeDuringMove)
		t.Run("recent adds up and survives a restart", s.recent)
	})
}

// cacheAside reads a key, and on a miss loads and stores it. Any goroutine may
// call it.
func (c client) cacheAside(key string, load func()) error {
	in := bufio.NewReader(c)
	if _, err := io.WriteString(c, c.GetRequest(key)); err != nil {
		return err
	}
	line, err := in.ReadString('\n')
	want := c.Pick("$1\r\n", "VALUE "+key+" 0 1\r\n")
	if line == c.MissReply() {
		load()
		_, _ = io.WriteString(c, c.SetRequest(key, "v")) // the read shows a failure
		line, err = in.ReadString('\n')
		want = c.StoredReply()
	}
	if line != want {
		return fmt.Errorf("got %q, %v; want %q", line, err, want)
	}
	return nil
}

func (s site) oneLoad(t *testing.T) {
	var loads atomic.Int32
	var clients, started sync.WaitGroup
	const n = 200
	started.Add(n)
	for i := range n {
		c := s.dial(t, i)
		clients.Go(func() {
			started.Done()
			err := c.cacheAside("guarded:one", func() {
				loads.Add(1)
				started.Wait()
				time.Sleep(200 * time.Millisecond) // the database's own slowness
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	if clients.Wait(); loads.Load() != 1 {
		t.Errorf("%d loads", loads.Load())
	}
}

func (s site) noDeadlock(t *testing.T) {
	a, b, waiter := s.dial(t, 0), s.dial(t, 1), s.dial(t, 2)
	misses := a.Pick("*2\r\n$-1\r\n$-1\r\n", "END\r\n")
	a.Get("guarded:a")
	b.Get("guarded:b")
	waiter.Send(waiter.GetManyRequest("guarded:b", "guarded:a"))
	a.Exchange(a.GetManyRequest("guarded:b", "guarded:a"), misses)
	b.Exchange(b.GetManyRequest("guarded:a", "guarded:b"), misses)
	b.Set("guarded:b", "2")
	a.Set("guarded:a", "1")
	waiter.Expect(a.Pick("*2\r\n$1\r\n2\r\n$1\r\n1\r\n", "VALUE guarded:b 0 1\r\n2\r\nVALUE guarded:a 0 1\r\n1\r\nEND\r\n"))
}

func (s site) nearAge(t *testing.T) {
	writer, reader, stale := s.dial(t, 0), s.dial(t, 1), 0
	for version := 0; version < 5 || stale == 0 && version < 100; version++ {
		value := strconv.Itoa(version)
		writer.Set("aging:key", value)
		written := time.Now()
		if got := writer.Get("aging:key"); got != value {
			t.Fatalf("the writer's proxy gives %s after a write of %s", got, value)
		}
		for asked := time.Now(); reader.Get("aging:key") != value; asked = time.Now() {
			if stale++; asked.Sub(written) > briefAge {
				t.Fatalf("an old value was served %v after the write", asked.Sub(written))
			}
		}
	}
	if stale == 0 {
		t.Error("no read came from the near cache")
	}
}

func (s site) liveTrace(t *testing.T) {
	clients := []client{s.dial(t, 0), s.dial(t, 1), s.dial(t, 2)}
	for i, c := range clients {
		c.Set(fmt.Sprint("traced:", i), strings.Repeat("v", 10_000))
	}
	testbed.Retry(t, "a trace with each proxy's key", func() error {
		done := make(chan testbed.Result)
		go func() { done <- s.Ctl("--json", "evictions", "--live", "500ms") }()
		for i := 0; ; i++ {
			select {
			case result := <-done:
				if result.Code != 0 {
					return fmt.Errorf("%v", result)
				} else if r := testbed.Decode[evictions.Report](t, result.Stdout); r.Keys != 3 || r.Bytes < 30_000 || r.Bytes > 31_000 || r.Reads < 6 {
					return fmt.Errorf("%+v", r)
				}
				return nil
			default:
				clients[i%3].Get(fmt.Sprint("traced:", i%3))
			}
		}
	})
}

func (s site) purgeDuringMove(t *testing.T) {
	const n, doomed, kept = 1500, "old*_v1_", "older_v1_"
	c, added := s.dial(t, 0), s.servers[2]
	c.fill(doomed, n)
	c.fill(kept, n)
	c.Set(doomed+"hot", "v")
	moved := make(chan testbed.Result, 1)
	go func() { moved <- s.Ctl("add-node", "c", added.Addr, "--rate", "200", "--max-pause=5s") }()
	direct := dial(t, s.protocol, added.Addr)
	testbed.Eventually(t, "some keys to be copied", func() bool { return direct.count(doomed, n) > 0 })

	testbed.ExpectText(t, s.MustCtl("purge", "--prefix", doomed, "--dry-run"), "would delete 1,501 keys")
	for i := range s.Proxies {
		s.dial(t, i).Get(doomed + "hot")
	}
	testbed.ExpectText(t, s.MustCtl("purge", "--prefix", doomed, "--yes"), "deleted 1,501 keys")
	t.Logf("the purge ended before the move: %v", len(moved) == 0)
	for i := range s.Proxies {
		if s.dial(t, i).Get(doomed+"hot") != "" {
			t.Errorf("proxy %d still serves a purged key", i)
		}
	}
	(<-moved).Must(t)
	for _, server := range s.servers {
		if left := dial(t, s.protocol, server.Addr).count(doomed, n); left > 0 {
			t.Errorf("%s has %d purged keys", server.Addr, left)
		}
	}
	if left := c.count(kept, n); left != n {
		t.Errorf("%d of %d other keys are left", left, n)
	}
}

func (s site) recent(t *testing.T) {
	for i := range s.Proxies {
		c := s.dial(t, i)
		c.Set("r:written", "v")
		c.Get("r:spread")
		for range 2 - i {
			c.Get(fmt.Sprint("r:", i))
		}
	}
	const want = "r:spread\nr:0\nr:1\n"
	if got := s.MustCtl("recent", "--since", "72h", "--prefix", "r:"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	s.Proxies[0].Stop()
	s.Proxies[0].Start()
	testbed.Retry(t, "the same list after a restart", func() error {
		if got := s.Ctl("recent", "--prefix", "r:"); got.Stdout != want {
			return fmt.Errorf("%v", got)
		}
		return nil
	})
}
