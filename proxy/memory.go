package proxy

import (
	"runtime/debug"
	"time"

	"ringproxy/proxy/internal/netio"
)

const (
	trimInterval = time.Second
	// worthReturning is how much garbage makes a collection worth forcing. A
	// proxy that allocates nothing would otherwise keep it for minutes.
	worthReturning = 4 << 20
	// lockedBuffer stands in for client_buffer until a client has logged in, so
	// that a stranger cannot pile up errors that it never reads.
	lockedBuffer = 128 << 10
	// requestCost is about what a request in flight takes beside its bytes.
	requestCost = 384
	// totalSteps says how soon total_buffer is checked between sweeps: whenever the
	// workers may together have taken in one part in so many of it.
	totalSteps = 8
)

// memory is a worker's buffers, and its account of what clients hold in them.
type memory struct {
	buffers  netio.Buffers
	buffered int // the sum of its clients' accounted bytes, orphaned, and the replies for tasks
	reported int // its share of room.buffered
	// orphaned is how much of closed clients' requests may still wait on links.
	orphaned int
	// forcedRoom is when a read was last fetched without room.
	forcedRoom instant
	trimmed    instant
	garbage    int
	line       line
	watch      watch
}

// holding is a client's part in the memory that all clients share.
type holding struct {
	accounted int // the memory that it takes, as last counted
	granted   int // how much of that it has asked for and been given
	// queuedAt is when it began to wait in its worker's line, or 0 if it does not.
	queuedAt instant
	// overdraws says that it has the proxy's overdraft.
	overdraws bool
	// heldWords is the width of a request that waits to be parsed, or 0.
	heldWords int
	// moved counts the bytes that it has sent or read to some purpose, and idle the
	// time, since it was last seen to make progress.
	moved int
	idle  time.Duration
}

// limitMemory shares out total_buffer, and gives back what a burst left.
func (w *worker) limitMemory() {
	w.buffers.KeepAtMost(w.limits.TotalBuffer / 4 / len(w.proxy.workers))
	w.recountOrphans()
	w.watchClients()
	w.limitTotal()
	w.serveLine()
	if w.now-w.trimmed < trimInterval {
		return
	}
	w.trimmed = w.now
	fresh := w.buffers.Trim()
	// While garbage keeps coming, so do the runtime's own collections.
	if w.garbage += fresh; w.garbage >= worthReturning && fresh < worthReturning {
		w.garbage, w.unused = 0, nil
		go debug.FreeOSMemory()
	}
}

// hasRoom reports whether n more bytes fit total_buffer comfortably, which is
// within its first half.
func (w *worker) hasRoom(n int) bool { return w.used()+n <= w.limits.TotalBuffer/2 }

// used returns what the clients of all workers hold, as far as this one knows.
func (w *worker) used() int { return int(w.proxy.buffered.Load()) + w.buffered - w.reported }

// report tells the other workers what this one's clients hold, and returns the
// sum for all.
func (w *worker) report() int {
	change := w.buffered - w.reported
	w.reported = w.buffered
	return int(w.proxy.buffered.Add(int64(change)))
}

// recount brings the worker's sum up to date with the memory that the client
// takes. It returns the bytes in use there, which client_buffer limits.
func (c *client) recount() (held int) {
	if c.closed() {
		return 0
	}
	held = c.unparsed() + c.forwarded + c.stashed + c.arriving + c.ownOutput() + c.sessionBytes
	c.charge(held + int(c.reserved.Load()) + cap(c.in) - c.unparsed() + c.pending*requestCost)
	return held + c.sharedOutput()
}

// sessionHolds returns the memory that the client's session takes, with what it has reserved.
func (c *client) sessionHolds() int { return c.sessionBytes + int(c.reserved.Load()) }

// charge sets the memory that the client takes.
func (c *client) charge(bytes int) {
	c.worker.buffered += bytes - c.accounted
	c.accounted, c.granted = bytes, min(c.granted, bytes)
	if c.overdraws {
		c.worker.proxy.overdraft.bytes.Store(int64(c.granted))
	}
}

// countInput follows a read. One turn may read from many clients, and so take in
// far more than total_buffer before the next sweep.
func (c *client) countInput() {
	if w := c.worker; !c.closed() {
		if c.recount(); (w.buffered-w.reported)*len(w.proxy.workers) >= w.limits.TotalBuffer/totalSteps {
			w.limitTotal()
		}
	}
}

// account closes the client if it holds too much. One message may pass the
// limit, so that the largest value always fits.
func (c *client) account() {
	w, held := c.worker, c.recount()
	if c.overdraws {
		c.reviewOverdraft()
	}
	w.proxy.watchShared()
	if held > lockedBuffer && c.cancelTask == nil && c.login.waiting == nil && c.session.Locked() {
		w.complain("closed a client that sent too much before giving the password", "pool", c.home.pool.name, "client", c.peer.Addr())
		c.home.counts.Expelled++
		c.close()
		return
	}
	if held <= w.limits.ClientBuffer {
		if held == 0 {
			c.largest = 0
		}
		return
	}
	largest := c.largest
	if c.incomplete {
		largest = max(largest, c.unparsed())
	}
	if held-largest > w.limits.ClientBuffer || largest > w.limits.LargestRequest() {
		c.expel("client_buffer", w.limits.ClientBuffer)
	}
}

// closeAccount frees a closed client's holding. Its requests stay counted, since
// a slow node may have yet to take them.
func (c *client) closeAccount() {
	w := c.worker
	w.setOrphaned(w.orphaned + c.forwarded)
	c.charge(0)
	c.forwarded, c.stashed, c.sessionBytes = 0, 0, 0
	c.leaveLine()
	c.endOverdraft()
}

// recountOrphans forgets the requests of closed clients as the links empty.
func (w *worker) recountOrphans() {
	if w.orphaned == 0 {
		return
	}
	queued := 0
	for _, l := range w.links {
		queued += l.out.Len()
	}
	w.setOrphaned(min(w.orphaned, queued))
}

func (w *worker) setOrphaned(bytes int) {
	if change := bytes - w.orphaned; change != 0 {
		w.orphaned, w.buffered, w.active = bytes, w.buffered+change, true
		w.proxy.orphaned.Add(int64(change))
	}
}

func (c *client) expel(setting string, limit int) {
	c.worker.complain("closed a client: its requests and unread replies passed a limit",
		"pool", c.home.pool.name, "client", c.peer.Addr(), "bytes", c.accounted+c.sharedOutput(), "limit", limit,
		"remedy", "have that client read its replies or send less at once, or raise limits."+setting)
	c.home.counts.Expelled++
	c.close()
}
