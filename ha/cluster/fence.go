package cluster

import (
	"context"
	"slices"
	"time"

	"ringproxy/router"
)

const (
	// restoreInterval is how often the leader looks for markers that were
	// evicted, flushed or lost in a restart.
	restoreInterval = 2 * time.Second
	// markTimeout bounds one round of marking a pool's servers.
	markTimeout = time.Second
)

// fence is the leader's work on one pool's markers. leader.mu guards it.
type fence struct {
	// posts are the times at which epochs had been marked on enough servers,
	// in rising order.
	posts []post
	// failure is why the last round missed a server.
	failure error

	epoch uint64             // of the round last begun
	stop  context.CancelFunc // ends the marking of that epoch
}

type post struct {
	epoch uint64
	at    time.Time
}

// raised records that an epoch is marked. Of the posts whose leases have run
// out, only the last says anything.
func (f *fence) raised(epoch uint64, now time.Time) {
	if n := len(f.posts); n > 0 && f.posts[n-1].epoch >= epoch {
		return
	}
	for len(f.posts) > 1 && now.Sub(f.posts[1].at) > leaseWait {
		f.posts = f.posts[1:]
	}
	f.posts = append(f.posts, post{epoch, now})
}

// closes returns when the last lease below an epoch ends, and false if markers
// can still renew one.
func (f *fence) closes(epoch uint64) (time.Time, bool) {
	if f != nil {
		if i := slices.IndexFunc(f.posts, func(p post) bool { return p.epoch >= epoch }); i >= 0 {
			return f.posts[i].at.Add(leaseWait), true
		}
	}
	return time.Time{}, false
}

// keepMarkers starts marking each pool whenever it has a new epoch.
func (l *leader) keepMarkers() {
	var seen *state
	for l.until(l.ctx, func() bool { return l.state != seen }) == nil {
		l.mu.Lock()
		seen = l.state
		for name, f := range l.fences {
			if pool := seen.Topology.Pool(name); pool == nil || !fenced(pool) {
				f.stop()
				delete(l.fences, name)
			}
		}
		for i := range seen.Topology.Pools {
			if pool := &seen.Topology.Pools[i]; fenced(pool) {
				l.startMarking(pool)
			}
		}
		l.mu.Unlock()
		l.markers.keepOnly(seen)
	}
}

func (l *leader) startMarking(pool *router.Pool) {
	f := l.fences[pool.Name]
	switch {
	case f == nil:
		f = new(fence)
		l.fences[pool.Name] = f
	case f.epoch == pool.Epoch:
		return
	default:
		f.stop()
	}
	ctx, stop := context.WithCancel(l.ctx)
	f.epoch, f.stop = pool.Epoch, stop
	l.running.Go(func() { l.keepMarked(ctx, f, pool.Name, pool.Epoch) })
}

// keepMarked marks a pool's servers with an epoch, and keeps them marked.
func (l *leader) keepMarked(ctx context.Context, f *fence, name string, epoch uint64) {
	for round := 0; ; round++ {
		// A deposed leader could put back a marker that its successor has
		// raised and the server has since lost.
		if l.until(ctx, func() bool { return time.Until(l.horizon()) > renewBelow }) != nil {
			return
		}
		now := l.current()
		pool := now.Topology.Pool(name)
		if pool == nil || pool.Epoch != epoch {
			return
		}
		// A round outlives its epoch, since ending it would drop connections.
		marking, cancel := context.WithTimeout(l.ctx, markTimeout)
		failure := l.markers.mark(marking, now, pool, func() {
			l.mu.Lock()
			f.raised(epoch, time.Now())
			l.mu.Unlock()
			l.progress.fire()
		})
		cancel()

		l.mu.Lock()
		f.failure = failure
		_, standing := f.closes(epoch)
		l.mu.Unlock()
		wait := restoreInterval
		if !standing || failure != nil && round == 0 {
			wait = min(markerRetry*time.Duration(1+round/20), restoreInterval)
		}
		if !pause(ctx, wait, nil) {
			return
		}
		l.forgetFormer(ctx, f, name, epoch)
	}
}

// forgetFormer drops a pool's former servers once no proxy can get a lease
// from them: they are marked, or every proxy has saved a later state.
func (l *leader) forgetFormer(ctx context.Context, f *fence, name string, epoch uint64) {
	// After a failure the next round tries again.
	_, _ = l.advance(ctx, func(now *state) (*state, error) {
		if now.Former[name] == nil || now.Topology.Pool(name).Epoch != epoch {
			return nil, nil
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		_, marked := f.closes(epoch)
		if !marked && !l.everyFollower(func(f *follower) bool { return f.echo.Saved >= now.Serial }) {
			return nil, nil
		}
		return now.withoutFormer(name), nil
	})
}
