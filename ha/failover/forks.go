package failover

// A fork is a listed replica that has taken writes as a primary, though no proxy
// made it one. Nothing shows what those writes did: they may have deleted every
// key. So a fork is never current, and is no proof that another server is worthless.

import (
	"maps"
	"slices"
	"time"

	"ringproxy/ha/internal/health"
	"ringproxy/ha/internal/stamp"
)

// freshStamp is the age up to which a stamp shows its server to be in use.
const freshStamp = 10 * time.Second

// forked reports whether a listed replica has been a primary, and taken writes as one.
func (v view) forked(addr string) bool {
	r := v.Servers[addr]
	return r.Branched() || r.Follows == "" && v.data(addr).Strayed()
}

// tampered reports whether a replica has writes from a stream of replication that no
// proxy began. Only where there are stamps can that be told.
func (v view) tampered(addr string) bool {
	r := v.Servers[addr]
	remembered := r.Stamp != nil && r.History != r.Stamp.Writer.History && v.strayedAfter(addr, r.Stamp)
	switch {
	case addr == v.Addr || !v.Stamping || !r.Diverged() && !remembered || v.Promoting[addr] == r.RunID:
		return false
	case v.Generation != nil && r.History == v.Generation.Writer.History:
		return false
	case v.Generation == nil && r.Stamp == nil && v.primary().Stamp == nil:
		return false // it may be from before the first stamp
	case v.Generation == nil && r.Stamp != nil && r.Stamp.Writer.History == r.History:
		return false // even as a fork, it is what an earlier cluster was told to serve
	}
	return !slices.ContainsFunc(append([]*stamp.Stamp{r.Stamp, v.OtherPrimaries[addr].Generation}, r.OtherStamps...), func(s *stamp.Stamp) bool {
		return s != nil && s.Writer.History == r.History && s.GrewFrom(r.Previous)
	})
}

// tamperedInSync returns a replica that has such writes on top of the node's latest data, or "".
func (v view) tamperedInSync() string {
	return v.mostAdvanced(func(addr string) bool {
		_, related := v.age(addr)
		return related && !v.outdated(addr) && v.tampered(addr)
	})
}

// servedElsewhere reports whether a proxy outside this cluster has lately stamped a
// listed replica as its own primary, which it does only while that takes writes.
func (v view) servedElsewhere(addr string) bool {
	r := v.Servers[addr]
	return r.Writes(r.Stamp) && r.Stamp.Cluster != v.Cluster && r.Clock-r.Stamp.Seq < freshStamp.Milliseconds()
}

// unrecordedForks returns what Strayed has yet to say of the replicas that have taken writes
// of their own: after a promotion, since a restart, or before they were set aside. One that
// only follows such a server may be part of a swap, and counts once the node is stuck.
func (v view) unrecordedForks(d decision) map[string]string {
	news := map[string]string{}
	for _, addr := range v.Replicas {
		r := v.Servers[addr]
		if addr == d.Heir || !r.usable() || r.Stamp == nil || v.Strayed[addr] == r.Stamp.Name() {
			continue
		}
		promoted := v.tampered(addr) && (r.Follows == "" || d.Kind == stuck)
		startedAsPrimary := r.Follows == "" && r.Previous == ""
		if promoted || v.data(addr).Strayed() && (startedAsPrimary || slices.Contains(addrsOf(d.Aside), addr)) {
			news[addr] = r.Stamp.Name()
		}
	}
	return news
}

// strayedAfter reports whether a server is known to have taken writes of its own
// after a stamp. Its disk does not show that, so the record and the stamps keep it.
func (v view) strayedAfter(addr string, s *stamp.Stamp) bool {
	for _, other := range v.Servers {
		if other.Stamp != nil && other.Stamp.Strayed[addr] == s.Name() {
			return true
		}
	}
	return v.Strayed[addr] == s.Name()
}

// strayedServers returns what the next stamp is to keep for strayedAfter.
func (v view) strayedServers() map[string]string {
	known := map[string]string{}
	for _, addr := range health.Servers(&v.Node) { // which ends with the primary
		if s := v.Servers[addr].Stamp; s != nil {
			maps.Copy(known, s.Strayed)
		}
	}
	maps.Copy(known, v.Strayed)
	maps.DeleteFunc(known, func(addr, _ string) bool {
		return !slices.Contains(v.Replicas, addr) || slices.Contains(v.InSync, addr)
	})
	return known
}
