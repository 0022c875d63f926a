package failover

import (
	"fmt"
	"testing"

	"ringproxy/ring"
	"ringproxy/router"
)

func TestFitTellsLeftoversFromAnotherProgramsKeys(t *testing.T) {
	compile := func(weights []int, ejected int) *router.Routes {
		pool := &router.Pool{Name: "p", Protocol: router.Redis, Placement: router.Placement{Distribution: ring.VirtualNodes}}
		for i, weight := range weights {
			pool.Nodes = append(pool.Nodes, router.Node{Name: fmt.Sprint(i), Addr: fmt.Sprint("h:", i+1), Weight: weight, Ejected: i == ejected})
		}
		routes, err := nodeVersion{pool: pool}.routes()
		if err != nil {
			t.Fatal(err)
		}
		return routes
	}
	for _, tt := range []struct {
		weights []int
		// told means that the first node's server can be told from a stranger by its keys alone.
		told bool
	}{{[]int{1, 1}, false}, {[]int{1, 9}, false}, {[]int{1, 1, 1}, true}, {[]int{9, 1, 1}, false}, {[]int{1, 1, 9}, true}, {[]int{1, 1, 1, 1, 1}, true}} {
		whole, outage := compile(tt.weights, -1), compile(tt.weights, len(tt.weights)-1)
		standIn, stranger, newcomer := fit{routes: whole, addr: "h:1"}, fit{routes: whole, addr: "h:1"}, fit{routes: whole, addr: "h:1", unseen: true}
		for i := range 5000 {
			key := fmt.Appendf(nil, "key:%d", i)
			if outage.Owner(key) == 0 {
				standIn.add(key, false)
			}
			stranger.add(key, false)
			newcomer.add(key, false)
		}
		if standIn.check() != nil || (stranger.check() != nil) != tt.told || newcomer.check() == nil {
			t.Errorf("weights %v: a stand-in: %v; a stranger: %v; one that was never seen: %v", tt.weights, standIn.check(), stranger.check(), newcomer.check())
		}
	}
}
