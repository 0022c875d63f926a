package failover

import (
	"slices"
	"time"

	"ringproxy/ha/internal/health"
	"ringproxy/ha/internal/stamp"
)

// loadGrace is how long a restarted primary may take to load its data before a
// replica in sync takes over.
const loadGrace = 500 * time.Millisecond

// replaceDead chooses a successor to a primary that most proxies find down.
func (v view) replaceDead() decision {
	const why = "most proxies find the primary down"
	if heir := v.mostAdvanced(v.promotable(v.current)); heir != "" {
		return v.install(heir, why)
	}
	if heir := v.mostAdvanced(v.promotedElsewhere); heir != "" {
		return v.install(heir, "the primary is down, and its stamp shows that it took over")
	}
	if v.gone(v.Addr) || v.PromoteAny {
		return v.salvage(false, why)
	}
	return v.stuckWithoutPrimary()
}

// promotedElsewhere reports whether a listed replica is a running primary by the
// act of a proxy that this cluster has no record of, such as one with no data directory.
func (v view) promotedElsewhere(addr string) bool {
	r := v.Servers[addr]
	if !r.Writes(r.Stamp) || !v.stamped(addr) {
		return false
	} else if v.Generation == nil {
		return v.RunID == "" || v.RunID == unseen
	}
	origin, descends := r.Stamp.Origin(v.Generation.ID)
	return descends && origin.Extent == stamp.ToEnd && r.Stamp.Cluster != v.Cluster
}

// primaryOf returns the other pool that a running replica is the primary of, or "".
func (v view) primaryOf(addr string) (pool string) {
	if r, other := v.Servers[addr], v.OtherPrimaries[addr]; r.usable() && r.Follows == "" && r.RunID == other.RunID {
		return other.Pool
	}
	return ""
}

// chosenByAnotherPool returns a replica that has become another pool's primary, if this
// pool loses nothing by following: it was in sync, or no server has the node's data.
func (v view) chosenByAnotherPool() string {
	nothingLeft := (v.gone(v.Addr) || v.restarted(v.Addr) && v.primary().usable() && v.primary().blank()) &&
		!slices.ContainsFunc(v.InSync, func(addr string) bool { return v.current(addr) || !v.Servers[addr].usable() && !v.gone(addr) })
	return v.mostAdvanced(func(addr string) bool { return v.primaryOf(addr) != "" && (v.current(addr) || nothingLeft) })
}

// afterRestart compares a restarted primary, which no proxy uses yet, with its replicas.
func (v view) afterRestart() decision {
	const why = "the primary restarted"
	primary, heir := v.primary(), v.mostAdvanced(v.promotable(v.current))
	switch {
	case primary.Loading && (heir == "" || primary.Steady < loadGrace):
		return decision{}
	case primary.Writes(primary.Stamp) && primary.Stamp.Cluster == v.Cluster && !v.confirms():
		return v.keep(why + ", and a proxy with no leader has been serving it")
	case heir == "":
		return v.salvage(true, why)
	}
	// Under sync the replica is certain to have every acknowledged write, whereas
	// an AOF may have lost its end with the power.
	data := v.data(v.Addr)
	data.Whole = data.Whole && (!v.strict() || v.Leaderless)
	if data.Covers(v.data(heir)) {
		return v.keep(why)
	}
	return v.install(heir, why)
}

// confirms reports whether a write is acknowledged only once a replica has it.
func (v view) confirms() bool { return v.Sync && len(v.InSync) > 0 }

// keep leaves the listed primary in its place.
func (v view) keep(why string) decision {
	primary := v.primary()
	if _, listed := v.Servers[primary.Follows]; primary.Follows != "" && v.restarted(v.Addr) && (primary.Linked || !listed) {
		swapped := v
		swapped.RunIDs = nil // it started as a replica, and has been one ever since
		return swapped.followSwap()
	}
	return v.install(v.Addr, why)
}

// salvage chooses the newest data when no replica is current. withPrimary says
// whether the listed primary is there to be chosen.
func (v view) salvage(withPrimary bool, why string) decision {
	for _, addr := range v.InSync {
		if !v.Servers[addr].usable() && !v.gone(addr) && !v.canDoWithout(addr, withPrimary) {
			return v.stuckOn(addr, withPrimary)
		}
	}
	best := ""
	if withPrimary && !v.primary().blank() {
		best = v.Addr
	}
	// An outdated copy may improve on other old data, but for a cache that has
	// nothing, misses are right and deleted values are wrong.
	for _, outdated := range []bool{false, true} {
		for _, addr := range v.Replicas {
			_, related := v.age(addr)
			if !v.Servers[addr].usable() || !related || (v.outdated(addr) || v.tampered(addr)) != outdated {
				continue
			} else if outdated && best != "" && v.forked(addr) {
				continue // its later writes are not the node's
			}
			if best == "" && (!outdated || v.PromoteAny) || best != "" && v.newer(addr, best) {
				best = addr
			}
		}
	}
	if fork := v.tamperedInSync(); fork != "" && best == "" {
		best = fork
	} else if fork != "" && fork != best && !v.PromoteAny && !v.canDoWithout(fork, withPrimary) {
		return v.stuckOnFork(best, fork)
	}
	if rival := v.rival(best, withPrimary); rival != "" && v.strict() && !v.PromoteAny {
		return v.stuckBetween(best, rival)
	}
	if best == "" && withPrimary || best == v.Addr {
		return v.keep(why)
	} else if best == "" {
		best = v.mostAdvanced(v.promotable(func(addr string) bool { return v.Servers[addr].Empty && v.claim(addr) == "" }))
	}
	switch {
	case best == "":
		return v.stuckWithoutPrimary()
	case v.Servers[best].Priority == 0:
		return v.stuckOnPriority(best)
	}
	return v.install(best, why)
}

