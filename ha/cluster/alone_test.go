package cluster

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"ringproxy/ha"
	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func TestAloneLeadsItselfAndWritesNoMarker(t *testing.T) {
	server := testbed.StartRedis(t)
	p := newProxy(t, Config{ID: "solo", Topology: topologyOf(server.Addr)})
	testbed.Must(t, p.open())
	leaders := make(chan ha.Leader)
	p.OnLead(func(ctx context.Context, l ha.Leader) { leaders <- l; <-ctx.Done() })
	testbed.Must(t, p.Start(patient(t)))
	leader := <-leaders

	before, changed := p.Watch()
	epoch, acknowledged := settleChange(t, []*proxy{p}, raiseEpoch)
	<-changed
	if after := p.fake.table; after.Topology.Version != before.Topology.Version+1 || after.Pools[0].Pool.Epoch != epoch || after.Pools[0].Leased {
		t.Errorf("serves %+v after a change to %+v", after.Topology, before.Topology)
	}
	if !slices.Equal(acknowledged, []string{p.Participant()}) {
		t.Errorf("acknowledged by %q", acknowledged)
	}
	var called, forwarded string
	testbed.Must(t, leader.Call(patient(t), p.Participant(), "who", "hi", &called))
	testbed.Must(t, p.Forward(patient(t), "who", "hi", &forwarded))
	if called != "hi from solo" || forwarded != called {
		t.Errorf("Call gave %q and Forward %q", called, forwarded)
	}
	if status := p.Status(); status.Leader != "solo" || !status.Current || len(status.Proxies) != 1 {
		t.Errorf("status %+v", status)
	}
	if keys := server.Do("DBSIZE"); keys != ":0\r\n" {
		t.Errorf("the server has %q keys", keys)
	}
	p.halt()
	if _, err := leader.Commit(patient(t), raiseEpoch); !errors.Is(err, ErrNotLeader) {
		t.Errorf("Commit after Close: %v", err)
	}
}

func TestStoredTopologyOutranksTheFile(t *testing.T) {
	p := newProxy(t, Config{ID: "solo", Topology: topologyOf("127.0.0.1:1"), DataDir: t.TempDir()}).start()
	settleChange(t, []*proxy{p}, func(t *router.Topology) error { return t.SetRecord("note", "kept") })
	want := p.Topology()

	p.fake.set(func() { p.fake.refusal = errors.New("address in use") })
	if _, err := p.leading().Commit(patient(t), raiseEpoch); err == nil {
		t.Error("committed a topology that cannot be served")
	}
	if err := p.Replace(patient(t), *topologyOf("127.0.0.1:2")); err == nil {
		t.Error("a file replaced a stored topology")
	}
	p.halt()
	p.config.Topology, p.config.ID = topologyOf("127.0.0.1:2"), ""
	got := p.start().Topology()
	var note string
	_, err := got.Record("note", &note)
	if err != nil || note != "kept" || got.Version != want.Version || got.Cluster != want.Cluster || got.Pools[0].Nodes[0].Addr != "127.0.0.1:1" || p.ID() != "solo" {
		t.Errorf("%s restarted with %+v (%v), want %+v", p.ID(), got, err, want)
	}
}

func TestAloneBecomesTheFounder(t *testing.T) {
	p := newProxy(t, Config{ID: "solo", Topology: topologyOf("127.0.0.1:1"), DataDir: t.TempDir()}).start()
	epoch, _ := settleChange(t, []*proxy{p}, raiseEpoch)
	p.halt()

	p.config.Peer, p.config.Join = testbed.FreeAddr(t), []string{testbed.FreeAddr(t)}
	if err := p.open(); err == nil || !strings.Contains(err.Error(), "stood alone") {
		t.Errorf("joining with a topology of its own: %v", err)
	}
	p.config.Join = nil
	p.start()
	if joined := newPeer(t, "p2", nil, p.config.Peer).start(); joined.epoch() != epoch {
		t.Errorf("the new member serves epoch %d, want %d", joined.epoch(), epoch)
	}
}

func TestReplaceKeepsWhatHappenedToUnchangedNodes(t *testing.T) {
	file := topologyOf("127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3")
	file.Pools[0].Nodes[0].Replicas = []string{"127.0.0.1:11"}
	p := newProxy(t, Config{ID: "solo", Topology: file}).start()
	epoch, _ := settleChange(t, []*proxy{p}, func(t *router.Topology) error {
		nodes := t.Pools[0].Nodes
		nodes[0].Addr, nodes[0].Replicas = "127.0.0.1:11", []string{"127.0.0.1:1"}
		nodes[1].Ejected = true
		return nil
	})

	testbed.Must(t, p.Replace(patient(t), *file))
	if nodes := p.Topology().Pools[0].Nodes; nodes[0].Addr != "127.0.0.1:11" || !nodes[1].Ejected || p.epoch() != epoch {
		t.Errorf("the same file gave %+v in epoch %d", nodes, p.epoch())
	}
	file.Pools[0].Nodes[1].Addr = "127.0.0.1:4"
	testbed.Must(t, p.Replace(patient(t), *file))
	if node := p.Topology().Pools[0].Nodes[1]; node.Addr != "127.0.0.1:4" || node.Ejected || p.epoch() <= epoch {
		t.Errorf("a new server gave %+v in epoch %d", node, p.epoch())
	}
}

func TestConfigNamesTheFlagAtFault(t *testing.T) {
	tests := []struct {
		config Config
		want   string
	}{
		{Config{ID: "a/b"}, "--id"},
		{Config{Peer: "127.0.0.1:1"}, "--peer needs --data-dir"},
		{Config{Join: []string{"a:1"}}, "need --peer"},
		{Config{DataDir: "d", Peer: "7401"}, "is not HOST:PORT"},
		{Config{DataDir: "d", Peer: ":7401"}, "add --advertise"},
		{Config{DataDir: "d", Peer: ":7401", Advertise: "0.0.0.0:7401"}, "--advertise"},
		{Config{DataDir: "d", Peer: "127.0.0.1:1", Join: []string{"host"}}, `--join "host"`},
		{Config{DataDir: "d", Peer: "127.0.0.1:1", Expect: 3}, "--expect 3 needs --join"},
		{Config{DataDir: "d", Peer: "127.0.0.1:1", Expect: -1}, "1 to 64"},
	}
	for _, tt := range tests {
		if err := tt.config.Validate(); err == nil || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("%+v: got %v, want %q", tt.config, err, tt.want)
		}
	}
}
