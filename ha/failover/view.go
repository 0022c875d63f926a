package failover

import (
	"slices"

	"ringproxy/ha/internal/health"
	"ringproxy/ha/internal/stamp"
	"ringproxy/router"
)

// unseen stands on record for the run_id of a primary that was down when the
// cluster first looked. No process matches it, so none serves before it is judged.
const unseen = "unseen"

// server is what the leader has seen of a server, and what most proxies say.
type server struct {
	health.State
	Agreed health.Verdict
	// twin, if set, says which other listed server this one is. It then counts as down.
	twin error
}

// usable reports whether the server answers, and has its data in memory.
func (s server) usable() bool { return s.Answers && !s.Loading }

// blank reports whether it has no trace of any data, not even of its deletion.
func (s server) blank() bool { return s.Empty && s.Stamp == nil }

// view is all that decisions about a node's replication rest on.
type view struct {
	router.Node
	Cluster, Pool string
	// PromoteAny holds only if it does for every pool on the node's servers, and BesideSync
	// if another of them is under sync. Each pool decides alone, and they must choose alike.
	Sync, BesideSync, PromoteAny bool
	// RunID is the process on record as the primary, or "" if none is yet.
	RunID string
	router.Primaries
	// Generation is that process's, or nil if none is on record.
	Generation *stamp.Stamp
	// Move is the number of the move that the node arrives with, or 0 if it is in the pool.
	Move uint64
	// Stamping means that every proxy writes stamps when it leads.
	Stamping bool
	// Diskless, Strayed and Promoting are those of evidence.
	Diskless, Strayed, Promoting map[string]string
	// Invited has the run_id of each replica that has been let copy this primary.
	Invited map[string]string
	// OtherPrimaries has, by address, the replicas that another pool has on record as its primary.
	OtherPrimaries map[string]otherPrimary
	// Leaderless means that a proxy with no leader asks, and can promote nothing.
	Leaderless bool
	Servers    map[string]server
}

// otherPrimary is another pool's primary.
type otherPrimary struct {
	Pool, RunID string
	// Generation is the one on record, which may have yet to be stamped. It can be nil.
	Generation *stamp.Stamp
}

// newView returns a view that has yet to be given its Servers.
func newView(t *router.Topology, pool *router.Pool, node *router.Node, r record) view {
	v := view{
		Node: *node, Cluster: t.Cluster, Pool: pool.Name, Sync: pool.SyncReplication, PromoteAny: pool.PromoteAny,
		RunID: r.RunIDs[node.Addr], Primaries: r.Primaries, Diskless: r.Diskless, Strayed: r.Strayed, Promoting: r.Promoting,
		Stamping: t.Format >= router.FormatStamps, Servers: map[string]server{},
	}
	if g := r.Generations[node.Addr]; g != nil && g.Writer.RunID == v.RunID {
		v.Generation = g
	}
	if len(node.Replicas) > 0 {
		for _, other := range sharers(t, pool.Name, node.Addr) {
			v.BesideSync, v.PromoteAny = v.BesideSync || other.pool.SyncReplication, v.PromoteAny && other.pool.PromoteAny
			if addr := other.node.Addr; addr != node.Addr {
				theirs := other.record()
				v.OtherPrimaries = cloneMap(v.OtherPrimaries)
				v.OtherPrimaries[addr] = otherPrimary{other.pool.Name, theirs.RunIDs[addr], theirs.Generations[addr]}
			}
		}
	}
	return v
}

// strict reports whether the choice of a primary must keep every acknowledged write.
func (v view) strict() bool { return v.Sync || v.BesideSync }

func (v view) primary() server { return v.Servers[v.Addr] }

// unjudged reports whether the cluster has yet to find out which server is the
// primary. It holds the requests of a new topology until then.
func (v view) unjudged() bool { return v.RunID == unseen || v.RunID == "" && v.Held }

// awaitsFirstLook reports whether a primary that is not on record must be kept from
// serving until it answers, and can be compared with the node's other servers.
func (v view) awaitsFirstLook() bool {
	return v.RunID == "" && (v.Held || v.primary().Agreed == health.Down) && v.primary().Follows == ""
}

// restarted reports whether the primary, or a replica in sync, is a later process
// than the one on record. It may have loaded an old snapshot, or nothing.
func (v view) restarted(addr string) bool {
	recorded := v.RunIDs[addr]
	return v.Servers[addr].Answers && recorded != "" && recorded != unseen && recorded != v.Servers[addr].RunID &&
		(addr == v.Addr || slices.Contains(v.InSync, addr))
}

// wasInSync reports whether a replica kept up for as long as both it and the
// primary ran. Under sync it then got every acknowledged write.
func (v view) wasInSync(addr string) bool {
	if !slices.Contains(v.InSync, addr) || slices.Contains(v.Joining, addr) {
		return false
	}
	// Under async it may have fallen behind while there was no leader to drop it.
	last, seen := v.primary().Last(v.RunID)
	offset, comparable := v.Servers[addr].Data().OffsetIn(last.History)
	return v.Sync || !seen || !comparable || v.restarted(addr) || offset >= last.Owed
}

