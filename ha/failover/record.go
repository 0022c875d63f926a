package failover

import (
	"maps"
	"slices"
	"time"

	"ringproxy/ha/internal/health"
	"ringproxy/ha/internal/stamp"
	"ringproxy/router"
)

// lossLife is how long a loss of keys stays on record, and in status.
const lossLife = 5 * time.Minute

// record is what the cluster remembers of a pool for this package.
type record struct {
	router.Primaries
	router.StandIns
	evidence
}

// evidence is the part of a record that is stored only from router.FormatStamps
// on. Before that, each keeper has its own.
type evidence struct {
	// Generations has that of each primary, by address.
	Generations map[string]*stamp.Stamp `json:"generations,omitempty"`
	// Diskless has, by address, each run_id of Primaries whose data would end with it.
	Diskless map[string]string `json:"diskless,omitempty"`
	// Strayed names, by address, the stamp after which a listed replica
	// took writes of its own. Only the process that took them shows that.
	Strayed map[string]string `json:"strayed,omitempty"`
	// Promoting has, by address, the run_id of a replica that the leader is making
	// the primary. What that one does before it is installed is no fork.
	Promoting map[string]string `json:"promoting,omitempty"`
	// Unseen has the address of each ejected node whose server had never answered, by name.
	Unseen map[string]string `json:"unseen,omitempty"`
	// Losses has the last of each node, by name.
	Losses map[string]loss `json:"losses,omitempty"`
}

// loss is a change of primary that lost keys, or may have.
type loss struct {
	At   time.Time `json:"at"`
	What string    `json:"what"`
}

// recordOf takes a record that cannot be read for an empty one, from which
// the decisions are still sound.
func recordOf(t *router.Topology, pool string) (r record) {
	_, _ = t.Record(router.FailoverRecord(pool), &r)
	return r.clone()
}

// clone returns a copy whose maps are its own, and not nil.
func (r record) clone() record {
	r.RunIDs, r.Names, r.Joining = cloneMap(r.RunIDs), cloneMap(r.Names), slices.Clone(r.Joining)
	r.Generations, r.Diskless, r.Losses = cloneMap(r.Generations), cloneMap(r.Diskless), cloneMap(r.Losses)
	r.Strayed, r.Promoting, r.Unseen = cloneMap(r.Strayed), cloneMap(r.Promoting), cloneMap(r.Unseen)
	return r
}

func cloneMap[V any](m map[string]V) map[string]V {
	clone := make(map[string]V, len(m))
	maps.Copy(clone, m)
	return clone
}

// prune drops what is about servers and nodes that have left their roles.
func (r *record) prune(pool *router.Pool) {
	recorded, inSync := pool.Recorded(), map[string]bool{} // which has every replica
	for _, n := range pool.Nodes {
		for _, addr := range n.Replicas {
			inSync[addr] = slices.Contains(n.InSync, addr)
		}
	}
	maps.DeleteFunc(r.RunIDs, func(addr, runID string) bool { return runID == "" || !recorded[addr] })
	maps.DeleteFunc(r.Names, func(addr, name string) bool { return name == "" || !inSync[addr] })
	r.Joining = slices.DeleteFunc(r.Joining, func(addr string) bool { return !inSync[addr] })
	r.Returned = slices.DeleteFunc(r.Returned, func(name string) bool { return pool.Node(name) == nil })
	maps.DeleteFunc(r.Generations, func(addr string, g *stamp.Stamp) bool { return inSync[addr] || g.Writer.RunID != r.RunIDs[addr] })
	maps.DeleteFunc(r.Diskless, func(addr, runID string) bool { return runID == "" || runID != r.RunIDs[addr] })
	noReplica := func(addr, _ string) bool {
		_, listed := inSync[addr]
		return !listed
	}
	maps.DeleteFunc(r.Strayed, noReplica)
	maps.DeleteFunc(r.Promoting, noReplica)
	maps.DeleteFunc(r.Unseen, func(name, addr string) bool {
		n := pool.Node(name)
		return n == nil || n.Addr != addr || !n.Ejected
	})
	maps.DeleteFunc(r.Losses, func(_ string, l loss) bool { return time.Since(l.At) > lossLife })
}

