package proxy

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"sync/atomic"
	"time"

	"ringproxy/proxy/internal/netio"
	"ringproxy/proxy/internal/wire"
)

const (
	// A client's requests stop being forwarded while this many of their bytes
	// are unanswered, or this many bytes of its replies are unread.
	maxForwarded = 1 << 20
	maxUnread    = 1 << 20
	// readAhead is how much input is taken from a client that is waiting for
	// its servers, before its socket pushes back.
	readAhead = 64 << 10
	// worthWriting is how many bytes of replies go out without waiting for more.
	worthWriting = 64 << 10

	// The window is how many requests a client may have in flight. It grows
	// with each reply, as far as replies of that size fit the budget.
	firstWindow  = 32
	widestWindow = 1024
	windowBudget = 16 << 20

	// lingerTime is how long a client gets to read its last replies. Closing a
	// socket with input unread would destroy them.
	lingerTime = 500 * time.Millisecond
)

// client is one connection. Between requests it holds no buffer.
type client struct {
	worker  *worker
	home    *workerPool
	socket  netio.Socket
	session wire.Session

	in     []byte // input that could not be used as it arrived
	parsed int    // and how much of that has been since
	out    netio.Queue

	// The unanswered requests, in order. The last may be stalled: not yet sent,
	// and keeping later ones from being parsed.
	first, last *request
	stalled     *request
	pending     int
	writing     int // how many of them are writes in flight
	window      int
	path        path // of the requests in flight
	// overdue counts down the input that had arrived when a stall timed out.
	// Those requests have waited too.
	overdue int

	forwarded    int // bytes of unanswered requests
	stashed      int // bytes of replies that wait for earlier ones
	sessionBytes int
	largest      int // the largest message since the client held nothing
	accounted    int

	slots      *slotOrder         // nil unless the nodes are a Redis Cluster
	cancelTask context.CancelFunc // nil unless a task runs
	lingerEnd  instant

	dirty      bool // in worker.dirtyClients
	congested  bool // waiting for Writable
	due        bool // out must not wait for more replies
	waiting    bool // in worker.waiting
	paused     bool
	incomplete bool // in ends in part of a request, and has nothing else
	inputOver  bool // by the client's doing
	finishing  bool // to be closed when it is between requests
	quitting   bool // to be closed after the requests already parsed
	lingering  bool
	closed     bool

	peer     peer
	pushes   pushes
	reserved atomic.Int64 // through Peer.Reserve
}

func newClient(s *workerPool, addr netip.AddrPort) *client {
	c := &client{worker: s.worker, home: s, window: firstWindow}
	c.peer.client, c.peer.addr, c.peer.id = c, addr, s.worker.proxy.admission.lastID.Add(1)
	return c
}

func (c *client) markDirty() {
	if !c.dirty {
		c.dirty = true
		c.worker.dirtyClients = append(c.worker.dirtyClients, c)
	}
}

func (c *client) unparsed() int { return len(c.in) - c.parsed }

// Writable is for netio.
func (c *client) Writable() {
	c.congested = false
	c.markDirty()
}

// Readable is for netio.
func (c *client) Readable() {
	w := c.worker
	n, err := c.socket.Read(w.input)
	w.active, w.pace.behind = true, w.pace.behind || n == len(w.input)
	switch {
	case errors.Is(err, io.EOF):
		c.inputOver = true
		c.home.counts.ClientEOFs++
		c.pause(true)
		c.peer.leave()
		c.markDirty()
	case err != nil:
		c.home.counts.ClientErrors++
		c.close()
	case c.quitting:
	case c.in == nil:
		// The usual case: whole requests, used where they lie.
		if used := c.parse(w.input[:n]); used < n && !c.closed {
			c.in = w.buffers.Copy(w.input[used:n])
		}
		c.markDirty()
	default:
		if c.parsed > len(c.in)/2 {
			c.in, c.parsed = c.in[:copy(c.in, c.in[c.parsed:])], 0
		}
		c.in = append(w.buffers.Grow(c.in, n), w.input[:n]...)
		c.incomplete = false
		c.resume()
		c.markDirty()
	}
	c.countInput()
}

