package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"ringproxy/router"
)

// settling is one call of Settle. leader.mu guards acknowledged.
type settling struct {
	*leader
	pool         *router.Pool // nil if it has been removed
	began        time.Time
	members      []*follower
	acknowledged map[raft.ServerID]string // the participant that did
}

// Settle returns once each member has either acknowledged the newest state or
// lost every way to a lease on an earlier epoch of the pool.
func (l *leader) Settle(ctx context.Context, pool string) ([]string, error) {
	ctx, cancel := within(ctx, l.ctx)
	defer cancel()
	l.mu.Lock()
	request := drain{l.state.Serial, pool}
	s := &settling{
		leader: l, pool: l.state.Topology.Pool(pool), began: time.Now(),
		members: slices.Collect(maps.Values(l.followers)), acknowledged: make(map[raft.ServerID]string),
	}
	l.mu.Unlock()
	for _, f := range s.members {
		go s.ask(ctx, f, request)
	}
	for {
		changed := l.progress.wait()
		l.mu.Lock()
		blocker, wait := s.blocker(time.Now())
		participants := slices.Sorted(maps.Values(s.acknowledged))
		l.mu.Unlock()
		switch {
		case l.ctx.Err() != nil:
			return nil, ErrNotLeader
		case blocker == nil:
			return participants, nil
		case !pause(ctx, wait, changed) && l.ctx.Err() == nil:
			return nil, s.explain(blocker, ctx.Err())
		}
	}
}

// ask gets a member's acknowledgement, if it can before ctx ends.
func (s *settling) ask(ctx context.Context, f *follower, request drain) {
	for s.until(ctx, f.inTouch) == nil {
		var participant string
		var err error
		if f.name == s.m.name {
			participant, err = s.m.answerDrain(ctx, request)
		} else {
			err = s.m.peers.Call(ctx, target(f.address), methodDrain, request, &participant)
		}
		if err == nil {
			s.mu.Lock()
			s.acknowledged[f.name] = participant
			s.mu.Unlock()
			s.progress.fire()
			return
		}
		if !pause(ctx, electionPoll, nil) {
			return
		}
	}
}

// blocker returns a member that must still be waited for, and how long until
// that may change by itself.
func (s *settling) blocker(now time.Time) (*follower, time.Duration) {
	for _, f := range s.members {
		if _, done := s.acknowledged[f.name]; done {
			continue
		}
		harmless, known := s.harmlessAt(f)
		if !known {
			return f, leaseTime
		}
		// One that answers is given time to, even if it could do no harm.
		if leaseEnd := s.began.Add(leaseTime); f.inTouch() && leaseEnd.After(harmless) {
			harmless = leaseEnd
		}
		if harmless.After(now) {
			return f, min(harmless.Sub(now), beatInterval)
		}
	}
	return nil, 0
}

// harmlessAt returns when a member's last lease on an earlier epoch ends. A
// member that has been silent since an earlier fence cannot have an epoch
// beyond that fence, so it delays only the first change.
func (s *settling) harmlessAt(f *follower) (time.Time, bool) {
	if s.pool == nil || !fenced(s.pool) {
		return time.Time{}, true
	}
	needed := s.pool.Epoch
	if offered := f.offered.Topology.Pool(s.pool.Name); offered != nil && f.ctx.Err() == nil {
		needed = min(needed, offered.Epoch+1)
	}
	return s.fences[s.pool.Name].closes(needed)
}

func (s *settling) explain(blocker *follower, cause error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := ProxyID(string(blocker.name))
	if _, known := s.harmlessAt(blocker); !known {
		if f := s.fences[s.pool.Name]; f != nil && f.failure != nil {
			return fmt.Errorf("proxy %q has not acknowledged the change, and too few of the servers of pool %q can be marked to fence it (%s); "+
				"bring either back, or run \"proxyctl remove-proxy %s\" if it is down: %w", id, s.pool.Name, f.failure.Error(), id, cause)
		}
	}
	return fmt.Errorf("wait for proxy %q to acknowledge the change: %w", id, cause)
}
