package failover

import (
	"slices"
	"time"

	"ringproxy/ha/health"
	"ringproxy/router"
)

// handGrace is how long roles that look half swapped are left alone, for
// whoever is swapping them by hand to finish.
const handGrace = 3 * time.Second

// server is what the leader has seen of a server, and what most proxies say.
type server struct {
	health.State
	Agreed health.Verdict
}

// view is all that decisions about a node's replication rest on.
type view struct {
	router.Node
	Sync bool
	// RunID is the process that was primary when a replica was first in sync,
	// or "" if none has ever been.
	RunID string
	// RunIDs, Names and Joining are those of router.Primaries.
	RunIDs, Names map[string]string
	Joining       []string
	Servers       map[string]server
}

// decision is what to do about a node. The zero value is nothing.
type decision struct {
	// Promote is the server to make the primary.
	Promote string
	// Sound means that the primary is in order, and that the rest applies.
	Sound bool
	// InSync, Names and RunID are what the topology should say.
	Names  map[string]string
	InSync []string
	RunID  string
	// Attach lists the replicas to point at the primary.
	Attach []string
	// Why explains Promote, or why the node is stuck without an operator.
	Why string
}

func decide(v view) decision {
	primary := v.Servers[v.Addr]
	switch {
	case primary.Agreed == health.Down:
		return v.replaceDead()
	case !primary.Answers:
		return decision{}
	case v.primaryRestarted():
		if heir := v.mostAdvanced(func(addr string) bool {
			return v.eligible(addr) && v.Servers[addr].History != primary.History
		}); heir != "" {
			return decision{Promote: heir, Why: "the primary restarted"}
		}
		if slices.ContainsFunc(v.InSync, v.unheard) {
			return decision{} // it may have what the primary lost
		}
		heir := v.mostAdvanced(func(addr string) bool {
			r := v.Servers[addr]
			return r.Replicated && r.History != primary.History && r.Keys > 2*max(primary.Keys, 1)
		})
		if heir != "" && v.Sync {
			return decision{Why: "the primary has restarted without most of its keys, and replica " + heir + " has an outdated copy; " +
				"promote it with proxyctl failover --force, or restart it empty"}
		} else if heir != "" {
			return decision{Promote: heir, Why: "the primary restarted without most of its keys"}
		}
	case v.RunID == "" && primary.Keys <= 1 && primary.Follows == "":
		// Nothing is on record, and the primary holds a marker at most.
		if heir := v.mostAdvanced(func(addr string) bool {
			r := v.Servers[addr]
			return r.Replicated && r.Keys > primary.Keys && r.History != primary.History && !r.Linked
		}); heir != "" {
			return decision{Promote: heir, Why: "the primary is empty and a replica is not"}
		}
	}
	if primary.Follows != "" {
		return v.followSwap()
	}
	return v.maintain()
}

func (v view) primaryRestarted() bool {
	return v.RunID != "" && v.Servers[v.Addr].RunID != v.RunID
}

func (v view) replaceDead() decision {
	heir := v.mostAdvanced(v.eligible)
	if heir == "" && (!v.Sync || v.RunID == "") {
		heir = v.mostAdvanced(anyReplica)
	}
	switch {
	case heir != "":
		return decision{Promote: heir, Why: "most proxies find the primary down"}
	case v.mostAdvanced(anyReplica) != "":
		return decision{Why: "the primary is down, and the replicas that answer may lack acknowledged writes; " +
			"bring it back, or accept the loss with proxyctl failover --force"}
	}
	return decision{Why: "the primary is down and no replica answers"}
}

// followSwap deals with a primary that someone has made a replica.
func (v view) followSwap() decision {
	primary := v.Servers[v.Addr]
	for _, addr := range v.Replicas {
		// The history shows whom it follows even under another name.
		r := v.Servers[addr]
		if r.Answers && r.Follows == "" && (primary.Follows == addr || primary.Linked && primary.History == r.History) {
			return decision{Promote: addr, Why: "the roles were swapped from outside"}
		}
	}
	switch {
	case primary.Steady < handGrace || v.unheard(primary.Follows):
		return decision{}
	case !slices.Contains(v.Replicas, primary.Follows):
		return decision{Why: "the primary replicates a server outside the node; run REPLICAOF NO ONE on it, or use proxyctl replace-node"}
	}
	heir := v.mostAdvanced(anyReplica)
	if heir == "" || v.Servers[heir].Offset <= primary.Offset {
		heir = v.Addr
	}
	return decision{Promote: heir, Why: "no server of the node is a primary"}
}

// maintain keeps the replicas of a sound primary attached and accounted for.
func (v view) maintain() decision {
	primary, d := v.Servers[v.Addr], decision{Sound: true, Names: map[string]string{}}
	strangers := len(primary.Followers)
	for _, addr := range v.Replicas {
		if d.Names[addr] = v.listedAs(addr, v.Addr); d.Names[addr] != "" {
			strangers--
		}
	}
	for _, addr := range v.Replicas {
		r := v.Servers[addr]
		// A replica may not know yet that the primary has dropped it.
		attached := d.Names[addr] != "" || v.Names[addr] == "" && strangers > 0
		if attached && r.Agreed < health.Absent && !v.restarted(addr) && (r.Copies(v.Addr) || !r.Answers && slices.Contains(v.InSync, addr)) {
			d.InSync = append(d.InSync, addr)
		}
		halfSwapped := r.Follows == "" && r.Previous == primary.History && r.Steady < handGrace
		if r.Answers && !r.Loading && r.Follows != v.Addr && !halfSwapped {
			d.Attach = append(d.Attach, addr)
		}
	}
	if v.RunID != "" || d.InSync != nil {
		d.RunID = primary.RunID
	}
	return d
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

func anyReplica(string) bool { return true }

// eligible reports whether a replica has every write acknowledged under sync.
func (v view) eligible(addr string) bool {
	return slices.Contains(v.InSync, addr) && !slices.Contains(v.Joining, addr) && v.Servers[addr].Replicated && !v.restarted(addr)
}

// restarted reports whether a replica in sync is a later process than the one
// that confirmed writes. It may have loaded an old snapshot, so it joins afresh.
func (v view) restarted(addr string) bool {
	r := v.Servers[addr]
	return r.Answers && slices.Contains(v.InSync, addr) && v.RunIDs[addr] != "" && v.RunIDs[addr] != r.RunID
}

// unheard reports whether a replica neither answers nor is known to be down.
func (v view) unheard(addr string) bool {
	r, listed := v.Servers[addr]
	return listed && !r.Answers && r.Agreed != health.Down
}

// mostAdvanced returns the best of the replicas that answer and qualify, or "".
// One that does not qualify is better still if it has more of the same history.
func (v view) mostAdvanced(qualifies func(addr string) bool) (best string) {
	ahead := func(r, of server) bool {
		// Offsets of different histories, such as an earlier primary's, say little.
		if follows := r.Follows == v.Addr && r.Replicated; follows != (of.Follows == v.Addr && of.Replicated) {
			return follows
		}
		return r.Offset > of.Offset
	}
	for _, addr := range v.Replicas {
		if r := v.Servers[addr]; r.Answers && !r.Loading && qualifies(addr) && (best == "" || ahead(r, v.Servers[best])) {
			best = addr
		}
	}
	for _, addr := range v.Replicas {
		r, b := v.Servers[addr], v.Servers[best]
		if best != "" && r.Answers && r.Replicated && r.History == b.History && r.Offset > b.Offset {
			best = addr
		}
	}
	return best
}
