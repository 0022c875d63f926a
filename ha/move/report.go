package move

import (
	"maps"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"ringproxy/router"
)

// swept is what the tries at a sweep have done.
type swept struct {
	// deleted has the number of keys, by address.
	deleted map[string]int64
	// unfinished has the servers on which the last try failed.
	unfinished []string
	// abandoned has the number of clients' keys that stay on each server that has left.
	abandoned map[string]int64
	// inherited means that an earlier leader may have deleted keys too.
	inherited bool
}

// account sets the losses in a pool's record from its meters, and keeps the copyLosses.
func account(pool *router.Pool, more ...router.MoveLoss) {
	record := pool.LastMove
	losses := slices.DeleteFunc(slices.Clone(record.Cost.Losses), func(l router.MoveLoss) bool {
		return l.Cause != router.LostTooBig && l.Cause != router.LostStale
	})
	losses = append(losses, more...)
	for _, loss := range meteredLosses(record, pool) {
		told := func(l router.MoveLoss) bool { return l.Addr == loss.Addr && l.Unknown }
		if !loss.Unknown || !slices.ContainsFunc(more, told) {
			losses = append(losses, loss)
		}
	}
	record.Cost.Losses, record.Accounted = losses, true
	record.Cost.Lost, _ = router.SumLosses(losses)
}

// copyLosses returns the keys that an attempt's copy has left behind.
func copyLosses(dropped, skipped int64) (losses []router.MoveLoss) {
	if dropped > 0 {
		losses = append(losses, router.MoveLoss{Cause: router.LostTooBig, Keys: dropped, What: "--drop-big-keys dropped " + countKeys(dropped)})
	}
	if skipped > 0 {
		what := "stale items were left behind, since their new server would have served them as fresh: up to " + countKeys(skipped)
		losses = append(losses, router.MoveLoss{Cause: router.LostStale, Keys: skipped, What: what})
	}
	return losses
}

// uncountedCold stands for a cold move's losses until its sweep has counted them.
var uncountedCold = router.MoveLoss{Cause: router.LostCold, Unknown: true, What: "the keys that changed server were lost, and are being counted"}

// coldLosses returns what a cold move that has switched left behind.
func coldLosses(pool *router.Pool, s swept) (losses []router.MoveLoss) {
	for _, addr := range union(slices.Collect(maps.Keys(s.deleted)), s.unfinished) {
		loss := router.MoveLoss{Cause: router.LostCold, Addr: addr, Keys: s.deleted[addr], Unknown: slices.Contains(s.unfinished, addr)}
		switch {
		case loss.Unknown && nameAt(&pool.Placement, addr) == "":
			loss.What = "server " + addr + " could not be counted. Its keys were lost; their number is unknown"
		case loss.Unknown:
			loss.What = "server " + addr + " could not be counted. Its keys that changed server were lost; their number is unknown"
		case loss.Keys == 0:
			continue
		default:
			loss.What = "server " + addr + " lost " + countKeys(loss.Keys) + ", which changed server and " + english.PluralWord(int(loss.Keys), "was", "were") + " not copied"
		}
		losses = append(losses, loss)
	}
	if s.inherited {
		losses = append(losses, router.MoveLoss{Cause: router.LostCold, Unknown: true, What: "the leader changed while the lost keys were being counted, so their number is unknown"})
	}
	return losses
}

// warnings has a line for each server that has left with keys on it.
func (s swept) warnings() (warnings []string) {
	for _, addr := range slices.Sorted(maps.Keys(s.abandoned)) {
		warnings = append(warnings, "server "+addr+" has left the pool with strays, which were neither moved nor erased: "+countKeys(s.abandoned[addr]))
	}
	return warnings
}

// failoverLosses returns those of the pool's nodes since its move began.
func failoverLosses(topology *router.Topology, pool *router.Pool) (losses []router.MoveLoss) {
	recorded := topology.NodeLosses(pool.Name)
	for _, node := range pool.Nodes {
		if loss, lost := recorded[node.Name]; lost && loss.At.After(pool.LastMove.Started) {
			losses = append(losses, router.MoveLoss{Cause: router.LostServer, Addr: node.Addr, Unknown: true, What: "node " + node.Name + " lost keys in a failure; their number is unknown"})
		}
	}
	return losses
}

func countKeys(n int64) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(n), "key", "")
}

// logOutcome leaves out a count of lost keys that is not the whole of it.
func (p *procedure) logOutcome(record *router.MoveRecord) {
	var lost any = record.Cost.Lost
	if _, unknown := router.SumLosses(record.Losses()); unknown {
		lost = "unknown"
	}
	if record.Outcome == router.MoveFailed {
		p.log.Error("move failed", "cause", record.Error, "lost", lost)
		return
	}
	p.log.Info("move "+string(record.Outcome), "moved", record.Cost.Moved, "lost", lost,
		"strays_deleted", record.StraysDeleted, "strays_rehomed", record.StraysRehomed, "longest_pause", record.Cost.LongestPause)
}
