package router

// FailoverRecord returns the key in Topology.Records of a pool's Primaries.
func FailoverRecord(pool string) string { return "failover/" + pool }

// Primaries is what the cluster knows of a pool's replication. It goes by address.
type Primaries struct {
	// RunIDs has the run_id of each primary that replicas have copied, and of each
	// replica in sync. Another one there means that the server has restarted, and
	// may have lost what the others have.
	RunIDs map[string]string `json:"run_ids,omitempty"`
	// Names has the address under which its primary lists a replica that is in
	// sync, unless address translation hides that.
	Names map[string]string `json:"names,omitempty"`
	// Joining lists the replicas in InSync that may not be promoted yet: writes
	// wait for them, but they may still lack earlier ones.
	Joining []string `json:"joining,omitempty"`
}

// Primaries returns a pool's record. One that cannot be read is empty, and so
// demands nothing.
func (t *Topology) Primaries(pool string) (recorded Primaries) {
	_, _ = t.Record(FailoverRecord(pool), &recorded)
	return recorded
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
	return p.RunIDs[addr] == "" || p.RunIDs[addr] == runID
}

// Sync is what `replication: sync` demands of a primary. The zero value is nothing.
type Sync struct {
	// RunID is the process that it must be, if that is known.
	RunID string
	// Replicas has the name of each that must confirm a write, or "" for it.
	Replicas []string
}

// syncDemands returns the Sync of each primary that has one, by address.
func syncDemands(t *Topology, pool *Pool) map[string]Sync {
	if !pool.SyncReplication {
		return nil
	}
	recorded, demands := t.Primaries(pool.Name), map[string]Sync{}
	for _, n := range pool.Nodes {
		demand := Sync{RunID: recorded.RunIDs[n.Addr]}
		for _, addr := range n.InSync {
			demand.Replicas = append(demand.Replicas, recorded.Names[addr])
		}
		if demand.Replicas != nil {
			demands[n.Addr] = demand
		}
	}
	return demands
}
