package proxy

import (
	"cmp"
	"slices"
	"time"
)

const (
	// watchInterval is how often a worker looks for progress while room is short.
	watchInterval = 50 * time.Millisecond
	// stallLimit is how long a client may hold room to no purpose while others wait
	// for it. For hurryTime after one has been closed for that, it is hurriedLimit,
	// since a line of such clients would otherwise take minutes to clear.
	stallLimit   = time.Second
	hurriedLimit = 250 * time.Millisecond
	hurryTime    = 2 * time.Second
	// excessGrace is how long total_buffer may be passed by a little, so that every
	// worker, even an idle one, first closes its clients that make no progress.
	excessGrace = idleSweep + 2*watchInterval
)

// watch is a worker's state in choosing the clients to close for want of room.
type watch struct {
	last       instant // when progress was last looked for
	hurryUntil instant
	// graceEnd is when excessGrace ends, or 0 while total_buffer holds.
	graceEnd instant
}

// keepsRoom reports whether the client holds memory that only it can free, by
// sending the rest of something or by reading. One that waits for the proxy or
// for a node does not.
func (c *client) keepsRoom() bool {
	switch {
	case c.footprint() <= 2*smallInput && !c.overdraws:
		return false
	case c.congested, c.peer.blocks.Load() && c.unparsed() > smallInput:
		return true
	case c.queuedAt != 0, c.heldWords > 0, c.heldBack(), c.pending > 0, c.cancelTask != nil && !c.peer.blocks.Load():
		return false
	}
	// A session may keep a modest amount for good, such as its subscriptions.
	return c.incomplete || c.overdraws || c.sessionHolds() > c.worker.limits.TotalBuffer/64
}

// stride returns how many bytes the client must move for that to count as
// progress, so that a trickle does not.
func (c *client) stride() int { return min(c.footprint()/128, readAhead) }

// watchClients times the clients that make no progress while room is short, and
// closes them if that has lasted too long and others are waiting.
func (w *worker) watchClients() {
	queued := int(w.proxy.queued.Load())
	if queued == 0 && w.hasRoom(0) {
		return
	}
	w.active = true
	if w.now-w.watch.last < watchInterval {
		return
	}
	// Time in which the worker itself did not run is not held against clients.
	passed := min(w.now-w.watch.last, 2*watchInterval)
	w.watch.last = w.now
	limit := stallLimit
	if w.now < w.watch.hurryUntil {
		limit = hurriedLimit
	}
	var stalled []*client
	held := 0
	for c := range w.clients {
		if c.hurry(); c.closed() {
			continue
		}
		if c.peer.blocks.Load() && c.unparsed() <= smallInput {
			// Its request has arrived, and may wait for good. The next client has its turn.
			c.granted = 0
			c.endOverdraft()
		}
		if !c.keepsRoom() || c.moved > c.stride() {
			c.moved, c.idle = 0, 0
			continue
		}
		c.idle += passed
		if othersWait := queued > 1 || queued == 1 && c.queuedAt == 0; othersWait && c.idle >= limit {
			stalled, held = append(stalled, c), held+c.footprint()
		}
	}
	// Those that hold too little to be in anyone's way may stay.
	harmless := w.limits.TotalBuffer / 16 / len(w.proxy.workers)
	for _, c := range largestFirst(stalled, (*client).footprint) {
		if held > harmless || c.overdraws {
			held -= c.footprint()
			w.watch.hurryUntil = w.now + hurryTime
			c.expel("total_buffer", w.limits.TotalBuffer)
		}
	}
}

// limitTotal closes clients if total_buffer is passed. Input waits for room, so
// that is the work of replies and messages, or of very many small requests.
func (w *worker) limitTotal() {
	total := w.limits.TotalBuffer
	if w.excess() <= 0 {
		w.watch.graceEnd = 0
		return
	}
	w.watch.graceEnd = cmp.Or(w.watch.graceEnd, w.now+excessGrace)
	w.shed(0, func(c *client) int {
		if c.idle >= hurriedLimit && c.moved <= c.stride() && c.keepsRoom() {
			return c.accounted
		}
		return 0
	})
	if w.excess() > total/totalSteps || w.now >= w.watch.graceEnd {
		// At most three quarters are granted, so some worker has more than its share
		// of the last.
		w.shed(total/4/len(w.proxy.workers), (*client).ungranted)
	}
}

// excess returns by how much total_buffer is passed. It leaves out what closing a
// client would not free, and the overdraft.
func (w *worker) excess() int {
	p := w.proxy
	return w.report() - int(p.orphaned.Load()+p.overdraft.bytes.Load()) - w.limits.TotalBuffer
}

// shed closes the heaviest clients until total_buffer holds, or the worker's
// others together weigh no more than keep.
func (w *worker) shed(keep int, weight func(*client) int) {
	var clients []*client
	sum := 0
	for c := range w.clients {
		if n := weight(c); n > 0 {
			clients, sum = append(clients, c), sum+n
		}
	}
	for _, c := range largestFirst(clients, weight) {
		if sum <= keep || w.excess() <= 0 {
			break
		}
		sum -= weight(c)
		c.expel("total_buffer", w.limits.TotalBuffer)
	}
}

// footprint returns the memory that the client takes, or keeps from being freed.
func (c *client) footprint() int { return c.accounted + c.sharedOutput() }

func (c *client) ungranted() int { return c.accounted - c.granted }

func largestFirst(clients []*client, weight func(*client) int) []*client {
	slices.SortFunc(clients, func(a, b *client) int { return weight(b) - weight(a) })
	return clients
}
