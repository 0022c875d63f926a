package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"ringproxy/internal/txn"
	"ringproxy/router"
)

const (
	// reviewInterval is how often the journals are read while something in them is unfinished.
	reviewInterval = 50 * time.Millisecond
	// rollCall is how long a new leader waits for the proxies, before it goes on without some.
	rollCall = 400 * time.Millisecond
	// settleLimit bounds the wait for a new round to take effect.
	settleLimit = 15 * time.Second
)

// tend does all of a pool's work that needs I/O, for one term.
func (o *order) tend() {
	l, nodes := o.leader, newSurveyor(o.leader.proxy, o.pool)
	o.awaitRollCall()
	for l.ctx.Err() == nil {
		l.mu.Lock()
		answered := o.retrySlow(nodes)
		regroup, unfinished := o.wantsRegroup(), len(o.orphans) > 0 || o.unread != nil
		if regroup {
			o.stale, o.regrouping = false, true
		}
		o.shut(o.queue.pause(o.mustPause())) // a new table may be all that the queue waited for
		l.mu.Unlock()

		var again <-chan time.Time
		switch {
		case regroup:
			if err := o.regroup(nodes); err != nil {
				o.regroupFailed(err)
			}
			o.finishOrphans()
			continue
		case unfinished && l.routes(o.pool) != nil:
			o.review(nodes)
			o.finishOrphans()
			again = time.After(reviewInterval)
		}
		select {
		case <-o.wake:
		case <-answered:
		case <-again:
		case <-l.ctx.Done():
		}
	}
}

func (o *order) awaitRollCall() {
	ctx, cancel := context.WithDeadline(o.leader.ctx, time.Now().Add(rollCall))
	defer cancel()
	_ = o.leader.until(ctx, func() bool { return len(o.absent) == 0 })
}

