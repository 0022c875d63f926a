package failover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"ringproxy/ha/health"
)

const (
	// fenceWait bounds the wait for a cut-off proxy's lease to end. A pool may
	// have too few live primaries to be marked until the promotion is done.
	fenceWait = 1500 * time.Millisecond
	// relinkWait is how long held requests wait for the other replicas to follow
	// a new primary.
	relinkWait  = 300 * time.Millisecond
	attachRetry = 5 * time.Second
	pollPause   = 2 * time.Millisecond
)

// changes reports whether the topology or a server must change.
func (d decision) changes(v view) bool {
	return d.Promote != "" || d.Sound && (d.Attach != nil || d.amends(v))
}

// amends reports whether a sound node differs from what is on record.
func (d decision) amends(v view) bool {
	return d.RunID != v.RunID || !slices.Equal(d.InSync, v.InSync) ||
		slices.ContainsFunc(d.InSync, func(addr string) bool { return d.Names[addr] != v.Names[addr] })
}

// replicate carries out the decision about a node with replicas.
func (k *keeper) replicate(ctx context.Context, s snapshot) (err error) {
	v := k.view(s)
	d := decide(v)
	if d.changes(v) {
		if s, v, err = k.look(ctx); err != nil {
			return err
		}
		if d = decide(v); d.Sound && v.primaryRestarted() {
			v = k.recall(ctx, s, v)
			d = decide(v)
		}
	}
	switch {
	case k.arriving && d.Promote != "" && v.Servers[v.Addr].Answers && v.Servers[v.Addr].Follows == "":
		d = v.maintain() // its primary is meant to be empty
	case k.arriving && !d.Sound:
		return nil
	case d.Promote != "":
		return k.failOver(ctx, s, v, d)
	case d.Why != "":
		return errors.New(d.Why)
	case !d.Sound:
		return nil
	}
	if !k.arriving && d.amends(v) {
		if s, err = k.account(ctx, s, v, d); err != nil {
			return err
		}
	}
	k.protect(ctx, s, v)
	if d.Attach != nil && time.Now().After(k.attachNext) {
		if err := k.attach(ctx, s, v, v.Addr, d.Attach); err != nil {
			k.attachNext = time.Now().Add(attachRetry)
			k.log.Warn("cannot attach replica", "error", err)
		}
	}
	return k.admit(ctx, s)
}

// recall asks the silent replicas once more before a restarted primary is let
// overwrite them, since one may be back with the keys that it lost.
func (k *keeper) recall(ctx context.Context, s snapshot, v view) view {
	var probes sync.WaitGroup
	for _, addr := range v.Replicas {
		if !v.Servers[addr].Answers {
			probes.Go(func() { k.monitor.Probe(ctx, k.pool, addr) })
		}
	}
	probes.Wait()
	return k.viewWithoutTwins(ctx, s)
}

