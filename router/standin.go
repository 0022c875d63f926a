package router

import (
	"fmt"

	"ringproxy/ring"
)

// standInVNodes keeps the ring of stand-ins quick to build; it serves only
// for the length of an outage.
const standInVNodes = 160

// chooseStandIns spreads ejected nodes' keys over the others that have weight.
// It uses a ring whatever the pool's distribution, so a further ejection or return
// disturbs only the keys that stand in on that node, or come to.
func (r *Routes) chooseStandIns() (err error) {
	pool := r.Pool
	others := Placement{
		Distribution: ring.VirtualNodes, VNodes: standInVNodes,
		HashTag: pool.Tag(), Together: pool.Together, TogetherWith: pool.TogetherWith,
	}
	for i, n := range pool.Nodes {
		if !n.Ejected && !n.Drained {
			r.live = append(r.live, i)
			others.Nodes = append(others.Nodes, Node{Name: n.Name, Weight: 1})
		}
	}
	if len(r.live) == len(Undrained(pool.Nodes)) {
		return nil
	}
	if r.standIns, err = NewLocator(others); err != nil {
		return fmt.Errorf("stand-ins for ejected nodes: %w", err)
	}
	return nil
}

func (r *Routes) standIn(key []byte) int { return r.live[r.standIns.Owner(key)] }
