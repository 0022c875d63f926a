package lock_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"ringproxy/ha"
	"ringproxy/router"
)

// These are as in ha/cluster.
const (
	beat         = 100 * time.Millisecond
	leaseTime    = time.Second
	electionTime = 300 * time.Millisecond
)

var errNotLeader = errors.New("not the leader")

// layout says where the keys are.
type layout struct {
	owners [keyCount]string
	// moving has the keys that a move holds, and heldNode the node that a failover does.
	moving   [keyCount]bool
	heldNode string
}

func (l layout) serving() []string { return slices.Compact(slices.Sorted(slices.Values(l.owners[:]))) }

// state is one committed topology. Each has an epoch of its own.
type state struct {
	layout
	table *router.Table
}

func (s *state) pool() *router.Pool { return s.table.Pools[0].Pool }

// consensus is what Raft and the markers would keep.
type consensus struct {
	committed *state
	// marker is the epoch below which the nodes give no lease.
	marker uint64
	term   uint64
	// chair is that of the newest term. A proxy may still hold that of an earlier one.
	chair *chair
	// heard is when that leader last had a majority.
	heard time.Time
}

// publish commits a state. It needs mu.
func (w *world) publish(l layout, epoch, round uint64) {
	// The real code learns the nodes from a txn.Store, so these only make the pool one of several.
	pool := router.Pool{Name: poolName, Protocol: router.Redis, Epoch: epoch, LockRound: round}
	pool.Nodes = []router.Node{{Name: "x", Addr: "x:1", Weight: 1}, {Name: "y", Addr: "y:1", Weight: 1}}
	pool.Distribution, pool.Hash, pool.Timeout, pool.AtomicCrossNode = "modulo", "fnv1a_64", waitLimit, true
	table, err := router.Compile(router.Topology{Pools: []router.Pool{pool}}, router.Options{Leased: !w.alone})
	if err != nil {
		panic(err)
	}
	w.committed = &state{l, table}
	w.tell("epoch %d, round %x: %v", epoch, round, l)
}

// inTouch reports whether Raft's messages pass between two processes. It needs mu.
func (w *world) inTouch(p, q *process) bool {
	return p.awake() && q.awake() && (p == q || w.cuts[between(p.id, q.id)]+w.raftCuts[between(p.id, q.id)] == 0)
}

func (w *world) hasMajority(p *process) bool {
	votes := 0
	for _, h := range w.hosts {
		if w.inTouch(p, h.process) {
			votes++
		}
	}
	return 2*votes > len(w.hosts)
}

// leader returns the chair that can commit now, or nil. It needs mu.
func (w *world) leader() *chair {
	if c := w.chair; c != nil && c.ctx.Err() == nil && w.hasMajority(c.process) {
		return c
	}
	return nil
}

// nodesInReach returns how many of a state's nodes a process can reach, and how many it cannot.
func (w *world) nodesInReach(p *process, s *state) (in, out int) {
	for _, name := range s.serving() {
		if w.reaches(p, name) {
			in++
		} else {
			out++
		}
	}
	return in, out
}

// tick holds elections, and spreads the committed state and the leases. It needs mu.
func (w *world) tick() {
	if w.leader() != nil {
		w.heard = time.Now()
	} else if w.alone || time.Since(w.heard) >= electionTime {
		w.elect(nil)
	}
	c := w.leader()
	if c != nil {
		if in, out := w.nodesInReach(c.process, w.committed); in >= out {
			w.marker = w.committed.pool().Epoch
		}
	}
	for _, h := range w.hosts {
		p := h.process
		if !p.awake() {
			continue
		}
		// A leader that has been replaced finds out only after a while.
		if p.chair != nil && p.chair != c && w.die(p.id, "deposed").IntN(3) == 0 {
			p.chair.resign()
		}
		in, out := w.nodesInReach(p, p.view.state)
		switch {
		case c != nil && w.inTouch(c.process, p):
			p.apply(w.committed)
			p.renewLease()
		case in > out && w.marker <= p.view.pool().Epoch:
			p.renewLease()
		}
	}
}

