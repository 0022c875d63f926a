package config

import "ringproxy/router"

func crossNodeField(mode *router.CrossNode) field {
	return choice("cross_node_multi", mode,
		string(router.CrossNodeAtomic), string(router.CrossNodeSplit), string(router.CrossNodeRefuse), string(router.CrossNodeInherited))
}

// defaultCrossNode is for a pool of our own format that does not state its `cross_node_multi`.
func defaultCrossNode(p *router.Pool) {
	switch p.Protocol {
	case router.Redis:
		p.SetCrossNode(router.CrossNodeAtomic)
	case router.RedisCluster:
		p.SetCrossNode(router.CrossNodeRefuse)
	default:
		return
	}
	p.CrossNodeUnstated = true
}

// inheritCrossNode settles the `cross_node_multi` of a file's pool, given the running topology.
func inheritCrossNode(p *router.Pool, running *router.Topology) {
	old := running.Pool(p.Name)
	exists := old != nil && old.Protocol == p.Protocol
	switch {
	case p.CrossNodeUnstated && exists:
		p.SetCrossNode(old.CrossNode())
	case mayHaveOlderProxies(running) && (p.CrossNodeUnstated || p.CrossNode() == router.CrossNodeSplit):
		p.SetCrossNode(router.CrossNodeInherited) // the only split that such a cluster can store
	case p.CrossNode() == router.CrossNodeInherited && exists && old.CrossNode() != router.CrossNodeInherited && !mayHaveOlderProxies(running):
		p.SetCrossNode(router.CrossNodeSplit) // to go back is a choice
	}
	p.CrossNodeUnstated = false
}

// keepUnknownCrossNode keeps a running pool's `atomic`, or its chosen `split`, from a
// client that sends neither since it knows of neither.
func keepUnknownCrossNode(next, running *router.Topology) {
	for i := range next.Pools {
		p := &next.Pools[i]
		if old := running.Pool(p.Name); old != nil && p.CrossNode() == router.CrossNodeInherited && !old.RefuseCrossNodeMulti {
			p.CrossNodeUnstated = true
		}
	}
}

// exportedCrossNode returns the value that a file needs to give the pool's again.
func exportedCrossNode(p *router.Pool, t *router.Topology) router.CrossNode {
	if p.CrossNode() == router.CrossNodeInherited && mayHaveOlderProxies(t) {
		return router.CrossNodeSplit // they must be able to read the file
	}
	return p.CrossNode()
}

func (in *inspector) crossNode(at path, p *router.Pool) {
	switch {
	case p.AtomicCrossNode && p.RefuseCrossNodeMulti, p.SplitChosen && (p.AtomicCrossNode || p.RefuseCrossNodeMulti):
		in.fail(at, "cross_node_multi has several values; set only one of atomic_cross_node, split_chosen and refuse_cross_node_multi")
	case p.AtomicCrossNode && p.Protocol == router.RedisCluster:
		in.fail(at, "cross_node_multi: atomic does not apply to redis-cluster, since the cluster moves its keys, "+
			"and serves other clients, without regard to the proxies' locks; use refuse or split, and give related keys a hash tag")
	}
}