// admit lets the joining replicas be promoted, once every proxy waits for them
// and they have what was written before that. Otherwise a later round does.
func (k *keeper) admit(ctx context.Context, s snapshot) error {
	r := s.record()
	joining := slices.DeleteFunc(r.Joining, func(addr string) bool { return !slices.Contains(s.node.InSync, addr) })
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
	_, err := k.commit(ctx, s, func(_ snapshot, r *record) error {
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

// account commits which replicas are in sync.
func (k *keeper) account(ctx context.Context, s snapshot, v view, d decision) (snapshot, error) {
	var joining []string
	for _, addr := range s.node.Replicas {
		switch was, is := slices.Contains(s.node.InSync, addr), slices.Contains(d.InSync, addr); {
		case was && !is:
			k.log.Warn("replica is out of sync", "replica", addr, "left", len(d.InSync))
		case is && !was:
			k.log.Info("replica is in sync", "replica", addr)
			joining = append(joining, addr)
		}
	}
	change := func(s snapshot, r *record) error {
		s.node.InSync, r.RunIDs[s.node.Addr] = d.InSync, d.RunID
		maps.Copy(r.Names, d.Names)
		for _, addr := range joining {
			r.RunIDs[addr] = v.Servers[addr].RunID
		}
		if s.pool.SyncReplication {
			r.Joining = append(r.Joining, joining...)
		}
		return nil
	}
	// A new epoch stops a cut-off proxy from waiting for too few replicas. It
	// would restart a move, which has one coming anyway.
	if joining != nil && s.pool.SyncReplication && s.pool.Move == nil {
		return k.publish(ctx, s, change)
	}
	return k.commit(ctx, s, change)
}

func (k *keeper) failOver(ctx context.Context, s snapshot, v view, d decision) (err error) {
	if v.Sync {
		// No proxy may still use the old primary once the new one takes writes.
		if _, err = k.hold(ctx, s); err != nil {
			return err
		}
		_, _ = k.settle(ctx, fenceWait)
		if s, v, err = k.look(ctx); err != nil {
			return err
		}
		if d = decide(v); d.Promote == "" {
			return nil
		}
	}
	if err := k.promote(ctx, s, v, d.Promote); err != nil {
		return err
	}
	k.log.Warn("promoted a new primary", "primary", d.Promote, "was", v.Addr, "reason", d.Why)
	return nil
}

// promote makes heir the node's primary. If the node is held, the servers that
// share its history follow it before any write does.
func (k *keeper) promote(ctx context.Context, s snapshot, v view, heir string) error {
	if err := order(ctx, s.pool, heir, v.Servers[heir].Info, "REPLICAOF", "NO", "ONE"); err != nil {
		return fmt.Errorf("promote %s: %w", heir, err)
	}
	others := slices.DeleteFunc(health.Servers(s.node), func(addr string) bool { return addr == heir })
	var inSync []string
	if s.node.Held {
		inSync = k.relink(ctx, s, v, heir, others)
	}
	k.monitor.Refresh(ctx, k.pool, heir)
	now := k.view(s)
	_, err := k.publish(ctx, s, func(s snapshot, r *record) error {
		s.node.Addr, s.node.Replicas, s.node.InSync = heir, others, inSync
		r.RunIDs[heir] = v.Servers[heir].RunID
		r.Joining = slices.DeleteFunc(r.Joining, func(addr string) bool { return slices.Contains(inSync, addr) })
		for _, addr := range inSync {
			r.Names[addr], r.RunIDs[addr] = now.listedAs(addr, heir), now.Servers[addr].RunID
		}
		return nil
	})
	return err
}

// relink returns the servers that have caught up with heir within relinkWait.
func (k *keeper) relink(ctx context.Context, s snapshot, v view, heir string, others []string) (linked []string) {
	kin := slices.DeleteFunc(slices.Clone(others), func(addr string) bool {
		r := v.Servers[addr]
		return !r.Answers || r.Agreed != health.Up || r.History != v.Servers[heir].History
	})
	if len(kin) == 0 || k.attach(ctx, s, v, heir, kin) != nil {
		return nil // the next round attaches them, or says why it cannot
	}
	ctx, cancel := context.WithTimeout(ctx, relinkWait)
	defer cancel()
	for _, addr := range kin {
		if k.await(ctx, addr, func(r health.State) bool { return r.Copies(heir) && r.Offset >= v.Servers[heir].Offset }) {
			linked = append(linked, addr)
		}
	}
	return linked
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

// attach points servers at a primary, which costs them whatever it lacks. A
// commit first proves that this proxy still leads, and so knows the primary.
func (k *keeper) attach(ctx context.Context, s snapshot, v view, primary string, servers []string) error {
	ctx, cancel := context.WithTimeout(ctx, orderWait)
	defer cancel()
	if _, err := k.commit(ctx, s, func(snapshot, *record) error { return nil }); err != nil {
		return err
	}
	errs := make([]error, len(servers))
	var orders sync.WaitGroup
	for i, addr := range servers {
		orders.Go(func() {
			if errs[i] = replicaOf(ctx, s.pool, addr, v.Servers[addr].Info, primary); errs[i] == nil {
				k.log.Info("attached replica", "replica", addr, "primary", primary)
				k.monitor.Refresh(ctx, k.pool, addr)
			}
		})
	}
	orders.Wait()
	return errors.Join(errs...)
}
