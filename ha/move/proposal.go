package move

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"ringproxy/internal/keyspace"
	"ringproxy/ring"
	"ringproxy/router"
)

// LongestPause bounds MaxPause.
const LongestPause = time.Minute

// proposal is a request, and the topology that it is checked against.
type proposal struct {
	Request
	topology router.Topology
	pool     *router.Pool // in topology
}

// propose makes the checks that need no server.
func propose(topology router.Topology, request Request) (*proposal, error) {
	p := &proposal{Request: request, topology: topology, pool: topology.Pool(request.Pool)}
	if err := p.admit(&topology); err != nil {
		return nil, err
	}
	p.To = p.To.Clone()
	for i := range p.To.Nodes {
		node := &p.To.Nodes[i]
		node.InSync, node.Ejected, node.Held = nil, false, false
		if j := slices.IndexFunc(p.To.Nodes[:i], func(n router.Node) bool { return n.Addr == node.Addr }); j >= 0 {
			return nil, refuse("nodes %q and %q have the same address, %s", p.To.Nodes[j].Name, node.Name, node.Addr)
		}
	}
	switch options := p.Options; {
	case p.pool.OwnsNodes() != nil:
		return nil, refuse("%v", p.pool.OwnsNodes())
	case p.pool.Distribution == ring.Random || p.To.Distribution == ring.Random:
		return nil, refuse("keys have no owner under distribution random, so they cannot be moved")
	case options.MaxPause < 0 || options.MaxPause > LongestPause:
		return nil, refuse("--max-pause must be between 0 and %v", LongestPause)
	case options.Rate < 0:
		return nil, refuse("--rate cannot be negative")
	}
	if err := movable(p.pool, &p.To, p.Options); err != nil {
		return nil, refusal{err}
	}
	return p, nil
}

// admit fails if a topology has no room for the move.
func (p *proposal) admit(topology *router.Topology) error {
	switch pool := topology.Pool(p.Pool); {
	case pool == nil:
		return refuse("there is no pool %q", p.Pool)
	case pool.LastMove.Running():
		return fmt.Errorf("pool %q: %w; wait for it, or run proxyctl abort", p.Pool, ErrBusy)
	case p.Version != 0 && p.Version != topology.Version,
		!slices.EqualFunc(pool.Nodes, p.pool.Nodes, sameServer),
		nextNumber(pool) != nextNumber(p.pool):
		return ErrStale
	}
	return nil
}

func nextNumber(pool *router.Pool) uint64 {
	if pool.LastMove == nil {
		return 1
	}
	return pool.LastMove.Number + 1
}

// begin puts the move in a topology.
func (p *proposal) begin(topology *router.Topology, participants []string, now time.Time) error {
	if err := p.admit(topology); err != nil {
		return err
	}
	pool := topology.Pool(p.Pool)
	pool.LastMove = &router.MoveRecord{
		Number: nextNumber(pool), Options: p.Options, Kept: keptNodes(&pool.Placement, &p.To),
		Started: now, Warnings: p.warnings(), Unswept: owedSweeps(topology, pool),
	}
	for _, consent := range p.Strays {
		pool.LastMove.Agreed = append(pool.LastMove.Agreed, router.AgreedStrays{Addr: consent.Addr, Identity: consent.Identity, Keys: consent.Keys})
	}
	pool.Epoch++
	pool.Move = &router.Move{ID: pool.Epoch, To: p.To.Clone(), Participants: participants}
	return topology.ForgetLeavers(pool.Name)
}

func (p *proposal) warnings() (warnings []string) {
	if p.pool.LastMove == nil {
		warnings = append(warnings, "any proxy or client that uses these nodes from outside this cluster is not told of the move, and will go on using the old owners")
	}
	if timeout := p.pool.Patience(); p.Options.MaxPause >= timeout {
		warnings = append(warnings, fmt.Sprintf("--max-pause is not below the pool's timeout of %v, so held requests may fail", timeout))
	}
	return warnings
}

// vet makes the checks that need the servers, and fills in a plan if given one.
func (p *proposal) vet(ctx context.Context, plan *Plan) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	f, err := newFleet(ctx, job{topology: p.topology, pool: p.pool}, p.To, p.Options, new(progress))
	if err == nil {
		err = f.muster()
	}
	if err == nil {
		err = p.vetJoiners(f)
	}
	if err == nil && plan != nil {
		err = p.count(f, plan)
	}
	if err != nil && ctx.Err() == nil && !errors.Is(err, ErrRefused) {
		return refusal{err}
	}
	return err
}

// vetJoiners fails unless each new server is free to use. The markers on the
// others take a full listing to find, so the move looks for those as it runs.
func (p *proposal) vetJoiners(f *fleet) error {
	joiners := slices.DeleteFunc(slices.Clone(f.receivers), func(addr string) bool { return !f.joining(addr) })
	if err := f.walkReserved(joiners, f.vetMarkers).finish(); err != nil || p.Options.Flush {
		return err
	}
	return f.walk(joiners, func(server keyspace.Server, batch keyspace.Batch) error {
		if len(batch.Keys) == 0 {
			return nil
		}
		_, keys, err := f.census(server)
		if err != nil {
			return err
		}
		return refuse("server %s is not empty (%d keys); pass --flush to delete them", server.Addr(), keys)
	}).finish()
}

func (p *proposal) count(f *fleet, plan *Plan) error {
	index := map[string]int{}
	for _, node := range slices.Concat(p.pool.Nodes, p.To.Nodes) {
		if _, listed := index[node.Addr]; !listed {
			index[node.Addr] = len(plan.Servers)
			plan.Servers = append(plan.Servers, ServerPlan{Node: node.Name, Addr: node.Addr, Unreachable: f.servers[node.Addr] == nil})
		}
	}
	scouting, err := f.scout()
	if err == nil {
		err = scouting.finish()
	}
	if err != nil {
		return err
	}
	plan.Warnings = append(p.warnings(), f.ceded...)
	strays, err := newStrayFinder(f, owedSweeps(&p.topology, p.pool), false)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	err = f.walk(f.reached(addrs(&p.pool.Placement)), func(server keyspace.Server, batch keyspace.Batch) error {
		if addr := server.Addr(); slices.Contains(f.receivers, addr) {
			strays.count(addr, batch.Database, strays.sort(addr, batch)[unexplained])
		}
		mu.Lock()
		defer mu.Unlock()
		giver := &plan.Servers[index[server.Addr()]]
		giver.Keys += int64(len(batch.Keys))
		plan.Keys += int64(len(batch.Keys))
		for to, keys := range f.byDestination(giver.Addr, batch) {
			giver.Gives += int64(len(keys))
			plan.Servers[index[to]].Receives += int64(len(keys))
			plan.Moving += int64(len(keys))
		}
		if !f.concerns(giver.Addr) {
			return nil
		}
		return f.vetMarkers(server, batch)
	}).finish()
	plan.Strays = strays.all()
	return err
}
