package proxy

import (
	"context"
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
	// worthWriting is how many bytes of replies go out without waiting for more.
	worthWriting = 64 << 10

	// The window is how many requests a client may have in flight. fitWindow
	// changes it.
	firstWindow  = 32
	widestWindow = 1024

	// lingerTime is how long a client gets to read its last replies. Closing a
	// socket with input unread would destroy them.
	lingerTime = 500 * time.Millisecond
)

// phase says how near a client is to its end. It only ever rises.
type phase uint8

const (
	serving phase = iota
	// finishing is to be closed when it is between requests, as the proxy is stopping.
	finishing
	// quitting is to be closed after the requests already parsed.
	quitting
	// lingering has had all its replies, and a moment to read them.
	lingering
	gone
)

// client is one connection. Between requests it holds no buffer.
type client struct {
	worker  *worker
	home    *workerPool
	socket  netio.Socket
	session wire.Session
	phase   phase
	// These are as in wire.ClientFacts.
	localAddr  netip.AddrPort
	descriptor int
	born       instant
	traffic

	in     []byte // input that could not be used as it arrived
	parsed int    // and how much of that has been since
	out    netio.Queue

	order
	// overdue counts down the input that had arrived when a stall timed out.
	// Those requests have waited too.
	overdue int

	forwarded    int // bytes of unanswered requests
	stashed      int // bytes of replies that wait for earlier ones
	arriving     int // bytes of replies that links are gathering
	sessionBytes int
	largest      int // the largest message since the client held nothing
	holding
	reading reading
	credit  credit
	login   loginTurn
	opening firstBytes
	// taskBytes counts the large replies that the running task has been given.
	taskBytes int

	cancelTask context.CancelFunc // nil unless a task runs
	task       *taskRecord        // from when its request is read
	lingerEnd  instant
	wroteAt    instant // when the socket was last offered replies

	dirty      bool // in worker.dirtyClients
	congested  bool // waiting for Writable
	due        bool // out must not wait for more replies
	waiting    bool // in worker.waiting
	paused     bool
	incomplete bool // in ends in part of a request, and has nothing else
	inputOver  bool // by the client's doing
	ended      bool // its session is closed, or will be when its task returns

	peer     peer
	written  written
	pushes   pushes
	reserved atomic.Int64 // through Peer.Reserve
}

func newClient(s *workerPool, addr netip.AddrPort) *client {
	c := &client{worker: s.worker, home: s, order: order{window: firstWindow}, born: s.worker.now}
	c.meter, c.latestAt = &c.ownMeter, c.born
	c.peer.client, c.peer.addr, c.peer.id = c, addr, s.worker.proxy.admission.lastID.Add(1)
	return c
}

func (c *client) enter(next phase) { c.phase = max(c.phase, next) }

// parsesNoMore reports whether the client's further input is ignored.
func (c *client) parsesNoMore() bool { return c.phase >= quitting }

func (c *client) closed() bool { return c.phase == gone }

// leaving reports that the client will send nothing more.
func (c *client) leaving() bool { return c.phase != serving || c.inputOver }

func (c *client) markDirty() {
	if !c.dirty {
		c.dirty = true
		c.worker.dirtyClients = append(c.worker.dirtyClients, c)
	}
}

// Writable is for netio.
func (c *client) Writable() {
	c.congested = false
	c.markDirty()
}

// settle ends the client's turn: it writes, goes on with what was waiting, and
// decides whether to read more.
func (c *client) settle() {
	c.dirty = false
	if c.closed() {
		return
	}
	if c.first != nil && c.first.state == answered {
		c.passOn()
	}
	c.endIfDone()
	if c.out.Len()+c.stashed > 0 && c.gathering() {
		c.wait()
	} else if c.passOn(); !c.congested && c.out.Len() > 0 {
		n, err := c.out.Flush(&c.worker.buffers, c.socket)
		if err != nil {
			c.home.counts.ClientErrors++
			c.close()
			return
		}
		c.moved += n
		c.congested, c.wroteAt = c.out.Len() > 0, c.worker.now
		c.due = c.congested
		c.reading.took(n, !c.congested, c.worker.now)
	}
	c.unpark()
	if c.stalled != nil {
		c.retryStalled()
	}
	c.passPushes()
	c.resume()
	if c.account(); c.closed() {
		return
	}
	if c.leaving() {
		c.windDown()
		return
	}
	c.pause(c.pushesBack())
}

// gathering reports whether the replies so far should wait for the rest of
// their batch, so that requests which came in one read are answered in one
// write. A slow node holds them up until the next sweep at most.
func (c *client) gathering() bool {
	return !c.due && c.first != nil && c.stalled == nil && c.out.Len()+c.stashed < worthWriting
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
	c.enter(finishing)
	c.dropCredit()
	c.peer.leave()
	c.markDirty()
}

// windDown closes the client when nothing more is owed to it.
func (c *client) windDown() {
	w := c.worker
	c.reviewLoginTurn()
	if c.phase == finishing && c.in == nil {
		c.enter(quitting)
	}
	c.endIfDone()
	c.pause(c.inputOver || !c.parsesNoMore() && c.pushesBack())
	moreToParse := !c.parsesNoMore() && (!c.inputOver || c.in != nil && !c.incomplete)
	switch {
	case moreToParse || c.pending > 0 || c.cancelTask != nil || c.out.Len() > 0:
	case c.inputOver || c.phase == lingering && w.now >= c.lingerEnd:
		c.close()
	default:
		if c.phase != lingering {
			c.phase, c.lingerEnd = lingering, w.now+lingerTime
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
	if c.closed() {
		return
	}
	w := c.worker
	c.phase = gone
	c.socket.Close()
	c.peer.leave()
	c.endSession()
	c.depart()
	c.abandonRequests()
	c.dropInput()
	c.dropCredit()
	c.dropLoginTurn()
	c.dropPushes()
	c.out.Discard(&w.buffers)
	c.closeAccount()
	c.home.clients--
	delete(w.clients, c)
	delete(w.waiting, c)
	delete(w.strangers, c)
	w.proxy.admission.leave()
}
