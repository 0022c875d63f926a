package proxy

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"ringproxy/router"
)

// instant is a reading of the monotonic clock, small enough to keep with every
// request and to store atomically.
type instant = time.Duration

var clockStart = time.Now()

func clock() instant { return time.Since(clockStart) }

// lease is a permission that lapses. A nil lease is one that is not needed.
type lease struct{ until atomic.Int64 }

func (l *lease) covers(now instant) bool { return l == nil || int64(now) < l.until.Load() }

// set reports whether the lease had lapsed.
func (l *lease) set(until time.Time) (lapsed bool) {
	return l.until.Swap(int64(until.Sub(clockStart))) <= int64(clock())
}

// leases holds the lease on each epoch, which may be granted before its table
// is applied.
type leases struct {
	mu      sync.Mutex
	byEpoch map[poolEpoch]*lease
}

type poolEpoch struct {
	pool  string
	epoch uint64
}

func (l *leases) get(pool string, epoch uint64) *lease {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byEpoch == nil {
		l.byEpoch = make(map[poolEpoch]*lease)
	}
	key := poolEpoch{pool, epoch}
	if l.byEpoch[key] == nil {
		l.byEpoch[key] = new(lease)
	}
	return l.byEpoch[key]
}

// keepFrom forgets the epochs before the table's. Requests in flight keep
// theirs until it lapses.
func (l *leases) keepFrom(table *router.Table) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.byEpoch, func(key poolEpoch, _ *lease) bool {
		routes := table.Pool(key.pool)
		return routes == nil || key.epoch < routes.Pool.Epoch
	})
}

// Lease lets a leased pool serve under an epoch until the given time.
func (p *Proxy) Lease(pool string, epoch uint64, until time.Time) {
	if p.leases.get(pool, epoch).set(until) {
		for _, w := range p.workers {
			w.loop.Post(w.reconsider)
		}
	}
}
