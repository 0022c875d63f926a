package proxy

import (
	"slices"
	"sync"
	"sync/atomic"
)

// room is the workers' common account of total_buffer.
//
// A client asks for room before more than smallInput is read from it. If there is
// none, it waits in its worker's line, unread, and is not closed. Clients that all
// hold part of a request could wait for one another for ever, so the one that has
// waited longest gets the overdraft, with which it may finish regardless. Clients
// that hold room and do nothing with it are closed for those who wait: see shed.go.
type room struct {
	buffered atomic.Int64 // bytes held for clients, as each worker last reported
	orphaned atomic.Int64 // how much of that was for clients that have closed
	queued   atomic.Int64 // clients in the workers' lines, and replies that wait for room

	// privateReplies counts the large replies that private connections are reading, and
	// privateOverdraft is held by the one that does so without room.
	privateReplies   atomic.Int64
	privateOverdraft sync.Mutex

	overdraft overdraft
	wideRequests
}

// overdraft lets one client at a time finish a request, or a transaction, for
// which there is no room.
type overdraft struct {
	taken atomic.Bool
	bytes atomic.Int64 // that its client has been granted
	// session is what that client's session held on taking it. Only that client's
	// worker uses it.
	session int
}

// line holds a worker's clients that wait for room.
type line struct {
	// clients are in the order of arrival. Some may have left since the last sweep.
	clients []place
	// since is when the first began to wait, or 0. Other workers read it.
	since atomic.Int64
}

type place struct {
	client *client
	since  instant
}

func (p place) vacated() bool { return p.client.queuedAt != p.since }

// ceiling returns how much of total_buffer may be in use once a client's holding
// has grown to size. Smaller ones may go further, and so pass larger ones.
func ceiling(size, total int) int {
	switch {
	case size <= total/512:
		return total / 4 * 3
	case size <= total/64:
		return total / 8 * 5
	}
	return total / 2
}

// takeRoom adds n bytes to the client's holding, if it may have them now.
func (c *client) takeRoom(n int) bool {
	w := c.worker
	c.recount()
	before, total := c.accounted, w.limits.TotalBuffer
	limit := ceiling(c.inputHeld()+n, total)
	jumpsLine := limit == total/2 && c.queuedAt == 0 && len(w.line.clients) > 0
	fits := !jumpsLine && w.used()+n <= limit
	if fits {
		// The holding is published before it is checked, in case another worker is doing the same.
		c.charge(before + n)
		if fits = w.report() <= limit; !fits {
			c.charge(before)
			w.report()
		}
	}
	if !fits && !c.mayOverdraw() {
		return false
	}
	c.granted = before + n
	c.charge(before + n)
	return true
}

// mayOverdraw takes the overdraft if it is the client's turn, and reports whether
// the client may use it.
func (c *client) mayOverdraw() bool {
	if c.overdraws {
		return c.midMessage()
	}
	w := c.worker
	p := w.proxy
	if p.overdraft.taken.Load() || int(p.orphaned.Load()) > w.limits.TotalBuffer/4 {
		return false
	}
	for _, other := range p.workers {
		if first := instant(other.line.since.Load()); first != 0 && (c.queuedAt == 0 || first < c.queuedAt) {
			return false
		}
	}
	if c.overdraws = p.overdraft.taken.CompareAndSwap(false, true); c.overdraws {
		p.overdraft.session = c.sessionHolds()
	}
	return c.overdraws
}

// midMessage reports whether the client with the overdraft holds something that
// only more of its input can finish.
func (c *client) midMessage() bool {
	return c.unparsed() > smallInput && (c.incomplete || c.piling()) ||
		c.sessionHolds() > max(c.worker.proxy.overdraft.session, smallInput)
}

// reviewOverdraft ends the client's overdraft once the next client can have it
// without adding to what this one took.
func (c *client) reviewOverdraft() {
	w := c.worker
	repaid := cap(c.in)+c.forwarded <= 4*smallInput || w.used() <= ceiling(0, w.limits.TotalBuffer)
	if w.hasRoom(0) || repaid && !c.midMessage() {
		c.endOverdraft()
	}
}

func (c *client) endOverdraft() {
	if c.overdraws {
		c.overdraws = false
		c.worker.report()
		c.worker.proxy.overdraft.bytes.Store(0)
		c.worker.proxy.overdraft.taken.Store(false)
	}
}

// joinLine stops reading from the client until it has room.
func (c *client) joinLine() {
	c.pause(true)
	if c.queuedAt != 0 {
		return
	}
	w := c.worker
	c.queuedAt, w.active = max(w.now, 1), true
	w.line.clients = append(w.line.clients, place{c, c.queuedAt})
	w.line.since.CompareAndSwap(0, int64(c.queuedAt))
	w.proxy.queued.Add(1)
}

func (c *client) leaveLine() {
	if c.queuedAt != 0 {
		c.queuedAt = 0
		c.worker.proxy.queued.Add(-1)
		c.markDirty()
	}
}

// serveLine has each waiting client ask for room again.
func (w *worker) serveLine() {
	l := &w.line
	if len(l.clients) == 0 {
		return
	}
	for _, p := range l.clients {
		if !p.vacated() {
			p.client.Readable()
		}
	}
	if l.clients = slices.DeleteFunc(l.clients, place.vacated); len(l.clients) == 0 {
		l.since.Store(0)
	} else {
		l.since.Store(int64(l.clients[0].since))
	}
	w.active = true
}