func (o *order) regroupFailed(err error) {
	l := o.leader
	if !errors.Is(err, errOvertaken) && l.ctx.Err() == nil {
		l.log.Warn("cannot lock keys yet", "pool", o.pool, "error", err)
		sleep(l.ctx, retryPause)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	o.stale, o.regrouping = true, false
}

// regroup makes sure that every proxy which can serve the pool hears of its locks, that no
// earlier holder can act, and that the locks agree with the journals.
//
// The fences are read first and replaced last. So a proxy that learns the locks from the
// journals in between, or a later leader, makes the replacement fail.
func (o *order) regroup(nodes *surveyor) (err error) {
	l, f := o.leader, findings{}
	if f.serving, err = nodes.nodes(l.ctx); err != nil {
		return err
	}
	topology := l.chair.Topology()
	pool := topology.Pool(o.pool)
	if pool == nil {
		return errors.New("the pool has been removed")
	}
	l.mu.Lock()
	wanted := len(o.claims) > 0 || pool.LockRound != 0
	l.mu.Unlock()
	f.round = pool.LockRound
	heads := nodes.heads(l.ctx, f.serving, wanted)
	if !wanted && highest(heads) == 0 {
		o.concludeUnused(heads, f)
		return nil
	}
	if l.chair.Alone() {
		f.rival = l.proxy.Rival(l.ctx, o.pool, slices.DeleteFunc(slices.Clone(f.serving), func(node string) bool { return heads[node].unreadable != nil }))
	}
	if o.mustChangeRound(heads, f.round) {
		if f.round, err = o.changeRound(f.round); err != nil {
			return err
		}
	}
	if err := l.chair.Confirm(l.ctx); err != nil {
		return err
	}

	l.mu.Lock()
	// The term keeps the numbers rising even if every journal that can be read has been lost.
	o.fenceNumber = max(highest(heads), o.fenceNumber, l.chair.Term()<<32) + 1
	f.fence = fmt.Sprint(o.fenceNumber, " ", l.nextName())
	if f.rival != "" || o.overtaken(heads) {
		o.disownAll()
	}
	o.beforeReading(&f)
	l.mu.Unlock()
	if err := nodes.fenceAndRead(l.ctx, heads, f.serving, &f); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	o.conclude(f)
	return nil
}

// concludeUnused ends the look of a proxy that stands alone at nodes that have no journal.
// A request that spans nodes has been on two, so it takes two unread ones to hide it.
func (o *order) concludeUnused(heads map[string]head, f findings) {
	f.unfenced, f.idle = map[string]error{}, map[string]int{}
	for node, h := range heads {
		if h.unreadable != nil {
			f.unfenced[node] = h.unreadable
		}
	}
	if len(f.unfenced) < 2 {
		clear(f.unfenced)
	}
	o.leader.mu.Lock()
	defer o.leader.mu.Unlock()
	o.conclude(f)
}

// mustChangeRound reports whether some proxy may be serving without a session, or may
// have requests in flight that it sent without one.
func (o *order) mustChangeRound(heads map[string]head, round uint64) bool {
	l := o.leader
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, h := range heads {
		if isOwnFence(h.Fence) {
			return true
		}
	}
	return round == 0 || o.unsettled || len(o.absent) > 0
}

// changeRound commits a round that only the proxies with a session are told of, and returns
// it once no proxy serves under an earlier one.
func (o *order) changeRound(old uint64) (next uint64, err error) {
	// A round that was announced and never committed must not come again, hence its random part.
	const randomBits = 20
	l, missed := o.leader, map[string]*session{}
	next = (old>>randomBits+1)<<randomBits | rand.Uint64N(1<<randomBits)
	l.mu.Lock()
	for member := range o.absent {
		missed[member] = l.latest[member]
	}
	o.announce(old, next)
	l.mu.Unlock()

	ctx, cancel := context.WithTimeout(l.ctx, settleLimit)
	defer cancel()
	_, err = l.chair.Commit(ctx, func(t *router.Topology) error {
		pool := t.Pool(o.pool)
		if pool == nil || pool.LockRound != old {
			return errors.New("the pool has been replaced")
		}
		pool.LockRound, pool.Epoch = next, pool.Epoch+1
		return nil
	})
	if err == nil {
		_, err = l.chair.Settle(ctx, o.pool)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if o.unsettled = err != nil; err == nil {
		o.shutOut(missed)
	}
	return next, err
}

// overtaken reports whether another has recovered the pool since this leader's last fence.
func (o *order) overtaken(heads map[string]head) bool {
	for _, h := range heads {
		foreign := !strings.Contains(h.Fence, o.leader.name) && !isOwnFence(h.Fence)
		if foreign && o.fence != "" && txn.FenceNumber(h.Fence) > txn.FenceNumber(o.fence) {
			return true
		}
	}
	return false
}

// disownAll keeps every holder from going on, since another proxy may have done its steps.
func (o *order) disownAll() {
	for _, c := range o.sorted() {
		if c.owner != nil && c.granted {
			o.disown(c)
		}
	}
	o.stale = false
}

// review reads the journals again under the same fence, and asks for a new one if a node
// that lacks it can now take one.
func (o *order) review(nodes *surveyor) {
	l := o.leader
	serving, err := nodes.nodes(l.ctx)
	if err != nil {
		return
	}
	f := findings{review: true, serving: serving}
	l.mu.Lock()
	f.fence = o.fence
	o.beforeReading(&f)
	unread, unfenced, recent := o.unread, o.unfenced, time.Since(o.regrouped) < refusalLife
	l.mu.Unlock()

	asked := serving
	if len(f.idle) == 0 {
		asked = slices.DeleteFunc(slices.Clone(serving), func(node string) bool { return !slices.Contains(unread, node) })
	}
	stale := slices.ContainsFunc(unread, func(node string) bool { return !slices.Contains(serving, node) })
	heads := nodes.heads(l.ctx, asked, f.fence != "")
	for node, h := range heads {
		switch {
		case h.unreadable != nil:
		case h.Fence == f.fence && f.fence != "":
			stale = stale || slices.Contains(unread, node)
		default:
			// A node that has refused the fence for good is not asked without pause.
			denied := errors.As(unfenced[node], new(denial)) && recent
			stale = stale || h.unwritable == nil && !denied || slices.Contains(unread, node) && !recent
			heads[node] = head{unreadable: cmp.Or(h.unwritable, txn.ErrFenced)}
		}
	}
	if !stale && len(f.idle) > 0 && nodes.fenceAndRead(l.ctx, heads, nil, &f) != nil {
		return
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if stale {
		// Each new fence has requests start over, so a node that keeps failing must not cause one after another.
		if time.Since(o.regrouped) >= retryPause {
			o.stale = true
			notify(o.wake)
		}
	} else if len(f.idle) > 0 && !o.stale {
		for node := range f.unfenced {
			f.blank[node] = unfenced[node] != nil && !slices.Contains(unread, node)
		}
		o.adopt(f)
		l.progress()
	}
}

// finishOrphans starts the next stage of each orphan that is due.
func (o *order) finishOrphans() {
	l := o.leader
	l.mu.Lock()
	defer l.mu.Unlock()
	if o.stale {
		return
	}
	for _, orphan := range o.due() {
		c, fence, lock := orphan.Case, o.fence, recoveryLock{order: o, id: orphan.ID, claim: orphan.claim}
		if orphan.claim != nil {
			lock.answers = orphan.claim.answers
		}
		l.running.Go(func() {
			err := o.advance(c, lock, fence)
			l.mu.Lock()
			defer l.mu.Unlock()
			o.worked(orphan, err, c.Verdict == txn.Resume || errors.Is(err, txn.ErrFenced) || errors.Is(err, txn.ErrInDoubt))
			notify(o.wake)
		})
	}
}

func (o *order) advance(c txn.Case, lock recoveryLock, fence string) error {
	l := o.leader
	routes := l.routes(o.pool)
	if routes == nil {
		return errors.New("the pool has been replaced")
	}
	if c.Verdict == txn.Resume {
		if err := lock.drain(routes.Pool.WaitLimit()); err != nil {
			return err
		}
	}
	store, resume, err := l.proxy.Journals(l.ctx, o.pool)
	if err != nil {
		return err
	}
	err = errors.Join(c.Advance(store, lock, fence, routes.Pool.WaitLimit(), resume), store.Close())
	if err == nil && c.Verdict != txn.Forget {
		l.log.Info("went on with a request that its proxy could not finish", "pool", o.pool)
	}
	return err
}
