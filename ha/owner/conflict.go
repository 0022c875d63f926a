package owner

import (
	"cmp"
	"fmt"
	"slices"
)

// Conflict tells an operator that a pool's servers have a second user.
type Conflict struct {
	Problem string
	Remedy  string
}

// conflict is a Conflict on one server.
type conflict struct {
	// what follows "its servers" in a sentence.
	what   string
	remedy string
}

// conflictAt returns what there is to report of a post, or nil.
func conflictAt(p *post, r *reading, v verdict, keeps bool, stands func() standing) *conflict {
	const stale = "reads may be stale, and each cluster undoes the other's failovers: "
	if v == contested || v == outdated {
		other, flag := r.owner.owner(), "restart one proxy of this cluster with ringproxy serve --take-over="+r.owner.name()
		switch {
		case v == outdated:
			return &conflict{"have had a later placement under this very cluster, whose data directory may be an old copy",
				"start from the newest data directory; to keep this placement instead, " + flag}
		case p.record.among(r.owner.TookOver):
			return &conflict{"were taken over by " + other,
				stale + "stop this cluster, and let its proxies --join the other with empty data directories; or stop the other, and " + flag}
		case keeps && stands() == dead:
			return &conflict{"still carry the record of " + other + " that has stopped, and placed keys otherwise",
				"if this cluster has replaced it, as after going back to an older release, " + flag +
					"; if not, keys are looked for on the wrong servers: stop this cluster, and start the other"}
		}
		return &conflict{"belong to " + other,
			stale + "stop this one, and let its proxies --join the other with empty data directories; or stop the other, and " + flag}
	}
	if r.rival == nil || r.rival.Cluster == p.record.Cluster || !keeps {
		return nil
	}
	return &conflict{"are also served by " + r.rival.owner(),
		stale + "stop the other, and let its proxies --join this one with empty data directories"}
}

// report publishes the posts' conflicts, one for each pool and cause, and logs
// those that are new.
func (k *keeper) report() {
	found := map[Conflict][]string{}
	for _, p := range k.posts {
		if p.conflict != nil {
			c := Conflict{fmt.Sprintf("pool %s: its servers %s", p.pool.Name, p.conflict.what), p.conflict.remedy}
			found[c] = append(found[c], p.at.addr)
		}
	}
	var conflicts []Conflict
	for c, addrs := range found {
		conflicts = append(conflicts, Conflict{c.Problem + ", says the record on " + slices.Min(addrs), c.Remedy})
	}
	slices.SortFunc(conflicts, func(a, b Conflict) int { return cmp.Compare(a.Problem, b.Problem) })
	for _, c := range conflicts {
		if !slices.Contains(k.Conflicts(), c) {
			k.log.Error("a pool's servers have a second owner", "problem", c.Problem, "to_resolve", c.Remedy)
		}
	}
	k.conflicts.Store(&conflicts)
}
