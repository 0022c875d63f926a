package proxy

import "ringproxy/proxy/internal/route"

// order is a client's unanswered batches, in the order that it asked. Only the first
// one's replies go to the client's output.
type order struct {
	first, last *batch
	// stalled is the batch that waits to be admitted, if any. No request follows it.
	stalled *batch
	// pending counts the requests, and window is how many there may be.
	pending, window int
	// writing counts the batches with writes in flight, and resending those that will
	// be sent again.
	writing, resending int
	// numbered is the number of the client's last request, and lastWrite that of the last
	// write to be sent.
	numbered, lastWrite uint64
	path                path
	// runShortfall is how much shorter than longestRun the next run is to be.
	runShortfall int
	// asRouted is the client as wrappers see it. It is nil until they do.
	asRouted *route.Client
	aside    aside
}

// enqueue gives a batch, whose requests count size bytes, the last place in the order.
func (c *client) enqueue(b *batch, size int) {
	if c.first == nil {
		c.first = b
		c.reading.took(0, !c.congested, c.worker.now)
	} else {
		c.last.next = b
	}
	n := b.requests()
	c.last, b.size, b.number = b, size, c.numbered+1
	c.numbered += uint64(n)
	c.pending += n
	c.forwarded += size
	c.largest = max(c.largest, size)
}

// say sends the client a frame after the replies to its earlier requests.
func (c *client) say(frame []byte) {
	switch {
	case len(frame) == 0:
	case c.first == nil:
		c.out.Append(&c.worker.buffers, frame)
		c.largest = max(c.largest, len(frame))
		c.markDirty()
	default:
		b := c.home.newBatch(said, c)
		c.enqueue(b, 0)
		c.largest = max(c.largest, len(frame))
		b.replaceCalls(reply{bytes: c.worker.buffers.Copy(frame), owned: true})
		b.finish()
	}
}

// passOn moves every reply that is final, and next in order, to the client's output.
func (c *client) passOn() {
	for b := c.first; b != nil; b = c.first {
		if b.state != answered && b.kind == run {
			b.completeEarly()
		}
		if b.delivered < b.final {
			c.deliver(b)
		}
		if b.state != answered {
			return
		}
		c.first, c.due = b.next, c.due || b.endsRead
		c.pending -= b.requests()
		b.recycle()
	}
	c.last, c.path = nil, path{}
}

// completeEarly makes final the replies at the start of a run, so that they need not
// wait for a slower node.
func (b *batch) completeEarly() {
	if b.tenure != leftLeased && !b.table.lease.covers(b.home.worker.now) {
		return
	}
	n := b.final
	for n < len(b.calls) && b.calls[n].state == callAnswered {
		n++
	}
	if b.writes {
		b.noteWrites(n)
	}
	b.final = n
}

// deliver moves the final replies of the first batch to the client's output.
func (c *client) deliver(b *batch) {
	buffers, total, largest := &c.worker.buffers, 0, 0
	c.countBatch(b)
	c.home.observe(b)
	if b.kind != run && b.request.Silent {
		b.dropCalls()
		c.fitWindow(1, 0)
		return
	}
	for i := b.delivered; i < b.final; i++ {
		r := &b.calls[i].reply
		size := len(r.bytes)
		switch {
		case r.err != nil:
			c.deliverFailure(b, i)
		case r.owned:
			c.out.Adopt(buffers, r.bytes)
		default:
			c.out.Append(buffers, r.bytes)
		}
		total, largest = total+size, max(largest, size)
	}
	c.fitWindow(b.final-b.delivered, largest)
	b.delivered = b.final
	b.charge(-total)
}

func (c *client) deliverFailure(b *batch, i int) {
	// errorRoom holds most errors.
	const errorRoom = 256
	buffers := &c.worker.buffers
	c.home.counts.Failures++
	c.out.Adopt(buffers, c.home.codec.AppendFailure(buffers.Get(errorRoom), b.ticketOf(i), b.calls[i].reply.err))
}

// fitWindow follows some replies: the window grows by one for each, as far as replies
// like the largest would fit in half of the client's allowance.
func (c *client) fitWindow(replies, largest int) {
	c.largest, c.window = max(c.largest, largest), min(c.window+replies, widestWindow)
	if budget := c.worker.replyAllowance() / 2; largest*c.window > budget {
		c.window = max(budget/largest, 1)
	}
}

// abandonRequests lets go of a closed client's batches. Those in flight, or held by a
// wrapper, are recycled when they come back.
func (c *client) abandonRequests() {
	for b := c.first; b != nil; {
		next := b.next
		b.next = nil
		if b.state != inFlight && b.state != heldByRoute {
			c.countAbandoned(b)
			b.recycle()
		}
		b = next
	}
	c.first, c.last, c.stalled = nil, nil, nil
	c.home.endHold(c)
}
