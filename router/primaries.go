package router

// FailoverRecord returns the key in Topology.Records of a pool's Primaries.
func FailoverRecord(pool string) string { return "failover/" + pool }

// Primaries identifies the processes that a pool's replicas have copied.
type Primaries struct {
	// RunIDs has Redis's run_id by address. Another one at that address means
	// that the primary has restarted, and may have lost what its replicas have.
	RunIDs map[string]string `json:"run_ids,omitempty"`
}

// runIDs returns the process that each primary must be, where a write would not
// be acknowledged unless a replica has it.
func runIDs(t *Topology, pool *Pool) map[string]string {
	var recorded Primaries
	_, _ = t.Record(FailoverRecord(pool.Name), &recorded) // one that cannot be read demands nothing
	required := map[string]string{}
	for _, n := range pool.Nodes {
		if pool.SyncReplication && len(n.InSync) > 0 {
			required[n.Addr] = recorded.RunIDs[n.Addr]
		}
	}
	return required
}