// elect begins a term, if some process other than one that has just led can win. It needs mu.
func (w *world) elect(former *process) {
	var able []*process
	for _, h := range w.hosts {
		if w.hasMajority(h.process) && h.process != former && w.noElections == 0 {
			able = append(able, h.process)
		}
	}
	if able == nil {
		return
	}
	p := able[w.die("election", "").IntN(len(able))]
	if p.chair != nil {
		p.chair.resign()
	}
	c, earlier := &chair{process: p, over: make(chan struct{})}, p.led
	if !w.alone {
		w.term++
	}
	c.ctx, c.cancel = context.WithCancel(p.ctx)
	c.number, p.chair, p.led, w.chair, w.heard = w.term, c, c.over, c, time.Now()
	w.tell("%s leads term %d", p.id, w.term)
	w.running.Go(func() {
		defer close(c.over)
		if earlier != nil {
			<-earlier
		}
		p.service.Lead(c.ctx, c)
	})
}

// chair is an ha.Chair. Package lock calls none of the methods that it leaves out.
type chair struct {
	ha.Chair
	process *process
	ctx     context.Context
	cancel  context.CancelFunc
	number  uint64
	over    chan struct{}
}

// resign needs mu.
func (c *chair) resign() {
	if c.cancel(); c.process.chair == c {
		c.process.chair = nil
		c.process.w.tell("%s stops leading", c.process.id)
	}
}

func (c *chair) Alone() bool  { return c.process.w.alone }
func (c *chair) Term() uint64 { return c.number }

func (c *chair) Members() (ids []string) {
	for _, h := range c.process.w.hosts {
		ids = append(ids, h.id)
	}
	return ids
}

func (c *chair) Topology() (t router.Topology) {
	p := c.process
	p.w.with(func() {
		if t = p.view.table.Topology.Clone(); p.w.chair == c {
			t = p.w.committed.table.Topology.Clone()
		}
	})
	return t
}

// confirm needs mu.
func (c *chair) confirm(ctx context.Context) error {
	w := c.process.w
	w.step()
	w.sleep(w.latency(c.process.id, "raft"))
	w.poll(time.Hour, func() bool { return w.leader() == c || c.ctx.Err() != nil || ctx.Err() != nil })
	if w.leader() != c {
		return errNotLeader
	}
	return nil
}

func (c *chair) Confirm(ctx context.Context) (err error) {
	c.process.w.with(func() {
		if err = c.confirm(ctx); err == nil {
			c.process.w.step()
			c.process.thawed()
		}
	})
	return err
}

func (c *chair) Commit(ctx context.Context, change func(*router.Topology) error) (t router.Topology, err error) {
	w := c.process.w
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := c.confirm(ctx); err != nil {
		return t, err
	}
	t = w.committed.table.Topology.Clone()
	if err := change(&t); err != nil {
		return t, err
	}
	w.publish(w.committed.layout, t.Pools[0].Epoch, t.Pools[0].LockRound)
	w.seen["rounds"]++
	return t, c.confirm(ctx)
}

// Settle returns as early as the real one could: when each proxy has drained its earlier
// tables, or has no lease on them and no way to one.
func (c *chair) Settle(ctx context.Context, _ string) ([]string, error) {
	w := c.process.w
	w.mu.Lock()
	defer w.mu.Unlock()
	return nil, c.settle(ctx)
}

// settle needs mu.
func (c *chair) settle(ctx context.Context) error {
	w := c.process.w
	epoch, began := w.committed.pool().Epoch, time.Now()
	unsettled := func(h *host) bool {
		p, inUse, leased := h.process, false, false
		for _, v := range h.views {
			if v.pool().Epoch < epoch {
				inUse, leased = inUse || v.users > 0 && !v.process.dead, leased || time.Now().Before(v.lease)
			}
		}
		if w.inTouch(c.process, p) {
			if p.view.pool().Epoch >= epoch && !inUse {
				return false
			} else if w.alone || time.Since(began) < leaseTime {
				return true
			}
		}
		return leased || w.marker < epoch
	}
	w.sleep(w.latency(c.process.id, "raft"))
	w.tick()
	settled := func() bool { return w.leader() == c && !slices.ContainsFunc(w.hosts, unsettled) }
	if w.poll(time.Hour, func() bool { return settled() || c.ctx.Err() != nil || ctx.Err() != nil }); !settled() {
		return errNotLeader
	}
	return nil
}

func (c *chair) Dial(_ context.Context, id string) (net.Conn, error) {
	w, p := c.process.w, c.process
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sleep(w.latency(p.id, id))
	q := w.hosts[slices.IndexFunc(w.hosts, func(h *host) bool { return h.id == id })].process
	if !p.thawed() || q.dead || w.streamCut(p, q) {
		w.sleep(beat)
		return nil, errUnreachable
	}
	near, far := newConns(p, q)
	w.running.Go(func() { q.service.Serve(far) })
	return near, nil
}
