package proxy

import (
	"context"
	"errors"
	"io"
	"time"

	"ringproxy/internal/acks"
	"ringproxy/proxy/internal/netio"
	"ringproxy/proxy/internal/wire"
)

// probeInterval is how long a link may be silent before it is probed. It is
// under the shortest idle timeout that a server can have.
const probeInterval = 700 * time.Millisecond

// lateGrace is what a link gets past its timeout if the worker itself has not
// been running, as when the process was stopped or throttled. The request may
// then be unwritten, or the reply unread.
const lateGrace = 50 * time.Millisecond

// drainTimeout stands in for a pool's missing timeout while a change of topology
// waits for its requests, which a frozen server would otherwise block for good.
const drainTimeout = 5 * time.Second

// link is a worker's pipelined connection to one server. It is used once: after
// a failure, the next request makes another.
type link struct {
	linkKey
	worker   *worker
	home     *workerPool
	socket   netio.Socket // nil while connecting
	identity string
	scanner  wire.Scanner
	joiner   wire.Joiner // the scanner, if it is one
	counters *nodeCounters
	// substitute is nil unless the server would misread some frames.
	substitute wire.Substitution

	out              netio.Queue
	queued, written  int64  // bytes, since the link was made
	fences           uint64 // that have been sent
	exchanges        fifo[exchange]
	unscanned        []byte // the start of a line
	partial          []byte // the start of the first exchange's replies
	tooLarge         bool   // and the rest of them is being dropped
	bulky            bool   // reads are short, since large values have been coming
	heard, slowUntil instant
	graceEnd         instant
	replication      replication
	dirty, congested bool
	toReplica        bool // the last of the clients' requests was a read for a replica
	closed           bool
}

type linkKey struct {
	server *server
	mode   wire.ConnMode
}

// exchange is a frame that awaits its replies.
type exchange struct {
	to    recipient
	part  int32
	extra int32 // replies still to come before the last
	// lookups is how many keys the reply shows to be hits or misses.
	lookups int32
	size    uint32
	shape   wire.Shape
	write   bool
	own     bool // the proxy's, and so not counted
	// onReplica marks a read that the primary is asked if this server fails it.
	onReplica bool
	sent      instant
	end       int64 // link.queued after the frame
}

// recipient is told the outcome of each of its exchanges, once.
type recipient interface {
	replied(part int32, r reply)
}

// reply is the outcome of an exchange.
type reply struct {
	// bytes are the recipient's to return to the worker's buffers if owned, and
	// otherwise valid only during the call.
	bytes []byte
	err   error
	owned bool
	// unsure means that the frame may have reached the server despite err.
	unsure bool
	// found and missing say so of all the keys of a lookup.
	found, missing bool
}

// own returns the reply with bytes that outlast the call.
func (w *worker) own(r reply) reply {
	if !r.owned && len(r.bytes) > 0 {
		r.bytes, r.owned = w.buffers.Copy(r.bytes), true
	}
	return r
}

func (w *worker) drop(r reply) {
	if r.owned {
		w.buffers.Put(r.bytes)
	}
}

// link returns the link to a server, which starts to connect if it is new.
func (w *worker) link(s *workerPool, to *server, mode wire.ConnMode) *link {
	key := linkKey{to, mode}
	if l := w.links[key]; l != nil {
		return l
	}
	l := &link{linkKey: key, worker: w, home: s, counters: s.countersOf(to)}
	w.links[key] = l
	go func() {
		c, err := to.connect(context.Background(), mode)
		if !w.loop.Post(func() { l.connected(c, err) }) && err == nil {
			_ = c.Close()
		}
	}()
	return l
}

func (l *link) connected(c *conn, err error) {
	switch {
	case err != nil:
	case l.closed:
		_ = c.Close()
	default:
		l.identity, l.scanner, l.heard = c.identity, c.scanner, l.worker.now
		l.joiner, _ = c.scanner.(wire.Joiner)
		if s, ok := c.scanner.(wire.Substituter); ok {
			if l.substitute = s.Substitution(); l.substitute != nil {
				l.substituteQueued()
			}
		}
		l.socket, err = l.worker.loop.Attach(c.Conn, l)
	}
	if err != nil {
		l.socket = nil
		l.fail(err)
		return
	}
	if l.superseded() {
		l.abandon(errRestarted)
		return
	}
	l.markDirty()
}

// send queues a frame, which goes out at the end of the turn.
func (l *link) send(frame []byte, e *exchange) {
	shape, joined := e.shape, false
	if l.substitute != nil {
		frame = l.substitute(frame, shape)
	}
	if l.joiner != nil {
		if shape, joined = l.joiner.Join(frame, shape); !joined {
			l.queue(l.joiner.Joined())
		}
	}
	end := l.queued + 1 // a joined frame is not in the queue yet
	if !joined {
		l.queue(frame)
		end = l.queued
	}
	if !e.own {
		l.toReplica = e.onReplica
		l.counters.Requests++
		l.counters.RequestBytes += uint64(len(frame))
	}
	// Field by field: a whole copy would stall on the caller's narrow stores.
	q := l.exchanges.add()
	q.to, q.part, q.extra, q.lookups, q.shape, q.write, q.own = e.to, e.part, e.extra, e.lookups, shape, e.write, e.own
	q.sent, q.end, q.size, q.onReplica = l.worker.now, end, uint32(len(frame)), e.onReplica
	l.markDirty()
	if e.shape&wire.Fenced != 0 {
		l.sendFence()
	}
}

