package lock

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"ringproxy/internal/txn"
)

// stuckAfter is how long a request, or its recovery, may take before it is reported.
const stuckAfter = 2 * time.Second

// Trouble is something about a pool's locks that an operator should know.
type Trouble struct {
	Pool, Problem, Remedy string
	// Past marks a loss that is over, and is listed so that it is noticed.
	Past bool
}

// Troubles returns nothing unless this proxy leads.
func (s *Service) Troubles() (all []Trouble) {
	l := s.leading.Load()
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, pool := range slices.Sorted(maps.Keys(l.orders)) {
		if s.routes(pool) != nil {
			all = append(all, l.orders[pool].troubles()...)
		}
	}
	return all
}

func (o *order) troubles() (all []Trouble) {
	add := func(remedy, format string, args ...any) {
		all = append(all, Trouble{Pool: o.pool, Problem: fmt.Sprintf(format, args...), Remedy: remedy})
	}
	if o.refusal != nil {
		add("do as it says; the next such request then clears this", "requests that span nodes are refused: %v", o.refusal)
	}
	if c := o.longestHolder(); c != nil && time.Since(c.since) > stuckAfter {
		what := "its keys"
		if c.held.All {
			what = "every key"
		}
		add("it waits for a slow node, or is a long script, which ends within 30 s; if this recurs, shorten the script or gather its keys with proxyctl together",
			"a request through proxy %s has kept %s locked for %v", c.owner.member, what, time.Since(c.since).Truncate(time.Second))
	}
	stuck, why := 0, ""
	for _, id := range slices.Sorted(maps.Keys(o.orphans)) {
		if orphan := o.orphans[id]; orphan.claim != nil && time.Since(orphan.since) > stuckAfter {
			if stuck++; orphan.failure != nil && (orphan.Verdict != txn.Wait || orphan.Missing == nil) {
				why = orphan.failure.Error()
			} else if orphan.Missing != nil {
				why = "the leader cannot read node " + strings.Join(orphan.Missing, ", ")
			}
		}
	}
	const remedy = "bring the node back, or give it the room or the rights that it lacks; if it is gone for good, proxyctl remove-node --cold gives up its share"
	if stuck > 0 {
		add(remedy, "requests that span nodes are unfinished (%d), and their keys are locked: %s", stuck, why)
	}
	if o.unread != nil && o.fence != "" && time.Since(o.unreadSince) > stuckAfter {
		add(remedy, "the keys of node %s are not served until the leader has checked it for unfinished requests", strings.Join(o.unread, ", "))
	}
	var nodes []string
	given := 0
	for _, loss := range o.leader.losses.recent() {
		if loss.Pool == o.pool {
			given, nodes = given+1, append(nodes, loss.Nodes...)
		}
	}
	if slices.Sort(nodes); given > 0 {
		add("check what the application keeps in step across keys; this notice goes after 5 minutes",
			"requests that span nodes may have taken effect in part (%d or more), since node %s left the pool meanwhile, or lost its journal to a restart or to eviction",
			given, strings.Join(slices.Compact(nodes), ", "))
		all[len(all)-1].Past = true
	}
	return all
}

// longestHolder returns the claim that a proxy has had for longest, or nil.
func (o *order) longestHolder() (longest *claim) {
	for _, c := range o.claims {
		if c.owner != nil && c.holds && (longest == nil || c.since.Before(longest.since)) {
			longest = c
		}
	}
	return longest
}
