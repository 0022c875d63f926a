package router

import (
	"maps"
	"slices"
)

// FailoverRecord returns the key in Topology.Records of a pool's Primaries.
func FailoverRecord(pool string) string { return "failover/" + pool }

// Primaries is what the cluster knows of a pool's replication. It goes by address.
type Primaries struct {
	// RunIDs has the run_id of each primary that has replicas, and of each
	// replica in sync. Another one there means that the server has restarted, and
	// may have lost what the others have.
	RunIDs map[string]string `json:"run_ids,omitempty"`
	// Names has the address under which its primary lists a replica that is in
	// sync, unless address translation hides that.
	Names map[string]string `json:"names,omitempty"`
	// Joining lists the replicas in InSync that may not be promoted yet: writes
	// wait for them, but they may still lack earlier ones, or have some of their own.
	Joining []string `json:"joining,omitempty"`

	// unjudged has the listed primaries of a new cluster, which holds their requests
	// until it has found out whether a replica has later data.
	unjudged map[string]bool
}

// Primaries returns a pool's record, as far as it is about nodes that have
// replicas. One that cannot be read is empty, and so demands nothing.
func (t *Topology) Primaries(pool string) (recorded Primaries) {
	p := t.Pool(pool)
	if p == nil {
		return recorded
	}
	_, _ = t.Record(FailoverRecord(pool), &recorded)
	kept := p.Recorded()
	maps.DeleteFunc(recorded.RunIDs, func(addr, _ string) bool { return !kept[addr] })
	recorded.unjudged = map[string]bool{}
	for _, n := range p.Nodes {
		if n.Held && kept[n.Addr] && recorded.RunIDs[n.Addr] == "" {
			recorded.unjudged[n.Addr] = true
		}
	}
	return recorded
}

// Recorded returns the addresses that Primaries has a run_id for: the primaries
// with replicas, and the replicas in sync.
func (p *Placement) Recorded() map[string]bool {
	addrs := map[string]bool{}
	for _, n := range p.Nodes {
		if len(n.Replicas) > 0 {
			addrs[n.Addr] = true
		}
		for _, addr := range n.InSync {
			addrs[addr] = true
		}
	}
	return addrs
}

// ChangePrimaries changes a pool's record, and keeps what else is stored with it.
func (t *Topology) ChangePrimaries(pool string, change func(*Primaries)) error {
	recorded, fields := t.Primaries(pool), map[string]any{}
	if recorded.RunIDs == nil {
		recorded.RunIDs = map[string]string{}
	}
	if recorded.Names == nil {
		recorded.Names = map[string]string{}
	}
	change(&recorded)
	_, _ = t.Record(FailoverRecord(pool), &fields) // one that cannot be read is replaced
	fields["run_ids"], fields["names"], fields["joining"] = recorded.RunIDs, recorded.Names, recorded.Joining
	return t.SetRecord(FailoverRecord(pool), fields)
}

// Accepts reports whether a process may act as the primary at addr: it is the
// one on record, or none is. Any other has restarted, and nothing may be written
// to it until it has been compared with the node's other servers.
func (p Primaries) Accepts(addr, runID string) bool {
	return p.RunIDs[addr] == "" && !p.unjudged[addr] || p.RunIDs[addr] == runID && runID != ""
}

// Guards reports whether there is any process that Accepts would refuse at addr.
func (p Primaries) Guards(addr string) bool { return p.RunIDs[addr] != "" || p.unjudged[addr] }

// ofServing returns the run_ids of the servers that get clients' requests.
func (p Primaries) ofServing(pool *Pool) map[string]string {
	runIDs := map[string]string{}
	for _, n := range pool.Nodes {
		serving := []string{n.Addr}
		if pool.ReadFromReplicas {
			serving = append(serving, n.InSync...)
		}
		for _, addr := range serving {
			if runID := p.RunIDs[addr]; runID != "" {
				runIDs[addr] = runID
			}
		}
	}
	return runIDs
}

func (p Primaries) ofPromotable(pool *Pool) map[string]string {
	runIDs := map[string]string{}
	for _, n := range pool.Nodes {
		for _, addr := range n.InSync {
			if !slices.Contains(p.Joining, addr) {
				runIDs[addr] = p.RunIDs[addr]
			}
		}
	}
	return runIDs
}

// HoldUnjudged holds the nodes with replicas of a topology that no cluster has
// served yet. Its listed primaries may have been deposed since it was written.
func (t *Topology) HoldUnjudged() {
	for _, pool := range t.Pools {
		for i := range pool.Nodes {
			pool.Nodes[i].Held = pool.Nodes[i].Held || pool.Protocol == Redis && len(pool.Nodes[i].Replicas) > 0
		}
	}
}

// Sync is what `replication: sync` demands of a primary. The zero value is nothing.
type Sync struct {
	// Replicas has the name of each that must confirm a write, or "" for it.
	Replicas []string
}

// syncDemands returns the Sync of each primary that has one, by address.
func (p Primaries) syncDemands(pool *Pool) map[string]Sync {
	if !pool.SyncReplication {
		return nil
	}
	demands := map[string]Sync{}
	for _, n := range pool.Nodes {
		var demand Sync
		for _, addr := range n.InSync {
			demand.Replicas = append(demand.Replicas, p.Names[addr])
		}
		if demand.Replicas != nil {
			demands[n.Addr] = demand
		}
	}
	return demands
}
