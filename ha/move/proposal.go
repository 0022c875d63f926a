package move

import (
	"context"
	"errors"
	"fmt"
	"slices"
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
	// quickKeys is as in Mover.
	quickKeys int64
	// These are from vet.
	meters  map[string]router.Meter
	remarks []string
}

// propose makes the checks that need no server.
func (m *Mover) propose(topology router.Topology, request Request) (*proposal, error) {
	p := &proposal{Request: request, topology: topology, pool: topology.Pool(request.Pool), quickKeys: m.quickKeys}
	if err := p.admit(&topology); err != nil {
		return nil, err
	}
	if p.Databases != nil {
		p.pool.Databases = *p.Databases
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
	case options.Cold && options.Strays == router.RehomeStrays:
		return nil, refuse("--cold copies nothing, so it cannot rehome strays; run proxyctl strays --rehome first")
	case options.Cold && options.AllowEviction:
		return nil, refuse("--cold copies nothing, so --allow-eviction would do nothing; leave one of them out")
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
		Number: nextNumber(pool), Options: p.Options, Changes: firstChanges(p.Changes), Kept: keptNodes(&pool.Placement, &p.To),
		Started: now, Warnings: append(p.warnings(), p.remarks...), Unswept: owedSweeps(topology, pool), Meters: p.meters,
	}
	for _, consent := range p.Strays {
		pool.LastMove.Agreed = append(pool.LastMove.Agreed, router.AgreedStrays{Addr: consent.Addr, Identity: consent.Identity, Keys: consent.Keys})
	}
	pool.Epoch++
	pool.Move = &router.Move{ID: pool.Epoch, To: p.To.Clone(), Participants: participants}
	return topology.ForgetLeavers(pool.Name)
}

// firstChanges keeps the record small, since every commit carries it.
func firstChanges(changes []string) []string {
	const most = 5
	if len(changes) <= most {
		return changes
	}
	return append(slices.Clone(changes[:most-1]), fmt.Sprintf("and %d more", len(changes)-most+1))
}

func (p *proposal) warnings() (warnings []string) {
	if p.Options.Strays == router.RehomeStrays {
		warnings = append(warnings, "a stray may be an old value, so rehoming can bring back a key that a client has deleted")
	}
	if p.pool.LastMove == nil && !p.Options.StraysOnly {
		warnings = append(warnings, "any proxy or client that uses these nodes from outside this cluster is not told of the move, and will go on using the old owners")
	}
	if timeout := p.pool.WaitLimit(); p.Options.MaxPause >= timeout {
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
	} else if err == nil {
		err = p.prepare(f)
	}
	if err != nil && ctx.Err() == nil && !errors.Is(err, ErrRefused) {
		return refusal{err}
	}
	return err
}

// prepare takes the first readings, before the move has asked anything large of a server.
func (p *proposal) prepare(f *fleet) error {
	fc, err := f.newForecast(f.involved())
	if err != nil {
		return err
	}
	p.meters, p.remarks = f.startMeters(p.Evictions), f.oneWayWarning()
	return p.vetQuickly(f, fc)
}

// vetJoiners fails unless each new server is free to use. The markers on the
// others take a full listing to find, so the move looks for those as it runs.
func (p *proposal) vetJoiners(f *fleet) error {
	if err := f.walkReserved(f.joiners(), f.vetMarkers).finish(); err != nil || p.Options.Flush {
		return err
	}
	return onEach(f.joiners(), func(addr string) error {
		databases, keys, err := f.countIn(f.servers[addr], f.pool.MayUse)
		if err != nil {
			return err
		}
		w := f.walk(nil, func(_ keyspace.Server, batch keyspace.Batch) error {
			if len(batch.Keys) == 0 {
				return nil
			}
			return refuse("server %s is not empty (%d keys); pass --flush to delete them", addr, keys)
		})
		w.legs, w.counted = []*leg{{server: f.servers[addr], databases: databases}}, true
		return w.finish()
	})
}
