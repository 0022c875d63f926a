package owner

import (
	"testing"

	"ringproxy/ring"
	"ringproxy/router"
)

func TestDigestLeavesOutDrainedNodes(t *testing.T) {
	for _, d := range []ring.Distribution{ring.VirtualNodes, ring.Slots} {
		of := func(nodes ...router.Node) string {
			return digest(&router.Pool{Placement: router.Placement{Distribution: d, Nodes: nodes}})
		}
		a, b := router.Node{Name: "a", Addr: "a:1"}, router.Node{Name: "b", Addr: "b:1"}
		whole := of(a, b)
		if b.Drained = true; of(a, b) == whole || of(a, b) != of(a) {
			t.Errorf("%s: a drained node counts", d)
		}
	}
}
