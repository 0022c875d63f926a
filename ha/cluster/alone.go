package cluster

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"ringproxy/ha"
	"ringproxy/router"
)

// alone is the Leader of a proxy that has no peers. It needs no lease.
type alone struct {
	*Cluster
	turn chan struct{} // holds a token during a commit
}

func (c *Cluster) startAlone(ctx context.Context) error {
	first, err := c.awaitFirstState(ctx)
	if err != nil {
		return err
	}
	if err := c.local.adopt(first); err != nil {
		return err
	}
	a := &alone{c, make(chan struct{}, 1)}
	if err := a.save(first); err != nil {
		return err
	}
	c.lead(c.ctx, a)
	return nil
}

func (a *alone) save(s *state) error {
	if a.dir == nil || a.dir.read().State == s {
		return nil
	}
	return a.dir.update(func(r *record) { r.ID, r.State = a.id, s })
}

// Commit stores before it serves, so that a crash cannot bring back owners
// that clients have already left.
func (a *alone) Commit(ctx context.Context, change func(*router.Topology) error) (router.Topology, error) {
	done, err := takeTurn(ctx, a.ctx, a.turn)
	if err != nil {
		return router.Topology{}, err
	}
	defer done()
	old := a.local.now().known
	next, err := old.changed(change)
	if err != nil {
		return router.Topology{}, err
	}
	next.Former = nil // there is nobody to fence
	table, err := a.local.compile(next)
	if err != nil {
		return router.Topology{}, err
	}
	if err := a.save(next); err != nil {
		return router.Topology{}, err
	}
	if err := a.config.Proxy.Apply(table); err != nil {
		return router.Topology{}, errors.Join(err, a.save(old))
	}
	a.local.publish(&servedState{known: next, table: table})
	return next.Topology.Clone(), nil
}

func (a *alone) Settle(ctx context.Context, pool string) ([]string, error) {
	ctx, cancel := within(ctx, a.ctx)
	defer cancel()
	var err error
	if a.Table().Pool(pool) != nil {
		err = a.config.Proxy.Drain(ctx, pool)
	}
	if a.ctx.Err() != nil {
		return nil, ErrNotLeader
	} else if err != nil {
		return nil, fmt.Errorf("drain pool %q: %w: %w", pool, ha.ErrInFlight, err)
	}
	return a.Participants(), nil
}

func (a *alone) Participants() []string { return []string{a.participant} }

func (a *alone) Call(ctx context.Context, participant, method string, request, response any) error {
	if a.ctx.Err() != nil {
		return ErrNotLeader
	}
	ctx, cancel := within(ctx, a.ctx)
	defer cancel()
	return a.callHere(ctx, participant, method, request, response)
}

// Replace serves a file's topology in place of the current one, for a proxy
// with no data directory. No key is copied or deleted. A node whose servers
// are the same keeps its primary, and stays ejected if it was.
func (c *Cluster) Replace(ctx context.Context, file router.Topology) error {
	leading := c.leadership.Load()
	if c.dir != nil || leading == nil {
		return errors.New("only a running proxy without a data directory takes its topology from the file")
	}
	_, err := leading.Commit(ctx, func(t *router.Topology) error {
		next := file.Clone()
		next.Records = t.Records
		for i := range t.Pools {
			old := &t.Pools[i]
			if old.Move != nil {
				return fmt.Errorf("keys are moving in pool %q; wait for that to end, or abort it", old.Name)
			}
			if pool := next.Pool(old.Name); pool != nil {
				carryOver(old, pool)
			}
		}
		*t = next
		return nil
	})
	return err
}

// carryOver gives a pool from a file what has happened to it since the start.
func carryOver(old, pool *router.Pool) {
	for i := range pool.Nodes {
		node := &pool.Nodes[i]
		if was := old.Node(node.Name); was != nil && slices.Equal(sortedServers(was), sortedServers(node)) {
			weight, drained := node.Weight, node.Drained
			*node = *was
			node.Weight, node.Drained = weight, drained
			node.Ejected = was.Ejected && !drained // nothing stands in for a node with no keys
		}
	}
	pool.Epoch, pool.LastMove = old.Epoch, old.LastMove
	if !reflect.DeepEqual(old.Placement, pool.Placement) {
		pool.Epoch++
	}
}

func sortedServers(node *router.Node) []string {
	return slices.Sorted(slices.Values(append([]string{node.Addr}, node.Replicas...)))
}
