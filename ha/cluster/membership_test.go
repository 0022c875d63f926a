package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"golang.org/x/sync/errgroup"

	"ringproxy/ha"
	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// unreachable is a topology for tests in which markers play no part.
func unreachable(t *testing.T) *router.Topology { return topologyOf(testbed.FreeAddr(t)) }

func TestCallsReachOneProcessAndForwardOutlastsAnElection(t *testing.T) {
	t.Parallel()
	all := startPeers(t, 3, unreachable(t))
	first, rest := leaderOf(t, all...)
	before := rest[0].Participant()
	rest[0].halt()
	rest[0].start()
	asLeader(t, all, func(l ha.Leader) error {
		var got string
		if err := l.Call(patient(t), rest[0].Participant(), "who", "hi", &got); err != nil {
			return err
		}
		if err := l.Call(patient(t), before, "who", "hi", nil); got != "hi from "+rest[0].ID() || err == nil {
			t.Errorf("the new process said %q, and the call to the old one gave %v", got, err)
		}
		return nil
	})

	first.halt()
	var got string
	testbed.Must(t, rest[0].Forward(patient(t), "who", "hi", &got))
	if got != "hi from "+rest[0].ID() && got != "hi from "+rest[1].ID() {
		t.Errorf("Forward gave %q", got)
	}
	if err := rest[1].Forward(patient(t), "unheard-of", nil, nil); err == nil || !strings.Contains(err.Error(), "older release") {
		t.Errorf("an unknown method: %v", err)
	}
}

func TestHandOverEndsTheLeadership(t *testing.T) {
	t.Parallel()
	first, rest := leaderOf(t, startPeers(t, 3, unreachable(t))...)
	leading := first.leadership.Load()
	testbed.Must(t, first.HandOver(patient(t)))
	testbed.Eventually(t, "the leadership to end", func() bool { return leading.ctx.Err() != nil })
	_, commitErr := leading.Commit(patient(t), raiseEpoch)
	_, settleErr := leading.Settle(patient(t), "cache")
	for _, err := range []error{commitErr, settleErr, leading.Call(patient(t), first.Participant(), "who", "", nil)} {
		if !errors.Is(err, ErrNotLeader) {
			t.Errorf("the old leader: %v", err)
		}
	}
	leaderOf(t, rest...)
}

func TestExpectFoundsOneCluster(t *testing.T) {
	t.Parallel()
	var all []*proxy
	var addrs []string
	for i := range 5 {
		all = append(all, newPeer(t, fmt.Sprint("p", i), unreachable(t)))
		addrs = append(addrs, all[i].config.Peer)
	}
	all[0].config.Topology = nil
	var starts errgroup.Group
	for i, p := range all {
		p.config.Join, p.config.Expect = addrs, 3
		testbed.Must(t, p.open())
		starts.Go(func() error { return p.Start(patient(t)) })
		if i == 1 && pause(t.Context(), 5*lobbyPoll, nil) && (all[0].Table() != nil || p.Table() != nil) {
			t.Error("two proxies founded a cluster that expects three")
		}
	}
	testbed.Must(t, starts.Wait())
	awaitVoters(t, 5, all...)
}

func TestProxyBacksOneFounderAtATime(t *testing.T) {
	p := newPeer(t, "p1", nil)
	testbed.Must(t, p.open())
	b := &lobby{Cluster: p.Cluster}
	for _, step := range []struct {
		founder string
		want    bool
	}{{"a", true}, {"b", false}, {"a", true}} {
		if got, _ := b.answerPledge(context.Background(), step.founder); got != step.want {
			t.Errorf("backs %s: %v", step.founder, got)
		}
	}
}

func TestMemberReturnsAtANewAddressOrWithAnEmptyDirectory(t *testing.T) {
	t.Parallel()
	all := startPeers(t, 3, unreachable(t))
	p := all[2]
	twin := newPeer(t, p.ID(), nil, all[1].config.Peer)
	if err := twin.try(); err == nil || !strings.Contains(err.Error(), "in use") {
		t.Errorf("joining with a running proxy's id: %v", err)
	}
	for _, change := range []func(){
		func() { p.config.Peer = testbed.FreeAddr(t) },
		func() { p.config.DataDir = t.TempDir() },
	} {
		p.halt()
		change()
		p.start()
		awaitVoters(t, 3, p)
		if _, acknowledged := settleChange(t, all, raiseEpoch); len(acknowledged) != 3 {
			t.Errorf("acknowledged by %q", acknowledged)
		}
		testbed.Eventually(t, "three members", func() bool {
			proxies := all[0].Status().Proxies
			return len(proxies) == 3 && proxies[2].Addr == p.config.Peer && proxies[2].Voter
		})
	}
}