// current reports whether a replica was in sync and still has what it got.
func (v view) current(addr string) bool { return v.keptUp(addr) && !v.tampered(addr) && !v.skips(addr) }

// skips reports whether a replica of another release than its primary has failed to run some of its
// writes, as it does those of a command that it lacks. It confirms them all the same.
func (v view) skips(addr string) bool {
	r := v.Servers[addr]
	last, seen := v.primary().Last(v.RunID)
	return addr != v.Addr && r.Skipped > 0 && (!seen || last.Release != r.Release)
}

// keptUp reports whether a replica was in sync, and its data has grown from what it got.
func (v view) keptUp(addr string) bool {
	r := v.Servers[addr]
	if !r.usable() || v.restarted(addr) || !v.wasInSync(addr) {
		return false
	}
	if r.Keys == 0 {
		// A copy that fails empties a replica too, but costs it its backlog.
		last, seen := v.primary().Last(v.RunID)
		return seen && last.Keys == 0 && !r.Uncounted && r.History == last.History && r.Offset >= last.Offset
	}
	if v.Generation != nil {
		return r.Data().Within(v.Generation.Writer.History)
	}
	overwritten := v.restarted(v.Addr) && r.History == v.primary().History
	return !overwritten && (r.Follows == v.Addr || r.Follows == "")
}

// outdated reports whether serving a replica's data could bring back values that
// were deleted. That includes a file which a server without persistence happened on.
func (v view) outdated(addr string) bool {
	return !v.wasInSync(addr) || v.restarted(addr) && !v.Servers[addr].Persistent
}

// gone reports whether a silent server's data is certainly lost: it kept none on
// disk, and its process has ended.
func (v view) gone(addr string) bool {
	s, runID := v.Servers[addr], v.RunIDs[addr]
	last, seen := s.Last(runID)
	return s.Agreed == health.Down && s.Ended && runID != "" && v.Diskless[addr] == runID && (!seen || last.Diskless())
}

// data returns the evidence of what a server holds. An AOF is whole only on a
// server that got every write, and only if no later stamp was seen on the primary.
func (v view) data(addr string) stamp.Data {
	d := v.Servers[addr].Data()
	d.Whole = d.Whole && (d.Stamp.Servers[0] == addr || v.wasInSync(addr))
	if last, _ := v.primary().Last(v.RunID); d.Whole && last.Stamp != nil {
		d.Whole = last.Stamp.ID == d.Stamp.ID && last.Stamp.Seq <= d.Stamp.Seq || !last.Stamp.Includes(d.Stamp.ID)
	}
	if d.Stamp != nil && v.strayedAfter(addr, d.Stamp) {
		d.Wrote = true // though it may have restarted since
	}
	return d
}

// stamped reports whether a server's stamp is of a node that listed this primary.
// That holds across clusters, as a proxy with no data directory is a new one each time.
func (v view) stamped(addr string) bool {
	s := v.Servers[addr].Stamp
	return s != nil && slices.Contains(s.Servers, v.Addr)
}

// age returns how many generations before the primary's a server's data is from,
// and false if it is from none.
func (v view) age(addr string) (generations int, related bool) {
	if v.Generation == nil {
		return 0, addr == v.Addr || slices.Contains(v.InSync, addr) && v.Servers[addr].Keys > 0
	}
	return v.Generation.Age(v.data(addr))
}

// ahead reports whether one server has all that another has of the node's writes, and more.
func (v view) ahead(addr, of string) bool {
	a, b := v.data(addr), v.data(of)
	b.Wrote, b.WroteEarlier = false, false // writes of its own make it worth keeping, and no newer
	return a.Covers(b) && !b.Covers(a)
}

// mostAdvanced returns the best of the replicas that qualify, or "". The lower
// replica-priority wins a tie.
func (v view) mostAdvanced(qualifies func(addr string) bool) (best string) {
	for _, addr := range v.Replicas {
		if v.Servers[addr].usable() && qualifies(addr) && (best == "" || v.better(addr, best)) {
			best = addr
		}
	}
	return best
}

func (v view) better(addr, than string) bool {
	r, other := v.Servers[addr], v.Servers[than]
	switch {
	case v.ahead(addr, than) != v.ahead(than, addr):
		return v.ahead(addr, than)
	case (r.Follows == "") != (other.Follows == ""):
		return r.Follows == "" // its promotion has begun, by an earlier leader or for another pool
	}
	return r.Priority < other.Priority
}

// promotable narrows a test to the replicas whose replica-priority allows a promotion.
func (v view) promotable(qualifies func(addr string) bool) func(string) bool {
	return func(addr string) bool { return v.Servers[addr].Priority > 0 && qualifies(addr) }
}

// listedAs returns the name under which a primary lists a replica, or "" if it
// does not, or only at a translated address.
func (v view) listedAs(replica, primary string) string {
	for _, follower := range v.Servers[primary].Followers {
		if follower.Name == replica || follower.Name == v.Servers[replica].Reached {
			return follower.Name
		}
	}
	return ""
}
