package lock

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"ringproxy/ha"
	"ringproxy/router"
)

// redialPause is the wait before another stream is opened to a proxy.
const redialPause = 50 * time.Millisecond

// session is the leader's end of its stream to one proxy.
type session struct {
	*outbox
	member string
}

// leader is one term of this proxy as the leader.
type leader struct {
	*Service
	ctx     context.Context
	chair   ha.Chair
	running sync.WaitGroup
	began   time.Time
	// name starts the ID of every attempt that this leader orders, and is in each of its fences.
	name string

	mu       sync.Mutex
	names    uint64
	sessions map[string]*session // by member
	// latest has each member's last session, which may have ended.
	latest map[string]*session
	// stopped has the members that have said goodbye, and have had no session since.
	stopped map[string]bool
	orders  map[string]*order
	// yielding says that the leadership is about to be handed over.
	yielding bool
	// changed is closed at the next progress, unless it is nil.
	changed chan struct{}
}

func newLeader(ctx context.Context, s *Service, chair ha.Chair) *leader {
	return &leader{
		Service: s, ctx: ctx, chair: chair, began: time.Now(), name: rand.Text()[:8],
		sessions: map[string]*session{}, latest: map[string]*session{}, stopped: map[string]bool{}, orders: map[string]*order{},
	}
}

// nextName returns a text that no other call does, under any leader. It needs mu.
func (l *leader) nextName() string {
	l.names++
	return l.name + strconv.FormatUint(l.names, 36)
}

// run keeps a session with each proxy and an order for each pool, once some pool may need locks.
func (l *leader) run() {
	defer l.running.Wait()
	callers := map[string]context.CancelFunc{}
	for l.ctx.Err() == nil {
		table, changed := l.cluster.Watch()
		var tick <-chan time.Time
		l.mu.Lock()
		for _, routes := range table.Pools {
			if routes.Pool.Protocol == router.Redis && (routes.Atomic() || routes.MayHaveLocks()) {
				notify(l.order(routes.Pool.Name).wake)
			}
		}
		needed := len(l.orders) > 0
		l.mu.Unlock()
		if needed {
			if l.callMembers(callers); !l.chair.Alone() {
				tick = time.After(pingInterval)
			}
		}
		select {
		case <-changed:
		case <-tick:
		case <-l.ctx.Done():
		}
	}
}

// order returns that of a pool, which it starts if need be. It needs mu.
func (l *leader) order(pool string) *order {
	if o := l.orders[pool]; o != nil {
		return o
	}
	o := &order{leader: l, pool: pool, queue: newQueue(), claims: map[string]*claim{}, absent: map[string]bool{}, wake: make(chan struct{}, 1)}
	o.orphans, o.queue.paused, o.ended = map[string]*orphan{}, true, make(chan struct{}, 1)
	for _, member := range l.chair.Members() {
		if l.sessions[member] == nil && !l.stopped[member] {
			o.absent[member] = true
		}
	}
	l.orders[pool] = o
	if l.ctx.Err() == nil {
		l.running.Go(o.tend)
		l.running.Go(o.keepSweeping)
	}
	return o
}

func (l *leader) callMembers(callers map[string]context.CancelFunc) {
	members := l.chair.Members()
	for member, stop := range callers {
		if !slices.Contains(members, member) {
			stop()
			delete(callers, member)
		}
	}
	for _, member := range members {
		if callers[member] != nil {
			continue
		}
		ctx, stop := context.WithCancel(l.ctx)
		callers[member] = stop
		if member == l.cluster.ID() {
			l.running.Go(func() { l.callSelf(ctx) })
		} else {
			l.running.Go(func() { l.keepCalling(ctx, member) })
		}
	}
}

func (l *leader) greeting() message {
	l.mu.Lock()
	defer l.mu.Unlock()
	return message{Kind: hello, Number: l.chair.Term(), Text: l.nextName()}
}

// callSelf is the session of this proxy, which needs no connection.
func (l *leader) callSelf(ctx context.Context) {
	s := &session{newOutbox(), l.cluster.ID()}
	own := l.member.accept(l.greeting(), func(m message) { l.handle(s, m) }, s.close)
	if own == nil {
		return
	}
	defer context.AfterFunc(ctx, s.close)()
	s.drain(nil, func(batch []message) error {
		for _, m := range batch {
			own.handle(m)
		}
		return nil
	})
	l.end(s, false)
	own.end()
}

