package failover

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"ringproxy/ha/internal/health"
	"ringproxy/router"
)

const (
	// settleWait bounds the wait for proxies to drain, which a dead one makes last
	// about a lease.
	settleWait = 3 * time.Second
	// slowServerWait bounds an order's wait for a server in doubt, which is asked
	// again after each slowServerPause.
	slowServerWait  = 2 * time.Second
	slowServerPause = 100 * time.Millisecond
)

// These need no operator: a later round carries on.
var (
	errChanged = errors.New("the node was changed meanwhile")
	errPausing = errors.New("an attempt has just failed")
)

// keeper looks after one node.
type keeper struct {
	*supervisor
	pool, node string
	// arriving means that the node is only in the placement that a move leads to.
	arriving bool
	log      *slog.Logger
	poolTurn *sync.Mutex

	// complaint is why the last round failed, or nil.
	complaint atomic.Pointer[string]
	report    atomic.Pointer[Report] // never nil

	turn      sync.Mutex // held by whoever works on the node or uses the rest
	committed uint64     // the version of its last commit
	// unstored is the evidence, for as long as the topology's format has no room for it.
	unstored                 evidence
	login                    replicationLogin
	stamper                  stamper
	warnedOfFile             map[string]string // by address, the run_id of each replica that was started as one
	stuckOn                  string            // why the node was last logged to be stuck
	attachFailure            error
	attachNext, handOverNext time.Time
	census                   census
	outage                   *outage
	rehashNext               time.Time
	unfenced                 bool // the last ejection failed for want of a fence
	// sweptAt is an epoch in which no other node has a copy of this one's keys.
	sweptAt *uint64
}

// nodeVersion is a node within one version of the topology.
type nodeVersion struct {
	topology *router.Topology
	pool     *router.Pool
	node     *router.Node
}

func (s nodeVersion) record() record { return recordOf(s.topology, s.pool.Name) }

func (k *keeper) find(t *router.Topology) (nodeVersion, error) {
	s := nodeVersion{topology: t, pool: t.Pool(k.pool)}
	switch {
	case s.pool != nil && !k.arriving:
		s.node = s.pool.Node(k.node)
	case s.pool != nil && s.pool.Move != nil:
		s.node = s.pool.Move.To.Node(k.node)
	}
	if s.node == nil {
		return s, errChanged
	}
	return s, nil
}

// tend does what the node needs. s may be a little out of date.
func (k *keeper) tend(ctx context.Context, s nodeVersion) {
	if s.topology.Version < k.committed {
		return // it is from before this keeper's own last change
	}
	var err error
	if len(s.node.Replicas) > 0 {
		if !k.monitor.Watches(k.pool, health.Servers(s.node)) {
			return // it signals once it has the table
		}
		err = k.replicate(ctx, s)
	}
	if !k.arriving {
		err = errors.Join(k.rehash(ctx, s), err)
		err = errors.Join(err, k.release(ctx, s))
	}
	switch {
	case ctx.Err() != nil || errors.Is(err, errChanged) || errors.Is(err, errPausing):
	case err == nil:
		k.complaint.Store(nil)
	default:
		if last := k.complaint.Swap(new(err.Error())); last == nil || *last != err.Error() {
			k.log.Warn("node needs attention", "error", err)
		}
	}
}

func (k *keeper) view(s nodeVersion) view {
	r := k.recordOf(s)
	if k.arriving {
		r = record{}
	}
	v := newView(s.topology, s.pool, s.node, r)
	if k.arriving && s.pool.LastMove != nil {
		v.Move = s.pool.LastMove.Number
	}
	for _, addr := range health.Servers(s.node) {
		v.Servers[addr] = server{State: k.monitor.State(k.pool, addr), Agreed: k.ballots.Load().agreed(k.pool, addr)}
	}
	for _, addr := range v.Replicas {
		if err := k.twinError(s, v, addr); err != nil {
			v.Servers[addr] = server{Agreed: health.Down, twin: err}
		}
	}
	if k.login.primary == tenure(v.primary().Info) {
		v.Invited = k.login.invited
	}
	return v
}

// recordOf returns the pool's record, with the evidence that has not been stored yet.
func (k *keeper) recordOf(s nodeVersion) record {
	r := s.record()
	maps.Copy(r.Generations, k.unstored.Generations)
	maps.Copy(r.Diskless, k.unstored.Diskless)
	maps.Copy(r.Strayed, k.unstored.Strayed)
	maps.Copy(r.Promoting, k.unstored.Promoting)
	maps.Copy(r.Unseen, k.unstored.Unseen)
	maps.Copy(r.Losses, k.unstored.Losses)
	return r
}

