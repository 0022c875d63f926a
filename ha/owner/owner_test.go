package owner

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/ring"
	"ringproxy/router"
)

func samplePool() *router.Pool {
	pool := &router.Pool{Name: "cache", Protocol: router.Redis}
	pool.Nodes = []router.Node{{Name: "a", Addr: "a:1", Replicas: []string{"a:2"}}, {Name: "b", Addr: "b:1"}}
	return pool
}

func TestDigestChangesOnlyWithWhereKeysLive(t *testing.T) {
	// Records on servers hold this value, so no release may change it.
	const want = "8454b4d79b6a5c4bbf227a59e60d91df"
	for _, tt := range []struct {
		name   string
		change func(*router.Pool)
		same   bool
	}{
		{"nothing", func(*router.Pool) {}, true},
		{"renamed", func(p *router.Pool) { p.Name = "other" }, true},
		{"failed over", func(p *router.Pool) { p.Nodes[0].Addr, p.Nodes[0].Replicas, p.Epoch = "a:2", []string{"a:1"}, 9 }, true},
		{"ejected", func(p *router.Pool) { p.Nodes[1].Ejected = true }, true},
		{"reordered", func(p *router.Pool) { slices.Reverse(p.Nodes) }, true},
		{"defaults spelt out", func(p *router.Pool) {
			p.Distribution, p.Hash, p.VNodes, p.Nodes[0].Weight = ring.VirtualNodes, "xxhash", ring.DefaultVNodes, 1
		}, true},
		{"node added", func(p *router.Pool) { p.Nodes = append(p.Nodes, router.Node{Name: "c", Addr: "c:1"}) }, false},
		{"server replaced", func(p *router.Pool) { p.Nodes[1].Addr = "c:1" }, false},
		{"names swapped", func(p *router.Pool) { p.Nodes[0].Name, p.Nodes[1].Name = "b", "a" }, false},
		{"replica dropped", func(p *router.Pool) { p.Nodes[0].Replicas = nil }, false},
		{"weight", func(p *router.Pool) { p.Nodes[0].Weight = 2 }, false},
		{"distribution", func(p *router.Pool) { p.Distribution = ring.Slots }, false},
		{"hash", func(p *router.Pool) { p.Hash = "md5" }, false},
		{"hash tag", func(p *router.Pool) { p.HashTag = "{}" }, false},
		{"vnodes", func(p *router.Pool) { p.VNodes = 8 }, false},
		{"together", func(p *router.Pool) { p.Together = []string{"jobs"} }, false},
	} {
		pool := samplePool()
		if tt.change(pool); (digest(pool) == want) != tt.same {
			t.Errorf("%s: the digest is %s", tt.name, digest(pool))
		}
	}

	apart, joined := samplePool(), samplePool()
	apart.Together, joined.Together, joined.TogetherWith = []string{"a", "b"}, []string{"a", "b"}, map[string]string{"b": "a"}
	if digest(apart) == digest(joined) {
		t.Error("together_with does not change the digest")
	}

	file, stored := samplePool(), samplePool()
	file.Distribution, stored.Distribution = ring.Slots, ring.Slots
	stored.Slots = ring.AssignSlots(nil, []ring.Node{{Name: "a"}, {Name: "b"}})
	same := digest(file) == digest(stored)
	stored.Slots[0].Last--
	stored.Slots[1].First--
	if !same || digest(file) == digest(stored) {
		t.Errorf("the first slot table matches a file without one: %v, and so does another: %v", same, digest(file) == digest(stored))
	}
}

func TestDecide(t *testing.T) {
	of := func(cluster string, takeOvers, version uint64, placement string) *record {
		return &record{tenure: tenure{cluster, takeOvers}, Version: version, Pools: []poolRecord{{Name: cluster, Placement: placement}}}
	}
	mine, moving := of("us", 1, 5, "x"), of("them", 0, 1, "x")
	mine.TookOver, moving.Pools[0].Moving = []tenure{{"replaced", 2}}, true
	for _, tt := range []struct {
		name   string
		found  *record
		stands standing
		want   verdict
	}{
		{"evicted", nil, undecided, free},
		{"ours, from before a move", of("us", 1, 4, "y"), alive, free},
		{"ours, from a later move", of("us", 1, 6, "y"), dead, outdated},
		{"alike and alive", of("them", 0, 1, "x"), alive, contested},
		{"alike and just found", of("them", 0, 1, "x"), undecided, wait},
		{"alike and dead", of("them", 0, 1, "x"), dead, inherit},
		{"different and dead", of("them", 0, 1, "y"), dead, contested},
		{"died while moving keys", moving, dead, contested},
		{"unreadable", parse([]byte("v2 something")), dead, contested},
		{"taken over", of("replaced", 2, 9, "y"), alive, free},
		{"has taken them back", of("replaced", 3, 9, "y"), dead, contested},
	} {
		if got := decide(tt.found, mine, func() standing { return tt.stands }); got != tt.want {
			t.Errorf("%s: got %d, want %d", tt.name, got, tt.want)
		}
	}
}

