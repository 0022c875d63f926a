package failover

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"ringproxy/ha/internal/health"
)

const (
	// attachRetry and handOverRetry are the pauses after such an attempt has failed.
	attachRetry   = 5 * time.Second
	handOverRetry = 5 * time.Second
	pollPause     = 2 * time.Millisecond
)

// replicate carries out the decision about a node with replicas.
func (k *keeper) replicate(ctx context.Context, s nodeVersion) (err error) {
	v := k.view(s)
	d := decide(v)
	if k.needsFreshLook(v, d) {
		if s, v, err = k.look(ctx); err != nil {
			return err
		}
		d = decide(v)
	}
	if !k.arriving {
		if err = k.recordForks(ctx, s, v.unrecordedForks(d)); err != nil {
			return err
		}
	}
	k.describe(s, v, d)
	switch {
	case d.Kind == sound || d.Kind == handOver:
		return k.keepUp(ctx, s, v, d)
	case k.arriving:
		return nil // the move finds out by itself
	case d.Kind == install:
		return k.failOver(ctx, s, v, d)
	case v.awaitsFirstLook():
		_, err = k.commit(ctx, s, func(s nodeVersion, r *record) error {
			r.RunIDs[s.node.Addr] = unseen
			return nil
		})
	}
	return err
}

// recordForks keeps what a fork's own restart would hide.
func (k *keeper) recordForks(ctx context.Context, s nodeVersion, forks map[string]string) error {
	if len(forks) == 0 {
		return nil
	}
	_, err := k.commit(ctx, s, func(_ nodeVersion, r *record) error {
		maps.Copy(r.Strayed, forks)
		return nil
	})
	if err != nil {
		return err
	}
	for addr := range forks {
		k.log.Warn("a replica has taken writes of its own", "replica", addr)
	}
	return nil
}

// needsFreshLook reports whether a decision would change the topology, a server
// or what is set aside. None of those rests on probes that are a moment old.
func (k *keeper) needsFreshLook(v view, d decision) bool {
	switch d.Kind {
	case install, handOver:
		return true
	case sound:
		return !k.arriving && d.amends(v) || d.Attach != nil && time.Now().After(k.attachNext) ||
			!slices.Equal(addrsOf(d.Aside), k.report.Load().SetAside) || v.exposed(d.Aside) != nil
	case wait, stuck:
	}
	return v.RunID == "" && v.Held
}

// keepUp sees to a node whose primary is sound.
func (k *keeper) keepUp(ctx context.Context, s nodeVersion, v view, d decision) (err error) {
	if !k.arriving && d.amends(v) {
		if s, err = k.account(ctx, s, v, d.upkeep); err != nil {
			return err
		}
	}
	stamping := k.stamp(ctx, s, v.Addr, v.generation(), v.primary().Info)
	if v.sentinelAt() != "" {
		k.standDown(ctx, s, v)
	} else {
		err = k.shelter(ctx, s, v, d.Aside)
		if k.protect(ctx, s, v); err == nil && d.Attach != nil && time.Now().After(k.attachNext) {
			agreed, opposed := k.unopposed(ctx, d.Attach)
			if k.attachFailure = errors.Join(opposed, k.attach(ctx, s, v, agreed)); k.attachFailure != nil {
				k.attachNext = time.Now().Add(attachRetry)
			}
		}
	}
	if d.Attach == nil {
		k.attachFailure = nil
	}
	if d.Kind == handOver && !k.arriving && time.Now().After(k.handOverNext) {
		k.handOverNext = time.Now().Add(handOverRetry)
		return k.handOver(ctx, s, d, false, nil) // the primary takes no writes, from any pool
	}
	if err = errors.Join(err, stamping, k.attachFailure); err != nil {
		_ = k.admit(ctx, s) // which only ever asks for another round
		return err
	}
	return k.admit(ctx, s)
}

// admit lets the joining replicas be promoted, once every proxy waits for them
// and they have what was written before that. Otherwise a later round does.
func (k *keeper) admit(ctx context.Context, s nodeVersion) error {
	r := s.record()
	joining := slices.DeleteFunc(r.Joining, func(addr string) bool {
		return !slices.Contains(s.node.InSync, addr) || loose(k.monitor.State(k.pool, addr))
	})
	if len(joining) == 0 {
		return nil
	}
	if _, err := k.settle(ctx, relinkWait); err != nil {
		return errPausing
	}
	k.monitor.Refresh(ctx, k.pool, s.node.Addr)
	primary := k.monitor.State(k.pool, s.node.Addr)
	waiting, cancel := context.WithTimeout(ctx, relinkWait)
	defer cancel()
	level := slices.DeleteFunc(joining, func(addr string) bool {
		return !primary.Answers || primary.RunID != r.RunIDs[s.node.Addr] || !k.await(waiting, addr, levelWith(primary))
	})
	if len(level) == 0 {
		return errPausing
	}
	_, err := k.commit(ctx, s, func(_ nodeVersion, r *record) error {
		r.Joining = slices.DeleteFunc(r.Joining, func(addr string) bool { return slices.Contains(level, addr) })
		return nil
	})
	return err
}

// levelWith returns a test of whether a replica has all that a primary had.
func levelWith(primary health.State) func(health.State) bool {
	return func(r health.State) bool {
		return r.Answers && r.History == primary.History && r.Offset >= primary.Offset
	}
}

// account commits the node's processes, and which replicas are in sync.
func (k *keeper) account(ctx context.Context, s nodeVersion, v view, u upkeep) (nodeVersion, error) {
	for _, addr := range s.node.Replicas {
		switch was, is := slices.Contains(s.node.InSync, addr), slices.Contains(u.InSync, addr); {
		case was && !is:
			k.log.Warn("replica is out of sync", "replica", addr, "left", len(u.InSync))
		case is && !was:
			k.log.Info("replica is in sync", "replica", addr)
		}
	}
	change := func(s nodeVersion, r *record) error {
		r.account(s.node, v, u)
		return nil
	}
	// A new epoch stops a cut-off proxy from waiting for too few replicas. It
	// would restart a move, which has one coming anyway.
	if len(u.joining(v)) > 0 && s.pool.SyncReplication && s.pool.Move == nil && !s.node.Held {
		return k.publish(ctx, s, change)
	}
	return k.commit(ctx, s, change)
}

// await probes a server until it is ready, or ctx ends.
func (k *keeper) await(ctx context.Context, addr string, ready func(health.State) bool) bool {
	for ; ctx.Err() == nil; time.Sleep(pollPause) {
		if k.monitor.Refresh(ctx, k.pool, addr); ready(k.monitor.State(k.pool, addr)) {
			return true
		}
	}
	return false
}
