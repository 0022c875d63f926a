package proxy

import "ringproxy/proxy/internal/wire"

// Send is the third step. It queues a call's frame on a link, which writes at the end
// of the turn, and records that the link owes the call a reply.

// destination saves looking up a server, and the link last used, by name.
type destination struct {
	server   *server
	link     *link
	counters *nodeCounters
}

// exchange is the calls of one batch that follow one another on a link.
type exchange struct {
	batch *batch
	// first is the call whose reply is next. call.next leads from there to last.
	first, last int32
	sent        instant
	end         int64 // link.queued after the last frame
}

// direct sends a call to a server on the worker's link, unless the server is down.
func (b *batch) direct(i int, to *destination, mode wire.ConnMode, frame []byte) {
	b.routed(i, to.server)
	if err := to.server.refusal(); err != nil {
		if b.counted() {
			to.counters.Requests++
			to.counters.Failures++
		}
		b.replied(i, &reply{err: err})
		return
	}
	to.linkFor(b.home, mode).send(b, i, frame)
}

// linkFor returns the worker's link to the server, which starts to connect if it is new.
func (d *destination) linkFor(h *workerPool, mode wire.ConnMode) *link {
	if l := d.link; l == nil || l.state == linkClosed || l.mode != mode {
		d.link = h.link(d.server, mode)
	}
	return d.link
}

// counted reports whether the batch's calls are in the statistics of their nodes.
func (b *batch) counted() bool { return b.kind <= errand }

// send is the only way onto a link.
func (l *link) send(b *batch, i int, frame []byte) {
	c := &b.calls[i]
	if l.substitute != nil {
		frame = l.substitute(frame, c.shape)
	}
	shape, joined := c.shape, false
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
	c.sentShape, c.size = shape, uint32(len(frame))
	if b.counted() {
		l.toReplica = c.onReplica
		l.counters.Requests++
		l.counters.RequestBytes += uint64(len(frame))
	}
	if e := l.exchanges.last(); e != nil && e.batch == b {
		b.calls[e.last].next = int32(i)
		e.last, e.end = int32(i), end
	} else {
		// Field by field: a copy of the whole would stall on the narrow stores before it.
		e = l.exchanges.add()
		e.batch, e.first, e.last, e.sent, e.end = b, int32(i), int32(i), l.worker.now, end
	}
	l.markDirty()
	if c.shape&wire.Fenced != 0 {
		l.sendFence()
	}
}

func (l *link) queue(frames []byte) {
	l.out.Append(&l.worker.buffers, frames)
	l.queued += int64(len(frames))
}

func (l *link) sendFence() {
	frame, shape := l.home.pool.protocol.(wire.Fencer).Fence(l.fences)
	l.fences++
	l.send(l.home.newOwnBatch(chore, shape, func(*batch) {}), 0, frame)
}

// newOwnBatch returns a batch with no client and one call, which is yet to be sent.
// then gets the batch when the call has its outcome.
func (h *workerPool) newOwnBatch(kind batchKind, shape wire.Shape, then func(*batch)) *batch {
	b := h.newBatch(kind, nil)
	b.addCall().shape = shape
	b.then, b.unanswered = then, 1
	return b
}

// dropCall removes the call whose reply is next, and reports whether that ends its exchange.
func (l *link) dropCall() (last bool) {
	e := l.exchanges.first()
	if e.first == e.last {
		l.exchanges.drop()
		return true
	}
	e.first = e.batch.calls[e.first].next
	return false
}

// calls yields the exchange's calls that await their replies, in order.
func (e *exchange) calls(yield func(*call) bool) {
	for i := e.first; yield(&e.batch.calls[i]) && i != e.last; {
		i = e.batch.calls[i].next
	}
}
