package failover

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"ringproxy/ha/internal/health"
	"ringproxy/internal/shell"
)

// pingBytes is what an idle primary adds to its stream of replication now and then.
const pingBytes = len("*1\r\n$4\r\nping\r\n")

// tampering is what has happened to a fork.
const tampering = "was written to directly or expired keys, as a primary of its own"

// holding returns a phrase such as "about 10,000 keys as of 14:03:07 UTC".
func holding(info health.Info) string {
	text := "about " + humanize.Comma(info.ClientKeys) + " keys"
	switch {
	case info.Empty:
		return "no keys"
	case info.ClientKeys == 1:
		text = "1 key"
	}
	if info.Stamp != nil && !info.Data().Strayed() {
		text += " as of " + time.UnixMilli(info.Stamp.Seq).UTC().Format("Jan 2 15:04:05 UTC")
	}
	return text
}

// lastHeld says what the primary on record had when it was last seen, if it was.
func (v view) lastHeld() string {
	if last, seen := v.primary().Last(v.RunID); seen {
		return ", where the primary last had " + holding(last)
	}
	return ""
}

// forcing returns the command that makes a server the primary whatever it lacks, and its cost.
func (v view) forcing(addr string) string {
	return fmt.Sprintf("accept the loss with: proxyctl failover --force %s --to %s --pool %s (it has %s%s)",
		shell.Word(v.Name), shell.Word(addr), shell.Word(v.Pool), holding(v.Servers[addr].Info), v.lastHeld())
}

func (v view) stuckWithoutPrimary() decision {
	down := "the primary " + v.Addr + " is down, and "
	if heir := v.mostAdvanced(v.current); heir != "" && v.Servers[heir].Priority == 0 {
		return v.stuckOnPriority(heir)
	}
	if fork := v.tamperedInSync(); fork != "" {
		return decision{Kind: stuck, Why: down + "replica " + fork + " " + tampering, Remedy: "bring the primary back, or " + v.forcing(fork)}
	}
	heir := v.lastResort()
	if heir == "" {
		return decision{
			Kind: stuck, Why: down + "no replica that could take over answers",
			Remedy: fmt.Sprintf("bring a server back, or give up the node's keys with: proxyctl replace-node %s NEW_ADDR --cold --pool %s", shell.Word(v.Name), shell.Word(v.Pool)),
		}
	}
	d := decision{Kind: stuck, Why: down + "the replicas that answer may lack acknowledged writes", Remedy: "bring the primary back, or " + v.forcing(heir)}
	if v.gone(v.Addr) {
		d.Remedy = "the primary kept nothing on disk, so if you start it the node serves empty; to serve a replica's older values instead, " + v.forcing(heir)
	}
	return d
}

// stuckOn is the decision to wait for a silent replica that may have the latest data.
func (v view) stuckOn(silent string, withPrimary bool) decision {
	if withPrimary {
		return v.waitingFor(silent, "the primary "+v.Addr+" has restarted", v.Addr)
	}
	return v.waitingFor(silent, "the primary "+v.Addr+" is down", v.lastResort())
}

func (v view) stuckOnUnheard(silent string) decision {
	heir := ""
	if v.primary().usable() {
		heir = v.Addr
	}
	return v.waitingFor(silent, "no record says whether "+v.Addr+" is still the primary", heir)
}

// waitingFor explains the wait for a replica. heir, unless empty, could be forced meanwhile.
func (v view) waitingFor(silent, situation, heir string) decision {
	state, remedy := "does not answer", "bring "+silent+" back"
	if r := v.Servers[silent]; r.Answers {
		state, remedy = "is still loading", "wait for "+silent
	} else if r.Error != "" && !r.Ended && !r.InDoubt && r.Verdict != health.Down {
		state, remedy = "refuses the proxy ("+r.Error+")", "let the proxy into "+silent
	}
	if heir != "" {
		remedy += ", or " + v.forcing(heir)
	}
	return decision{Kind: stuck, Why: situation + ", and replica " + silent + ", which may have later data, " + state, Remedy: remedy}
}

func (v view) stuckBetween(one, other string) decision {
	return v.choice(one, other, one+" and "+other+" have restarted from snapshots of the same second, and either may have writes that the other lacks")
}

