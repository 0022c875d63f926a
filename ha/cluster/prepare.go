package cluster

import (
	"context"
	"sync"
	"time"

	"ringproxy/router"
)

const (
	// slowToBuild is the number of points from which rings take a noticeable
	// part of a lease to build. A ring of 64 nodes has as many.
	slowToBuild = 1 << 17
	// prepareWaitLimit bounds the wait for the members to build them.
	prepareWaitLimit = 5 * time.Second
)

// prepare has the members build the large rings of a state before it is
// committed. From the commit on, the leases on the present state run out, and a
// member that was still building would pause its requests. One that fails here
// builds its rings then.
func (l *leader) prepare(next *state) error {
	table, err := l.m.local.prepare(next.Topology)
	if err != nil || table.Built < slowToBuild {
		return err
	}
	ctx, cancel := context.WithTimeout(l.ctx, prepareWaitLimit)
	defer cancel()
	var calls sync.WaitGroup
	defer calls.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.followers {
		if f.name != l.m.name && f.inTouch() {
			calls.Go(func() { _ = l.m.peers.Call(ctx, target(f.address), methodPrepare, next.Topology, nil) })
		}
	}
	return nil
}

func (m *member) answerPrepare(_ context.Context, t router.Topology) (struct{}, error) {
	_, err := m.local.prepare(t)
	return struct{}{}, err
}

// prepare compiles a topology that may be committed next, and keeps its rings.
func (l *localState) prepare(t router.Topology) (*router.Table, error) {
	options := l.options
	options.Previous = l.now().table
	table, err := router.Compile(t, options)
	l.prepared.Store(table)
	return table, err
}
