package failover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"ringproxy/ha"
	"ringproxy/internal/erase"
	"ringproxy/router"
)

const (
	// precautionWait is how long an ejection waits for the search for copies
	// that it has no reason to expect. The search then goes on beside it.
	precautionWait = time.Second
	notesWait      = 5 * time.Second
)

// outage is what this leader knows of a node's ejection.
type outage struct {
	began time.Time
	// unknown means that the notes will not name every key to delete.
	unknown bool
	// proxies are those whose notes cover the outage.
	proxies []string
	// epoch is the ejection's. In a later one the stand-ins may have changed.
	epoch uint64
	// runID is the process that was ejected. Another may have loaded old values.
	runID string
	// written has the keys taken from the notes, of which the first deleted are
	// gone from the node.
	written []router.NotedKey
	deleted int
}

// expect notices a proxy that has notes of only a part of the outage.
func (o *outage) expect(proxies []string) {
	o.unknown = o.unknown || slices.ContainsFunc(proxies, func(p string) bool { return !slices.Contains(o.proxies, p) })
}

func (k *keeper) eject(ctx context.Context, s nodeVersion, v view) (err error) {
	if k.unfenced { // find out if that has changed, before raising the epoch again
		if err := k.exclude(ctx); err != nil {
			return err
		}
	}
	if k.sweptAt == nil || *k.sweptAt != s.pool.Epoch {
		finish, err := k.searchStandIns(ctx, s)
		if err != nil {
			return err
		}
		defer finish()
	}
	// No proxy may still use the node once a stand-in takes writes.
	if s, err = k.hold(ctx, s); err != nil {
		return err
	}
	if err := k.exclude(ctx); err != nil {
		return err
	}
	o := &outage{began: time.Now(), proxies: k.leader.Participants(), runID: v.Servers[v.Addr].RunID}
	unseen := !v.Servers[v.Addr].Seen
	o.unknown = unseen
	s, err = k.publish(ctx, s, func(s nodeVersion, r *record) error {
		if s.pool.LastMove.Running() {
			return errChanged
		}
		// It may be a stand-in itself.
		o.unknown = o.unknown || len(r.Returned) > 0 || slices.ContainsFunc(s.pool.Nodes, func(n router.Node) bool { return n.Ejected })
		s.node.Ejected = true
		if unseen {
			r.Unseen[k.node] = v.Addr
		}
		return nil
	})
	if err == nil {
		o.epoch, k.outage = s.pool.Epoch, o
		k.log.Warn("ejected node; its keys are on stand-ins", "error", v.Servers[v.Addr].Error)
	}
	return err
}

// searchStandIns deletes the copies that a proxy which ran before this cluster may
// have left behind. It returns once the ejection may go ahead, and finish then waits
// for the rest of the search. A stand-in that may be only slow holds it up.
func (k *keeper) searchStandIns(ctx context.Context, s nodeVersion) (finish func(), _ error) {
	inDoubt := func(n router.Node) bool {
		return n.Name != k.node && !n.Ejected && !n.Drained && k.monitor.State(k.pool, n.Addr).InDoubt
	}
	if slices.ContainsFunc(s.pool.Nodes, inDoubt) {
		return nil, errPausing
	}
	searching, cancel := context.WithCancel(ctx)
	var failure error
	searched := make(chan struct{})
	go func() {
		defer close(searched)
		failure = k.purgeStandIns(searching, s, nil)
	}()
	select {
	case <-searched:
		if errors.Is(failure, errMisfit) {
			cancel()
			return nil, fmt.Errorf("the node is not ejected, since that would delete keys from its stand-ins: %w", failure)
		}
	case <-time.After(precautionWait):
	}
	if slices.ContainsFunc(s.pool.Nodes, inDoubt) {
		cancel()
		<-searched
		return nil, errPausing
	}
	return func() {
		defer cancel()
		if <-searched; failure != nil && ctx.Err() == nil {
			k.log.Warn("cannot check every stand-in for old copies", "error", failure)
		}
	}, nil
}

// exclude returns once no proxy can serve under an earlier epoch. One that is cut
// off with most of the servers would go on serving the node's old values.
func (k *keeper) exclude(ctx context.Context) error {
	_, err := k.settle(ctx, fenceWait)
	if k.unfenced = err != nil && !errors.Is(err, ha.ErrInFlight); k.unfenced {
		return fmt.Errorf("the node cannot be ejected: %w", err)
	}
	return nil
}

