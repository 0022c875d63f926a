package proxy

import (
	"maps"
	"runtime/debug"
	"slices"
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
	// wordCost is about what a split request or a task holds for each key or
	// argument, which can be twenty times its bytes.
	wordCost = 128
	// totalSteps says how soon total_buffer is checked between sweeps: whenever a
	// worker has taken in one part in so many of it.
	totalSteps = 8
)

// memory is a worker's buffers, and its account of what clients hold in them.
type memory struct {
	buffers  netio.Buffers
	buffered int // the sum of its clients' accounted bytes
	reported int // its share of Proxy.buffered
	trimmed  instant
	garbage  int
}

// limitMemory enforces the total limit, and gives back what a burst left.
func (w *worker) limitMemory() {
	w.limitTotal()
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

func (w *worker) limitTotal() {
	if total, limit := w.report(), w.limits.TotalBuffer; total > limit {
		w.shed(max(w.buffered-(total-limit), limit/len(w.proxy.workers)))
		w.report()
	}
}

// report returns what the clients of all workers hold.
func (w *worker) report() int {
	change := w.buffered - w.reported
	w.reported = w.buffered
	return int(w.proxy.buffered.Add(int64(change)))
}

// shed closes the clients that hold most, until the worker holds at most keep.
func (w *worker) shed(keep int) {
	if w.buffered <= keep {
		return
	}
	for _, c := range slices.SortedFunc(maps.Keys(w.clients), func(a, b *client) int { return b.accounted - a.accounted }) {
		if w.buffered <= keep {
			return
		}
		c.expel("total_buffer", w.limits.TotalBuffer)
	}
}

// recount brings the worker's sum up to date with what the client holds.
func (c *client) recount() (held int) {
	reserved := int(c.reserved.Load())
	held = c.unparsed() + c.forwarded + c.stashed + c.ownOutput() + c.sessionBytes + reserved
	c.worker.buffered += held - c.accounted
	c.accounted = held
	return held - reserved + c.sharedOutput() // which is what client_buffer bounds
}

// countInput follows a read. One turn may read from many clients, and so take in
// far more than total_buffer before the next sweep.
func (c *client) countInput() {
	if w := c.worker; !c.closed {
		if c.recount(); w.buffered-w.reported >= w.limits.TotalBuffer/totalSteps {
			w.limitTotal()
		}
	}
}

// account closes the client if it holds too much. One message may pass the
// limit, so that the largest value always fits.
func (c *client) account() {
	w, held := c.worker, c.recount()
	w.proxy.watchShared()
	if held > lockedBuffer && c.cancelTask == nil && c.session.Locked() {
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

// reserveWords counts in a request of more than keptKeys words, or closes the
// client. Such requests have a total_buffer of their own, with room for at least
// one: they outlast their clients, so closing one later would free nothing.
func (c *client) reserveWords(words int) bool {
	w := c.worker
	if all := int(w.proxy.words.Add(int64(words))); all > words && all*wordCost > w.limits.TotalBuffer {
		w.releaseWords(words)
		c.expel("total_buffer", w.limits.TotalBuffer)
		return false
	}
	return true
}

// releaseWords counts a request out. Any goroutine may call it.
func (w *worker) releaseWords(words int) {
	if words > keptKeys {
		w.proxy.words.Add(int64(-words))
	}
}

func (c *client) expel(setting string, limit int) {
	c.worker.complain("closed a client: its requests and unread replies passed a limit",
		"pool", c.home.pool.name, "client", c.peer.Addr(), "bytes", c.accounted+c.sharedOutput(), "limit", limit,
		"remedy", "have that client read its replies or send less at once, or raise limits."+setting)
	c.home.counts.Expelled++
	c.close()
}
