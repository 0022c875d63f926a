package move

import (
	"context"
	"fmt"
	"time"

	"ringproxy/ha"
	"ringproxy/router"
)

// realWorld is the system's clock and real servers.
type realWorld struct {
	progress      *progress
	linkWaitLimit time.Duration
	turns         *turns
}

func (realWorld) now() time.Time { return time.Now() }

func (realWorld) sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func (realWorld) within(d time.Duration, work, overdue func()) bool {
	done := make(chan struct{})
	timer := time.AfterFunc(d, func() {
		defer close(done)
		overdue()
	})
	work()
	if timer.Stop() {
		return false
	}
	<-done
	return true
}

func (w realWorld) open(ctx context.Context, job job) (servers, error) {
	return openCopier(ctx, job, w)
}

func (w realWorld) sweep(ctx context.Context, job job, tally *swept) error {
	return sweep(ctx, job, w.progress, tally)
}

// How long the cluster may take. Settle may have to wait out a lease, and for
// requests in flight in a pool that gives them no timeout.
const (
	commitWaitLimit = 10 * time.Second
	settleWaitLimit = 15 * time.Second
	callWaitLimit   = 3 * time.Second
)

// boundedLeader puts a bound on every wait for the cluster.
type boundedLeader struct{ ha.Leader }

func (l boundedLeader) Commit(ctx context.Context, change func(*router.Topology) error) (router.Topology, error) {
	ctx, cancel := context.WithTimeout(ctx, commitWaitLimit)
	defer cancel()
	return l.Leader.Commit(ctx, change)
}

func (l boundedLeader) Settle(ctx context.Context, pool string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, settleWaitLimit)
	defer cancel()
	acknowledged, err := l.Leader.Settle(ctx, pool)
	if err != nil {
		return nil, fmt.Errorf("a proxy could be neither told of the change nor fenced off: %w", err)
	}
	return acknowledged, nil
}

func (l boundedLeader) Call(ctx context.Context, participant, method string, request, response any) error {
	ctx, cancel := context.WithTimeout(ctx, callWaitLimit)
	defer cancel()
	return l.Leader.Call(ctx, participant, method, request, response)
}
