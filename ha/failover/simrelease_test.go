package failover

import (
	"slices"

	"ringproxy/ha/internal/health"
)

// leadAsFirstRelease takes the decisions below, and carries them out as the first
// release did: with no stamps, and giving every server the primary's password.
func (s *sim) leadAsFirstRelease() {
	s.node.Held = false
	seen := s.look()
	v := firstView{seen}
	d := v.decide()
	p := s.reach(seen, v.Addr)
	if d.Promote != "" {
		if heir := s.reach(seen, d.Promote); heir != nil {
			heir.stopFollowing()
			s.choosing(heir, excuse{})
			s.installing(heir, d.Why)
			s.node.Replicas = slices.DeleteFunc(health.Servers(s.node), func(addr string) bool { return addr == heir.addr })
			s.node.Addr, s.node.InSync, s.record.RunIDs[heir.addr] = heir.addr, nil, heir.runID
		}
	} else if d.Sound && p != nil {
		if p.runID != s.serving.runID {
			s.choosing(p, excuse{})
			s.installing(p, "")
		}
		for _, addr := range d.InSync {
			if !slices.Contains(s.node.InSync, addr) {
				if s.record.RunIDs[addr] = v.Servers[addr].RunID; v.Sync {
					s.record.Joining = append(s.record.Joining, addr)
				}
			}
			s.record.Names[addr] = d.Names[addr]
		}
		s.node.InSync, s.record.RunIDs[p.addr] = d.InSync, d.RunID
		p.byHand = false
		for _, r := range s.servers {
			if r.answers() {
				r.password, r.login = p.runID, p.runID
			}
			if slices.Contains(d.Attach, r.addr) && s.reach(seen, r.addr) != nil {
				s.attaching(r)
				r.follow(p.addr)
			}
		}
		s.admit()
	}
	s.record.prune(&s.pool)
}

// firstView has the decisions of ha/failover/decide.go at commit 52d3b66.
type firstView struct{ view }

type firstDecision struct {
	Promote, RunID, Why string
	Sound               bool
	Names               map[string]string
	InSync, Attach      []string
}

// replicated reports whether what a server holds is part of some history.
func (s server) replicated() bool { return s.Linked || s.Offset > 0 }

func (v firstView) decide() firstDecision {
	primary := v.Servers[v.Addr]
	switch {
	case primary.Agreed == health.Down:
		return v.replaceDead()
	case !primary.Answers:
		return firstDecision{}
	case v.primaryRestarted():
		if heir := v.mostAdvanced(func(addr string) bool {
			return v.eligible(addr) && v.Servers[addr].History != primary.History
		}); heir != "" {
			return firstDecision{Promote: heir, Why: "the primary restarted"}
		}
		if slices.ContainsFunc(v.InSync, v.unheard) {
			return firstDecision{} // it may have what the primary lost
		}
		heir := v.mostAdvanced(func(addr string) bool {
			r := v.Servers[addr]
			return r.replicated() && r.History != primary.History && r.Keys > 2*max(primary.Keys, 1)
		})
		if heir != "" && v.Sync {
			return firstDecision{Why: "a replica has an outdated copy"}
		} else if heir != "" {
			return firstDecision{Promote: heir, Why: "the primary restarted without most of its keys"}
		}
	case v.RunID == "" && primary.Keys <= 1 && primary.Follows == "":
		if heir := v.mostAdvanced(func(addr string) bool {
			r := v.Servers[addr]
			return r.replicated() && r.Keys > primary.Keys && r.History != primary.History && !r.Linked
		}); heir != "" {
			return firstDecision{Promote: heir, Why: "the primary is empty and a replica is not"}
		}
	}
	if primary.Follows != "" {
		return v.followSwap()
	}
	return v.maintain()
}

func (v firstView) primaryRestarted() bool {
	return v.RunID != "" && v.Servers[v.Addr].RunID != v.RunID
}

func (v firstView) replaceDead() firstDecision {
	heir := v.mostAdvanced(v.eligible)
	if heir == "" && (!v.Sync || v.RunID == "") {
		heir = v.mostAdvanced(anyReplica)
	}
	switch {
	case heir != "":
		return firstDecision{Promote: heir, Why: "most proxies find the primary down"}
	case v.mostAdvanced(anyReplica) != "":
		return firstDecision{Why: "the replicas may lack acknowledged writes"}
	}
	return firstDecision{Why: "the primary is down and no replica answers"}
}

func (v firstView) followSwap() firstDecision {
	primary := v.Servers[v.Addr]
	for _, addr := range v.Replicas {
		r := v.Servers[addr]
		if r.Answers && r.Follows == "" && (primary.Follows == addr || primary.Linked && primary.History == r.History) {
			return firstDecision{Promote: addr, Why: "the roles were swapped from outside"}
		}
	}
	switch {
	case primary.Steady < handGrace || v.unheard(primary.Follows):
		return firstDecision{}
	case !slices.Contains(v.Replicas, primary.Follows):
		return firstDecision{Why: "the primary replicates a server outside the node; run REPLICAOF NO ONE on it, or use proxyctl replace-node"}
	}
	heir := v.mostAdvanced(anyReplica)
	if heir == "" || v.Servers[heir].Offset <= primary.Offset {
		heir = v.Addr
	}
	return firstDecision{Promote: heir, Why: "no server of the node is a primary"}
}

func (v firstView) maintain() firstDecision {
	primary, d := v.Servers[v.Addr], firstDecision{Sound: true, Names: map[string]string{}}
	strangers := len(primary.Followers)
	for _, addr := range v.Replicas {
		if d.Names[addr] = v.listedAs(addr, v.Addr); d.Names[addr] != "" {
			strangers--
		}
	}
	for _, addr := range v.Replicas {
		r := v.Servers[addr]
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

func anyReplica(string) bool { return true }

func (v firstView) eligible(addr string) bool {
	return slices.Contains(v.InSync, addr) && !slices.Contains(v.Joining, addr) && v.Servers[addr].replicated() && !v.restarted(addr)
}

func (v firstView) restarted(addr string) bool {
	r := v.Servers[addr]
	return r.Answers && slices.Contains(v.InSync, addr) && v.RunIDs[addr] != "" && v.RunIDs[addr] != r.RunID
}

func (v firstView) unheard(addr string) bool {
	r, listed := v.Servers[addr]
	return listed && !r.Answers && r.Agreed != health.Down
}

func (v firstView) mostAdvanced(qualifies func(addr string) bool) (best string) {
	ahead := func(r, of server) bool {
		if follows := r.Follows == v.Addr && r.replicated(); follows != (of.Follows == v.Addr && of.replicated()) {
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
		if best != "" && r.Answers && r.replicated() && r.History == b.History && r.Offset > b.Offset {
			best = addr
		}
	}
	return best
}
