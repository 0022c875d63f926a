package router_test

import (
	"fmt"
	"testing"

	"ringproxy/ring"
	"ringproxy/router"
)

func pool(distribution ring.Distribution, names ...string) router.Pool {
	p := router.Pool{Name: "p", Placement: router.Placement{Distribution: distribution}}
	for _, name := range names {
		p.Nodes = append(p.Nodes, router.Node{Name: name, Addr: name + ":1", Weight: 1})
	}
	return p
}

func compile(t *testing.T, p router.Pool) *router.Routes {
	t.Helper()
	table, err := router.Compile(router.Topology{Pools: []router.Pool{p}}, router.Options{Participant: "me"})
	if err != nil {
		t.Fatal(err)
	}
	return table.Pool("p")
}

func keys(yield func([]byte) bool) {
	for i := 0; i < 2000 && yield(fmt.Append(nil, "key:", i)); i++ {
	}
}

func TestAnEjectionDisturbsOnlyThatNodesKeys(t *testing.T) {
	for _, distribution := range []ring.Distribution{ring.VirtualNodes, ring.Modulo, ring.Ketama} {
		p := pool(distribution, "a", "b", "c", "d")
		p.Nodes[1].Ejected = true
		routes := compile(t, p)
		for key := range keys {
			if home, owner := routes.Home(key), routes.Owner(key); owner == 1 || home != 1 && owner != home {
				t.Fatalf("%s: %s is at home on node %d and served by node %d", distribution, key, home, owner)
			}
		}
	}
}

func TestWhatAMoveHolds(t *testing.T) {
	tests := []struct {
		name          string
		move          router.Move
		reads, writes bool
	}{
		{"tracking", router.Move{Participants: []string{"me"}}, false, false},
		{"tracking by others", router.Move{Participants: []string{"other"}}, false, true},
		{"hold", router.Move{Hold: true, Participants: []string{"me"}}, true, true},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			p, grown := pool(ring.VirtualNodes, "a", "b"), pool(ring.VirtualNodes, "a", "b", "c")
			p.Move, tt.move.To = &tt.move, grown.Placement
			routes, after := compile(t, p), compile(t, grown)
			for key := range keys {
				moving := after.Owner(key) == 2
				if routes.Moving(key) != moving || routes.Held(key, false) != (moving && tt.reads) || routes.Held(key, true) != (moving && tt.writes) {
					t.Fatalf("%s (moving: %v): Moving %v, read held %v, write held %v",
						key, moving, routes.Moving(key), routes.Held(key, false), routes.Held(key, true))
				}
			}
		})
	}
}

func TestKeysKeptTogetherFollowTheLongestPrefix(t *testing.T) {
	p := pool(ring.VirtualNodes, "a", "b", "c", "d", "e")
	plain := compile(t, p)
	p.Together = []string{"key:", "key:1"}
	routes := compile(t, p)
	for key := range keys {
		prefix := key[:4]
		if key[4] == '1' {
			prefix = key[:5]
		}
		if got, want := routes.Owner(key), plain.Owner(prefix); got != want {
			t.Fatalf("%s is on node %d, and its prefix on node %d", key, got, want)
		}
	}
}

func TestBufferLimitsHoldTheLargestValue(t *testing.T) {
	l := router.Limits{ClientBuffer: 1 << 20, TotalBuffer: 1 << 20}.Effective()
	if l.LargestRequest() <= l.ValueSize || l.TotalBuffer < l.LargestRequest() {
		t.Errorf("limits %+v leave no room for a value", l)
	}
}