func (v view) stuckOnFork(restarted, fork string) decision {
	return v.choice(restarted, fork, restarted+" has restarted and may lack recent writes, and "+fork+", which was in sync, "+tampering)
}

// choice is the decision to leave it to an operator which of two servers is the primary.
func (v view) choice(one, other, why string) decision {
	return decision{
		Kind: stuck, Why: why,
		Remedy: fmt.Sprintf("choose one with: proxyctl failover --force %s --to ADDR --pool %s (%s has %s, and %s has %s)",
			shell.Word(v.Name), shell.Word(v.Pool), one, holding(v.Servers[one].Info), other, holding(v.Servers[other].Info)),
	}
}

func (v view) stuckOnPriority(addr string) decision {
	return decision{
		Kind: stuck, Why: "the primary " + v.Addr + " is down or has lost data, and " + addr + ", which has the latest, has replica-priority 0",
		Remedy: fmt.Sprintf("raise its replica-priority, or promote it with: proxyctl failover --force %s --to %s --pool %s", shell.Word(v.Name), shell.Word(addr), shell.Word(v.Pool)),
	}
}

// lastResort returns the replica that --force promotes when it names none, or "".
// It is never one whose keys may be someone else's, nor a fork of a primary that answers.
func (v view) lastResort() string {
	best := ""
	for _, addr := range v.Replicas {
		r := v.Servers[addr]
		_, related := v.age(addr)
		ours := related || r.Follows == v.Addr || v.stamped(addr)
		if !r.usable() || r.Priority == 0 || v.forked(addr) && v.primary().usable() || !ours && (!r.Empty || v.claim(addr) != "") {
			continue
		}
		if best == "" || v.Servers[best].blank() || !r.blank() && v.newer(addr, best) {
			best = addr
		}
	}
	return best
}

// describeUnproved says what a server that is set aside holds.
func (v view) describeUnproved(addr string) string {
	r, held := v.Servers[addr], holding(v.Servers[addr].Info)
	switch claim := v.claim(addr); {
	case claim != "":
		return claim + ", and has " + held
	case v.servedElsewhere(addr):
		return "another proxy is writing to it as its primary, and it has " + held
	case v.data(addr).Strayed():
		return "it has taken writes of its own or expired keys, and has " + held
	case r.Stamp != nil:
		return "it has a copy with writes that the primary may lack: " + held
	}
	return "it has " + held + ", and nothing shows them to be copies of the primary's"
}

// loss says what installing a decision's heir is known or likely to lose, or "".
func (v view) loss(d decision) string {
	heir, data := v.Servers[d.Heir], v.data(d.Heir)
	last, seen := v.primary().Last(v.RunID)
	offset, comparable := data.OffsetIn(last.History)
	witness := v.mostAdvanced(v.current)
	asLastSeen := v.restoredWhole(d.Heir) ||
		seen && comparable && offset+int64(pingBytes) >= last.Offset && (d.Heir == v.Addr || v.wasInSync(d.Heir))
	switch {
	case d.Fork:
		return d.Heir + " took over after it " + tampering + ": it has " + holding(heir.Info) + v.lastHeld()
	case d.Level, v.RunID == "" || v.RunID == unseen, d.Heir == v.Addr && !v.restarted(v.Addr) && heir.Follows == "":
		return ""
	case v.Sync && witness != "" && (d.Current || data.Covers(v.data(witness))):
		return ""
	case asLastSeen && witness == "" && v.restarted(d.Heir) && !heir.Durable:
		return d.Heir + " restarted from its disk, with no running replica in sync to compare it with, so any last writes that it had not saved are lost"
	case asLastSeen, d.Current && !comparable:
		return ""
	case d.Current:
		return fmt.Sprintf("%s took over without the last %s of writes, which async replication had not brought it",
			d.Heir, humanize.Bytes(uint64(last.Offset-offset)))
	case heir.Empty:
		return d.Heir + " became the primary with no keys" + v.lastHeld()
	}
	return d.Heir + " became the primary with data that may lack recent writes: " + holding(heir.Info) + v.lastHeld()
}
