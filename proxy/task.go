package proxy

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// run starts a task, in place of the client's only request. The task has the
// session to itself until it returns.
func (c *client) run(b *batch, task wire.Task, words int) {
	if words > keptKeys && !c.reserveWords(words) {
		return
	}
	c.sessionBytes += b.size // the task has a copy of its request
	b.finish()
	c.passOn()
	c.task.started = c.worker.now
	ctx, cancel := context.WithCancel(context.Background())
	c.cancelTask, c.worker.wokeTask = cancel, true
	c.worker.runners.start(func() {
		frame := task(ctx)
		cancel()
		c.worker.releaseWords(words)
		if !c.worker.loop.Post(func() { c.taskDone(frame) }) {
			c.session.Close()
		}
	})
}

// chargeTask counts replies that the running task is given, and the copy that it makes of
// them, until it ends.
func (c *client) chargeTask(replyBytes int) {
	if replyBytes > largeValue && c.cancelTask != nil {
		c.taskBytes += 2 * replyBytes
		c.worker.buffered += 2 * replyBytes
	}
}

func (c *client) taskDone(frame []byte) {
	c.worker.buffered -= c.taskBytes
	c.taskBytes = 0
	c.cancelTask = nil
	silent := c.task.silent
	if c.countTask(frame); silent {
		frame = nil
	}
	c.peer.endTask()
	if c.closed() {
		c.session.Close()
		return
	}
	c.sessionBytes = c.session.Buffered()
	c.expectLogin()                                // the task may have logged it out
	if c.first == nil && len(frame) > largeValue { // which is the worker's now, and worth no copy
		c.out.Adopt(&c.worker.buffers, frame)
		c.largest = max(c.largest, len(frame))
	} else {
		c.say(frame)
	}
	c.markDirty()
}

// peer is the side of a client that other goroutines may use.
type peer struct {
	client *client
	id     uint64
	addr   netip.AddrPort
	// internal says that Connect made the client.
	internal bool
	// blocks says that the running task watches for the client's leaving.
	blocks atomic.Bool

	mu      sync.Mutex
	leaving chan struct{} // made when first asked for
	// left lasts, and interrupted ends with the running task.
	left, interrupted bool
}

func (p *peer) ID() uint64 { return p.id }

func (p *peer) Addr() string { return showAddr(p.addr) }

func (p *peer) Routes() (*router.Routes, <-chan struct{}) {
	s := p.client.home.pool.current.Load()
	return s.routes, s.superseded
}

func (p *peer) Follow() (superseded <-chan struct{}, release func()) {
	s := p.client.home.pool.acquire()
	return s.superseded, s.release
}

func (p *peer) Dial(ctx context.Context, addr string, mode wire.ConnMode) (wire.PrivateConn, error) {
	s := p.client.home.pool.current.Load().servers[addr]
	if s == nil {
		return nil, errOutdated
	}
	if failure := s.admit(ctx); failure != nil {
		return nil, failure
	}
	release, err := s.pool.proxy.admission.takePrivate()
	if err != nil {
		return nil, err
	}
	// A server that takes no more connections still serves its links, so it is
	// for those to find it down.
	c, err := s.dial(ctx, mode)
	if err == nil {
		return newPrivateConn(c, s, release), nil
	}
	release()
	if ctx.Err() == nil {
		s.pool.proxy.admission.dialFailed(s, err)
	}
	if errors.As(err, new(modeRefusal)) || errors.Is(err, wire.ErrFull) {
		return nil, fmt.Errorf("%w: %w", &outage{addr: s.addr}, err)
	}
	return nil, &outage{s.addr, err}
}

func (p *peer) Hangup() { p.client.worker.loop.Post(p.client.close) }

func (p *peer) Leaving() <-chan struct{} {
	p.blocks.Store(true)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leaving == nil {
		if p.leaving = make(chan struct{}); p.left || p.interrupted {
			close(p.leaving)
		}
	}
	return p.leaving
}

func (p *peer) leave() { p.closeLeaving(&p.left) }

func (p *peer) interrupt() { p.closeLeaving(&p.interrupted) }

func (p *peer) closeLeaving(reason *bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.left && !p.interrupted && p.leaving != nil {
		close(p.leaving)
	}
	*reason = true
}

func (p *peer) endTask() {
	if p.blocks.Store(false); p.interrupted { // which only the worker changes
		p.mu.Lock()
		defer p.mu.Unlock()
		p.leaving, p.interrupted = nil, false
	}
}

func (p *peer) Ahead() (bytes int) {
	p.client.worker.call(func() { bytes = p.client.unparsed() })
	return bytes
}
