package admin

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"ringproxy/ha"
	"ringproxy/ha/owner"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/tools/plan"
	"ringproxy/ring"
	"ringproxy/router"
)

// readChange checks a change against the cluster's format before it is
// forwarded, since a leader of an older release would drop what it does not know.
func (s *Server) readChange(r *http.Request) (api.Change, error) {
	c, err := body[api.Change](r)
	if err == nil && c.Topology != nil && s.Cluster.Table() != nil {
		err = s.Cluster.CheckFormat(router.Topology{Pools: c.Topology.Pools})
	}
	if err == nil && c.Op == api.SetWeight && c.Weight != nil && s.Cluster.Table() != nil {
		changed := router.Placement{Nodes: []router.Node{{Drained: *c.Weight == 0}}}
		err = s.Cluster.CheckFormat(router.Topology{Pools: []router.Pool{{Name: c.Pool, Placement: changed}}})
	}
	if err == nil && c.Op == api.SetDistribution && slices.Contains(ring.KeyedDistributions(), string(c.Distribution)) &&
		(c.Hash == "" || ring.HashFunc(c.Hash) != nil) && s.Cluster.Table() != nil {
		changed := router.Placement{Distribution: c.Distribution, Hash: c.Hash}
		err = s.Cluster.CheckFormat(router.Topology{Pools: []router.Pool{{Name: c.Pool, Placement: changed}}})
	}
	return c, err
}

// ifUnowned runs an estimate, and refuses it if it brings in another cluster's servers.
func (s *Server) ifUnowned(f leaderFunc[api.Change, api.Plan]) leaderFunc[api.Change, api.Plan] {
	return func(ctx context.Context, leader ha.Leader, c api.Change) (api.Plan, error) {
		result, err := f(ctx, leader, c)
		if err == nil {
			_, err = s.vetOwners(ctx, leader, c)
		}
		return result, err
	}
}

// changeOwning is change, which also takes over the servers if that was asked.
func (s *Server) changeOwning(ctx context.Context, leader ha.Leader, c api.Change) (api.Plan, error) {
	evictions := s.countEvictions(ctx, leader.Topology())
	takings, err := s.vetOwners(ctx, leader, c)
	if err != nil {
		return api.Plan{}, err
	}
	result, err := s.change(ctx, leader, c, evictions)
	if err == nil && len(takings) > 0 {
		err = takings.Take(context.WithoutCancel(ctx), leader)
	}
	return result, err
}

func (s *Server) vetOwners(ctx context.Context, leader ha.Leader, c api.Change) (owner.Takings, error) {
	if s.ReadOnly {
		return nil, nil // no change will be made
	}
	p, err := s.makePlan(leader, c)
	if err != nil {
		return nil, err
	}
	running := leader.Topology()
	takings, err := s.Owners.VetChange(ctx, running, gainingServers(running, p), c.TakeOver)
	if err != nil && ctx.Err() == nil {
		err = fmt.Errorf("%w; to replace it, stop it and pass --take-over", err)
	}
	return takings, err
}

// gainingServers returns the pools that a plan adds, and those that it moves as
// they will be. It leaves out their new replicas, whose records go with their keys.
func gainingServers(running router.Topology, p *plan.Plan) (pools []router.Pool) {
	next := &running
	if p.Edit != nil {
		next = p.Edit
	}
	for _, pool := range next.Pools {
		if running.Pool(pool.Name) == nil {
			pools = append(pools, pool)
		}
	}
	for _, m := range p.Moves {
		if pool := next.Pool(m.Pool); pool != nil && !m.Running {
			moved := *pool
			moved.Placement = m.To.Clone()
			for i := range moved.Nodes {
				moved.Nodes[i].Replicas = nil
			}
			pools = append(pools, moved)
		}
	}
	return pools
}
