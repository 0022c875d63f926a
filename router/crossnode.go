package router

// CrossNode is a value of `cross_node_multi`: what a pool does with a transaction, a
// script or a command whose keys are on several nodes.
type CrossNode string

// The values of CrossNode.
const (
	CrossNodeAtomic CrossNode = "atomic"
	CrossNodeSplit  CrossNode = "split"
	CrossNodeRefuse CrossNode = "refuse"
	// CrossNodeInherited acts as CrossNodeSplit. Nobody chose it: a Redis pool has it
	// because it was stored before CrossNodeAtomic existed.
	CrossNodeInherited CrossNode = "split-inherited"
)

// CrossNode returns the pool's `cross_node_multi`.
func (p *Pool) CrossNode() CrossNode {
	switch {
	case p.RefuseCrossNodeMulti:
		return CrossNodeRefuse
	case p.AtomicCrossNode:
		return CrossNodeAtomic
	case p.SplitChosen || p.Protocol != Redis:
		return CrossNodeSplit
	}
	return CrossNodeInherited
}

// SetCrossNode sets the `cross_node_multi` of a pool that has its Protocol.
func (p *Pool) SetCrossNode(mode CrossNode) {
	p.RefuseCrossNodeMulti, p.AtomicCrossNode = mode == CrossNodeRefuse, mode == CrossNodeAtomic
	p.SplitChosen = mode == CrossNodeSplit && p.Protocol == Redis
}
