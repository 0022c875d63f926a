package observe

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
)

// tail reads a tail through the API.
type tail struct {
	api.Tail
	client   api.Client
	requests []api.Request
	dropped  int
	gap      bool
}

// tailDuring returns what a tail with each filter sees of some traffic. If a busy machine lets
// one lapse, it does all again.
func (c bothProtocols) tailDuring(t *testing.T, traffic func(), filters ...api.Tail) (tails []*tail) {
	follower := c.Others(c.Leader())[0]
	testbed.Eventually(t, "tails with no gap", func() bool {
		tails = nil
		for _, filter := range filters {
			tl := &tail{Tail: filter, client: api.Client{Addrs: []string{follower.Admin}}}
			testbed.Retry(t, "the tail to cover every proxy", func() error { return tl.poll(t) })
			tails, tl.gap = append(tails, tl), false
		}
		traffic()
		for _, tl := range tails {
			tl.stop(t)
		}
		return !slices.ContainsFunc(tails, func(tl *tail) bool { return tl.gap })
	})
	return tails
}

// poll fails unless it covers every proxy.
func (tl *tail) poll(t *testing.T) error {
	tailed, err := tl.client.Tail(t.Context(), tl.Tail)
	if err != nil {
		return err
	}
	tl.Cursor, tl.requests = tailed.Cursor, append(tl.requests, tailed.Requests...)
	for _, p := range tailed.Proxies {
		tl.gap = tl.gap || p.Gap
		if tl.dropped += int(p.Dropped); p.Uncovered != "" {
			err = fmt.Errorf("%+v", p)
		}
	}
	return err
}

func (tl *tail) stop(t *testing.T) {
	testbed.Retry(t, "the rest of the tail", func() error { return tl.poll(t) })
	tl.Stop = true
	_ = tl.poll(t) // a proxy that misses it ends the tail by itself
}

func (c bothProtocols) tailFilters(t *testing.T) {
	redis, memcached := c.dialAll(t, pool), c.dialAll(t, pages)
	redis[2].Do("CLIENT", "SETNAME", "batch")
	onA, onB := c.Proxies[0].KeysOn(pool, "a", 1)[0], c.Proxies[0].KeysOn(pool, "b", 1)[0]
	tests := []struct {
		filter api.Tail
		want   []string
	}{
		{api.Tail{Prefix: "u:"}, []string{"p1 sessions set u:1 ok", "p2 sessions get u:1 hit", "p3 sessions lpush u:1 wrong_type", "p2 pages set u:2 ok", "p3 pages get u:3 miss"}},
		{api.Tail{Pool: pages, Commands: []string{"GET"}}, []string{"p3 pages get u:3 miss"}},
		{api.Tail{Client: "batch"}, []string{"p3 sessions lpush u:1 wrong_type"}},
		{api.Tail{Client: memcached[1].LocalAddr().String()}, []string{"p2 pages set u:2 ok"}},
		{api.Tail{Node: "b", Commands: []string{"exists"}}, []string{"p1 sessions exists " + onB + " ok"}},
		{api.Tail{SlowerMS: 100, Commands: []string{"del"}}, []string{"p2 sessions del " + onA + " ok"}},
		{api.Tail{SlowerMS: 60_000}, nil},
	}
	var filters []api.Tail
	for _, tt := range tests {
		filters = append(filters, tt.filter)
	}
	tails := c.tailDuring(t, func() {
		redis[0].Do("SET", "u:1", "secret")
		redis[1].Do("GET", "u:1")
		redis[2].Do("LPUSH", "u:1", "secret")
		memcached[1].Speaking(testbed.Memcached).Set("u:2", "secret")
		memcached[2].Speaking(testbed.Memcached).ExpectMiss("u:3")
		redis[0].Do("EXISTS", onA)
		redis[0].Do("EXISTS", onA, onB)
		c.redis[0].Do("CLIENT", "PAUSE", "1000", "WRITE")
		redis[1].Do("DEL", onA)
	}, filters...)
	for i, tt := range tests {
		var got []string
		for _, r := range tails[i].requests {
			got = append(got, strings.Join([]string{r.Proxy, r.Pool, r.Command, r.Key, r.Outcome}, " "))
		}
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(tt.want))) {
			t.Errorf("%+v:\n got %q\nwant %q", tt.filter, got, tt.want)
		}
	}

	process := c.followWithProxyctl(t, c.Proxies, "--prefix", "evil", "--count", "2", "--json")
	testbed.Eventually(t, "the tail to end", func() bool {
		redis[1].Do("SET", "evil\x1b\n", "secret")
		return !process.Running()
	})
	if code, log := process.Wait(), process.Log(); code != 0 || strings.Count(log, `"key":"evil\\x1b\\n"`) != 2 || strings.Contains(log, "secret") {
		t.Errorf("tail --count 2 ended with %d:\n%s", code, log)
	}
}

