package failover

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"ringproxy/ha/health"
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

// twinError fails if the last census shows a listed replica to be some node's
// primary under another address. Such a twin is left alone, since attaching it
// would erase that node's keys.
func (k *keeper) twinError(s snapshot, addr string, r health.State) error {
	if addr == s.node.Addr || !loose(r) || s.topology.Version > k.census.version {
		return nil
	}
	for _, p := range k.census.primaries {
		if p.runID == r.RunID && p.node.Addr != addr {
			return fmt.Errorf("replica %s is the same server as %s, the primary of node %q in pool %q; give the replica a server of its own",
				addr, p.node.Addr, p.node.Name, p.pool.Name)
		}
	}
	return nil
}

func loose(r health.State) bool { return r.Answers && r.Follows == "" }

// viewWithoutTwins takes a new census if a replica might be a twin.
func (k *keeper) viewWithoutTwins(ctx context.Context, s snapshot) view {
	k.census = census{}
	v := k.view(s)
	if !slices.ContainsFunc(v.Replicas, func(addr string) bool { return loose(v.Servers[addr].State) }) {
		return v
	}
	k.census = k.takeCensus(ctx)
	return k.view(s)
}

// takeCensus returns a census that began after the call did. The keepers that
// wait for one to end share the next.
func (s *supervisor) takeCensus(ctx context.Context) census {
	called := time.Now()
	s.counting.Lock()
	defer s.counting.Unlock()
	if !s.counted.began.After(called) {
		began, t := time.Now(), s.leader.Topology()
		s.counted = census{began, t.Version, s.identifyPrimaries(context.WithoutCancel(ctx), &t)}
	}
	return s.counted
}

type identity struct {
	pool  *router.Pool
	node  *router.Node
	runID string // empty if it did not answer
}

func (s *supervisor) identifyPrimaries(ctx context.Context, t *router.Topology) (all []*identity) {
	var askers errgroup.Group
	askers.SetLimit(twinAskers)
	for i := range t.Pools {
		pool := &t.Pools[i]
		if pool.Protocol != router.Redis {
			continue
		}
		for j := range pool.Nodes {
			p := &identity{pool: pool, node: &pool.Nodes[j]}
			if s.ballots.Load().agreed(pool.Name, p.node.Addr) == health.Down && !s.monitor.State(pool.Name, p.node.Addr).Answers {
				continue // asking it would only delay its failover
			}
			all = append(all, p)
			askers.Go(func() error { return p.ask(ctx) })
		}
	}
	_ = askers.Wait() // a dead node must not keep others from their replicas
	return all
}

func (p *identity) ask(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, twinWait)
	defer cancel()
	conn, err := health.Dial(ctx, p.pool, p.node.Addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	info, err := conn.Inspect(ctx)
	p.runID = info.RunID
	return err
}