// store prunes the record, and writes as much of it as every proxy knows.
func (r *record) store(t *router.Topology, pool *router.Pool) error {
	r.prune(pool)
	stored := *r
	if t.Format < router.FormatStamps {
		stored.evidence = evidence{}
	}
	if len(stored.RunIDs)+len(stored.Names)+len(stored.Joining)+len(stored.Returned)+len(stored.Databases)+len(stored.Losses)+len(stored.Unseen) == 0 {
		delete(t.Records, router.FailoverRecord(pool.Name))
		return nil
	}
	return t.SetRecord(router.FailoverRecord(pool.Name), stored)
}

// note records which process a server is, and whether it keeps anything on disk.
func (r *record) note(addr string, info health.Info) {
	r.RunIDs[addr], r.Diskless[addr] = info.RunID, disklessRun(info)
}

func disklessRun(info health.Info) string {
	if info.Diskless() {
		return info.RunID
	}
	return ""
}

// noteGeneration leaves out what a stamp says of the topology, which has that.
func (r *record) noteGeneration(addr string, g stamp.Stamp) {
	g.Place = stamp.Place{}
	r.Generations[addr] = &g
}

// amends reports whether a sound node differs from what is on record.
func (u upkeep) amends(v view) bool {
	differs := func(addr string) bool {
		r := v.Servers[addr]
		return r.Answers && (v.RunIDs[addr] != r.RunID || v.Diskless[addr] != disklessRun(r.Info))
	}
	g := v.generation()
	return differs(v.Addr) || v.Generation == nil || v.Generation.ID != g.ID || v.Generation.Writer != g.Writer ||
		!slices.Equal(u.InSync, v.InSync) ||
		slices.ContainsFunc(v.Replicas, func(addr string) bool { return v.Promoting[addr] != "" }) ||
		slices.ContainsFunc(u.Detached, func(addr string) bool { return !slices.Contains(v.Joining, addr) }) ||
		slices.ContainsFunc(u.InSync, func(addr string) bool { return u.Names[addr] != v.Names[addr] || differs(addr) })
}

// joining returns the replicas that have only now come into sync.
func (u upkeep) joining(v view) []string {
	return slices.DeleteFunc(slices.Clone(u.InSync), func(addr string) bool { return slices.Contains(v.InSync, addr) })
}

// account records a sound node as it is.
func (r *record) account(node *router.Node, v view, u upkeep) {
	node.InSync = u.InSync
	for _, addr := range v.Replicas {
		delete(r.Promoting, addr)
	}
	r.note(v.Addr, v.primary().Info)
	r.noteGeneration(v.Addr, *v.generation())
	maps.Copy(r.Names, u.Names)
	for _, addr := range u.InSync {
		if v.Servers[addr].Answers {
			r.note(addr, v.Servers[addr].Info)
		}
		if v.Servers[addr].Copies(v.Addr) {
			delete(r.Strayed, addr)
		}
	}
	if v.Sync {
		r.Joining = append(r.Joining, u.joining(v)...)
	}
	r.Joining = slices.Compact(slices.Sorted(slices.Values(append(r.Joining, u.Detached...))))
}

// install records a new primary and its generation. The other replicas that were
// in sync stay so for now, since the node is held and they lack nothing new.
func (r *record) install(node *router.Node, heir string, info health.Info, g *stamp.Stamp) {
	node.Addr, node.Replicas = heir, slices.Clone(g.Servers[1:])
	node.InSync = slices.DeleteFunc(slices.Clone(node.InSync), func(addr string) bool { return addr == heir })
	r.note(heir, info)
	r.noteGeneration(heir, *g)
}

// relinked records the replicas that caught up with a new primary while the node was held.
func (r *record) relinked(node *router.Node, v view, linked []string) {
	node.InSync = linked
	r.Joining = slices.DeleteFunc(r.Joining, func(addr string) bool { return slices.Contains(linked, addr) })
	for _, addr := range linked {
		r.Names[addr] = v.listedAs(addr, v.Addr)
		r.note(addr, v.Servers[addr].Info)
	}
}
