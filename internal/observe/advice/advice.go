// Package advice finds what an operator could do for a pool that works, to make it work
// better. It does no I/O, and every command that it gives is safe to paste into a shell,
// whatever keys the clients use.
package advice

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/shell"
	"ringproxy/proxy/stats"
	"ringproxy/ring"
	"ringproxy/router"
)

const (
	// Busy is how many requests a second, over all proxies, make their prefixes worth gathering.
	Busy = 10
	// A pool gets at most mostGatherings commands, of at most mostPrefixes prefixes each.
	mostGatherings = 5
	mostPrefixes   = 16
)

// Atomic gives the steps to `cross_node_multi: atomic`, for a pool of t that splits requests
// only because it is older than that setting. It waits until the cluster can take them.
func Atomic(t *router.Topology, pool *router.Pool) []api.Advice {
	if pool.CrossNode() != router.CrossNodeInherited || len(router.Undrained(pool.Nodes)) < 2 || t.Format < router.FormatStamps {
		return nil
	}
	strays := command(t, pool, "strays")
	return []api.Advice{{
		Kind: api.InheritedSplit, Pool: pool.Name, Command: strays,
		Advice: fmt.Sprintf("pool %s still splits transactions and scripts across nodes, as it did before the upgrade", pool.Name),
		Steps: []string{
			"its scripts may have left keys on the wrong server; list them, to rehome or delete them, with: " + strays,
			`set "cross_node_multi: atomic" in the output of proxyctl export, or "split" to stay as you are, and run: proxyctl apply FILE`,
		},
	}}
}

// Gather names the prefixes whose requests take locks at least that often a second, busiest
// first, with the command that would spare them. crossings may come from several proxies.
func Gather(t *router.Topology, pool *router.Pool, crossings []stats.Crossing, least float64) (advice []api.Advice) {
	if !pool.AtomicCrossNode || len(router.Undrained(pool.Nodes)) < 2 || pool.Distribution == ring.Random {
		return nil
	}
	placement := &pool.Placement
	if pool.Move != nil {
		placement = &pool.Move.To // which may be gathering them already
	}
	sets := slices.DeleteFunc(sum(placement, crossings), func(c stats.Crossing) bool { return c.PerSecond < least })
	sets = joinOverlapping(sets)
	for _, set := range sets[:min(len(sets), mostGatherings)] {
		together := command(t, pool, "together", set.Prefixes...)
		advice = append(advice, api.Advice{
			Kind: api.BusyPrefix, Pool: pool.Name, Prefixes: set.Prefixes, PerSecond: set.PerSecond, Command: together,
			Advice: fmt.Sprintf("pool %s: about %.0f requests a second take locks for keys that start with %s",
				pool.Name, set.PerSecond, strings.Trim(fmt.Sprintf("%q", set.Prefixes), "[]")),
			Steps: []string{"if one node can hold and serve all such keys, they would be faster there; run: " + together},
		})
	}
	return advice
}

// sum adds up the crossings that one rule would spare, and leaves out those that have it.
func sum(p *router.Placement, crossings []stats.Crossing) (sets []stats.Crossing) {
	at := map[string]int{}
	for _, c := range crossings {
		prefixes := needed(p, c.Prefixes)
		if len(prefixes) == 0 {
			continue
		}
		name := strings.Join(prefixes, "\x00")
		if _, seen := at[name]; !seen {
			at[name], sets = len(sets), append(sets, stats.Crossing{Prefixes: prefixes})
		}
		sets[at[name]].PerSecond += c.PerSecond
	}
	return sets
}

// needed returns the fewest of the prefixes that gather them all, sorted, or none if rules do so already.
func needed(p *router.Placement, prefixes []string) (fewest []string) {
	var families, unruled []string
	for _, prefix := range slices.Sorted(slices.Values(prefixes)) {
		rule, ruled := p.TogetherRule([]byte(prefix))
		switch {
		case ruled && !slices.Contains(families, p.Anchor(rule)):
			families, fewest = append(families, p.Anchor(rule)), append(fewest, prefix)
		case !ruled && !slices.ContainsFunc(unruled, func(shorter string) bool { return strings.HasPrefix(prefix, shorter) }):
			unruled, fewest = append(unruled, prefix), append(fewest, prefix)
		}
	}
	if len(unruled) == 0 && len(families) < 2 {
		return nil
	}
	return fewest
}

// joinOverlapping makes one set of those that share a prefix, since their rules would make one
// family. It returns the busiest first.
func joinOverlapping(sets []stats.Crossing) (joined []stats.Crossing) {
	busiestFirst := func(a, b stats.Crossing) int {
		return cmp.Or(cmp.Compare(b.PerSecond, a.PerSecond), slices.Compare(a.Prefixes, b.Prefixes))
	}
	slices.SortFunc(sets, busiestFirst)
	for _, set := range sets {
		var rest []stats.Crossing
		for _, other := range joined {
			union := slices.Compact(slices.Sorted(slices.Values(slices.Concat(set.Prefixes, other.Prefixes))))
			if len(union) < len(set.Prefixes)+len(other.Prefixes) && len(union) <= mostPrefixes {
				set = stats.Crossing{Prefixes: union, PerSecond: set.PerSecond + other.PerSecond}
			} else {
				rest = append(rest, other)
			}
		}
		joined = append(rest, set)
	}
	slices.SortFunc(joined, busiestFirst)
	return joined
}

// command returns a line of proxyctl for a pool of t.
func command(t *router.Topology, pool *router.Pool, name string, args ...string) string {
	var flags []string
	if len(t.Pools) > 1 {
		flags = []string{"--pool", pool.Name}
	}
	if slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-") }) {
		return shell.Line(slices.Concat([]string{"proxyctl", name}, flags, []string{"--"}, args)...)
	}
	return shell.Line(slices.Concat([]string{"proxyctl", name}, args, flags)...)
}
