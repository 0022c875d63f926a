package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"ringproxy/router"
)

const (
	// maxStateSize bounds one entry of the log.
	maxStateSize = 16 << 20
	// rollCall is how long a new leader waits for members that do not answer,
	// before it opens with those that do.
	rollCall = 100 * time.Millisecond
)

// leader is one term of this proxy as the leader of its Raft cluster.
type leader struct {
	m       *member
	term    uint64
	ctx     context.Context // ends with the term
	stop    context.CancelFunc
	running sync.WaitGroup

	turn     chan struct{} // holds a token during a commit
	reshape  sync.Mutex    // held while the membership changes
	markers  markerSet
	progress signal // any of the fields below has changed
	beatNow  signal
	tendNow  signal

	mu        sync.Mutex
	state     *state // the newest committed; nil until the log is applied
	followers map[raft.ServerID]*follower
	fences    map[string]*fence // by pool
}

// takeOffice starts a term, and returns the function that ends it.
func (m *member) takeOffice() (resign func()) {
	l := &leader{
		m: m, term: m.raft.CurrentTerm(), turn: make(chan struct{}, 1),
		followers: make(map[raft.ServerID]*follower), fences: make(map[string]*fence),
	}
	l.ctx, l.stop = context.WithCancel(m.ctx)
	m.term.Store(l)
	l.running.Go(l.open)
	return func() {
		l.mu.Lock() // so that enrol starts nothing once the wait below has begun
		l.stop()
		l.mu.Unlock()
		m.term.Store(nil)
		m.running.Go(func() {
			l.running.Wait()
			l.markers.close()
		})
	}
}

// open learns the newest state and who is there, and then offers the Leader.
func (l *leader) open() {
	m := l.m
	for err := l.catchUp(); err != nil; err = l.catchUp() {
		if !pause(l.ctx, beatInterval, nil) {
			return
		}
		m.log.Warn("cannot take up the leadership yet", "error", err)
	}
	l.inheritHistory()
	l.enrol()
	l.running.Go(l.keepTime)
	l.running.Go(l.tend)
	if l.until(l.ctx, func() bool { return l.horizon().After(time.Now()) }) != nil {
		return
	}
	l.beatNow.fire() // the first beats could carry no lease
	l.running.Go(l.keepMarkers)
	l.running.Go(l.raiseFormat)
	ctx, cancel := context.WithTimeout(l.ctx, rollCall)
	defer cancel()
	l.awaitRollCall(ctx)
	m.log.Info("leading the cluster", "term", l.term)
	m.lead(l.ctx, l)
}

// awaitRollCall returns once each follower has answered a beat or failed to, or ctx ends.
func (l *leader) awaitRollCall(ctx context.Context) {
	_ = l.until(ctx, func() bool { return l.everyFollower(func(f *follower) bool { return f.tried }) })
}

// catchUp applies the log. A proxy that has just founded or recovered the
// cluster has a state that is not in the log yet, and commits it.
func (l *leader) catchUp() error {
	m := l.m
	if err := await(l.ctx, m.raft.Barrier(0)); err != nil {
		return err
	}
	newest := m.machine.state.Load()
	if known := m.local.now().known; known.serial() > newest.serial() {
		if err := l.replicate(newest, known); err != nil {
			return err
		}
		newest = known
	}
	if newest == nil {
		return errors.New("the Raft log holds no topology")
	}
	// Had the term ended meanwhile, another leader might have gone further.
	if m.raft.State() != raft.Leader || m.raft.CurrentTerm() != l.term {
		return ErrNotLeader
	}
	l.publish(newest)
	return nil
}

// until waits for a condition on the leader's fields, which met may read.
func (l *leader) until(ctx context.Context, met func() bool) error {
	return l.progress.until(ctx, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return met()
	})
}

func (l *leader) current() *state {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

// replicate returns once a state is committed, or the term has ended.
func (l *leader) replicate(base, next *state) error {
	sealed, err := seal(next.format(), entry{Base: base.serial(), State: next})
	if err != nil {
		return err
	}
	if len(sealed) > maxStateSize {
		return fmt.Errorf("the topology takes %d bytes, over the limit of %d MiB", len(sealed), maxStateSize>>20)
	}
	future := l.m.raft.Apply(sealed, 0)
	if err := await(l.ctx, future); err != nil {
		return fmt.Errorf("%w (%s)", ErrNotLeader, err.Error())
	}
	err, _ = future.Response().(error)
	return err
}

// publish ends the leases on earlier states, and sends this one to everyone.
func (l *leader) publish(s *state) {
	l.m.shutOutOlder(s)
	l.mu.Lock()
	l.state = s
	l.mu.Unlock()
	l.beatNow.fire()
	l.progress.fire()
}

// advance commits the state that follows from the newest, if there is one.
func (l *leader) advance(ctx context.Context, follow func(*state) (*state, error)) (*state, error) {
	done, err := takeTurn(ctx, l.ctx, l.turn)
	if err != nil {
		return nil, err
	}
	defer done()
	base := l.current()
	next, err := follow(base)
	if err != nil || next == nil {
		return nil, err
	}
	if err := l.replicate(base, next); err != nil {
		return nil, err
	}
	l.publish(next)
	return next, nil
}

func (l *leader) Topology() router.Topology { return l.current().Topology.Clone() }

func (l *leader) Commit(ctx context.Context, change func(*router.Topology) error) (router.Topology, error) {
	committed, err := l.advance(ctx, func(base *state) (*state, error) {
		next, err := base.changed(change)
		if err == nil {
			err = l.m.CheckFormat(next.Topology)
		}
		if err == nil {
			err = l.prepare(next)
		}
		return next, err
	})
	if err != nil {
		return router.Topology{}, err
	}
	// The caller sees its own change in Table. A failure to serve it here is
	// retried, and reported, like any member's.
	_ = l.until(l.ctx, func() bool {
		own := l.followers[l.m.name] // which is replaced if this member's address changes
		return own == nil || own.echo.Serial >= committed.Serial
	})
	return committed.Topology.Clone(), nil
}

func (l *leader) Participants() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var names []string
	for _, f := range l.followers {
		if f.inTouch() && l.ctx.Err() == nil {
			names = append(names, f.echo.Participant)
		}
	}
	slices.Sort(names)
	return names
}

func (l *leader) Call(ctx context.Context, participant, method string, request, response any) (err error) {
	ctx, cancel := within(ctx, l.ctx)
	defer cancel()
	if l.ctx.Err() != nil {
		return ErrNotLeader
	} else if participant == l.m.participant {
		return l.m.callHere(ctx, participant, method, request, response)
	}
	in, err := newCall(participant, method, request)
	if err != nil {
		return err
	}
	f := l.followerWhere(func(f *follower) bool { return f.echo.Participant == participant })
	if f == nil {
		return errGone(participant)
	}
	// A frozen proxy never answers, whatever time the caller allows.
	go func() {
		_ = l.until(ctx, func() bool { return time.Since(f.heard) > silentAfter || f.ctx.Err() != nil })
		cancel()
	}()
	var out json.RawMessage
	if err := l.m.peers.Call(ctx, target(f.address), methodCall, in, &out); l.ctx.Err() != nil {
		return ErrNotLeader
	} else if err != nil {
		return fmt.Errorf("call proxy %q: %w", ProxyID(participant), err)
	}
	return decodeResponse(out, response)
}
