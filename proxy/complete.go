package proxy

import (
	"errors"

	"ringproxy/proxy/internal/route"
	"ringproxy/proxy/internal/wire"
)

// Complete is the last step. When the servers are done with a request, it notes what
// may have been written, lets go of the table, checks that the lease held, and words
// the reply. Whatever must follow every request, before its client hears, belongs here.

// smallReply is the size up to which replies share their batch's buffer.
const smallReply = 1 << 10

// record takes the final outcome of a call, and the reply's buffer if that is owned.
func (b *batch) record(i int, r *reply) {
	c, w := &b.calls[i], b.home.worker
	if (c.state != callSent || r.err != nil) && !b.recordsUnusual(i, r) {
		w.drop(r)
		b.countDown()
		return
	}
	kept := r.bytes
	switch size := len(kept); {
	case r.owned:
	case size > smallReply:
		w.own(r)
		kept = r.bytes
	default:
		if !b.replyBytes.fits(kept) { // then expect the other calls' replies to be alike
			b.replyBytes.reserve(&w.buffers, min(b.unanswered, longestRun)*size)
		}
		kept = b.replyBytes.add(kept)
	}
	// Field by field: a copy of the whole would stall on the narrow stores before it.
	c.reply.bytes, c.reply.owned, c.state = kept, r.owned, callAnswered
	if r.err != nil {
		c.reply.err, c.reply.unsure = r.err, r.unsure
	}
	c.reply.refused, c.reply.found, c.reply.missing = r.refused, r.found, r.missing
	b.charge(len(kept))
	if b.kind == run && i == b.delivered && b.unanswered > 1 {
		b.client.markDirty() // which may pass the reply on ahead of the rest
	}
	b.countDown()
}

// recordsUnusual deals with a call that failed, or whose state has changed since it
// was sent. It reports whether the outcome is to be recorded after all.
func (b *batch) recordsUnusual(i int, r *reply) bool {
	c := &b.calls[i]
	switch {
	case c.state == callExecuted:
		b.executed--
	case c.state == callStreaming:
		b.endStream(i, r)
	case c.state == callUnwanted, errors.Is(r.err, route.ErrAgain):
		b.markForResend(i)
		return false
	}
	return true
}

// countDown follows each outcome. After the last one the batch is complete.
func (b *batch) countDown() {
	b.unanswered--
	switch {
	case b.unanswered > 0:
	case b.client == nil:
		b.then(b)
		b.recycle()
	default:
		b.complete()
	}
}

// complete follows an attempt whose calls all have their outcomes.
func (b *batch) complete() {
	b.leaveTable()
	b.setRoomState(roomUnasked)
	switch {
	case b.client.closed():
		b.client.countAbandoned(b)
		b.recycle()
	case b.tenure == leftUnleased && b.hasReplies():
		b.park(awaitingLease)
	default:
		b.conclude()
	}
}

// leaveTable ends the batch's use of its table, once the servers are done with it.
func (b *batch) leaveTable() {
	if b.tenure != usingTable {
		return
	}
	t := b.table
	if b.writes {
		b.noteWrites(len(b.calls))
		b.client.writing--
	}
	b.tenure = t.tenureAt(b.home.worker.now)
	b.home.worker.inFlight--
	if b.drains != nil {
		b.endDrains()
	}
	t.leave()
}

// tenureAt returns the tenure of a batch or a task that leaves the table now.
func (t *poolTable) tenureAt(now instant) tenure {
	if t.lease.covers(now) {
		return leftLeased
	}
	return leftUnleased
}

// noteWrites reports the writes among the batch's first n calls, each once.
func (b *batch) noteWrites(n int) {
	from, access := b.noted, wire.Access{Database: int(b.mode.Database), Write: true}
	b.noted = max(from, n)
	if from >= n || !b.home.pool.current.Load().watchesWrites() {
		return
	}
	if b.kind != run {
		access.Keys = b.keys
		b.home.wrote(access, b.unsure())
		return
	}
	for i := from; i < n; i++ {
		if c := &b.calls[i]; c.write {
			access.Keys = b.keys[i : i+1]
			b.home.wrote(access, c.reply.unsure)
		}
	}
}

// unsure reports whether a call that failed may have reached its server.
func (b *batch) unsure() bool {
	for i := range b.calls {
		if b.calls[i].reply.unsure {
			return true
		}
	}
	return false
}

// watchesWrites reports whether anything needs to hear of writes under the table.
func (t *poolTable) watchesWrites() bool { return !t.routes.Stable() || len(t.routes.Pool.Rules) > 0 }

// wrote tells the log of dirty keys and the wrappers of a write by a batch or a task.
// It goes by the pool's newest table, which another worker may be serving already.
func (h *workerPool) wrote(a wire.Access, unsure bool) {
	current := h.pool.current.Load()
	wrappers := h.bind(current).route
	note := func(database int) {
		if !current.routes.Stable() {
			if a.All {
				h.pool.notes.wroteAll(database)
			}
			h.pool.notes.wrote(current.routes, a.Keys, database, unsure)
		}
		if wrappers != nil {
			wrappers.Wrote(route.Write{Keys: a.Keys, Database: database, All: a.All})
		}
	}
	note(a.Database)
	for _, database := range a.Elsewhere {
		note(database)
	}
}