func (l *link) sendFence() {
	frame, shape := l.home.pool.protocol.(wire.Fencer).Fence(l.fences)
	l.fences++
	l.send(frame, &exchange{to: (*fence)(l), shape: shape, own: true})
}

// fence is a link as the recipient of the replies to its fences.
type fence link

func (f *fence) replied(_ int32, r reply) { f.worker.drop(r) }

func (l *link) queue(frames []byte) {
	l.out.Append(&l.worker.buffers, frames)
	l.queued += int64(len(frames))
}

func (l *link) markDirty() {
	if !l.dirty {
		l.dirty = true
		l.worker.dirtyLinks = append(l.worker.dirtyLinks, l)
	}
}

// Writable is for netio.
func (l *link) Writable() {
	// A server that takes in more of a large frame is not silent.
	if l.exchanges.len() > 0 && l.written < l.exchanges.first().end {
		l.heard = l.worker.now
	}
	l.congested = false
	l.markDirty()
}

func (l *link) flush() {
	if l.joiner != nil && !l.closed {
		l.queue(l.joiner.Joined())
	}
	if l.socket == nil || l.closed || l.congested || l.server.down() {
		l.dirty = false
		return
	}
	l.askReplicas()
	l.dirty = false
	n, congested, err := l.write()
	l.written += int64(n)
	l.congested = congested
	if err != nil {
		l.fail(err)
	}
}

// check times the link out, probes it or retires it. late says that the sweep
// is overdue.
func (l *link) check(late bool) {
	if l.superseded() {
		l.abandon(errRestarted)
		return
	}
	w, config := l.worker, l.server.config.Load()
	l.checkWithheld()
	if l.exchanges.len() > 0 {
		w.active = true
		first, timeout := l.exchanges.first(), config.Timeout
		if _, isProbe := first.to.(*probe); isProbe && l.exchanges.len() == 1 {
			timeout = config.WaitLimit()
		} else if timeout == 0 && l.home.pool.draining.Load() > 0 {
			timeout = drainTimeout
		}
		deadline := l.server.deadline(l, first.sent, l.heard, w.now, timeout)
		if _, blocks := first.to.(*replicaReport); blocks && deadline != 0 {
			deadline += acks.LongestBlock
		}
		if l.unsent() {
			l.markDirty() // its server may have been down at the last flush
		}
		switch {
		case l.replicaLost():
			l.abandon(errTimeout)
		case l.socket == nil || deadline == 0 || w.now <= deadline:
		case late && l.graceEnd < deadline:
			l.graceEnd = w.now + lateGrace
		case w.now >= l.graceEnd:
			l.abandon(errTimeout)
		}
		return
	}
	switch {
	case l.socket == nil || len(l.replication.writes) > 0:
	case l.server.ctx.Err() != nil:
		l.fail(errOutdated)
	case w.now-l.heard >= probeInterval:
		frame, shape := l.home.pool.protocol.Probe(l.mode)
		l.send(frame, &exchange{to: (*probe)(l), shape: shape, own: true})
	}
}

// probe is a link as the recipient of its own probes.
type probe link

func (p *probe) replied(_ int32, r reply) {
	l := (*link)(p)
	defer l.worker.drop(r)
	if r.err != nil {
		return
	}
	if err := l.home.pool.protocol.Unfit(r.bytes); err != nil {
		l.abandon(err)
	}
}

// abandon gives up a link that the server may still be reading. The server
// stays down until no write on it can land.
func (l *link) abandon(cause error) {
	var strays []string
	for e := range l.exchanges.all {
		if e.write {
			strays = []string{l.identity}
		}
	}
	l.server.markDown(cause, strays)
	l.fail(cause)
}

// fail closes the link and fails all that waits on it.
func (l *link) fail(cause error) {
	if l.closed {
		return
	}
	w := l.worker
	l.closed, w.active = true, true
	delete(w.links, l.linkKey)
	if l.socket != nil {
		l.socket.Reset()
	}
	l.out.Discard(&w.buffers)
	w.buffers.Put(l.partial)
	switch {
	case errors.Is(cause, errTimeout):
		l.counters.LinkTimeouts++
	case errors.Is(cause, io.EOF):
		l.counters.LinkEOFs++
	case !errors.Is(cause, errOutdated) && !errors.As(cause, new(stillDown)):
		l.counters.LinkErrors++
	}
	if !errors.Is(cause, wire.ErrUnavailable) {
		cause = &outage{l.server.addr, cause}
	}
	l.releaseWithheld(len(l.replication.writes), cause)
	for l.exchanges.len() > 0 {
		e := *l.exchanges.first()
		l.exchanges.drop()
		if !e.own {
			l.counters.Failures++
		}
		e.to.replied(e.part, reply{err: cause, unsure: l.socket != nil})
	}
}