// resume parses the input that has been waiting.
func (c *client) resume() {
	if c.in == nil || c.incomplete {
		return
	}
	if c.parsed += c.parse(c.in[c.parsed:]); c.unparsed() == 0 || c.quitting {
		c.dropInput()
	}
}

func (c *client) dropInput() {
	c.worker.buffers.Put(c.in)
	c.in, c.parsed, c.incomplete = nil, 0, false
}

// settle ends the client's turn: it writes, goes on with what was waiting, and
// decides whether to read more.
func (c *client) settle() {
	c.dirty = false
	if c.closed {
		return
	}
	if c.out.Len() > 0 && c.gathering() {
		c.wait()
	} else if !c.congested && c.out.Len() > 0 {
		if _, err := c.out.Flush(&c.worker.buffers, c.socket); err != nil {
			c.home.counts.ClientErrors++
			c.close()
			return
		}
		c.congested = c.out.Len() > 0
		c.due = c.congested
	}
	if c.stalled != nil {
		c.retryStalled()
	}
	c.passPushes()
	c.resume()
	if c.account(); c.closed {
		return
	}
	if c.quitting || c.inputOver || c.finishing {
		c.windDown()
		return
	}
	c.pause(c.unparsed() >= readAhead && c.mayPushBack())
}

// mayPushBack reports whether further input can be left in the socket. If not,
// it is taken in up to the limit: a client that is not reading may write its
// whole pipeline first, and a blocked one is seen to leave only behind its input.
func (c *client) mayPushBack() bool {
	if c.incomplete || c.congested || c.peer.blocks.Load() {
		return false
	}
	if c.cancelTask != nil {
		c.wait() // the task may yet block
	}
	return true
}

// gathering reports whether the replies so far should wait for the rest of
// their batch, so that requests which came in one read are answered in one
// write. A slow node holds them up until the next sweep at most.
func (c *client) gathering() bool {
	return !c.due && c.first != nil && c.stalled == nil && c.out.Len() < worthWriting
}

func (c *client) pause(paused bool) {
	if c.paused != paused {
		c.paused = paused
		c.socket.Pause(paused)
	}
}

// finish has the client closed once what it has sent so far is answered.
func (c *client) finish() {
	if !c.paused {
		c.Readable()
	}
	c.finishing = true
	c.peer.leave()
	c.markDirty()
}

// windDown closes the client when nothing more is owed to it.
func (c *client) windDown() {
	w := c.worker
	if c.finishing && c.in == nil {
		c.quitting = true
	}
	c.pause(c.inputOver || !c.quitting && c.unparsed() >= readAhead && c.mayPushBack())
	moreToParse := !c.quitting && (!c.inputOver || c.in != nil && !c.incomplete)
	switch {
	case moreToParse || c.pending > 0 || c.cancelTask != nil || c.out.Len() > 0:
	case c.inputOver || c.lingering && w.now >= c.lingerEnd:
		c.close()
	default:
		if !c.lingering {
			c.lingering, c.lingerEnd = true, w.now+lingerTime
			c.socket.CloseWrite()
		}
		c.wait()
	}
}

// wait has the client settled again at the next sweep, table or lease.
func (c *client) wait() {
	if !c.waiting {
		c.waiting, c.worker.active = true, true
		c.worker.waiting[c] = struct{}{}
	}
}

// close ends the connection at once. Requests in flight run their course.
func (c *client) close() {
	if c.closed {
		return
	}
	w := c.worker
	c.closed, c.quitting = true, true
	c.socket.Close()
	c.peer.leave()
	if c.cancelTask != nil {
		c.cancelTask()
	} else {
		c.session.Close()
	}
	c.abandonRequests()
	c.dropInput()
	c.dropPushes()
	c.out.Discard(&w.buffers)
	w.buffered -= c.accounted
	c.accounted, c.forwarded, c.stashed, c.sessionBytes = 0, 0, 0, 0
	c.home.clients--
	delete(w.clients, c)
	delete(w.waiting, c)
	w.proxy.admission.leave()
}