// judgeLapse decides on replies that came while the table's lease had lapsed, for a
// batch or a task. If the lease is back, the epoch never ended and they count. It
// returns errOutdated if they never will, and errNoLease if that is not known yet.
func (t *poolTable) judgeLapse(now instant) error {
	switch {
	case t.lease.covers(now):
		return nil
	case t.pool.current.Load().lease != t.lease:
		return errOutdated
	}
	return errNoLease
}

// hasReplies reports whether the client has yet to get something that a server said.
func (b *batch) hasReplies() bool {
	for i := b.final; i < len(b.calls); i++ {
		if c := &b.calls[i]; c.state == callAnswered && c.reply.err == nil {
			return true
		}
	}
	return false
}

// conclude follows an attempt whose replies count.
func (b *batch) conclude() {
	switch {
	case b.resend.calls > 0:
		b.park(awaitingResend)
	case b.kind == run, b.final > 0: // or its reply has been streamed
		b.finish()
	case b.table.route != nil && !b.failed() && !b.table.route.Review(&b.wrapping.requests[0]):
		b.holdForRoute()
	case b.resend.sliced():
		b.concludeSlice()
	default:
		b.word()
		b.finish()
	}
}

// failed reports whether some call got no reply.
func (b *batch) failed() bool {
	for i := range b.calls {
		if b.calls[i].reply.err != nil {
			return true
		}
	}
	return false
}

// word has the codec make one reply of a request's, where it must.
func (b *batch) word() {
	h, ticket := b.home, &b.request.Ticket
	if b.kind == single && (!ticket.Rewrite || b.calls[0].reply.err != nil) {
		return
	}
	b.noteTrouble()
	r := reply{owned: true, found: true, missing: true}
	for i := range b.calls {
		r.found, r.missing = r.found && b.calls[i].reply.found, r.missing && b.calls[i].reply.missing
	}
	text := h.worker.buffers.Get(b.roomToWord())
	if b.kind == split {
		text = h.codec.AppendMerged(text, ticket, b.merge())
		h.worker.merge.Parts = clearedOrNil(h.worker.merge.Parts)
	} else {
		ticket.Server = b.servers[0].addr
		text = h.codec.AppendRewritten(text, ticket, b.calls[0].reply.bytes)
	}
	r.bytes = text
	b.replaceCalls(r)
}

// roomToWord returns a size that holds whatever the codec usually makes of the replies.
func (b *batch) roomToWord() int {
	const slack, slackPerKey = 64, 24
	return b.held + len(b.request.Memo) + slack + slackPerKey*len(b.keys)
}

// merge returns the outcomes of a split's calls, in the worker's scratch space.
func (b *batch) merge() *wire.Merge {
	m := &b.home.worker.merge
	m.Keys, m.PartOf, m.Parts = b.keys, b.partOf, m.Parts[:0]
	for i := range b.calls {
		c := &b.calls[i]
		m.Parts = append(m.Parts, wire.Result{Reply: c.reply.bytes, Err: c.reply.err, Server: b.servers[i].addr})
	}
	if b.failed() {
		b.home.counts.Failures++
	}
	return m
}

// clearedOrNil returns scratch space that points to nothing, unless it is too large to keep.
func clearedOrNil[T any](scratch []T) []T {
	if cap(scratch) > keptKeys {
		return nil
	}
	clear(scratch)
	return scratch[:0]
}

// replaceCalls gives a batch that is not a run its whole reply.
func (b *batch) replaceCalls(r reply) {
	b.dropCalls()
	c := b.addCall()
	c.reply, c.state = r, callAnswered
	b.charge(len(r.bytes))
}

// fail answers with err each request of the batch that has no reply, or none that counts.
// No call may be in flight.
func (b *batch) fail(err error) {
	switch {
	case b.resend.sliced():
		b.failSlices(err)
		return
	case b.kind == run:
		for i := b.final; i < len(b.calls); i++ {
			if b.calls[i].state != callAnswered {
				b.failCall(i, err)
			}
		}
	default:
		b.replaceCalls(reply{err: err})
	}
	b.finish()
}

func (b *batch) failCall(i int, err error) {
	c := &b.calls[i]
	b.charge(-len(c.reply.bytes))
	b.home.worker.drop(&c.reply)
	c.reply, c.state = reply{err: err}, callAnswered
}

// finish makes the batch's replies final. They are passed on when the client settles, so
// that one buffer, still in the processor's cache, serves each client in turn.
func (b *batch) finish() {
	c := b.client
	b.state, b.final = answered, len(b.calls)
	c.forwarded -= b.size
	b.unblockLater()
	c.markDirty()
}
