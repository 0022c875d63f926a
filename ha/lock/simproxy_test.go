package lock_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"ringproxy/ha/lock"
	"ringproxy/internal/txn"
	"ringproxy/router"
)

var (
	errUnreachable = errors.New("unreachable")
	errNotAdmitted = errors.New("not admitted in time")
	errOutdated    = errors.New("the topology changed meanwhile")
)

// mostWatches is far more than a run needs unless some loop spins.
const mostWatches = 50_000

// host is a proxy's machine.
type host struct {
	id      string
	process *process
	// views has each table that its processes have served. The last is on its disk.
	views []*view
}

// view is one table in one process.
type view struct {
	*state
	process    *process
	lease      time.Time
	users      int
	superseded chan struct{}
}

func (v *view) leased() bool {
	return !v.process.dead && (v.process.w.alone || time.Now().Before(v.lease))
}

// process is one life of a proxy. It is the lock.Cluster and the lock.Proxy of its service.
type process struct {
	w       *world
	id      string
	host    *host
	ctx     context.Context
	cancel  context.CancelFunc
	service *lock.Service

	dead, stopping bool
	// frozen counts the faults that freeze it. Its timers run on, but nothing enters or leaves it.
	frozen int
	view   *view
	// chair is nil unless it believes that it leads. led is closed when its last term is over.
	chair *chair
	led   chan struct{}
	// changed is closed when anything changes that a request may be waiting for.
	changed chan struct{}

	locks  map[string][]txn.Scope
	learnt []uint64
	visits []*visit
	litter []txn.Litter
}

// visit is a plain request in flight.
type visit struct {
	keys   []int
	drains []*drain
}

type drain struct {
	left    int
	drained func()
}

// start needs mu.
func (w *world) start(h *host) {
	p := &process{w: w, id: h.id, host: h, locks: map[string][]txn.Scope{}}
	p.ctx, p.cancel = context.WithCancel(w.ctx)
	saved := w.committed
	if w.alone && w.die(h.id, "memory").IntN(2) == 0 {
		w.publish(saved.layout, saved.pool().Epoch+1, 0) // as when it has no data directory
		saved = w.committed
	} else if !w.alone && h.views != nil {
		saved = h.views[len(h.views)-1].state
	}
	p.apply(saved)
	h.process = p
	// New only starts a goroutine, which waits for mu.
	p.service = lock.New(p, p, slog.New(storyteller{p}))
	w.running.Go(func() {
		<-p.ctx.Done()
		w.with(p.kill)
		p.service.Close()
	})
	w.tell("%s starts", p.id)
}

func (p *process) kill() {
	p.dead = true
	p.cancel()
	p.wake()
}

func (p *process) awake() bool { return !p.dead && p.frozen == 0 }

func (p *process) wake() {
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}

// await needs mu, and lets go of it meanwhile. It fails at the limit, or if the process dies.
func (p *process) await(ctx context.Context, limit time.Duration, met func() bool) bool {
	for deadline := time.Now().Add(limit); p.ctx.Err() == nil; {
		if met() {
			return true
		} else if !time.Now().Before(deadline) || ctx.Err() != nil {
			break
		}
		if p.changed == nil {
			p.changed = make(chan struct{})
		}
		changed := p.changed
		p.w.unlocked(func() {
			select {
			case <-changed:
			case <-time.After(time.Until(deadline)):
			case <-ctx.Done():
			}
		})
	}
	return false
}

// thawed waits while the process is frozen, and reports whether it lives. It needs mu.
func (p *process) thawed() bool { return p.await(context.Background(), time.Hour, p.awake) }

func (p *process) apply(s *state) {
	if old := p.view; old != nil {
		if old.state == s {
			return
		}
		close(old.superseded)
	}
	p.view = &view{state: s, process: p, superseded: make(chan struct{})}
	p.host.views = append(p.host.views, p.view)
	p.wake()
}

func (p *process) renewLease() {
	if !p.view.leased() {
		p.wake()
	}
	p.view.lease = time.Now().Add(leaseTime)
}

func (p *process) ID() string { return p.id }

func (p *process) Watch() (*router.Table, <-chan struct{}) {
	w := p.w
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watches++; w.watches == mostWatches {
		w.violate("some loop spins")
		w.end()
	}
	return p.view.table, p.view.superseded
}

