package proxy

import (
	"net/netip"

	"ringproxy/proxy/internal/wire"
)

// A wrapper may hold a read for as long as a database takes, and the write that it waits
// for may come behind it on the same connection. So held reads are set aside, with the
// replies that queue behind them. They keep their places in the client's order, but take
// none in its window, and later requests go as if they had been answered. The wrapper
// keeps back those that must not.

// mostAside is how many requests of one client may be set aside.
const mostAside = 32 << 10

// aside is the start of a client's order, as far as it is held or answered.
type aside struct {
	// used says that a wrapper has held a request of the client.
	used bool
	// last is the last batch, or nil, and through the number of its last request.
	last    *batch
	through uint64
	// replyRoom is how many bytes of replies may wait beyond the usual.
	replyRoom int
}

// active returns how many of the client's requests count against its window.
func (c *client) active() int { return min(c.pending, int(c.numbered-c.aside.through)) }

// hasAside reports whether some of what was set aside has yet to be passed on.
func (c *client) hasAside() bool { return c.first != nil && c.first.number <= c.aside.through }

// followsAside reports whether all the client's requests before a batch are set aside. The
// batch need not be in the order yet. Nothing passes them under another table, whose
// wrappers might not know of them.
func (c *client) followsAside(b *batch) bool {
	return c.hasAside() && (c.aside.last.next == nil || c.aside.last.next == b) && c.path.table == c.home.table
}

// extendAside sets aside the batches that have come to rest since it was last called.
func (c *client) extendAside() {
	a, next := &c.aside, c.first
	if c.hasAside() {
		next = a.last.next
	} else if a.last, a.replyRoom = nil, 0; next == nil || next.state != heldByRoute {
		return
	}
	a.replyRoom = c.worker.replyAllowance()/2 - maxUnread
	for ; next != nil && (next.state == heldByRoute || next.state == answered) && c.pending-c.active() < mostAside; next = next.next {
		a.last, a.through = next, next.number+uint64(next.requests())-1
	}
}

// holdForRoute follows a wrapper's refusal of the reply.
func (b *batch) holdForRoute() {
	c, r := b.client, &b.resend
	b.state = heldByRoute
	b.dropCalls()
	switch {
	case r.turnedAwayEarly:
		b.TurnAway()
	case r.retriedEarly:
		r.retriedEarly = false
		b.Retry()
	default:
		c.aside.used, c.due = true, true // earlier replies do not wait for this one
		c.fitWindow(1, 0)
		c.markDirty()
	}
}

// Retry is for route.Owner. Unlike other reads that go again, this one need not be first
// in its client's order.
func (b *batch) Retry() {
	switch {
	case b.state != heldByRoute:
		b.resend.retriedEarly = true
	case b.client.closed():
		b.recycle()
	case b.sendAgain() != nil:
		b.blockLater()
		b.park(awaitingResend)
	}
}

// TurnAway is for route.Owner.
func (b *batch) TurnAway() {
	if b.state != heldByRoute {
		b.resend.turnedAwayEarly = true
		return
	}
	b.replaceCalls(reply{bytes: b.home.worker.buffers.Copy(b.client.session.(wire.Resender).TryAgain()), owned: true})
	b.finish()
}

// Alone is for route.Owner.
func (b *batch) Alone() bool {
	c := b.client
	return c.first == b && c.last == b && c.unparsed() == 0 && c.cancelTask == nil && !b.resend.sliced()
}

// Answered is for route.Owner.
func (b *batch) Answered() bool { return b.state == answered }

// routedClient is a client as a route.Connection.
type routedClient struct{ *client }

func (c routedClient) Leaving() bool { return c.leaving() }

func (c routedClient) CaughtUp() bool { return c.stalled == nil && c.unparsed() == 0 }

func (c routedClient) Crowded() bool {
	switch {
	case c.resending > 0, len(c.pushes.waiting) > 0, c.pending >= mostAside:
		return true
	case c.stalled != nil:
		return c.path.table != c.home.table
	}
	// While requests are in flight, their end may make room.
	return c.active() == 0 && (c.forwarded >= maxForwarded || c.stashed >= maxUnread+c.aside.replyRoom)
}

func (c routedClient) Room() int {
	if c.out.Len() >= maxUnread {
		return 0
	}
	return c.window
}

func (c routedClient) MayWrite(key []byte) bool {
	account := c.user()
	return account != nil && account.Rules.MayWrite(key)
}

func (c routedClient) Resends() (netip.Addr, bool) {
	if c.cancelTask != nil || c.closed() { // the session is not the worker's to read
		return netip.Addr{}, false
	}
	session, ok := c.session.(wire.Resender)
	return c.peer.addr.Addr(), ok && session.TryAgain() != nil
}
