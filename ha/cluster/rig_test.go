package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"ringproxy/ha"
	"ringproxy/integration/testbed"
	"ringproxy/ring"
	"ringproxy/router"
)

// TestMain runs more tests at once than there are cores: they spend their time
// waiting for leases and elections.
func TestMain(m *testing.M) { testbed.RunParallel(m, 4) }

// fakeProxy is a request path that only remembers what it was told.
type fakeProxy struct {
	ha.Proxy

	mu      sync.Mutex
	table   *router.Table
	leases  map[uint64]time.Time // of the pool "cache", by epoch
	refusal error                // what Apply returns
	stuck   bool                 // Drain never finishes
}

func (p *fakeProxy) set(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

func (p *fakeProxy) Apply(table *router.Table) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.refusal == nil {
		p.table = table
	}
	return p.refusal
}

func (p *fakeProxy) Drain(ctx context.Context, _ string) error {
	var stuck bool
	if p.set(func() { stuck = p.stuck }); stuck {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (p *fakeProxy) Lease(pool string, epoch uint64, until time.Time) {
	if pool == "cache" {
		p.set(func() { p.leases[epoch] = until })
	}
}

// leaseOn returns when the proxy's lease on an epoch ends.
func (p *fakeProxy) leaseOn(epoch uint64) (until time.Time) {
	p.set(func() { until = p.leases[epoch] })
	return until
}

func (p *fakeProxy) serves(epoch uint64) bool { return p.leaseOn(epoch).After(time.Now()) }

func topologyOf(addrs ...string) *router.Topology {
	pool := router.Pool{Name: "cache", Protocol: router.Redis, Listen: "127.0.0.1:0"}
	pool.Distribution, pool.Hash, pool.VNodes = ring.VirtualNodes, "xxhash", 8
	pool.Nodes = testbed.Nodes(addrs)
	return &router.Topology{Pools: []router.Pool{pool}}
}

// proxy is one Cluster under test, which can be restarted.
type proxy struct {
	*Cluster
	t      testing.TB
	config Config
	fake   *fakeProxy
	older  bool // it knows only the first format
}

func newProxy(t testing.TB, config Config) *proxy {
	config.Logger = slog.New(slog.NewTextHandler(t.Output(), nil)).With("in", config.ID)
	return &proxy{t: t, config: config}
}

func newPeer(t testing.TB, id string, topology *router.Topology, join ...string) *proxy {
	return newProxy(t, Config{ID: id, Topology: topology, DataDir: t.TempDir(), Peer: testbed.FreeAddr(t), Join: join})
}

// open is New, with a method that says who ran it.
func (p *proxy) open() error {
	p.fake = &fakeProxy{leases: make(map[uint64]time.Time)}
	p.config.Proxy = p.fake
	c, err := New(p.config)
	if err != nil {
		return err
	}
	p.Cluster = c
	if p.older {
		c.newestFormat = firstFormat
	}
	p.t.Cleanup(func() { testbed.Must(p.t, c.Close()) })
	who := typed(func(_ context.Context, greeting string) (string, error) { return greeting + " from " + c.ID(), nil })
	c.Handle("who", who)
	c.HandleLeader("who", func(ctx context.Context, _ ha.Leader, decode func(any) error) (any, error) { return who(ctx, decode) })
	return nil
}

func (p *proxy) try() error {
	if err := p.open(); err != nil {
		return err
	}
	return p.Start(patient(p.t))
}

func (p *proxy) start() *proxy {
	p.t.Helper()
	testbed.Must(p.t, p.try())
	return p
}

func (p *proxy) halt() { testbed.Must(p.t, p.Close()) }

func (p *proxy) epoch() uint64 { return p.Table().Pool("cache").Pool.Epoch }

func patient(t testing.TB) context.Context { return briefly(t, testbed.Patience) }

func briefly(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// startPeers starts a cluster of n, and waits for its voters and its leader.
func startPeers(t testing.TB, n int, topology *router.Topology) []*proxy {
	t.Helper()
	all := []*proxy{newPeer(t, "p1", topology).start()}
	for i := 2; i <= n; i++ {
		all = append(all, newPeer(t, fmt.Sprint("p", i), nil, all[0].config.Peer).start())
	}
	awaitVoters(t, min(n, maxVoters), all...)
	leaderOf(t, all...)
	return all
}

func awaitVoters(t testing.TB, n int, among ...*proxy) {
	t.Helper()
	for _, p := range among {
		testbed.Eventually(t, fmt.Sprintf("%s to see %d voters", p.ID(), n), func() bool {
			return countVoters(p.member.Load().servers()) == n && p.Current()
		})
	}
}

// leaderOf waits for a leader, and returns it and the rest.
func leaderOf(t testing.TB, all ...*proxy) (leader *proxy, rest []*proxy) {
	t.Helper()
	testbed.Eventually(t, "a leader", func() bool {
		leader, rest = nil, nil
		for _, p := range all {
			if leader == nil && p.leading() != nil {
				leader = p
			} else {
				rest = append(rest, p)
			}
		}
		return leader != nil
	})
	return leader, rest
}

// asLeader retries until do has succeeded within one leadership, since a busy
// machine can bring an election at any time.
func asLeader(t testing.TB, among []*proxy, do func(ha.Leader) error) {
	t.Helper()
	testbed.Retry(t, "the leader's work", func() error {
		for _, p := range among {
			if leading := p.leading(); leading != nil {
				return do(leading)
			}
		}
		return ErrNoLeader
	})
}

func raiseEpoch(t *router.Topology) error {
	t.Pools[0].Epoch++
	return nil
}

// settleChange commits a change and settles it.
func settleChange(t testing.TB, among []*proxy, change func(*router.Topology) error) (epoch uint64, acknowledged []string) {
	t.Helper()
	asLeader(t, among, func(l ha.Leader) error {
		committed, err := l.Commit(patient(t), change)
		if err == nil {
			epoch = committed.Pools[0].Epoch
			acknowledged, err = l.Settle(patient(t), "cache")
		}
		return err
	})
	return epoch, acknowledged
}

// isolate cuts a member off from its peers in both directions, but not from the
// servers, until heal is called.
func (p *proxy) isolate() (heal func()) {
	stored := p.dir.read()
	p.peers.Identify("elsewhere", stored.Member)
	return func() { p.peers.Identify(stored.Lineage, stored.Member) }
}