// followWithProxyctl starts proxyctl tail, and returns once that covers every proxy.
func (c bothProtocols) followWithProxyctl(t *testing.T, asked []*testbed.Proxy, args ...string) *testbed.Process {
	var addrs []string
	for _, p := range asked {
		addrs = append(addrs, p.Admin)
	}
	process := testbed.Host{}.NewProcess(t, "tail", append([]string{testbed.Binary(t, "proxyctl"), "tail", "--addr", strings.Join(addrs, ",")}, args...)...)
	testbed.Eventually(t, "the tail to cover every proxy", func() bool {
		if process.Running() {
			process.Stop()
		}
		before := strings.Count(process.Log(), "following")
		process.Launch()
		testbed.Eventually(t, "the tail to start", func() bool { return strings.Count(process.Log(), "following") > before })
		return strings.Contains(process.Log(), "following 3 of 3")
	})
	return process
}

func (c bothProtocols) tailRefusesTypos(t *testing.T) {
	for want, args := range map[string][]string{
		`did you mean "sessions"`: {"--pool", "session"},
		`there is no node "b"`:    {"--pool", pages, "--node", "b"},
		"name is empty":           {"--command", "get,"},
	} {
		if result := c.Ctl(append([]string{"tail", "--for", "1ms"}, args...)...); result.Code != 1 || !strings.Contains(result.Stderr, want) {
			t.Errorf("no %q from %v", want, result)
		}
	}
	browse(t, c.Addrs(pool)[:1], 1)
	process := c.followWithProxyctl(t, c.Proxies, "--command", "gte")
	process.AwaitLog("nothing has matched in 3s")
	if code := process.Stop(); code != 0 || !strings.Contains(process.Log(), "0 requests shown, 0 dropped") {
		t.Errorf("tail ended with %d:\n%s", code, process.Log())
	}
}

func (c bothProtocols) tailCountsDrops(t *testing.T) {
	const each = 2500
	tl := c.tailDuring(t, func() {
		for _, conn := range c.dialAll(t, pool) {
			conn.Exchange(strings.Repeat(testbed.RESP("GET", "flood"), each), strings.Repeat("$-1\r\n", each))
		}
	}, api.Tail{Prefix: "flood"})[0]
	if tl.dropped == 0 || len(tl.requests) == 0 || len(tl.requests)+tl.dropped != 3*each {
		t.Errorf("of %d requests, %d were shown and %d dropped", 3*each, len(tl.requests), tl.dropped)
	}
}

func (c bothProtocols) tailOutlastsTheLeader(t *testing.T) {
	leader := c.Leader()
	asked, other := c.Others(leader)[0], c.Others(leader)[1]
	process := c.followWithProxyctl(t, []*testbed.Proxy{leader, asked}, "--prefix", "after:")
	awaitShown := func(p *testbed.Proxy, key string) {
		t.Helper()
		conn := testbed.Dial(t, p.Addr(pool))
		testbed.Retry(t, "the tail to show "+key, func() error {
			conn.Do("GET", key)
			return testbed.CheckText(process.Log(), key)
		})
	}
	leader.Kill()
	awaitShown(other, "after:election")
	process.AwaitLog("proxy " + leader.ID + " is not covered")
	other.Kill()
	awaitShown(asked, "after:quorum")
	testbed.Eventually(t, "the last warning", func() bool {
		log := process.Log()
		return strings.LastIndex(log, other.ID+" is not covered") > strings.LastIndex(log, other.ID+" is covered")
	})
	process.Signal(syscall.SIGINT)
	missed := slices.Sorted(slices.Values([]string{leader.ID, other.ID}))
	if code, log := process.Wait(), process.Log(); code != 0 || testbed.CheckText(log[strings.LastIndex(log, "shown"):], missed...) != nil {
		t.Errorf("tail ended with %d:\n%s", code, log)
	}
}