func (p *process) Shut(_, id string, scope txn.Scope, drained func()) {
	d := &drain{drained: drained}
	p.w.with(func() {
		p.w.tell("%s shuts %s %v", p.id, id, scope)
		if !p.w.noLocks {
			p.locks[id] = append(p.locks[id], scope)
			for _, v := range p.visits {
				if drained != nil && slices.ContainsFunc(v.keys, func(key int) bool { return scope.Covers(uint64(key)) }) {
					v.drains, d.left = append(v.drains, d), d.left+1
				}
			}
		}
		if d.left > 0 {
			drained = nil
		}
	})
	if drained != nil {
		drained()
	}
}

func (p *process) Lift(_, id string) {
	p.w.with(func() {
		p.w.tell("%s lifts %s", p.id, id)
		delete(p.locks, id)
		p.wake()
	})
}

func (p *process) Learn(_ string, rounds ...uint64) {
	p.w.with(func() {
		p.w.tell("%s learns %x", p.id, rounds)
		p.learnt = rounds
		p.wake()
	})
}

func (p *process) Rival(context.Context, string, []string) string { return "" }

func (p *process) Journals(ctx context.Context, _ string) (txn.Store, txn.Resumer, error) {
	p.w.mu.Lock()
	defer p.w.mu.Unlock()
	s := &store{process: p}
	if s.view = p.admit(ctx, nil); s.view == nil {
		return nil, nil, errNotAdmitted
	}
	return s, s.resume, nil
}

// admit waits for a lease and for a condition, and returns the table to use or nil. It needs mu.
func (p *process) admit(ctx context.Context, clear func() bool) *view {
	if !p.await(ctx, waitLimit, func() bool { return p.awake() && p.view.leased() && (clear == nil || clear()) }) {
		return nil
	}
	p.view.users++
	return p.view
}

// release ends the use of a table. After an error the replies do not count. It needs mu.
func (p *process) release(v *view) error {
	p.thawed()
	v.users--
	if p.await(p.ctx, waitLimit, func() bool { return v.leased() || p.view != v }); !v.leased() {
		return errOutdated
	}
	return nil
}

func (p *process) held(keys []int) bool {
	return p.stopping || slices.ContainsFunc(keys, func(key int) bool {
		return p.view.moving[key] || p.view.owners[key] == p.view.heldNode
	})
}

func (p *process) unlearnt() bool {
	return p.view.table.Pools[0].MayHaveLocks() && !slices.Contains(p.learnt, p.view.pool().LockRound)
}

func (p *process) locked(key int) bool {
	for _, scopes := range p.locks {
		for _, scope := range scopes {
			if scope.Covers(uint64(key)) || slices.Contains(scope.Nodes, p.view.owners[key]) {
				return true
			}
		}
	}
	return p.unlearnt()
}

// leave ends a visit. It needs mu.
func (p *process) leave(v *visit) {
	p.visits = slices.DeleteFunc(p.visits, func(other *visit) bool { return other == v })
	for _, d := range v.drains {
		if d.left--; d.left == 0 {
			p.w.unlocked(d.drained)
		}
	}
}

// discard has litter cleared a little later, with whatever else has gathered. It needs mu.
func (p *process) discard(l txn.Litter) {
	if len(l.Nodes) == 0 {
		return
	} else if p.litter = append(p.litter, l); len(p.litter) > 1 {
		return
	}
	p.w.after(10*time.Millisecond, func() {
		litter := p.litter
		p.litter = nil
		p.w.unlocked(func() {
			if s, _, err := p.Journals(p.ctx, poolName); err == nil {
				_ = txn.Clear(s, litter...)
				_ = s.Close()
			}
		})
	})
}

// storyteller puts a service's log in the story.
type storyteller struct{ p *process }

func (s storyteller) Enabled(context.Context, slog.Level) bool { return true }
func (s storyteller) WithAttrs([]slog.Attr) slog.Handler       { return s }
func (s storyteller) WithGroup(string) slog.Handler            { return s }

func (s storyteller) Handle(_ context.Context, r slog.Record) error {
	s.p.w.with(func() {
		s.p.w.seen[r.Message]++
		// After a move, what a whole request has left behind may name a node that has gone.
		if strings.HasPrefix(r.Message, "gave up") && s.p.w.lost == "" && s.p.w.seen["moves"] == 0 {
			s.p.w.violate("a request was given up, although no node was lost")
		}
		s.p.w.tell("%s: %s %v", s.p.id, r.Message, slices.Collect(r.Attrs))
	})
	return nil
}
