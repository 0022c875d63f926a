package proxy

import (
	"slices"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/wire"
)

// visit is a task's use of keys that it has not locked. A lock on any of them waits for
// the visit to end. keyLocks.mu guards it.
type visit struct {
	table  *poolTable
	access wire.Access
	names  []uint64
	// obstacle is why it is queued, and nil once it has begun.
	obstacle error
	// begun is nil unless the visit was queued.
	begun chan struct{}
	// wanted is closed when a lock waits.
	wanted chan struct{}
	drains []*lockDrain
}

// visits is the part of keyLocks that is about tasks.
type visits struct {
	// byName has the visits that have begun. Those of the whole keyspace are in wide.
	byName map[uint64]map[*visit]struct{}
	wide   map[*visit]struct{}
	queued []*visit
}

// enter begins a visit, or queues it and returns why.
func (l *keyLocks) enter(t *poolTable, a wire.Access) (*visit, error) {
	v := &visit{table: t, access: a, wanted: make(chan struct{})}
	for _, key := range a.Keys {
		v.names = t.routes.AppendLockNames(v.names, key)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.tryToBegin(v) {
		v.begun = make(chan struct{})
		l.queued = append(l.queued, v)
	}
	return v, v.obstacle
}

// tryToBegin needs mu. A read of the whole keyspace, such as SCAN, waits only for a lock
// on the whole keyspace, since there may never be a moment with no other.
func (l *keyLocks) tryToBegin(v *visit) bool {
	v.obstacle = l.obstacle(v.table, v.access.Keys, v.names)
	if v.obstacle == nil && v.access.All && v.access.Write && len(l.names) > 0 {
		v.obstacle = errLocked
	}
	if v.obstacle != nil {
		return false
	}
	if l.byName == nil {
		l.byName, l.wide = map[uint64]map[*visit]struct{}{}, map[*visit]struct{}{}
	}
	if v.access.All {
		l.wide[v] = struct{}{}
	}
	for _, name := range v.names {
		if l.byName[name] == nil {
			l.byName[name] = map[*visit]struct{}{}
		}
		l.byName[name][v] = struct{}{}
	}
	return true
}

// beginQueued follows the lifting of a lock, so that the next lock cannot get ahead of
// the tasks that have waited. It needs mu.
func (l *keyLocks) beginQueued() {
	l.queued = slices.DeleteFunc(l.queued, func(v *visit) bool {
		if !l.tryToBegin(v) {
			return false
		}
		close(v.begun)
		return true
	})
}

// exit ends a visit, whether or not it has begun.
func (l *keyLocks) exit(v *visit) {
	l.mu.Lock()
	if v.obstacle != nil {
		l.queued = slices.DeleteFunc(l.queued, func(other *visit) bool { return other == v })
	}
	delete(l.wide, v)
	for _, name := range v.names {
		if delete(l.byName[name], v); len(l.byName[name]) == 0 {
			delete(l.byName, name)
		}
	}
	drains := v.drains
	l.mu.Unlock()
	for _, d := range drains {
		d.countDown()
	}
}

// awaitVisits has a drain wait for the visits that a scope overlaps. It needs mu.
func (l *keyLocks) awaitVisits(scope txn.Scope, d *lockDrain) {
	await := func(v *visit) {
		if len(v.drains) == 0 {
			close(v.wanted)
		}
		if len(v.drains) == 0 || v.drains[len(v.drains)-1] != d {
			d.left.Add(1)
			v.drains = append(v.drains, d)
		}
	}
	for v := range l.wide {
		if scope.All || v.access.Write {
			await(v)
		}
	}
	if scope.All {
		for _, named := range l.byName {
			for v := range named {
				await(v)
			}
		}
	}
	for _, name := range scope.Names {
		for v := range l.byName[name] {
			await(v)
		}
	}
}
