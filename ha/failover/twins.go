package failover

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"ringproxy/ha/internal/health"
	"ringproxy/internal/backend"
	"ringproxy/router"
)

// Primaries are asked who they are twinAskers at a time, for twinWait each.
const (
	twinAskers = 64
	twinWait   = 500 * time.Millisecond
)

// census says who the primaries of one version of the topology are.
type census struct {
	began     time.Time
	version   uint64
	primaries []*identity
}

// twinError fails if a listed replica is another of the node's servers under
// another address or, by the last census, some other node's primary. Such a twin
// is left alone, since attaching it would erase that node's keys.
func (k *keeper) twinError(s nodeVersion, v view, addr string) error {
	r := v.Servers[addr].State
	if r.Answers && r.RunID == "" {
		return fmt.Errorf("replica %s gives no run_id, so it may be a proxy and not a server", addr)
	}
	for _, other := range append([]string{v.Addr}, v.Replicas[:slices.Index(v.Replicas, addr)]...) {
		if r.Answers && v.Servers[other].RunID == r.RunID {
			return fmt.Errorf("replica %s is the same server as %s", addr, other)
		}
	}
	if !loose(r) || s.topology.Version > k.census.version {
		return nil
	}
	for _, p := range k.census.primaries {
		if p.runID == r.RunID && p.node.Addr != addr {
			return fmt.Errorf("replica %s is the same server as %s, the primary of node %q in pool %q", addr, p.node.Addr, p.node.Name, p.pool.Name)
		}
	}
	return nil
}

func loose(r health.State) bool { return r.Answers && r.Follows == "" }

// viewWithoutTwins takes a new census if a replica might be a twin.
func (k *keeper) viewWithoutTwins(ctx context.Context, s nodeVersion) view {
	k.census = census{}
	v := k.view(s)
	if !slices.ContainsFunc(v.Replicas, func(addr string) bool { return loose(v.Servers[addr].State) }) {
		return v
	}
	// A failover waits neither for its turn nor for dead primaries. Only a view
	// whose primary is up leads to attaching strangers, so that needs them all.
	if v.Servers[v.Addr].Agreed == health.Down {
		k.census = takeCensus(ctx, k.leader.Topology(), *k.ballots.Load())
		if v = k.view(s); v.Servers[v.Addr].Agreed == health.Down {
			return v
		}
	}
	k.census = k.sharedCensus(ctx)
	return k.view(s)
}

// sharedCensus returns a whole census that began after the call did. The keepers
// that wait for one to end share the next.
func (s *supervisor) sharedCensus(ctx context.Context) census {
	called := time.Now()
	s.counting.Lock()
	defer s.counting.Unlock()
	if !s.counted.began.After(called) {
		s.counted = takeCensus(context.WithoutCancel(ctx), s.leader.Topology(), nil)
	}
	return s.counted
}

type identity struct {
	pool  *router.Pool
	node  *router.Node
	runID string // empty if it did not answer
}

// takeCensus asks every primary but those that the ballots, if any, find down.
func takeCensus(ctx context.Context, t router.Topology, b ballots) census {
	c := census{began: time.Now(), version: t.Version}
	var askers errgroup.Group
	askers.SetLimit(twinAskers)
	for i := range t.Pools {
		pool := &t.Pools[i]
		if pool.Protocol != router.Redis {
			continue
		}
		for j := range pool.Nodes {
			p := &identity{pool: pool, node: &pool.Nodes[j]}
			if b.agreed(pool.Name, p.node.Addr) != health.Down {
				c.primaries = append(c.primaries, p)
				askers.Go(func() error { return p.ask(ctx) })
			}
		}
	}
	_ = askers.Wait() // a dead node must not keep others from their replicas
	return c
}

func (p *identity) ask(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, twinWait)
	defer cancel()
	conn, err := backend.Open(ctx, p.pool, p.node.Addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	info, err := health.Identify(ctx, conn)
	p.runID = info.RunID
	return err
}
