package router

// PrimaryAt returns the node whose primary is at addr, or nil.
func (p *Placement) PrimaryAt(addr string) *Node {
	for i := range p.Nodes {
		if p.Nodes[i].Addr == addr {
			return &p.Nodes[i]
		}
	}
	return nil
}

// Confirmers returns the replicas that must have a write that the server at addr
// took as part of the pool then, as in Sync.Replicas. It reports false if none can
// confirm it, because that server had replicas and is no longer a primary.
func (r *Routes) Confirmers(addr string, then *Pool) (names []string, possible bool) {
	if !r.Pool.SyncReplication || r.Pool.PrimaryAt(addr) != nil {
		return r.Sync[addr].Replicas, true
	}
	was := then.PrimaryAt(addr)
	return nil, was != nil && len(was.Replicas) == 0
}

// HoldsPrimary reports whether the node whose primary is at addr is held.
func (r *Routes) HoldsPrimary(addr string) bool {
	n := r.Pool.PrimaryAt(addr)
	return n != nil && n.Held
}