// look returns the node as it is now. The primary is probed last, so that if
// it answers, a replica's broken link was not caused by its death.
func (k *keeper) look(ctx context.Context) (nodeVersion, view, error) {
	s, err := k.find(new(k.leader.Topology()))
	if err != nil {
		return s, view{}, err
	}
	k.probeWhere(ctx, health.Servers(s.node), func(state health.State) bool { return !state.Seen && state.Error == "" })
	for _, addr := range health.Servers(s.node) {
		k.monitor.Refresh(ctx, k.pool, addr)
	}
	if len(sharers(s.topology, k.pool, s.node.Addr)) > 0 {
		// What the probes found may be another pool's doing, which is on record by now.
		probed := health.Servers(s.node)
		if s, err = k.find(new(k.leader.Topology())); err != nil || !slices.Equal(probed, health.Servers(s.node)) {
			return s, view{}, errChanged
		}
	}
	return s, k.viewWithoutTwins(ctx, s), ctx.Err()
}

// lookForOrder is look for an operator's order, which is given only once. So it asks
// silent servers again, and waits a little for one that may be only slow.
func (k *keeper) lookForOrder(ctx context.Context) (s nodeVersion, v view, err error) {
	for deadline := time.Now().Add(slowServerWait); ; time.Sleep(slowServerPause) {
		if s, err = k.find(new(k.leader.Topology())); err != nil {
			return s, v, err
		}
		servers := health.Servers(s.node)
		k.probeWhere(ctx, servers, func(state health.State) bool { return !state.Answers })
		s, v, err = k.look(ctx)
		if err != nil || time.Now().After(deadline) || !slices.ContainsFunc(servers, func(addr string) bool { return v.Servers[addr].InDoubt }) {
			return s, v, err
		}
	}
}

// probeWhere probes, all at once, the servers whose state calls for it.
func (k *keeper) probeWhere(ctx context.Context, addrs []string, needed func(health.State) bool) {
	var probes sync.WaitGroup
	for _, addr := range addrs {
		if needed(k.monitor.State(k.pool, addr)) {
			probes.Go(func() { k.monitor.Probe(ctx, k.pool, addr) })
		}
	}
	probes.Wait()
}

// commit changes the node, unless its servers are no longer those of was.
func (k *keeper) commit(ctx context.Context, was nodeVersion, change func(nodeVersion, *record) error) (nodeVersion, error) {
	var unstored evidence
	committed, err := k.leader.Commit(ctx, func(t *router.Topology) error {
		s, err := k.find(t)
		if err != nil || !slices.Equal(health.Servers(s.node), health.Servers(was.node)) {
			return errChanged
		}
		r := k.recordOf(s)
		if err := change(s, &r); err != nil {
			return err
		}
		if t.Format < router.FormatStamps {
			unstored = r.evidence
		}
		return r.store(t, s.pool)
	})
	if err != nil {
		return was, err
	}
	k.committed, k.unstored = committed.Version, unstored
	return k.find(&committed)
}

// settle returns the proxies that have drained the earlier epochs.
func (k *keeper) settle(ctx context.Context, wait time.Duration) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	return k.leader.Settle(ctx, k.pool)
}

// hold makes the node's requests wait. It is in force once settled.
func (k *keeper) hold(ctx context.Context, s nodeVersion) (nodeVersion, error) {
	return k.commit(ctx, s, func(s nodeVersion, _ *record) error {
		s.node.Held = true
		s.pool.Epoch++
		return nil
	})
}

// release ends a hold that an action, of this leader or an earlier one, has left.
func (k *keeper) release(ctx context.Context, s nodeVersion) error {
	if !s.node.Held && k.committed <= s.topology.Version {
		return nil
	}
	s, err := k.find(new(k.leader.Topology()))
	if err != nil || !s.node.Held {
		return err
	}
	_, err = k.publish(ctx, s, func(nodeVersion, *record) error { return nil })
	return err
}

// publish commits a change under a new epoch, which ends any hold.
func (k *keeper) publish(ctx context.Context, was nodeVersion, change func(nodeVersion, *record) error) (nodeVersion, error) {
	s, err := k.commit(ctx, was, func(s nodeVersion, r *record) error {
		s.node.Held = false
		s.pool.Epoch++
		return change(s, r)
	})
	if err == nil {
		_, _ = k.settle(ctx, settleWait) // the change stands, whoever has yet to hear of it
	}
	return s, err
}
