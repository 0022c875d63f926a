package cluster

import (
	"fmt"
	"sync"
	"sync/atomic"

	"ringproxy/ha"
	"ringproxy/router"
)

// localState is what this proxy knows and serves. It only moves forward.
type localState struct {
	proxy   ha.Proxy
	options router.Options

	adopting     sync.Mutex
	latest       atomic.Pointer[servedState]
	prepared     atomic.Pointer[router.Table] // for a topology that may come next
	changed      signal
	tableChanged signal
}

// servedState is a localState at one moment.
type servedState struct {
	known *state        // the newest committed state heard of
	table *router.Table // what the proxy serves
	err   error         // why table is older than known
}

func newLocalState(proxy ha.Proxy, options router.Options) *localState {
	l := &localState{proxy: proxy, options: options}
	l.latest.Store(new(servedState))
	return l
}

func (l *localState) now() *servedState { return l.latest.Load() }

// compile returns the table for a state, without serving it.
func (l *localState) compile(s *state) (*router.Table, error) {
	options := l.options
	options.Previous = l.now().table
	if p := l.prepared.Load(); p != nil && p.Topology.Version <= s.Topology.Version {
		l.prepared.CompareAndSwap(p, nil)
		if p.Topology.Version == s.Topology.Version {
			options.Previous = p
		}
	}
	return router.Compile(s.Topology, options)
}

// adopt serves a committed state unless a newer one is known. If the newest
// could not be served before, it tries again; s may be nil for that.
func (l *localState) adopt(s *state) error {
	l.adopting.Lock()
	defer l.adopting.Unlock()
	old := l.now()
	if s.serial() <= old.known.serial() {
		if old.err == nil {
			return nil
		}
		s = old.known
	}
	if old.table != nil && old.table.Topology.Version == s.Topology.Version {
		l.publish(&servedState{known: s, table: old.table})
		return nil
	}
	table, err := l.compile(s)
	if err == nil {
		err = l.proxy.Apply(table)
	}
	if err != nil {
		table, err = old.table, fmt.Errorf("serve topology version %d: %w", s.Topology.Version, err)
	}
	l.publish(&servedState{s, table, err})
	return err
}

func (l *localState) publish(next *servedState) {
	if old := l.latest.Swap(next); old.table != next.table {
		l.tableChanged.fire()
	}
	l.changed.fire()
}
