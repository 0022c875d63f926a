package router_test

import (
	"fmt"
	"slices"
	"testing"

	"ringproxy/ring"
	"ringproxy/router"
)

func compiled(t *testing.T, previous *router.Table, d ring.Distribution, nodes ...router.Node) *router.Table {
	t.Helper()
	pool := router.Pool{Name: "p", Placement: router.Placement{Distribution: d, Nodes: nodes, Together: []string{"1", "2", "3", "4"}}}
	table, err := router.Compile(router.Topology{Pools: []router.Pool{pool}}, router.Options{Previous: previous})
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func owners(table *router.Table) (names []string) {
	routes := table.Pools[0]
	for i := range 2000 {
		names = append(names, routes.Pool.Nodes[routes.Owner(fmt.Append(nil, i))].Name)
	}
	return names
}

func TestDrainedNodeIsPlacedAsIfRemoved(t *testing.T) {
	for _, d := range []ring.Distribution{ring.VirtualNodes, ring.Ketama, ring.Modulo, ring.Slots} {
		for _, ejected := range []bool{false, true} {
			for i := range 3 {
				nodes := []router.Node{{Name: "a"}, {Name: "b", Weight: 2}, {Name: "c", Weight: 1}, {Name: "d", Weight: 3, Ejected: ejected}}
				whole := compiled(t, nil, d, nodes...)
				removed := compiled(t, nil, d, slices.Delete(slices.Clone(nodes), i, i+1)...)
				nodes[i].Drained = true
				if !slices.Equal(owners(compiled(t, whole, d, nodes...)), owners(removed)) {
					t.Errorf("%s, with d ejected %t: draining %s differs from removing it", d, ejected, nodes[i].Name)
				}
			}
		}
	}
	if slices.Contains(owners(compiled(t, nil, ring.Random, router.Node{Name: "a", Drained: true}, router.Node{Name: "b"})), "a") {
		t.Error("random picks a drained node")
	}
}

func TestFailoverOfADrainedNodeHoldsNothing(t *testing.T) {
	routes := compiled(t, nil, ring.Modulo, router.Node{Name: "a", Drained: true, Held: true}, router.Node{Name: "b"}).Pools[0]
	if routes.HeldAny(true) || !routes.Stable() {
		t.Error("requests wait for a drained node")
	}
}

func TestDrainedNodeNeedsTheFormat(t *testing.T) {
	drained := router.Placement{Nodes: []router.Node{{Name: "a"}, {Name: "b", Drained: true}}}
	for _, pool := range []router.Pool{{Placement: drained}, {Move: &router.Move{To: drained}}} {
		if setting, needs := pool.NewestSetting(); setting != "weight: 0" || needs != router.FormatStamps {
			t.Errorf("%+v needs format %d, for %q", pool, needs, setting)
		}
	}
}
