package cluster

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"ringproxy/ha"
	"ringproxy/ha/internal/marker"
	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func startOnRedis(t *testing.T, proxies, servers int) ([]*proxy, []*testbed.Server) {
	t.Helper()
	nodes := testbed.StartServers(t, testbed.Redis, servers)
	all := startPeers(t, proxies, topologyOf(testbed.Addrs(nodes)...))
	awaitMarkers(t, all[0], nodes...)
	return all, nodes
}

func awaitMarkers(t *testing.T, p *proxy, nodes ...*testbed.Server) {
	t.Helper()
	for _, node := range nodes {
		testbed.Eventually(t, "the marker on "+node.Addr, func() bool {
			return node.Do("GET", p.Table().Pools[0].Marker) == testbed.Bulk(marker.Format(p.epoch()))
		})
	}
}

// awaitMarkerLease waits until a proxy serves with no word from a leader.
func awaitMarkerLease(t *testing.T, p *proxy) {
	t.Helper()
	testbed.Eventually(t, p.ID()+" to serve by markers", func() bool { return !p.Current() && p.fake.serves(p.epoch()) })
}

func TestNewEpochReachesEveryProxyWithItsLease(t *testing.T) {
	t.Parallel()
	all, _ := startOnRedis(t, 3, 1)
	for range 20 {
		epoch, acknowledged := settleChange(t, all, raiseEpoch)
		for _, p := range all {
			if !slices.Contains(acknowledged, p.Participant()) {
				continue // a stall of the machine, which Settle has waited out
			}
			if p.epoch() != epoch || p.dir.read().State.Topology.Pools[0].Epoch != epoch {
				t.Fatalf("%s acknowledged epoch %d but serves or has saved another", p.ID(), epoch)
			}
			if until := p.fake.leaseOn(epoch); until.IsZero() || time.Until(until) > leaseTime {
				t.Fatalf("%s acknowledged epoch %d with a lease until %v", p.ID(), epoch, until)
			}
		}
	}
	if _, acknowledged := settleChange(t, all, raiseEpoch); len(acknowledged) != 3 {
		t.Errorf("acknowledged by %q", acknowledged)
	}
}

func TestCutOffProxyServesUntilThePoolChanges(t *testing.T) {
	t.Parallel()
	for _, role := range []string{"follower", "leader"} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			all, _ := startOnRedis(t, 3, 3)
			cut, rest := leaderOf(t, all...)
			if role == "follower" {
				cut, rest[0] = rest[0], cut
			}
			old := cut.epoch()
			heal := cut.isolate()
			awaitMarkerLease(t, cut)

			_, acknowledged := settleChange(t, rest, raiseEpoch)
			settled := time.Now()
			if slices.Contains(acknowledged, cut.Participant()) {
				t.Errorf("acknowledged by %q", acknowledged)
			}
			var epoch uint64
			asLeader(t, rest, func(l ha.Leader) error {
				committed, err := l.Commit(patient(t), raiseEpoch)
				if err != nil {
					return err
				}
				epoch = committed.Pools[0].Epoch
				_, err = l.Settle(briefly(t, leaseTime*9/10), "cache")
				return err // for as long as a fenced proxy is waited for again
			})

			heal()
			testbed.Eventually(t, "the proxy to catch up", func() bool { return cut.fake.serves(epoch) && cut.Current() })
			if until := cut.fake.leaseOn(old); until.After(settled) {
				t.Errorf("its lease on the old epoch outlasted Settle by %v", until.Sub(settled))
			}
		})
	}
}

func TestProxyThatCannotAcknowledgeIsWaitedOut(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*fakeProxy){
		"drain": func(p *fakeProxy) { p.stuck = true },
		"apply": func(p *fakeProxy) { p.refusal = errors.New("address in use") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			all, _ := startOnRedis(t, 2, 1)
			p, old := all[1], all[1].epoch()
			p.fake.set(func() { spoil(p.fake) })
			epoch, acknowledged := settleChange(t, all, raiseEpoch)
			if slices.Contains(acknowledged, p.Participant()) || p.fake.serves(old) {
				t.Errorf("acknowledged by %q; serves the old epoch: %v", acknowledged, p.fake.serves(old))
			}
			if name == "apply" {
				testbed.Eventually(t, "the error in status", func() bool {
					return strings.Contains(all[0].Status().Proxies[1].Error, "address in use") && !p.Current()
				})
			}
			p.fake.set(func() { p.fake.stuck, p.fake.refusal = false, nil })
			testbed.Eventually(t, "the proxy to recover", func() bool { return p.fake.serves(epoch) && p.Current() })
		})
	}
}

