package failover

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"ringproxy/ha/internal/health"
	"ringproxy/internal/shell"
	"ringproxy/router"
)

// ProblemKind is a class of Problem. The values are those of the admin API.
type ProblemKind string

// The kinds. A problem that is of none has the zero value.
const (
	KeysLost     ProblemKind = "keys-lost"
	SetAside     ProblemKind = "set-aside"
	Waiting      ProblemKind = "waiting"
	Sentinel     ProblemKind = "sentinel"
	ReplicaUnfit ProblemKind = "replica"
)

// Problem is something that is wrong with a node, and what to do about it.
type Problem struct {
	Kind         ProblemKind
	What, Remedy string
}

// Report is what the leader makes of a node. It comes from the same decision that
// the leader acts on.
type Report struct {
	Problems []Problem
	// SetAside has the servers that are neither used nor touched.
	SetAside []string
	// Unfit has the replicas that the topology lists as in sync, and that could not take over now.
	Unfit []string
}

func (r *Report) add(kind ProblemKind, what, remedy string) {
	r.Problems = append(r.Problems, Problem{kind, what, remedy})
}

// Report returns what the leader makes of a node. It is empty unless this proxy leads.
func (s *Service) Report(pool *router.Pool, node *router.Node) (r Report) {
	supervisor := s.leading.Load()
	if supervisor == nil || len(node.Replicas) == 0 && !pool.Rehash && !node.Ejected {
		return r
	}
	k := supervisor.keeper(pool.Name, node.Name, false)
	if len(node.Replicas) > 0 {
		r = *k.report.Load()
		r.Problems = slices.Clone(r.Problems)
	}
	if complaint := k.complaint.Load(); complaint != nil {
		what, remedy, _ := strings.Cut(*complaint, "; ")
		r.add("", what, cmp.Or(remedy, "repair its servers; the leader keeps trying"))
	}
	return r
}

// describe publishes the report of a decision, and logs what has come to need an operator.
func (k *keeper) describe(s nodeVersion, v view, d decision) {
	old, r := k.report.Load(), v.report(d)
	if d.Kind != sound && d.Kind != handOver { // they stay so while the primary is in doubt
		r.SetAside = slices.DeleteFunc(slices.Clone(old.SetAside), func(addr string) bool { return !slices.Contains(v.Replicas, addr) })
	}
	if l, found := k.recordOf(s).Losses[k.node]; found && time.Since(l.At) < lossLife {
		r.add(KeysLost, "at "+l.At.UTC().Format("15:04:05 UTC")+", "+l.What,
			"restore or warm what the application needs; if a server still has it, that one is set aside, and listed here once it answers")
	}
	k.report.Store(&r)
	if d.Kind == stuck && d.Why != k.stuckOn {
		k.log.Warn("node needs attention", "error", d.Why+"; "+d.Remedy)
	}
	if d.Kind != wait {
		k.stuckOn = d.Why
	}
	k.warnOfReplicaof(v)
	for _, f := range d.Aside {
		if !slices.Contains(old.SetAside, f.Addr) {
			k.log.Warn("set a server aside", "addr", f.Addr, "reason", f.Why)
		}
	}
}

// warnOfReplicaof logs, once for each process, a replica that follows without having been told to.
func (k *keeper) warnOfReplicaof(v view) {
	for _, addr := range v.Replicas {
		if r := v.Servers[addr]; r.Answers && r.Follows != "" && !r.Ordered && k.warnedOfFile[addr] != r.RunID {
			k.warnedOfFile = cloneMap(k.warnedOfFile)
			k.warnedOfFile[addr] = r.RunID
			k.log.Warn("a replica seems to have been started with replicaof; remove that from its configuration, or after a failover it can start by copying older data",
				"replica", addr)
		}
	}
}

func (v view) report(d decision) (r Report) {
	if addr := v.sentinelAt(); addr != "" {
		r.add(Sentinel, "Redis Sentinel watches "+addr+", so the cluster follows its failovers, and promotes and attaches nothing",
			"run SENTINEL REMOVE for this primary on every Sentinel; docs/failures.md has the steps")
	}
	for _, addr := range v.Replicas {
		if twin := v.Servers[addr].twin; twin != nil {
			r.add(ReplicaUnfit, twin.Error(), "give the replica a server of its own")
		}
	}
	switch d.Kind {
	case stuck:
		r.Unfit = slices.DeleteFunc(slices.Clone(v.InSync), v.current)
		if primary := v.primary(); v.Ejected {
			r.add(Waiting, "the other nodes go on standing in for it: "+d.Why, d.Remedy)
		} else if primary.usable() && primary.Follows != "" && !v.restarted(v.Addr) {
			r.add(Waiting, "it takes no writes, and reads get whatever its primary has copied: "+d.Why, d.Remedy)
		} else {
			r.add(Waiting, "it does not serve: "+d.Why, d.Remedy)
		}
	case install:
		r.add("", d.Heir+" is being made the primary", "wait a moment")
	case wait:
		v.reportWait(&r)
	case sound, handOver:
		v.reportReplicas(&r, d.upkeep)
	}
	return r
}

