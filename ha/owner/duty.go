package owner

import (
	"slices"

	"ringproxy/router"
)

// duty is what one topology asks of the leader at one place.
type duty struct {
	// pool gives the login, and the name under which conflicts are reported.
	pool *router.Pool
	// record is the one to keep there.
	record record
	gate   gate
}

// gate says when a server may be written to. It is the same for all databases
// and pools of an address, since they share one stream of replication.
type gate struct {
	// listedReplica and held forbid any write. A node is held while its primary
	// changes, and in a new cluster until its servers have been compared.
	listedReplica, held bool
	// replicated means that the server has replicas.
	replicated bool
	// processes has, for each pool, the run_id on record for the address.
	processes []router.Primaries
}

// admits reports whether the process that gave a reading may be written to. On
// a replica or a restarted primary, any write would pass for unique data.
func (g *gate) admits(r *reading) bool {
	isPrimary := r.primary || r.process == "" && !g.replicated
	return isPrimary && !g.listedReplica && !g.held &&
		!slices.ContainsFunc(g.processes, func(p router.Primaries) bool { return !p.Accepts(r.at.addr, r.process) })
}

// gatesOf returns the gate of each address that a topology lists.
func gatesOf(t *router.Topology) map[string]gate {
	gates := map[string]gate{}
	for _, pool := range t.Pools {
		recorded := t.Primaries(pool.Name)
		nodes := pool.Nodes
		for _, n := range nodes {
			g, runID := gates[n.Addr], recorded.RunIDs[n.Addr]
			g.held = g.held || n.Held
			g.replicated = g.replicated || len(n.Replicas) > 0
			g.processes = append(g.processes, router.Primaries{RunIDs: map[string]string{n.Addr: runID}})
			gates[n.Addr] = g
		}
		if pool.Move != nil {
			nodes = slices.Concat(nodes, pool.Move.To.Nodes)
		}
		for _, n := range nodes {
			for _, addr := range n.Replicas {
				g := gates[addr]
				g.listedReplica = true
				gates[addr] = g
			}
		}
	}
	return gates
}

// dutiesOf returns the duty at each of a topology's places.
func dutiesOf(t *router.Topology, book *ledger, gates map[string]gate, peers []string) map[place]*duty {
	duties := map[place]*duty{}
	common := record{
		tenure: tenure{t.Cluster, book.TakeOvers}, Version: t.Version, Peers: peers,
		TookOver: book.tenures(), FlagUsedBy: book.FlagUsedBy, Writer: thisProcess(),
	}
	for i := range t.Pools {
		pool := &t.Pools[i]
		entry := poolRecord{pool.Name, digest(pool), pool.Move != nil, describeNodes(pool)}
		for _, at := range placesOf(pool) {
			if duties[at] == nil {
				duties[at] = &duty{pool: pool, record: common, gate: gates[at.addr]}
			}
			duties[at].record.addPool(entry)
		}
	}
	return duties
}