func TestRestartWithoutQuorumNeedsMostMarkers(t *testing.T) {
	t.Parallel()
	all, nodes := startOnRedis(t, 3, 3)
	epoch, _ := settleChange(t, all, raiseEpoch)
	p := all[1]
	awaitMarkers(t, p, nodes...)
	for _, p := range all {
		p.halt()
	}
	nodes[0].Freeze()
	if p.start().epoch() != epoch {
		t.Fatalf("restarted in epoch %d, want %d", p.epoch(), epoch)
	}
	awaitMarkerLease(t, p)
	if err := p.Forward(briefly(t, 100*time.Millisecond), "who", "hi", nil); !errors.Is(err, ErrNoLeader) {
		t.Errorf("Forward: %v", err)
	}

	nodes[1].Do("FLUSHALL")
	testbed.Eventually(t, "the lease to end", func() bool { return !p.fake.serves(epoch) })
	if keys := nodes[1].Do("DBSIZE"); keys != ":0\r\n" {
		t.Errorf("a proxy with no leader restored a marker: %q", keys)
	}
	all[0].start()
	awaitMarkers(t, p, nodes[1])
}

func TestServersThatLeftThePoolFenceToo(t *testing.T) {
	t.Parallel()
	all, nodes := startOnRedis(t, 3, 1)
	_, rest := leaderOf(t, all...)
	cut, old := rest[0], rest[0].epoch()
	cut.isolate()
	awaitMarkerLease(t, cut)
	others := slices.DeleteFunc(all, func(p *proxy) bool { return p == cut })

	// The old server is out of reach, so the proxy may still be reading it.
	fresh := testbed.StartRedis(t)
	nodes[0].Freeze()
	asLeader(t, others, func(l ha.Leader) error {
		if _, err := l.Commit(patient(t), func(t *router.Topology) error { t.Pools[0].Nodes[0].Addr = fresh.Addr; return nil }); err != nil {
			return err
		}
		_, err := l.Settle(briefly(t, 2*leaseTime), "cache")
		if err == nil {
			t.Fatal("settled while the old server had the old marker")
		} else if errors.Is(err, context.DeadlineExceeded) && strings.Contains(err.Error(), "remove-proxy "+cut.ID()) {
			return nil
		}
		return err
	})
	nodes[0].Thaw()
	settleChange(t, others, raiseEpoch)
	if cut.fake.serves(old) {
		t.Error("the proxy still serves from the old server")
	}
	testbed.Eventually(t, "the old server to be forgotten", func() bool { return len(others[0].local.now().known.Former) == 0 })
}

func TestFenceKeepsTheFirstPostThatCoversAnEpoch(t *testing.T) {
	var f fence
	start := time.Now()
	f.raised(3, start)
	f.raised(3, start.Add(time.Millisecond))
	f.raised(5, start.Add(2*time.Millisecond))
	for epoch, want := range map[uint64]time.Duration{2: 0, 3: 0, 4: 2 * time.Millisecond, 5: 2 * time.Millisecond} {
		if at, ok := f.closes(epoch); !ok || !at.Equal(start.Add(want+leaseWait)) {
			t.Errorf("epoch %d closes after %v (%v)", epoch, at.Sub(start), ok)
		}
	}
	if _, ok := f.closes(6); ok {
		t.Error("an epoch that is not marked closes")
	}
	for i := range uint64(100) {
		f.raised(6+i, start.Add(time.Duration(i+1)*time.Minute))
	}
	if len(f.posts) > 2 {
		t.Errorf("%d posts are kept", len(f.posts))
	}
}

func TestHorizonNeedsAMajorityOfVoters(t *testing.T) {
	start := time.Now()
	for _, tt := range []struct {
		voters []time.Duration // when each was last confirmed
		want   time.Duration
	}{
		{[]time.Duration{7}, 7},
		{[]time.Duration{9, 2}, 2},
		{[]time.Duration{9, 1, 5}, 5},
		{[]time.Duration{9, 8, 2, 1}, 2},
		{[]time.Duration{9, 8, 3, 2, 1}, 3},
	} {
		l := &leader{followers: followersConfirmedAt(start, tt.voters)}
		if got := l.horizon().Sub(start) - leaseTime; got != tt.want {
			t.Errorf("voters confirmed at %v give %v, want %v", tt.voters, got, tt.want)
		}
	}
}

// followersConfirmedAt adds as many followers without a vote, all just heard.
func followersConfirmedAt(start time.Time, voters []time.Duration) map[raft.ServerID]*follower {
	followers := make(map[raft.ServerID]*follower)
	for _, after := range voters {
		followers[raft.ServerID(nonce())] = &follower{voter: true, confirmed: start.Add(after)}
		followers[raft.ServerID(nonce())] = &follower{confirmed: start.Add(time.Hour)}
	}
	return followers
}

// BenchmarkCommitAndSettle measures one step of a move among three proxies.
func BenchmarkCommitAndSettle(b *testing.B) {
	all := startPeers(b, 3, topologyOf(testbed.Addrs(testbed.StartServers(b, testbed.Redis, 3))...))
	for b.Loop() {
		settleChange(b, all, raiseEpoch)
	}
}