// reportWait says what the leader will do if the primary's silence lasts.
func (v view) reportWait(r *Report) {
	switch primary := v.primary(); {
	case primary.Answers && primary.Loading:
		r.add(Waiting, "it does not serve: the primary "+v.Addr+" is loading its data", "wait")
	case primary.Answers:
		r.add("", "the primary "+v.Addr+" has been made a replica of "+primary.Follows, "finish the swap; otherwise the leader undoes it in a few seconds")
	case primary.Error != "":
		outlook := "no replica could take over"
		if d := v.replaceDead(); d.Kind == install {
			outlook = d.Heir + " takes over if most proxies come to find it down"
		}
		r.add("", "the primary "+v.Addr+" does not answer the leader ("+primary.Error+"), and "+outlook, "check the server and the network")
	}
}

func (v view) reportReplicas(r *Report, u upkeep) {
	for _, f := range u.Aside {
		r.SetAside = append(r.SetAside, f.Addr)
		if pool := v.primaryOf(f.Addr); pool != "" {
			r.add(SetAside, f.Addr+" is set aside, since it is the primary of pool "+pool+", and may lack writes of this one", fmt.Sprintf(
				"copy this pool's later keys there from %s, which is then set aside, and run: proxyctl failover %s --to %s --force --pool %s",
				v.Addr, shell.Word(v.Name), shell.Word(f.Addr), shell.Word(v.Pool)))
			continue
		}
		r.add(SetAside, f.Addr+" is set aside, and neither used nor erased: "+f.Why, fmt.Sprintf(
			"to serve its data in place of the primary's, run: proxyctl failover %s --to %s --force --pool %s; "+
				"to erase it and make it a replica, run: proxyctl discard %[2]s --pool %[3]s; if it was listed by mistake, take it out of the topology",
			shell.Word(v.Name), shell.Word(f.Addr), shell.Word(v.Pool)))
	}
	for _, addr := range v.Replicas {
		inSync := slices.Contains(u.InSync, addr) && slices.Contains(v.InSync, addr) && !slices.Contains(v.Joining, addr)
		if v.halfSwapped(addr) {
			r.add(ReplicaUnfit, "replica "+addr+" has been made a primary from outside", "finish the swap; otherwise the leader undoes it in a few seconds")
			continue
		}
		if v.skips(addr) && v.Servers[addr].Copies(v.Addr) {
			r.Unfit = append(r.Unfit, addr)
			r.add(ReplicaUnfit, fmt.Sprintf("replica %s is of another release than the primary, and has skipped %d of its writes; %s", addr, v.Servers[addr].Skipped, v.prospect(addr)),
				"start it empty on the primary's release, so that it copies the primary afresh")
			continue
		}
		if !inSync && !slices.Contains(r.SetAside, addr) && v.Servers[addr].twin == nil {
			state, remedy := v.describeLag(addr)
			r.add(ReplicaUnfit, "replica "+addr+" is not in sync: "+state+"; "+v.prospect(addr), remedy)
		}
	}
	if len(u.InSync) > 0 && !slices.ContainsFunc(u.InSync, func(addr string) bool { return v.Servers[addr].Priority > 0 }) {
		r.add(ReplicaUnfit, "each replica in sync has replica-priority 0, so none is promoted if the primary fails", "raise the replica-priority of one")
	}
}

// describeLag says why a replica is not in sync.
func (v view) describeLag(addr string) (state, remedy string) {
	switch r := v.Servers[addr]; {
	case !r.Answers:
		return "it does not answer (" + cmp.Or(r.Error, "not asked yet") + ")", "bring it back, and it rejoins by itself"
	case v.primaryOf(addr) != "":
		return "it is still the primary of pool " + v.primaryOf(addr), "if that lasts, see what is said of that pool"
	case r.CannotSave:
		return "it cannot save to its disk (MISCONF), and is not attached until it can", "repair its disk and run BGSAVE on it, or restart it"
	case r.Loading:
		return "it is loading", "wait"
	case r.Lagging:
		return "it is over 2 s behind", "if that lasts, check its load and its network"
	case r.Linked && r.Follows == v.Addr:
		return "it has only just caught up", "wait"
	case r.Follows == v.Addr:
		return "it has not finished copying the primary",
			"if that lasts, its log says why: it must reach the primary, and be of a release that can read the primary's data"
	}
	return "it is not attached yet", "wait"
}

// prospect says what the leader would do with a replica that is not in sync if the
// primary were killed now, by taking that decision.
func (v view) prospect(addr string) string {
	dead := v.primary()
	dead.Answers, dead.Ended, dead.Agreed = false, true, health.Down
	v.Servers = cloneMap(v.Servers)
	v.Servers[v.Addr] = dead
	if d := decide(v); d.Kind == install && d.Heir == addr {
		return "if the primary died now, it would take over with " + holding(v.Servers[addr].Info)
	}
	return "if the primary died now, it would not be promoted"
}
