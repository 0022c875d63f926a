package failover

// Pools may share a node's servers, each in its own database. A server has one role for
// all of them, so a change of primary must be right for every one.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"ringproxy/ha/internal/health"
	"ringproxy/router"
)

// sharers returns the nodes with replicas that list a server, in every pool but one.
func sharers(t *router.Topology, but, addr string) (nodes []nodeVersion) {
	for i := range t.Pools {
		pool := &t.Pools[i]
		if pool.Name == but || pool.Protocol != router.Redis {
			continue
		}
		for j := range pool.Nodes {
			if n := &pool.Nodes[j]; len(n.Replicas) > 0 && (n.Addr == addr || slices.Contains(n.Replicas, addr)) {
				nodes = append(nodes, nodeVersion{t, pool, n})
			}
		}
	}
	return nodes
}

// keepersOf returns the keeper of each node.
func (s *supervisor) keepersOf(nodes []nodeVersion) (keepers []*keeper) {
	for _, n := range nodes {
		keepers = append(keepers, s.keeper(n.pool.Name, n.node.Name, false))
	}
	return keepers
}

// takeTurns takes the turn of each keeper, in an order that all callers share.
func takeTurns(keepers []*keeper) (giveBack func()) {
	keepers = slices.SortedFunc(slices.Values(keepers), func(a, b *keeper) int {
		return cmp.Or(cmp.Compare(a.pool, b.pool), cmp.Compare(a.node, b.node))
	})
	for _, k := range keepers {
		k.turn.Lock()
	}
	return func() {
		for _, k := range keepers {
			k.turn.Unlock()
		}
	}
}

// unopposed returns those of the servers that the other pools on them can do without too,
// and an error for each of the rest. Overwriting one erases every pool's database.
func (k *keeper) unopposed(ctx context.Context, proved []finding) (agreed []finding, errs error) {
	topology := k.leader.Topology()
	for _, f := range proved {
		others := sharers(&topology, k.pool, f.Addr)
		if i := slices.IndexFunc(others, func(other nodeVersion) bool { return k.neededBy(ctx, other, f.Addr) }); i >= 0 {
			errs = errors.Join(errs, fmt.Errorf("%s is not made a replica, since it may have the only copy of writes to pool %q", f.Addr, others[i].pool.Name))
		} else {
			agreed = append(agreed, f)
		}
	}
	return agreed, errs
}

// neededBy reports whether a server is the primary in another pool, or may have data that the one there lacks.
func (k *keeper) neededBy(ctx context.Context, other nodeVersion, addr string) bool {
	v := newView(other.topology, other.pool, other.node, other.record())
	switch {
	case addr == v.Addr:
		return true
	case k.monitor.State(k.pool, addr).Empty:
		return false
	case !v.Stamping: // until then, a pool's evidence is its keeper's alone
		return false
	}
	for _, listed := range []string{addr, v.Addr} {
		k.monitor.Probe(ctx, v.Pool, listed)
		v.Servers[listed] = server{State: k.monitor.State(v.Pool, listed)}
	}
	return !v.Servers[addr].Answers || v.worthless(addr) == ""
}

// followHeir gives a held node the primary that another pool has just promoted, level with the last.
func (k *keeper) followHeir(ctx context.Context, heir string) error {
	s, v, err := k.look(ctx)
	if err != nil || v.Addr == heir {
		return err
	}
	if !slices.Contains(health.Servers(s.node), heir) {
		return errChanged
	}
	return k.promote(ctx, s, v, decision{Kind: install, Heir: heir, Current: true, Level: true, Why: "an operator asked, in a pool on the same servers"})
}

// forceOthers makes a server the primary in every other pool that lists it. They
// would not follow by themselves, since it may lack their writes too.
func (s *supervisor) forceOthers(ctx context.Context, pool, primary string) (errs error) {
	for _, k := range s.keepersOf(sharers(new(s.leader.Topology()), pool, primary)) {
		if _, err := k.switchOver(ctx, Request{Pool: k.pool, Node: k.node, To: primary, Force: true}, nil); err != nil {
			errs = errors.Join(errs, fmt.Errorf("%s is the primary in pool %q, but not yet in pool %q, which shares it; repeat the command: %w", primary, pool, k.pool, err))
		}
	}
	return errs
}