// canDoWithout reports whether to go on without a silent replica that was in sync,
// and so may have later data than any server that answers.
func (v view) canDoWithout(addr string, withPrimary bool) bool {
	if v.PromoteAny && v.Servers[addr].Agreed == health.Down {
		return true
	}
	return !v.strict() && withPrimary && (v.Leaderless && !v.Servers[addr].InDoubt || v.restoredWhole(v.Addr))
}

// restoredWhole reports whether a server has loaded an AOF that reaches the last
// stamp known of the primary.
func (v view) restoredWhole(addr string) bool {
	age, related := v.age(addr)
	return v.data(addr).Whole && related && age == 0
}

// newer reports whether a replica, whose data is the node's, is to be preferred to best.
func (v view) newer(addr, best string) bool {
	age, _ := v.age(addr)
	bestAge, related := v.age(best)
	b := v.Servers[best]
	switch {
	case !related: // an AOF whose stamp was evicted or flushed is still the likelier to be whole
		return !v.outdated(addr) && (b.Stamp != nil || !b.AOF)
	case age != bestAge:
		return age < bestAge
	case v.ahead(addr, best):
		return true
	}
	if data, theirs := v.data(addr), v.data(best); theirs.Covers(data) {
		return best != v.Addr && b.Priority == 0 && data.Covers(theirs)
	}
	later, _ := v.laterSnapshot(addr, best)
	return later
}

// laterSnapshot compares two servers that do not cover each other. If they have one
// stamp, the later is the one from a later stream of replication, and doubt means
// that their replication ids do not say which that is.
func (v view) laterSnapshot(addr, other string) (later, doubt bool) {
	data, theirs := v.data(addr), v.data(other)
	if data.Stamp == nil || theirs.Stamp == nil || data.Stamp.Name() != theirs.Stamp.Name() {
		return false, false
	} else if v.Generation == nil {
		return false, true
	}
	data.Stamp, theirs.Stamp = nil, nil
	age, known := v.Generation.Age(data)
	otherAge, otherKnown := v.Generation.Age(theirs)
	return known && otherKnown && age < otherAge, !known || !otherKnown || age == otherAge
}

// rival returns a server that was in sync and may have acknowledged writes that best lacks, or "".
func (v view) rival(best string, withPrimary bool) string {
	for _, addr := range health.Servers(&v.Node) {
		candidate := addr == v.Addr && withPrimary || addr != v.Addr && v.Servers[addr].usable() && !v.outdated(addr)
		if candidate && addr != best && !v.data(best).Covers(v.data(addr)) && !v.ahead(best, addr) {
			if _, doubt := v.laterSnapshot(addr, best); doubt {
				return addr
			}
		}
	}
	return ""
}

// unheard returns a replica that is running but has yet to show its data, or "". One
// that the listed primary is feeding has none that is later.
func (v view) unheard() string {
	for _, addr := range v.Replicas {
		r := v.Servers[addr]
		failing := r.Error != "" && !r.Ended && max(r.Verdict, r.Agreed) != health.Down
		if (failing || r.Answers && r.Loading) && v.listedAs(addr, v.Addr) == "" {
			return addr
		}
	}
	return ""
}

// firstLook chooses the primary of a node that the cluster has no record of, by
// what the servers say. The listed one may have been deposed long ago.
func (v view) firstLook() decision {
	best := v.Addr
	for _, addr := range v.Replicas {
		if v.Servers[addr].usable() && v.supersedes(addr, best) {
			best = addr
		}
	}
	switch r := v.Servers[best]; {
	case best == v.Addr:
		return v.install(best, "")
	case r.Priority == 0 && !r.Writes(r.Stamp):
		return v.stuckOnPriority(best)
	}
	return v.install(best, "it has later data than the listed primary")
}

// supersedes reports whether a replica shows, by itself, that it has later data
// of this node than another server.
func (v view) supersedes(addr, other string) bool {
	r, o := v.Servers[addr], v.Servers[other]
	data, theirs := v.data(addr), v.data(other)
	switch {
	case theirs.Covers(data), v.tampered(addr) && !o.blank():
		return false
	case r.Stamp == nil && o.blank():
		return r.Follows == v.Addr && !r.Linked && !r.Empty
	case r.Stamp == nil: // promoted before there were stamps, and used since
		forked := data.Primary && data.Wrote && !theirs.Wrote && data.From.History != "" && theirs.Within(data.From.History)
		return forked || data.Covers(theirs)
	case !v.stamped(addr):
		return false
	}
	return o.blank() || data.Covers(theirs) || o.Stamp != nil && r.Stamp.Seq > o.Stamp.Seq
}
