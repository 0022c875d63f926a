package failover

import (
	"slices"
	"time"

	"ringproxy/ha/internal/health"
)

// handGrace is how long roles that look half swapped are left alone, for
// whoever is swapping them by hand to finish.
const handGrace = 3 * time.Second

// decisionKind is what to do about a node.
type decisionKind int

const (
	// wait: do nothing, until more is known.
	wait decisionKind = iota
	// stuck: do nothing, until a server returns or an operator acts.
	stuck
	// install: make Heir the primary, under a new generation. It may be the
	// listed primary itself, after a restart.
	install
	// sound: the primary is in order, so see to the replicas.
	sound
	// handOver: as sound, and then switch to Heir without losing a write.
	handOver
)

// decision is what to do about a node. The zero value is to wait.
type decision struct {
	Kind decisionKind
	Heir string
	// Current means that Heir has all that counts of the last primary's data,
	// whose unreplicated tail may therefore be erased.
	Current bool
	// Fork means that Heir has been tampered with, so that its data descends from nobody's.
	Fork bool
	// Level means that it has caught up with a held primary, and so lacks nothing.
	Level bool
	// Why explains Heir, or being stuck. Remedy says how to get unstuck.
	Why, Remedy string
	upkeep
}

// decide never overwrites a server by default: one is attached only with a proof
// that its keys are worthless, and promoted only if nothing better can exist.
func decide(v view) decision {
	d := v.judge()
	if v.sentinelAt() != "" {
		return v.deferToSentinel(d)
	}
	return d
}

func (v view) judge() decision {
	if heir := v.chosenByAnotherPool(); heir != "" {
		return v.install(heir, "pool "+v.OtherPrimaries[heir].Pool+", which shares the servers, has made it the primary")
	}
	switch primary := v.primary(); {
	case v.unjudged() && primary.Follows == "" && v.unheard() != "":
		return v.stuckOnUnheard(v.unheard())
	case primary.Agreed == health.Down:
		return v.replaceDead()
	case v.restarted(v.Addr):
		return v.afterRestart()
	case !primary.usable():
		return decision{}
	case primary.Follows != "":
		return v.followSwap()
	case v.unjudged():
		return v.firstLook()
	}
	d := decision{Kind: sound, upkeep: v.maintain()}
	if v.primary().CannotSave {
		fit := func(addr string) bool {
			return v.current(addr) && v.Servers[addr].Copies(v.Addr) && !v.Servers[addr].CannotSave
		}
		if heir := v.mostAdvanced(v.promotable(fit)); heir != "" {
			d.Kind, d.Heir, d.Why = handOver, heir, "the primary refuses every write, because it cannot save (MISCONF)"
		}
	}
	return d
}

func (v view) install(heir, why string) decision {
	return decision{Kind: install, Heir: heir, Current: heir != v.Addr && v.current(heir), Fork: v.tampered(heir), Why: why}
}

// adopt installs an heir that an operator or Sentinel has made the primary. The
// writes that it has taken since are the node's.
func (v view) adopt(heir, why string) decision {
	return decision{Kind: install, Heir: heir, Current: v.keptUp(heir), Why: why}
}

// followSwap deals with a primary that someone has made a replica.
func (v view) followSwap() decision {
	primary := v.primary()
	for _, addr := range v.Replicas {
		// The history shows whom it follows even under another name.
		r := v.Servers[addr]
		if r.usable() && r.Follows == "" && (primary.Follows == addr || primary.Linked && primary.History == r.History) {
			return v.adopt(addr, "the roles were swapped from outside")
		}
	}
	followed, listed := v.Servers[primary.Follows]
	switch {
	case primary.Steady < handGrace || listed && !followed.usable() && followed.Agreed != health.Down:
		return decision{}
	case !listed:
		if heir := v.mostAdvanced(v.promotable(v.current)); heir != "" && v.overwritten() {
			return decision{Kind: install, Heir: heir, Why: "the primary has been overwritten by " + primary.Follows + ", which is outside the node"}
		}
		return decision{
			Kind: stuck, Why: "the primary " + v.Addr + " replicates " + primary.Follows + ", which is outside the node",
			Remedy: "if it still has the node's data, run REPLICAOF NO ONE on it, or list that server in the node",
		}
	}
	const why = "no server of the node is a primary"
	if heir := v.mostAdvanced(v.promotable(v.current)); heir != "" && !v.data(v.Addr).Covers(v.data(heir)) {
		return v.install(heir, why)
	}
	return v.salvage(true, why)
}

// overwritten reports whether the primary has copied data that is not the node's.
func (v view) overwritten() bool {
	_, related := v.age(v.Addr)
	return v.primary().Linked && !related
}

// sentinelAt returns a server of the node that Sentinel watches, or "".
func (v view) sentinelAt() string {
	servers := health.Servers(&v.Node)
	if i := slices.IndexFunc(servers, func(addr string) bool { return v.Servers[addr].Answers && v.Servers[addr].Sentinel }); i >= 0 {
		return servers[i]
	}
	return ""
}

// deferToSentinel follows Sentinel's promotions, and takes from a decision
// whatever would change a server's role.
func (v view) deferToSentinel(d decision) decision {
	promoted := func(addr string) bool {
		r := v.Servers[addr]
		return r.usable() && r.Follows == "" && r.Ordered
	}
	last, seen := v.primary().Last(v.RunID)
	if v.Generation != nil {
		last.History, seen = v.Generation.Writer.History, true
	}
	if heir := v.mostAdvanced(func(addr string) bool { return seen && promoted(addr) && v.Servers[addr].Previous == last.History }); heir != "" {
		return v.adopt(heir, "Sentinel promoted it")
	}
	switch d.Kind {
	case install:
		if v.Servers[d.Heir].Follows != "" || d.Heir != v.Addr && !promoted(d.Heir) && v.primary().Follows == "" {
			return decision{
				Kind: stuck, Why: d.Why + ", but " + d.Heir + " is not promoted while Sentinel watches the servers",
				Remedy: "wait for Sentinel, or run SENTINEL FAILOVER on one, or remove the node from every Sentinel",
			}
		}
	case sound, handOver:
		d.Attach, d.Aside = nil, nil
		return decision{Kind: sound, upkeep: d.upkeep}
	case wait, stuck:
	}
	return d
}
