package proxy

import (
	"context"
	"errors"
	"io"
	"time"

	"ringproxy/internal/acks"
	"ringproxy/proxy/internal/netio"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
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

// linkState says whether a link has a socket.
type linkState uint8

const (
	// linkConnecting queues what it is sent.
	linkConnecting linkState = iota
	linkOpen
	linkClosed
)

// link is a worker's pipelined connection to one server. It is used once: after
// a failure, the next request makes another.
type link struct {
	linkKey
	worker   *worker
	home     *workerPool
	state    linkState
	socket   netio.Socket
	identity string
	remote   string // the address at which the server answered
	scanner  wire.Scanner
	joiner   wire.Joiner // the scanner, if it is one
	counters *nodeCounters
	// substitute is nil unless the server would misread some frames.
	substitute wire.Substitution

	out             netio.Queue
	queued, written int64  // bytes, since the link was made
	fences          uint64 // that have been sent
	exchanges       fifo[exchange]
	unscanned       []byte // the start of a line
	arrival         arrival
	bulky           bool // reads are short, since large values have been coming
	heard           instant
	stallWatch
	graceEnd         instant
	patience         patience
	replication      replication
	dirty, congested bool
	heldUp           bool // it is left unread, for lack of room for a reply
	toReplica        bool // the last of the clients' requests was a read for a replica
}

type linkKey struct {
	server *server
	mode   wire.ConnMode
}

// link returns the link to a server, which starts to connect if it is new.
func (h *workerPool) link(to *server, mode wire.ConnMode) *link {
	w, key := h.worker, linkKey{to, mode}
	if l := w.links[key]; l != nil {
		return l
	}
	l := &link{linkKey: key, worker: w, home: h, counters: h.countersOf(to)}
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
	case l.state == linkClosed:
		_ = c.Close()
		return
	default:
		l.identity, l.scanner, l.heard = c.identity, c.scanner, l.worker.now
		l.via, l.remote = c.LocalAddr().String(), c.RemoteAddr().String()
		l.joiner, _ = c.scanner.(wire.Joiner)
		if s, ok := c.scanner.(wire.Substituter); ok {
			if l.substitute = s.Substitution(); l.substitute != nil {
				l.substituteQueued()
			}
		}
		l.socket, err = l.worker.loop.Attach(c.Conn, l)
	}
	if err != nil {
		l.fail(err)
		return
	}
	l.state = linkOpen
	if l.superseded() {
		l.abandon(errRestarted)
		return
	}
	l.markDirty()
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
	if l.joiner != nil && l.state != linkClosed {
		l.queue(l.joiner.Joined())
	}
	if l.state != linkOpen || l.congested || l.server.down() {
		l.dirty = false
		return
	}
	l.askReplicas()
	l.dirty = false
	n, congested, err := l.write()
	l.written += int64(n)
	l.congested = congested
	l.wrote(l.worker.now, congested)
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
	if l.heldUp {
		l.reconsiderHoldUp()
	}
	l.checkWithheld()
	if l.exchanges.len() > 0 {
		w.active = true
		first, timeout := l.exchanges.first(), config.Timeout
		if first.batch.kind == probe && l.exchanges.len() == 1 {
			timeout = config.WaitLimit()
		} else if timeout == 0 && l.home.pool.draining.Load() > 0 {
			timeout = drainTimeout
		}
		deadline := l.server.deadline(l, first.sent, l.heard, w.now, timeout)
		if first.batch.kind == replicaQuestion && deadline != 0 {
			deadline += acks.LongestBlock
		} else if first.batch.calls[first.first].patient {
			deadline = l.patientDeadline(deadline)
		}
		if l.unsent() {
			l.markDirty() // its server may have been down at the last flush
		}
		switch {
		case l.replicaLost():
			l.abandon(errTimeout)
		case l.state == linkConnecting || deadline == 0 || w.now <= deadline:
		case late && l.graceEnd < deadline:
			l.graceEnd = w.now + lateGrace
		case w.now >= l.graceEnd:
			l.abandon(errTimeout)
		}
		return
	}
	switch {
	case l.state == linkConnecting || len(l.replication.writes) > 0:
	case l.server.ctx.Err() != nil:
		l.fail(errOutdated)
	case w.now-l.heard >= probeInterval:
		frame, shape := l.home.pool.protocol.Probe(l.mode)
		l.send(l.home.newOwnBatch(probe, shape, l.probed), 0, frame)
	}
}

// probed takes the outcome of a probe.
func (l *link) probed(b *batch) {
	if r := &b.calls[0].reply; r.err == nil {
		if err := l.home.pool.protocol.Unfit(r.bytes); err != nil {
			l.abandon(err)
		}
	}
}

// replicaLost reports whether reads should stop waiting for a replica: it is
// silent, and no longer passes its probes. The pool's timeout may be long, or none.
func (l *link) replicaLost() bool {
	first, now := l.exchanges.first(), l.worker.now
	return l.toReplica && now > max(first.sent, l.heard)+router.DefaultTimeout &&
		!l.server.trusted.covers(now) && l.home.env.Routes.Pool.PrimaryAt(l.server.addr) == nil
}

// abandon gives up a link that the server may still be reading. The server
// stays down until no write on it can land.
func (l *link) abandon(cause error) {
	var strays []string
	for e := range l.exchanges.all {
		for c := range e.calls {
			if c.write {
				strays = []string{l.identity}
			}
		}
	}
	if errors.Is(cause, errTimeout) {
		l.noteStall(0, 0, true)
	}
	l.server.markDown(cause, strays)
	l.fail(cause)
}

// fail closes the link and fails all that waits on it.
func (l *link) fail(cause error) {
	if l.state == linkClosed {
		return
	}
	w, wasOpen := l.worker, l.state == linkOpen
	l.state, w.active = linkClosed, true
	delete(w.links, l.linkKey)
	if wasOpen {
		l.socket.Reset()
	}
	l.out.Discard(&w.buffers)
	w.buffers.Put(l.arrival.bytes)
	l.endArrival()
	l.endHoldUp()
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
		e := l.exchanges.first()
		b, i := e.batch, int(e.first)
		l.dropCall()
		if b.counted() {
			l.counters.Failures++
		}
		b.replied(i, &reply{err: cause, unsure: wasOpen})
	}
}
