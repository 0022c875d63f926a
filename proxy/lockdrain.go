package proxy

import (
	"sync"
	"sync/atomic"

	"ringproxy/internal/txn"
)

// lockDrain is a new lock's wait for the requests that were sent before it.
type lockDrain struct {
	left    atomic.Int32
	drained func()
}

func (d *lockDrain) countDown() {
	if d.left.Add(-1) == 0 {
		d.drained()
	}
}

// Shut stops the pool's requests for the keys of a scope, until Lift is called with the
// id. Unless drained is nil, it is called once those sent earlier are over. It may be
// called on a worker, and must not block.
func (p *Proxy) Shut(pool, id string, scope txn.Scope, drained func()) {
	l, d := p.locksOf(pool), &lockDrain{drained: drained}
	d.left.Store(1)
	waits := drained != nil && (scope.All || len(scope.Names) > 0)
	l.change(func() {
		if l.add(id, scope); waits {
			l.awaitVisits(scope, d)
		}
	})
	if scope.All {
		l.poolLocks.Add(1)
	}
	for _, w := range p.workers {
		// A worker that is not serving now will see the lock before it sends anything.
		if waits && w.serving.Load() {
			d.left.Add(1)
			if !w.loop.Post(func() { w.awaitBatches(l, scope, d) }) {
				d.countDown()
			}
		}
	}
	if drained != nil {
		d.countDown()
	}
}

// awaitBatches has a drain wait for the clients' batches in flight that a scope overlaps.
func (w *worker) awaitBatches(l *keyLocks, scope txn.Scope, d *lockDrain) {
	defer d.countDown()
	for _, link := range w.links {
		if link.home.table.locks != l {
			continue
		}
		for e := range link.exchanges.all {
			e.batch.holdUp(scope, d)
		}
		for i := range link.replication.writes {
			link.replication.writes[i].batch.holdUp(scope, d)
		}
	}
}

func (b *batch) holdUp(scope txn.Scope, d *lockDrain) {
	if b.client == nil || b.tenure != usingTable || len(b.drains) > 0 && b.drains[len(b.drains)-1] == d {
		return
	}
	var room [2]uint64
	for _, key := range b.keys {
		for _, name := range b.table.routes.AppendLockNames(room[:0], key) {
			if scope.Covers(name) {
				d.left.Add(1)
				b.drains = append(b.drains, d)
				return
			}
		}
	}
}

// endDrains follows the batch's leaving its table.
func (b *batch) endDrains() {
	for _, d := range b.drains {
		d.countDown()
	}
	b.drains = nil
}

// Lift ends what Shut began. The requests that have waited are sent before it returns,
// so that one lock after another cannot starve them. It must not be called on a worker.
func (p *Proxy) Lift(pool, id string) {
	l, wanted := p.locksOf(pool), false
	l.change(func() {
		wanted = l.remove(id)
		l.beginQueued()
	})
	if wanted {
		p.retryStalled()
	}
}

// Learn says that Shut has been told of every lock of the pool under any of the rounds.
func (p *Proxy) Learn(pool string, rounds ...uint64) {
	l := p.locksOf(pool)
	l.change(func() {
		l.learnt = rounds
		l.beginQueued()
	})
	if l.wanted.Swap(false) {
		p.retryStalled()
	}
}

func (p *Proxy) retryStalled() {
	var retried sync.WaitGroup
	defer retried.Wait()
	for _, w := range p.workers {
		retried.Add(1)
		posted := w.loop.Post(func() {
			defer retried.Done()
			for c := range w.waiting {
				if c.stalled != nil {
					c.retryStalled()
					c.markDirty()
				}
			}
		})
		if !posted {
			retried.Done()
		}
	}
}

// locksOf returns the locks of a pool, which need not be served yet.
func (p *Proxy) locksOf(pool string) *keyLocks {
	l, known := p.keyLocks.Load(pool)
	if !known {
		l, _ = p.keyLocks.LoadOrStore(pool, newKeyLocks())
	}
	return l.(*keyLocks)
}
