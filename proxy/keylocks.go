package proxy

import (
	"slices"
	"sync"
	"sync/atomic"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

const (
	errLocked                    = wire.ErrLocked
	errUnlearnt wire.Unavailable = "this proxy has yet to learn which keys are locked"
	errUnread   wire.Unavailable = "the key's node has yet to be checked for unfinished transactions"
)

// keyLocks is the keys of one pool that no request may be sent for, because a transaction
// across nodes has them. The leader decides which those are.
type keyLocks struct {
	// active is false unless something is locked or unlearnt, and broad unless that is
	// more than some names.
	active, broad atomic.Bool
	// filter counts the locked names by their low bits, which clears most keys without mu.
	filter [1 << 12]atomic.Int32
	// wanted says that a client waits for what broad stands for.
	wanted atomic.Bool
	// poolLocks counts the locks on the whole pool, since the start.
	poolLocks atomic.Uint64

	mu    sync.RWMutex
	byID  map[string][]txn.Scope
	names map[uint64]*lockedName
	all   int
	nodes map[string]int
	// round is that of the newest table, if its locks must be learnt. learnt has the
	// rounds whose locks are known.
	round  *uint64
	learnt []uint64
	visits
}

type lockedName struct {
	locks int
	// wanted says that a client waits for it.
	wanted atomic.Bool
}

func newKeyLocks() *keyLocks {
	return &keyLocks{byID: map[string][]txn.Scope{}, names: map[uint64]*lockedName{}, nodes: map[string]int{}}
}

func (l *keyLocks) slot(name uint64) *atomic.Int32 { return &l.filter[name%uint64(len(l.filter))] }

// unlearnt needs mu.
func (l *keyLocks) unlearnt() bool { return l.round != nil && !slices.Contains(l.learnt, *l.round) }

// change makes a change under mu, and brings the flags up to date.
func (l *keyLocks) change(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
	broad := l.all > 0 || len(l.nodes) > 0 || l.unlearnt()
	l.broad.Store(broad)
	l.active.Store(broad || len(l.names) > 0)
}

// follow must come before a table is served.
func (l *keyLocks) follow(routes *router.Routes, needsLearning bool) {
	l.change(func() {
		if l.round = nil; needsLearning {
			l.round = &routes.Pool.LockRound
		}
	})
}

// add needs mu.
func (l *keyLocks) add(id string, scope txn.Scope) {
	l.byID[id] = append(l.byID[id], scope)
	if scope.All {
		l.all++
	}
	for _, node := range scope.Nodes {
		l.nodes[node]++
	}
	for _, name := range scope.Names {
		if l.names[name] == nil {
			l.names[name] = new(lockedName)
			l.slot(name).Add(1)
		}
		l.names[name].locks++
	}
}

// remove needs mu. It reports whether a client may have been waiting for the lock.
func (l *keyLocks) remove(id string) (wanted bool) {
	for _, scope := range l.byID[id] {
		if scope.All {
			l.all--
		}
		for _, node := range scope.Nodes {
			if l.nodes[node]--; l.nodes[node] == 0 {
				delete(l.nodes, node)
			}
		}
		wanted = (scope.All || scope.Nodes != nil) && l.wanted.Swap(false) || wanted
		for _, name := range scope.Names {
			locked := l.names[name]
			if locked.locks--; locked.locks == 0 {
				wanted = wanted || locked.wanted.Load()
				delete(l.names, name)
				l.slot(name).Add(-1)
			}
		}
	}
	delete(l.byID, id)
	return wanted
}

// unlocked returns how many of a client's keys, from the first, are not locked, and why
// the next one is.
func (t *poolTable) unlocked(keys [][]byte) (n int, obstacle error) {
	l := t.locks
	var room [2]uint64
	for i, key := range keys {
		names := t.routes.AppendLockNames(room[:0], key)
		if !l.broad.Load() && l.slot(names[0]).Load() == 0 && len(names) == 1 {
			continue
		}
		l.mu.RLock()
		obstacle = l.obstacle(t, keys[i:i+1], names)
		l.mu.RUnlock()
		if obstacle != nil {
			return i, obstacle
		}
	}
	return len(keys), nil
}

// obstacle says why some keys, which have the names, may not be used. It needs mu.
func (l *keyLocks) obstacle(t *poolTable, keys [][]byte, names []uint64) error {
	switch {
	case l.unlearnt():
		l.wanted.Store(true)
		return errUnlearnt
	case l.all > 0:
		l.wanted.Store(true)
		return errLocked
	}
	for i := 0; i < len(keys) && len(l.nodes) > 0; i++ {
		if node := &t.routes.Pool.Nodes[t.routes.Owner(keys[i])]; l.nodes[node.Name] > 0 {
			// Its journal is unread because it is down, which is no reason to wait.
			server := t.servers[node.Addr]
			if failure := server.failure.Load(); failure != nil {
				server.retrySoon()
				return failure
			}
			l.wanted.Store(true)
			return errUnread
		}
	}
	for _, name := range names {
		if locked := l.names[name]; locked != nil {
			locked.wanted.Store(true)
			return errLocked
		}
	}
	return nil
}
