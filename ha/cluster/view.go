package cluster

import (
	"fmt"
	"sync"
	"sync/atomic"

	"ringproxy/ha"
	"ringproxy/router"
)

// view is what this proxy knows and serves. It only moves forward.
type view struct {
	proxy   ha.Proxy
	options router.Options

	adopting     sync.Mutex
	latest       atomic.Pointer[sight]
	prepared     atomic.Pointer[router.Table] // for a topology that may come next
	changed      signal
	tableChanged signal
}

// sight is a view at one moment.
type sight struct {
	known *state        // the newest committed state heard of
	table *router.Table // what the proxy serves
	err   error         // why table is older than known
}

func newView(proxy ha.Proxy, options router.Options) *view {
	v := &view{proxy: proxy, options: options}
	v.latest.Store(new(sight))
	return v
}

func (v *view) now() *sight { return v.latest.Load() }

// compile returns the table for a state, without serving it.
func (v *view) compile(s *state) (*router.Table, error) {
	options := v.options
	options.Previous = v.now().table
	if p := v.prepared.Load(); p != nil && p.Topology.Version <= s.Topology.Version {
		v.prepared.CompareAndSwap(p, nil)
		if p.Topology.Version == s.Topology.Version {
			options.Previous = p
		}
	}
	return router.Compile(s.Topology, options)
}

// adopt serves a committed state unless a newer one is known. If the newest
// could not be served before, it tries again; s may be nil for that.
func (v *view) adopt(s *state) error {
	v.adopting.Lock()
	defer v.adopting.Unlock()
	old := v.now()
	if s.serial() <= old.known.serial() {
		if old.err == nil {
			return nil
		}
		s = old.known
	}
	if old.table != nil && old.table.Topology.Version == s.Topology.Version {
		v.publish(&sight{known: s, table: old.table})
		return nil
	}
	table, err := v.compile(s)
	if err == nil {
		err = v.proxy.Apply(table)
	}
	if err != nil {
		table, err = old.table, fmt.Errorf("serve topology version %d: %w", s.Topology.Version, err)
	}
	v.publish(&sight{s, table, err})
	return err
}

func (v *view) publish(next *sight) {
	if old := v.latest.Swap(next); old.table != next.table {
		v.tableChanged.fire()
	}
	v.changed.fire()
}
