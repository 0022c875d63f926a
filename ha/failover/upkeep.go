package failover

import (
	"fmt"
	"slices"

	"ringproxy/ha/internal/health"
	"ringproxy/ha/internal/stamp"
)

// upkeep is what the replicas of a sound primary need.
type upkeep struct {
	// InSync and Names are what the topology should say.
	InSync []string
	Names  map[string]string
	// Detached are those of InSync that someone has made primaries and written to.
	// Writes still wait for them, in case that is half a swap, but none is promoted.
	Detached []string
	// Attach has the servers to overwrite with the primary's data, each with the
	// proof that its own is worthless.
	Attach []finding
	// Aside has those for which there is no proof, each with what it holds.
	Aside []finding
}

// finding is something that the leader has established about a server.
type finding struct{ Addr, Why string }

func addrsOf(findings []finding) (addrs []string) {
	for _, f := range findings {
		addrs = append(addrs, f.Addr)
	}
	return addrs
}

// maintain keeps the replicas of a sound primary attached and accounted for.
func (v view) maintain() upkeep {
	u, strangers := upkeep{Names: map[string]string{}}, len(v.primary().Followers)
	for _, addr := range v.Replicas {
		if u.Names[addr] = v.listedAs(addr, v.Addr); u.Names[addr] != "" {
			strangers--
		}
	}
	if v.Generation != nil && v.Generation.ID != v.generation().ID {
		v.Invited = nil // they were let copy other data
	}
	for _, addr := range v.Replicas {
		r := v.Servers[addr]
		if v.halfSwapped(addr) {
			u.InSync, u.Names[addr] = append(u.InSync, addr), v.Names[addr]
			if r.Branched() {
				u.Detached = append(u.Detached, addr)
			}
			continue
		}
		// A replica may not know yet that the primary has dropped it.
		attached := u.Names[addr] != "" || v.Names[addr] == "" && strangers > 0
		linked := r.Linked && r.History == v.primary().History
		copies := linked && r.Copies(v.Addr)
		if attached && r.Agreed < health.Absent && !v.restarted(addr) && (copies || !r.Answers && slices.Contains(v.InSync, addr)) {
			u.InSync = append(u.InSync, addr)
		}
		if !r.usable() || r.Follows == v.Addr && (linked || v.Invited[addr] == r.RunID) {
			continue
		}
		switch proof := v.worthless(addr); {
		case proof == "":
			u.Aside = append(u.Aside, finding{addr, v.describeUnproved(addr)})
		case !r.CannotSave: // a replica that cannot save stops at the first write
			u.Attach = append(u.Attach, finding{addr, proof})
		}
	}
	return u
}

// kin returns the servers that were in step with a new primary before its
// promotion: those to attach, and those that follow it already.
func (v view) kin(primary health.Info) (attach []finding, following []string) {
	if now := v.primary(); !now.Answers || !now.Writes(v.Generation) {
		return nil, nil
	}
	for _, addr := range v.Replicas {
		r := v.Servers[addr]
		if !r.usable() || r.Agreed != health.Up || r.CannotSave || r.History != primary.Previous && r.History != primary.History {
			continue
		}
		if r.Copies(v.Addr) && r.History == primary.History {
			following = append(following, addr)
		} else if proof := v.worthless(addr); proof != "" && r.Follows != v.Addr && v.sentinelAt() == "" {
			attach = append(attach, finding{addr, proof})
		}
	}
	return attach, following
}

// halfSwapped reports whether a replica in sync has only just been made a primary.
// It stays in sync meanwhile, so that under sync it misses no acknowledged write.
func (v view) halfSwapped(addr string) bool {
	r := v.Servers[addr]
	return r.usable() && r.Follows == "" && r.Previous == v.primary().History && r.Steady < handGrace &&
		slices.Contains(v.InSync, addr) && !v.restarted(addr)
}

// worthless returns the proof that a server may be overwritten with the data of
// the sound primary, or "" if there is none.
func (v view) worthless(addr string) string {
	// Where its stream branched off counts only as the generation has it.
	primary := v.primary()
	present := stamp.Data{Stamp: v.generation(), Writer: true, At: stamp.Point{History: primary.History}, Primary: true}
	switch {
	case present.Covers(v.data(addr)):
		return "the data of the primary " + v.Addr + " descends from its own, and replaces it unless Redis can resume"
	case v.Servers[addr].Empty && v.claim(addr) == "":
		return "it has no keys"
	case v.onlyCopies(addr):
		return "it has only the copies of a move that has yet to switch"
	}
	return ""
}

// onlyCopies reports whether a server got its data from the move that the node
// arrives with, as it has if the primary restarted meanwhile.
func (v view) onlyCopies(addr string) bool {
	r := v.Servers[addr]
	if v.Move == 0 || !v.stamped(addr) || r.Stamp.Move != v.Move || r.Stamp.Cluster != v.Cluster || r.Stamp.Pool != v.Pool {
		return false
	}
	// The first stamp is from before the primary's present replication id, and so can make a mere replica look strayed.
	return r.Follows == v.Addr && r.Previous == "" || !v.data(addr).Strayed()
}

// claim says who else appears to use a server, or "" if nobody does.
func (v view) claim(addr string) string {
	r := v.Servers[addr]
	if v.stamped(addr) {
		return ""
	}
	clusters := r.Clusters
	if r.Stamp != nil {
		clusters = append(slices.Clip(clusters), r.Stamp.Cluster)
	}
	if i := slices.IndexFunc(clusters, func(id string) bool { return id != v.Cluster }); i >= 0 {
		return fmt.Sprintf("it carries the mark of another cluster, %.40q", clusters[i])
	}
	if _, listed := v.Servers[r.Follows]; r.Follows != "" && !listed {
		return "it replicates " + r.Follows + ", which is outside the node"
	}
	return ""
}

// exposed returns those of the servers set aside that Redis would overwrite by
// itself, because they follow one that has or will get the primary's data.
func (v view) exposed(aside []finding) (addrs []string) {
	for _, addr := range addrsOf(aside) {
		r := v.Servers[addr]
		followed, listed := v.Servers[r.Follows]
		if listed && !slices.Contains(addrsOf(aside), r.Follows) && (followed.Answers || v.stamped(addr)) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}
