package cluster

import (
	"context"
	"sync"
	"time"

	"ringproxy/router"
)

const (
	// leaseTime is the longest that a proxy serves without fresh word from a
	// leader or from the markers.
	leaseTime = time.Second
	// leaseWait is a lease as the leader waits it out, with room for clocks
	// that run at different speeds.
	leaseWait = leaseTime + leaseTime/50
	// renewBelow is how little of a lease is left when the markers are read.
	// Beats keep it above leaseTime less two intervals.
	renewBelow = 500 * time.Millisecond
	// markerRetry is the least time between two readings of a pool's markers.
	markerRetry = 100 * time.Millisecond
	// forever is the lease of a pool that needs no fence.
	forever = 100 * 365 * 24 * time.Hour
)

// poolLease is the longest lease yet on a pool's newest epoch.
type poolLease struct {
	epoch uint64
	until time.Time
	// overtaken means that a newer marker was seen, so that markers give no
	// further lease on this epoch.
	overtaken bool
}

// updateLease changes the lease on a pool's epoch, unless a later one has come.
func (m *member) updateLease(pool *router.Pool, change func(*poolLease)) {
	m.leasing.Lock()
	defer m.leasing.Unlock()
	lease := m.leases[pool.Name]
	if lease.epoch > pool.Epoch {
		return
	} else if lease.epoch < pool.Epoch {
		lease = poolLease{epoch: pool.Epoch}
	}
	change(&lease)
	m.leases[pool.Name] = lease
}

func (m *member) extendLease(pool *router.Pool, until time.Time) {
	if !fenced(pool) {
		until = time.Now().Add(forever)
	}
	m.updateLease(pool, func(lease *poolLease) {
		if until.After(lease.until) {
			lease.until = until
			m.config.Proxy.Lease(pool.Name, pool.Epoch, until)
		}
	})
}

// takeLease accepts a leader's word that the state with that serial may be
// served until the given time.
func (m *member) takeLease(serial uint64, until time.Time) {
	now := m.local.now()
	if now.table == nil || now.known.Serial != serial {
		return
	}
	for _, routes := range now.table.Pools {
		// The table is behind if a listener could not be opened.
		if pool := now.known.Topology.Pool(routes.Pool.Name); pool != nil && pool.Epoch == routes.Pool.Epoch {
			m.extendLease(pool, until)
		}
	}
	m.leasing.Lock()
	defer m.leasing.Unlock()
	if until.After(m.vouched) {
		m.vouched = until
	}
}

// vouchedFor returns how much is left of the last lease from a leader.
func (m *member) vouchedFor() time.Duration {
	m.leasing.Lock()
	defer m.leasing.Unlock()
	return time.Until(m.vouched)
}

// leaseByMarkers keeps the pools served while no leader renews their leases.
func (m *member) leaseByMarkers() {
	var (
		markers  markerSet
		readings sync.WaitGroup
		busy     sync.Map // the pools being read
	)
	defer markers.close()
	defer readings.Wait()
	for next := time.Duration(0); pause(m.ctx, next, nil); {
		table := m.Table()
		if next = m.vouchedFor() - renewBelow; next > 0 || table == nil {
			next = max(next, markerRetry/2)
			continue
		}
		next = markerRetry
		markers.keepOnly(m.local.now().known)
		for _, routes := range table.Pools {
			pool := routes.Pool
			if !m.wantsMarkers(pool) {
				continue
			}
			if _, reading := busy.LoadOrStore(pool.Name, true); !reading {
				readings.Go(func() {
					defer busy.Delete(pool.Name)
					m.renewByMarkers(&markers, table.Topology.Cluster, pool)
				})
			}
		}
	}
}

func (m *member) wantsMarkers(pool *router.Pool) (wanted bool) {
	if newest := m.local.now().known.Topology.Pool(pool.Name); newest == nil || newest.Epoch != pool.Epoch {
		return false
	}
	m.updateLease(pool, func(lease *poolLease) {
		wanted = !lease.overtaken && time.Until(lease.until) < renewBelow+markerRetry
	})
	return wanted
}

func (m *member) renewByMarkers(markers *markerSet, cluster string, pool *router.Pool) {
	began := time.Now()
	if !fenced(pool) {
		m.extendLease(pool, began)
		return
	}
	ctx, cancel := context.WithTimeout(m.ctx, renewBelow)
	defer cancel()
	switch newest, enough := markers.read(ctx, cluster, pool); {
	case newest > pool.Epoch:
		m.updateLease(pool, func(lease *poolLease) { lease.overtaken = true })
		m.log.Warn("the pool changed while this proxy was out of touch; it serves it again once it hears from the leader",
			"pool", pool.Name, "epoch", pool.Epoch, "marker", newest)
	case enough:
		m.extendLease(pool, began.Add(leaseTime))
	}
}
