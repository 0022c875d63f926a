package failover

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"ringproxy/ha"
	"ringproxy/ha/internal/health"
	"ringproxy/router"
)

const (
	// The leader takes stock on news from its own probes, and otherwise after
	// calmPause, or after alertPause while the proxies are making up their minds.
	calmPause  = time.Second
	alertPause = 100 * time.Millisecond
	// pollWait is how long a proxy has to answer a poll.
	pollWait = 300 * time.Millisecond
)

// supervisor acts for the length of one leadership.
type supervisor struct {
	leader  ha.Leader
	monitor *health.Monitor
	log     *slog.Logger
	ballots atomic.Pointer[ballots]

	counting sync.Mutex
	counted  census // the latest

	mu      sync.Mutex
	keepers map[[2]string]*keeper // by pool and node
	// rehashing has a lock for each pool, whose ejections and returns take turns.
	rehashing map[string]*sync.Mutex
}

func newSupervisor(leader ha.Leader, monitor *health.Monitor, log *slog.Logger) *supervisor {
	s := &supervisor{leader: leader, monitor: monitor, log: log, keepers: map[[2]string]*keeper{}, rehashing: map[string]*sync.Mutex{}}
	s.ballots.Store(new(ballots))
	return s
}

func (s *supervisor) run(ctx context.Context) {
	var working sync.WaitGroup
	defer s.retireAllBut(nil)
	defer working.Wait()
	for {
		pause := calmPause
		if s.takeStock(ctx, &working) {
			pause = alertPause
		}
		select {
		case <-ctx.Done():
			return
		case <-s.monitor.Changed():
		case <-time.After(pause):
		}
	}
}

// takeStock sets each node's keeper to work unless it still is, so that one
// node's trouble never delays another's. It reports whether to do so again soon.
func (s *supervisor) takeStock(ctx context.Context, working *sync.WaitGroup) (alert bool) {
	topology, polled, tended := s.leader.Topology(), false, map[*keeper]bool{}
	defer s.retireAllBut(tended)
	for i := range topology.Pools {
		pool := &topology.Pools[i]
		r := recordOf(&topology, pool.Name)
		s.forgetUnreplicated(ctx, pool, r)
		returned := r.Returned
		nodes := health.Watched(pool)
		if len(nodes) == 0 && len(returned) > 0 { // the pool has stopped rehashing
			if node := pool.Node(returned[0]); node != nil {
				nodes = append(nodes, node)
			}
		}
		for _, node := range nodes {
			if !polled {
				s.ballots.Store(new(s.poll(ctx)))
				alert, polled = s.ballots.Load().open(), true
			}
			k := s.keeper(pool.Name, node.Name, pool.Node(node.Name) != node)
			if tended[k] = len(node.Replicas) > 0; !k.turn.TryLock() {
				alert = true
				continue
			}
			working.Go(func() {
				defer k.turn.Unlock()
				k.tend(ctx, nodeVersion{&topology, pool, node})
			})
		}
	}
	return alert
}

// forgetUnreplicated drops from a pool's record the primaries that no longer have
// replicas. Nobody watches those, so what it says of them would go stale.
func (s *supervisor) forgetUnreplicated(ctx context.Context, pool *router.Pool, r record) {
	before := len(r.RunIDs)
	if r.prune(pool); len(r.RunIDs) == before {
		return
	}
	// After a failure the next round tries again.
	_, _ = s.leader.Commit(ctx, func(t *router.Topology) error {
		if t.Pool(pool.Name) == nil {
			return errChanged
		}
		return new(recordOf(t, pool.Name)).store(t, t.Pool(pool.Name))
	})
}

// retireAllBut has the other keepers let go of their servers.
func (s *supervisor) retireAllBut(tended map[*keeper]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, k := range s.keepers {
		if !tended[k] && k.turn.TryLock() {
			k.stamper.hangUp()
			k.report.Store(new(Report))
			k.turn.Unlock()
		}
	}
}

// keeper returns the keeper of a node, or of the one that a move is to give
// that name.
func (s *supervisor) keeper(pool, node string, arriving bool) *keeper {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := [2]string{pool, node}
	if arriving {
		id[1] += "\x00"
	}
	if s.rehashing[pool] == nil {
		s.rehashing[pool] = new(sync.Mutex)
	}
	if s.keepers[id] == nil {
		s.keepers[id] = &keeper{supervisor: s, pool: pool, node: node, arriving: arriving, poolTurn: s.rehashing[pool], log: s.log.With("pool", pool, "node", node)}
		s.keepers[id].report.Store(new(Report))
	}
	return s.keepers[id]
}

// ballots has the verdicts of each proxy in touch; nil if it gave none.
type ballots []health.Verdicts

func (s *supervisor) poll(ctx context.Context) ballots {
	return askAll[health.Verdicts](ctx, s.leader, verdictsMethod, nil)
}

// askAll returns the answer of each proxy in touch, or zero if it gave none.
func askAll[A any](ctx context.Context, leader ha.Leader, method string, request any) []A {
	ctx, cancel := context.WithTimeout(ctx, pollWait)
	defer cancel()
	participants := leader.Participants()
	answers := make([]A, len(participants))
	var calls sync.WaitGroup
	for i, participant := range participants {
		calls.Go(func() {
			var answer A
			if leader.Call(ctx, participant, method, request, &answer) == nil {
				answers[i] = answer
			}
		})
	}
	calls.Wait()
	return answers
}

// agreed returns the worst verdict that more than half of the proxies reach.
// A proxy that gave none counts as having no complaint.
func (b ballots) agreed(pool, addr string) health.Verdict {
	if len(b) == 0 {
		return health.Up
	}
	verdicts := make([]health.Verdict, len(b))
	for i := range b {
		verdicts[i] = b[i][pool][addr]
	}
	slices.Sort(verdicts)
	return verdicts[(len(b)-1)/2]
}

// open reports whether some server is failing and not yet agreed to be down.
func (b ballots) open() bool {
	for _, verdicts := range b {
		for pool, servers := range verdicts {
			for addr := range servers {
				if b.agreed(pool, addr) != health.Down {
					return true
				}
			}
		}
	}
	return false
}