// readmit deletes from the node whatever its stand-ins have replaced, and gives
// it its keys back. Requests wait only while the last few are deleted.
func (k *keeper) readmit(ctx context.Context, s nodeVersion, v view) (err error) {
	o := k.outage
	o.unknown = o.unknown || o.epoch != s.pool.Epoch || o.runID != v.Servers[v.Addr].RunID
	if err := k.freshen(ctx, s); err != nil {
		return err
	}
	emptied, known := o.unknown, len(s.record().Databases)
	if s, err = k.hold(ctx, s); err != nil {
		return err
	}
	proxies, err := k.settle(ctx, settleWait)
	if o.expect(proxies); err == nil && !emptied {
		err = k.catchUpOnNotes(ctx, s)
	}
	if err == nil {
		s, err = k.learnDatabases(ctx, s)
	}
	if err != nil {
		return fmt.Errorf("bring the node back: %w", err)
	} else if o.unknown && (!emptied || len(s.record().Databases) > known) {
		return errChanged // it must be emptied, and not while requests wait
	}
	during := s
	s, err = k.publish(ctx, s, func(s nodeVersion, r *record) error {
		if s.pool.LastMove.Running() {
			return errChanged
		}
		s.node.Ejected, r.Returned = false, append(r.Returned, k.node)
		if o.unknown {
			return s.topology.NoteLoss(emptiedOnReturn(s))
		}
		return nil
	})
	if err != nil {
		return err
	}
	k.outage = nil
	if o.unknown {
		k.log.Info("node is back, emptied because the keys written meanwhile are not all known")
		return k.sweep(ctx, s, nil)
	}
	k.log.Info("node is back", "keys_deleted", len(o.written))
	copies, err := byStandIn(during, o.written)
	if err != nil {
		return err
	}
	return k.sweep(ctx, s, copies)
}

func emptiedOnReturn(s nodeVersion) router.Loss {
	return router.Loss{
		Pool: s.pool.Name, ID: "return of " + s.node.Name, At: time.Now(),
		What:   fmt.Sprintf("node %s (%s) came back from an ejection emptied, because the keys written meanwhile were not all known", s.node.Name, s.node.Addr),
		Remedy: "expect misses until it has filled again; proxyctl warm can fill it",
	}
}

// freshen deletes from an ejected node the keys written so far, or else all.
func (k *keeper) freshen(ctx context.Context, s nodeVersion) error {
	err := k.catchUpOnNotes(ctx, s)
	if err == nil && k.outage.unknown {
		err = k.emptyEjected(ctx, s)
	}
	if err != nil {
		return fmt.Errorf("delete old values before the node's return: %w", err)
	}
	return nil
}

func (k *keeper) catchUpOnNotes(ctx context.Context, s nodeVersion) error {
	o := k.outage
	asking, cancel := context.WithTimeout(ctx, notesWait)
	defer cancel()
	for _, proxy := range o.proxies {
		var notes router.Notes
		err := k.leader.Call(asking, proxy, notesMethod, notesRequest{k.pool, k.node}, &notes)
		o.written, o.unknown = append(o.written, notes.Keys...), o.unknown || notes.Lost || err != nil
	}
	if o.unknown {
		return nil
	}
	proof := erase.Worthless("clients changed these keys on stand-ins while the node was ejected")
	err := k.deleteKeys(ctx, s, s.node.Addr, proof, o.written[o.deleted:])
	if err == nil {
		o.deleted = len(o.written)
	}
	return err
}

// sweep deletes the stand-ins' copies of the keys of a node that is back: the
// given ones, by the stand-in's name, or else all that a search finds.
func (k *keeper) sweep(ctx context.Context, s nodeVersion, copies map[string][]router.NotedKey) error {
	if err := k.purgeStandIns(ctx, s, copies); err != nil {
		return fmt.Errorf("delete the stand-ins' copies, without which the node is not ejected again: %w", err)
	}
	epoch := s.pool.Epoch
	k.sweptAt = &epoch
	_, err := k.commit(ctx, s, func(_ nodeVersion, r *record) error {
		r.Returned = slices.DeleteFunc(r.Returned, func(name string) bool { return name == k.node })
		return nil
	})
	return err
}
