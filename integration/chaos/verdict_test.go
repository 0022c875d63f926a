package chaos_test

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"ringproxy/integration/testbed"
)

// verdict judges an episode by what was done to each node.
type verdict struct {
	*episode
	// before is the status at the start.
	before  testbed.Status
	stories map[*node]story
	exposed []*node
	// leaderless is for how long the cluster may have had no leader.
	leaderless time.Duration
}

// election is more than the proxies need to find a leader once a fault has ended.
const election = 2 * time.Second

// newVerdict must be called after the faults, and before the cluster's status is read again.
func (e *episode) newVerdict() *verdict {
	v := &verdict{episode: e, before: e.status, stories: map[*node]story{}, exposed: e.exposedNodes()}
	for _, p := range e.pools() {
		for _, n := range e.nodesOf(p) {
			v.stories[n] = e.storyOf(n)
		}
	}
	for _, f := range e.faults {
		if f.onProxies {
			v.leaderless += f.length + election
		}
	}
	if len(v.exposed) > 0 {
		e.seen.exposures++
		e.note("the last current copy of %s may have been destroyed", join(v.exposed))
	}
	return v
}

// homes returns a key's node, or both if it may have moved.
func (v *verdict) homes(p *pool, key string) []*node {
	without, with := p.home(p.without, key), p.home(p.with, key)
	if _, used := v.stories[p.spare()]; !used || with == without {
		return []*node{without}
	} else if p != v.moving {
		return []*node{with}
	}
	return []*node{without, with}
}

func (v *verdict) isExposed(n *node) bool { return slices.Contains(v.exposed, n) }

// excusesOldValues reports whether a key may have gone back to an earlier value.
func (v *verdict) excusesOldValues(p *pool, key string) bool {
	return slices.ContainsFunc(v.homes(p, key), func(n *node) bool { return v.isExposed(n) || p.async && v.stories[n].tails(v.leaderless) != nil })
}

func (v *verdict) judge(outcomes map[*pool]*outcome, setAside []*server) {
	for _, s := range setAside {
		if !v.isExposed(s.node) {
			v.fail("%v was set aside without cause: its node always had a current copy", s)
		}
	}
	for _, p := range v.replicated {
		// A read may show a write that is then never acknowledged, so the history need not be linearizable.
		if report := v.seen.add(outcomes[p].traffic.Stop()); report.LostWrites > 0 {
			v.seen.lostWrites += report.LostWrites
			v.fail("pool %s: reads missed %d acknowledged writes, such as those of %s", p.name, report.LostWrites, report.FirstLoss)
		}
		v.judgeLedger(p, outcomes[p], setAside)
	}
	v.judgeRestarts()
}

// fate is why an acknowledged write is no longer served.
type fate int

const (
	// tail: it was among the last before a failover under async.
	tail fate = iota
	// destroyed: so were the servers that had to hold it, or it is on one that was set aside.
	destroyed
	// lost: its node always had a current copy.
	lost
	// overwritten: a server that was not destroyed held it, and now none does.
	overwritten
)

func (v *verdict) fateOf(p *pool, e entry, setAside bool) fate {
	homes := v.homes(p, e.key)
	for _, n := range homes {
		tails := v.stories[n].tails(v.leaderless)
		inTail := slices.ContainsFunc(tails, func(span [2]time.Time) bool { return e.acknowledged.After(span[0]) && e.sent.Before(span[1]) })
		if p.async && v.stories[n].mayHide(e.acknowledged) {
			return tail // under async, a primary's AOF wins a tie with its replica
		}
		// A move writes the key again, perhaps to a primary whose replica is lagging.
		if p.async && (inTail && !e.resting || len(homes) > 1 && tails != nil && len(v.stories[n].hits) > 1) {
			return tail
		}
	}
	switch {
	case !slices.ContainsFunc(homes, v.isExposed):
		return lost
	case setAside || len(homes) > 1 || v.stories[homes[0]].mayHaveDestroyed(e.sent, e.acknowledged):
		return destroyed
	}
	return overwritten
}

func (v *verdict) judgeLedger(p *pool, o *outcome, setAside []*server) {
	type group struct {
		fate  fate
		homes string
	}
	groups := map[group][]entry{}
	for _, e := range o.ledger.finish() {
		g := group{v.fateOf(p, e, o.setAside[e.key]), join(v.homes(p, e.key))}
		groups[g] = append(groups[g], e)
	}
	for g, entries := range groups {
		first, last := entries[0], entries[len(entries)-1]
		writes := fmt.Sprintf("%d writes to %s, such as %s, acknowledged from %s to %s",
			len(entries), g.homes, first.key, first.acknowledged.Format(clock), last.acknowledged.Format(clock))
		switch g.fate {
		case tail:
			v.seen.tailWrites += len(entries)
			v.note("a failover cost %s", writes)
		case destroyed:
			v.seen.destroyedWrites += len(entries)
			v.note("the faults cost %s", writes)
			homes := v.homes(p, first.key)
			named := func(n *node) bool {
				return v.newlyLost(n) || slices.ContainsFunc(setAside, func(s *server) bool { return s.node == n }) ||
					v.stories[n].mayHide(first.acknowledged) && v.stories[n].mayHide(last.acknowledged)
			}
			if !slices.ContainsFunc(homes, named) {
				v.failUnreported(g.homes)
			}
		case lost:
			v.seen.lostWrites += len(entries)
			v.fail("lost, although a current copy was left: %s", writes)
		case overwritten:
			v.seen.lostWrites += len(entries)
			v.fail("neither served nor set aside, although a server that had them was not destroyed: %s", writes)
		}
	}
}

// judgeRestarts wants status to name each server without replicas that came back
// empty, if the proxies were there to see it.
func (v *verdict) judgeRestarts() {
	for _, p := range without(v.rehashing, v.moving) {
		for _, n := range p.nodes {
			if v.leaderless == 0 && slices.ContainsFunc(v.stories[n].hits, func(h hit) bool { return h.destroys }) && !v.newlyLost(n) {
				v.failUnreported(n.String())
			}
		}
	}
}

// newlyLost reports whether status has a loss on the node that it did not have before the episode.
func (v *verdict) newlyLost(n *node) bool {
	return slices.ContainsFunc(without(v.status.ProblemsOf("keys-lost"), v.before.Problems...), func(p testbed.Problem) bool {
		rest, inPool := strings.CutPrefix(p.Problem, "pool "+n.pool.name)
		return inPool && (strings.Contains(rest, "node "+n.name+" ") || strings.Contains(rest, "node "+n.name+":"))
	})
}

func (v *verdict) failUnreported(nodes string) {
	v.fail("status did not tell that %s lost keys when the cluster was whole again; it listed: %v", nodes, v.status.Problems)
}