func (l *leader) keepCalling(ctx context.Context, member string) {
	for ; ctx.Err() == nil; sleep(ctx, redialPause) {
		conn, err := l.chair.Dial(ctx, member)
		if err != nil {
			continue
		}
		stream := newStream(conn)
		s, stop := &session{stream.outbox, member}, context.AfterFunc(ctx, stream.close)
		stream.send(l.greeting())
		for m, err := stream.read(); err == nil; m, err = stream.read() {
			l.handle(s, m)
		}
		l.end(s, false)
		stream.close()
		stop()
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// handle acts on a proxy's message. It never blocks.
func (l *leader) handle(s *session, m message) {
	if m.Kind == goodbye {
		l.end(s, true)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.ctx.Err() != nil:
	case m.Kind == hello && l.latest[s.member] != s:
		if old := l.sessions[s.member]; old != nil {
			old.close()
			l.leave(old, false)
		}
		l.sessions[s.member], l.latest[s.member] = s, s
		delete(l.stopped, s.member)
		for _, pool := range slices.Sorted(maps.Keys(l.orders)) {
			l.orders[pool].join(s)
		}
		for _, loss := range l.losses.recent() {
			s.send(loss)
		}
		l.progress()
	case l.sessions[s.member] != s:
	case m.Kind == gaveUp:
		l.spread(m)
	default:
		l.order(m.Pool).handle(s, m)
	}
}

func (l *leader) end(s *session, stopped bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sessions[s.member] == s {
		l.leave(s, stopped)
	}
}

// leave needs mu.
func (l *leader) leave(s *session, stopped bool) {
	delete(l.sessions, s.member)
	l.stopped[s.member] = stopped
	for _, pool := range slices.Sorted(maps.Keys(l.orders)) {
		l.orders[pool].leave(s, stopped)
	}
}

// progress wakes those who wait in until. It needs mu.
func (l *leader) progress() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

var errDeposed = errors.New("this proxy does not lead the cluster")

// until waits for a condition on what mu guards.
func (l *leader) until(ctx context.Context, met func() bool) error {
	for {
		l.mu.Lock()
		if l.changed == nil {
			l.changed = make(chan struct{})
		}
		changed, done := l.changed, met()
		l.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-l.ctx.Done():
			return errDeposed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Quiet returns once every request that holds locks in the pool now is whole or dropped,
// and so is any that an earlier leader left. Only the leader may call it.
func (s *Service) Quiet(ctx context.Context, pool string) error {
	l := s.leading.Load()
	for ; l == nil && ctx.Err() == nil; l = s.leading.Load() {
		sleep(ctx, redialPause) // the term's callbacks start together
	}
	if l == nil {
		return errDeposed
	}
	routes := s.routes(pool)
	if routes == nil || !routes.MayHaveLocks() {
		return nil
	}
	l.mu.Lock()
	o := l.order(pool)
	notify(o.wake)
	earlier := slices.DeleteFunc(o.sorted(), func(c *claim) bool { return !c.granted })
	l.mu.Unlock()
	err := l.until(ctx, func() bool {
		earlier = slices.DeleteFunc(earlier, func(c *claim) bool { return o.claims[c.id] != c })
		return len(earlier) == 0 && o.known && len(o.orphans) == 0 && o.unread == nil
	})
	if err != nil {
		return fmt.Errorf("a transaction across nodes is not finished yet, or a node cannot be checked for one: %w", err)
	}
	return nil
}

// Yield stops granting locks, if this proxy leads, and waits for those granted to be
// lifted, so that the next leader interrupts no request. resume undoes that.
func (s *Service) Yield(ctx context.Context) (resume func()) {
	l := s.leading.Load()
	if l == nil {
		return func() {}
	}
	set := func(yielding bool) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.yielding = yielding
		for _, o := range l.orders {
			o.reconsider()
		}
	}
	set(true)
	_ = l.until(ctx, func() bool { // the next leader finishes whatever remains
		for _, o := range l.orders {
			if slices.ContainsFunc(o.sorted(), func(c *claim) bool { return c.holds && c.owner != nil }) {
				return false
			}
		}
		return true
	})
	return func() { set(false) }
}