func TestOnlyThePrimaryOnRecordIsWrittenTo(t *testing.T) {
	// The neighbour has no replicas, but shares servers with a pool that does.
	neighbour := router.Pool{Name: "neighbour", Protocol: router.Redis}
	neighbour.Database, neighbour.Nodes = 1, []router.Node{{Name: "a", Addr: "a:1"}, {Name: "r", Addr: "a:2"}, {Name: "h", Addr: "h:1", Held: true}}
	topology := &router.Topology{Pools: []router.Pool{*samplePool(), neighbour}}
	testbed.Must(t, topology.ChangePrimaries("cache", func(p *router.Primaries) { p.RunIDs["a:1"] = "first" }))
	duties := dutiesOf(topology, new(ledger), gatesOf(topology), nil)
	for _, tt := range []struct {
		name string
		r    reading
		want bool
	}{
		{"on record", reading{at: place{"a:1", 0}, process: "first", primary: true}, true},
		{"restarted", reading{at: place{"a:1", 0}, process: "second", primary: true}, false},
		{"restarted, in another pool", reading{at: place{"a:1", 1}, process: "second", primary: true}, false},
		{"made a replica by hand", reading{at: place{"a:1", 0}, process: "first"}, false},
		{"refuses INFO", reading{at: place{"a:1", 0}}, false},
		{"listed replica that is detached", reading{at: place{"a:2", 0}, process: "any", primary: true}, false},
		{"listed replica, in another pool", reading{at: place{"a:2", 1}, process: "any", primary: true}, false},
		{"held", reading{at: place{"h:1", 1}, process: "any", primary: true}, false},
		{"has no replicas", reading{at: place{"b:1", 0}, process: "any", primary: true}, true},
		{"has no replicas, and refuses INFO", reading{at: place{"b:1", 0}}, true},
	} {
		if got := duties[tt.r.at].gate.admits(&tt.r); got != tt.want {
			t.Errorf("%s: admitted is %v", tt.name, got)
		}
	}
}

func TestRecordsLeftOnAStaleReplicaDoNotCount(t *testing.T) {
	pool := samplePool()
	now := &record{tenure: tenure{"now", 1}, Version: 7, Pools: []poolRecord{{Placement: digest(pool)}}, TookOver: []tenure{{Cluster: "before"}}}
	for _, stale := range []*record{{tenure: tenure{"now", 1}, Version: 2}, {tenure: tenure{Cluster: "before"}, Version: 99}} {
		readings := map[place]*reading{{"a:1", 0}: {owner: stale}, {"a:2", 0}: {owner: now}}
		if claims := claimsIn(readings, []router.Pool{*pool}); len(claims) != 1 || claims[0].differs || claims[0].record != now {
			t.Errorf("beside %+v, the claims are %+v", stale, claims)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"cluster":"abc","take_overs":1,"version":3,"pools":[{"name":"cache","placement":"00"}],"peers":["10.0.0.1:7500"]}`))
	f.Add([]byte(`{"cluster":"a b","peers":["$(x)"]}`))
	f.Fuzz(func(t *testing.T, value []byte) {
		r := parse(value)
		if !validCluster.MatchString(r.Cluster) || len(r.Peers) > maxPeers {
			t.Errorf("accepted %+v", r)
		}
		if again := parse([]byte(r.encode())); len(r.encode()) <= maxRecordSize && !reflect.DeepEqual(again.tenure, r.tenure) {
			t.Errorf("%+v came back as %+v", r, again)
		}
	})
}

func TestRecordListsNodesOnlyWhileItStaysSmall(t *testing.T) {
	var r record
	for _, name := range []string{"one", "one", "two"} {
		r.addPool(poolRecord{Name: name, Nodes: strings.Repeat("\n", maxNodesText)})
	}
	if len(r.Pools) != 2 || r.Pools[1].Nodes != "" || strings.Count(r.nodeLines(), "\n") != 1 {
		t.Errorf("the record has %d pools, and prints %q", len(r.Pools), r.nodeLines())
	}
}
