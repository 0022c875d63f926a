package router

import (
	"slices"

	"ringproxy/ring"
)

// EffectiveWeight returns the weight as a topology file states it: 0 for a
// drained node, and at least 1 for any other.
func (n *Node) EffectiveWeight() int {
	if n.Drained {
		return 0
	}
	return max(n.Weight, 1)
}

// SetWeight gives the node a weight as a topology file states it, so 0 drains it.
func (n *Node) SetWeight(weight int) { n.Weight, n.Drained = weight, weight == 0 }

// Undrained returns a new list of the nodes that have weight, and so own keys.
func Undrained(nodes []Node) []Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n Node) bool { return n.Drained })
}

// RingNodes returns what package ring is to see of nodes, which leaves out the drained.
func RingNodes(nodes []Node) []ring.Node {
	seen := make([]ring.Node, 0, len(nodes))
	for _, n := range nodes {
		if !n.Drained {
			seen = append(seen, ring.Node{Name: n.Name, Weight: n.Weight})
		}
	}
	return seen
}

func (p *Placement) anyDrained() bool {
	return slices.ContainsFunc(p.Nodes, func(n Node) bool { return n.Drained })
}
