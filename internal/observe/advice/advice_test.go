package advice_test

import (
	"slices"
	"strings"
	"testing"

	"ringproxy/internal/config"
	"ringproxy/internal/observe/advice"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

func topology() *router.Topology {
	pool := config.NewPool("p", router.Redis, ":1", router.Node{Name: "a"}, router.Node{Name: "b"})
	pool.Together, pool.TogetherWith = []string{"x:", "y:", "z:"}, map[string]string{"y:": "x:"}
	return &router.Topology{Format: router.NewestFormat, Pools: []router.Pool{pool}}
}

func TestGather(t *testing.T) {
	type sets = []stats.Crossing
	set := func(perSecond float64, prefixes ...string) stats.Crossing {
		return stats.Crossing{Prefixes: prefixes, PerSecond: perSecond}
	}
	busy := sets{set(50, "a:")}
	for _, tt := range []struct {
		name string
		sets sets
		edit func(*router.Topology, *router.Pool)
		want []string
	}{
		{"quiet", sets{set(9, "a:")}, nil, nil},
		{"proxies add up", sets{set(6, "bull:"), set(6, "bull:")}, nil, []string{"bull:"}},
		{"busiest first", sets{set(10, "a:"), set(20, "b:", "c:")}, nil, []string{"b: c:", "a:"}},
		{"busy sets that overlap", sets{set(30, "a:", "b:"), set(20, "c:", "d:"), set(10, "b:", "c:")}, nil, []string{"a: b: c: d:"}},
		{"a rare request joins none", sets{set(30, "a:"), set(20, "b:"), set(1, "a:", "b:")}, nil, []string{"a:", "b:"}},
		{"a covered prefix", sets{set(10, "unacked", "unacked_")}, nil, []string{"unacked"}},
		{"has a rule", sets{set(50, "x:"), set(50, "x:", "y:"), set(50, "z:long:")}, nil, nil},
		{"joins a rule", sets{set(50, "a:", "x:", "y:")}, nil, []string{"a: x:"}},
		{"joins two rules", sets{set(50, "x:", "z:")}, nil, []string{"x: z:"}},
		{"stays text", sets{set(50, "$(id) it's:", "-y:", "=x")}, nil, []string{`-- '$(id) it'\''s:' -y: '=x'`}},
		{"at most five", sets{set(16, "a"), set(15, "b"), set(14, "c"), set(13, "d"), set(12, "e"), set(11, "f")}, nil, []string{"a", "b", "c", "d", "e"}},
		{"several pools", busy, func(t *router.Topology, _ *router.Pool) { t.Pools = append(t.Pools, router.Pool{}) }, []string{"a: --pool p"}},
		{"being gathered", busy, func(_ *router.Topology, p *router.Pool) {
			p.Move = &router.Move{To: router.Placement{Together: []string{"a:"}}}
		}, nil},
		{"no longer atomic", busy, func(_ *router.Topology, p *router.Pool) { p.SetCrossNode(router.CrossNodeSplit) }, nil},
		{"one node", busy, func(_ *router.Topology, p *router.Pool) { p.Nodes[0].Drained = true }, nil},
	} {
		running := topology()
		if tt.edit != nil {
			tt.edit(running, &running.Pools[0])
		}
		var got []string
		for _, a := range advice.Gather(running, &running.Pools[0], tt.sets, advice.Busy) {
			got = append(got, strings.TrimPrefix(a.Command, "proxyctl together "))
		}
		if !slices.Equal(got, tt.want) {
			t.Errorf("%s: got %q, want %q", tt.name, got, tt.want)
		}
	}
}

func TestOnlyASplitThatNobodyChoseGetsTheSteps(t *testing.T) {
	running := topology()
	pool := &running.Pools[0]
	for _, mode := range []router.CrossNode{router.CrossNodeAtomic, router.CrossNodeSplit, router.CrossNodeRefuse, router.CrossNodeInherited} {
		pool.SetCrossNode(mode)
		if got := advice.Atomic(running, pool); (got != nil) != (mode == router.CrossNodeInherited) {
			t.Errorf("%s: %v", mode, got)
		}
	}
	if got := advice.Atomic(&router.Topology{}, pool); got != nil {
		t.Errorf("during the upgrade: %v", got)
	}
	pool.Nodes = pool.Nodes[:1]
	if got := advice.Atomic(running, pool); got != nil {
		t.Errorf("with one node: %v", got)
	}
}
