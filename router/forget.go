package router

import (
	"maps"
	"slices"
)

// ForgetLeavers takes out of a pool's Primaries each address that is not a server
// of a node with replicas, and drops the record of a pool that is gone. A server
// that later joins at such an address is then not taken for one that restarted.
func (t *Topology) ForgetLeavers(name string) error {
	pool := t.Pool(name)
	if _, recorded := t.Records[FailoverRecord(name)]; !recorded || pool == nil {
		delete(t.Records, FailoverRecord(name))
		return nil
	}
	gone := func(addr string) bool {
		return !slices.ContainsFunc(pool.Nodes, func(n Node) bool {
			return len(n.Replicas) > 0 && n.Addr == addr || slices.Contains(n.Replicas, addr)
		})
	}
	return t.ChangePrimaries(name, func(p *Primaries) {
		maps.DeleteFunc(p.RunIDs, func(addr, _ string) bool { return gone(addr) })
		maps.DeleteFunc(p.Names, func(addr, _ string) bool { return gone(addr) })
		p.Joining = slices.DeleteFunc(p.Joining, gone)
	})
}
