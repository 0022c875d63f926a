package failover

// Pools may share a node's servers, each in its own database. A server has one role for
// all of them, so a change of primary must be right for every one.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"ringproxy/ha/health"
	"ringproxy/router"
)

// sharers returns the nodes with replicas that list a server, in every pool but one.
func sharers(t *router.Topology, but, addr string) (nodes []snapshot) {
	for i := range t.Pools {
		pool := &t.Pools[i]
		if pool.Name == but || pool.Protocol != router.Redis {
			continue
		}
		for j := range pool.Nodes {
			if n := &pool.Nodes[j]; len(n.Replicas) > 0 && (n.Addr == addr || slices.Contains(n.Replicas, addr)) {
				nodes = append(nodes, snapshot{t, pool, n})
			}
		}
	}
	return nodes
}

// keepersOf returns the keeper of each node.
func (s *supervisor) keepersOf(nodes []snapshot) (keepers []*keeper) {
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