func TestRemovedProxyStopsAndStaysOut(t *testing.T) {
	t.Parallel()
	first, rest := leaderOf(t, startPeers(t, 4, unreachable(t))...)
	if err := first.RemoveProxy(patient(t), "nobody"); err == nil || errors.Is(err, ErrUnknownProxy) || !strings.Contains(err.Error(), first.ID()) {
		t.Errorf("an unknown id: %v", err)
	}
	rest[0].halt()
	for _, p := range []*proxy{rest[0], first} {
		// On a busy machine a voter can be silent for a moment, and the removal is then refused.
		testbed.Retry(t, "the removal of "+p.ID(), func() error { return rest[1].RemoveProxy(patient(t), p.ID()) })
	}
	if err := rest[1].RemoveProxy(patient(t), first.ID()); !errors.Is(err, ErrUnknownProxy) {
		t.Errorf("a repeated removal: %v", err)
	}
	_ = rest[0].try() // it may learn of its removal before Start returns
	for _, p := range []*proxy{first, rest[0]} {
		testbed.Eventually(t, p.ID()+" to stop", func() bool { return errors.Is(p.Err(), ErrRemoved) })
		p.halt()
		if err := p.open(); !errors.Is(err, ErrRemoved) {
			t.Errorf("restarting %s: %v", p.ID(), err)
		}
	}
	awaitVoters(t, 2, rest[1:]...)
}

func TestRemovalThatWouldCostTheQuorumIsRefused(t *testing.T) {
	t.Parallel()
	all := startPeers(t, 3, unreachable(t))
	first, rest := leaderOf(t, all...)
	rest[0].halt()
	testbed.Eventually(t, "the proxy to be missed", func() bool {
		leading := first.leading()
		return leading == nil || len(leading.Participants()) == 2
	})
	if err := first.RemoveProxy(patient(t), rest[1].ID()); err == nil || !strings.Contains(err.Error(), "no majority") {
		t.Errorf("got %v", err)
	}
}

func TestLateMemberCatchesUpFromASnapshot(t *testing.T) {
	t.Parallel()
	first := startPeers(t, 1, unreachable(t))[0]
	for range 2 * entriesPerSnapshot {
		asLeader(t, []*proxy{first}, func(l ha.Leader) error {
			_, err := l.Commit(patient(t), raiseEpoch)
			return err
		})
	}
	if err := first.member.Load().raft.Snapshot().Error(); !errors.Is(err, raft.ErrNothingNewToSnapshot) {
		testbed.Must(t, err)
	}
	epoch := first.epoch()
	late := newPeer(t, "late", nil, first.config.Peer).start()
	awaitVoters(t, 2, late)
	for _, p := range []*proxy{first, late} {
		p.halt()
		p.start()
	}
	testbed.Eventually(t, "its own copy of the log", func() bool {
		s := late.member.Load().machine.state.Load()
		return s != nil && s.Topology.Pools[0].Epoch == epoch
	})
}

func TestRecoverShutsOutTheOthers(t *testing.T) {
	t.Parallel()
	all, nodes := startOnRedis(t, 3, 1)
	survivor, lost := all[0], all[1:]
	if _, err := Recover(survivor.config.DataDir); err == nil || !strings.Contains(err.Error(), "in use") {
		t.Errorf("recovering a running proxy: %v", err)
	}
	survivor.halt()
	missed, _ := settleChange(t, lost, raiseEpoch)
	for _, p := range lost {
		p.halt()
	}

	recovered, err := Recover(survivor.config.DataDir)
	testbed.Must(t, err)
	if recovered.Pools[0].Epoch <= missed {
		t.Errorf("recovered in epoch %d, which the lost proxies reached", recovered.Pools[0].Epoch)
	}
	settleChange(t, []*proxy{survivor.start()}, raiseEpoch)
	awaitMarkers(t, survivor, nodes...)

	old := lost[0].start()
	testbed.Eventually(t, "the old member to see the newer marker", func() bool { return !old.member.Load().wantsMarkers(old.Table().Pools[0].Pool) })
	if old.Current() || !old.fake.leaseOn(missed).IsZero() {
		t.Error("an old member serves")
	}
	lost[1].config.DataDir = t.TempDir()
	awaitVoters(t, 2, survivor, lost[1].start())
}

func TestNextVote(t *testing.T) {
	// A letter is a member: v votes, s is a silent voter, f is a fit follower
	// and u an unfit one. The result is the index of the one to change.
	for members, want := range map[string]int{
		"v": -1, "vu": -1, "vf": 1, "vvsuf": 4, "vvvvvf": -1, "vvvvs": -1, "vvsvvu": -1, "vvsvvf": 2,
	} {
		var seats []seat
		for i, kind := range members {
			s := seat{Server: raft.Server{ID: raft.ServerID(fmt.Sprint(i)), Suffrage: raft.Nonvoter}, fit: kind == 'v' || kind == 'f'}
			if kind == 'v' || kind == 's' {
				s.Suffrage = raft.Voter
			}
			if kind == 's' {
				s.silent = replaceAfter + time.Second
			}
			seats = append(seats, s)
		}
		if got, found := nextVote(seats); found != (want >= 0) || found && string(got.ID) != fmt.Sprint(want) {
			t.Errorf("%s: got %q (%v), want %d", members, got.ID, found, want)
		}
	}
}
