package cluster

import (
	"testing"

	"ringproxy/ring"
	"ringproxy/router"
)

func TestPreparedRingsAreNotBuiltAgain(t *testing.T) {
	withNodes := func(version uint64, names ...string) *state {
		pool := router.Pool{Name: "cache", Protocol: router.Redis}
		for _, name := range names {
			pool.Nodes = append(pool.Nodes, router.Node{Name: name, Addr: name + ":1"})
		}
		return &state{Topology: router.Topology{Version: version, Pools: []router.Pool{pool}}}
	}
	for _, tt := range []struct {
		name      string
		committed *state
		built     int
	}{
		{"the prepared state", withNodes(2, "a", "b"), 0},
		{"another in its place", withNodes(2, "a", "c"), 2 * ring.DefaultVNodes},
		{"a later one", withNodes(3, "a"), ring.DefaultVNodes},
	} {
		v := newLocalState(nil, router.Options{})
		if _, err := v.prepare(withNodes(2, "a", "b").Topology); err != nil {
			t.Fatal(err)
		}
		table, err := v.compile(tt.committed)
		if err != nil {
			t.Fatal(err)
		}
		if table.Built != tt.built || v.prepared.Load() != nil {
			t.Errorf("%s: built %d points, want %d, and no prepared table kept", tt.name, table.Built, tt.built)
		}
	}
}
