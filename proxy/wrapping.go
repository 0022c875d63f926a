package proxy

import (
	"slices"

	"ringproxy/proxy/internal/route"
)

// wrapping is a batch as the wrappers see it. It is empty while the calls go direct.
type wrapping struct {
	// requests has one for each call of a run or an errand, and otherwise just one.
	requests []route.Request
	// calls has one for each of the batch's, or none if the last attempt went direct.
	calls []route.Call
	// partKeys is the room for the keys of a split's calls.
	partKeys [][]byte
}

func (w *wrapping) reset() {
	if len(w.requests) == 0 {
		return
	}
	if watcher := w.requests[0].Watcher; watcher != nil {
		watcher.Ended()
	}
	w.endAttempt()
	clear(w.requests)
	w.requests = w.requests[:0]
	if cap(w.calls) > keptKeys || cap(w.partKeys) > keptKeys {
		*w = wrapping{}
	}
}

// endAttempt forgets the calls, which have all had their outcomes.
func (w *wrapping) endAttempt() {
	for i := range w.calls {
		w.calls[i].Reset()
	}
	w.calls, w.partKeys = w.calls[:0], w.partKeys[:0]
}

// offer shows the wrappers a client's first n requests that await sending, and returns
// how many of the batch's requests they let go, from the first.
func (b *batch) offer(t *workerTable, n int, behind bool) (admitted int) {
	c, all := b.client, &b.wrapping.requests
	if c.asRouted == nil {
		c.asRouted = &route.Client{ID: c.peer.id, Connection: routedClient{c}}
	}
	if len(*all) < n {
		*all = slices.Grow(*all, n-len(*all))[:n]
	}
	behindWrite := c.writing > 0
	for i := range n {
		r := &(*all)[i]
		r.Client, r.Mode, r.Owner = c.asRouted, b.mode, b
		r.Behind, r.BehindWrite, r.Repeated = behind || i > 0, behindWrite, b.resend.attempts > 0
		if b.kind == run {
			call := &b.calls[i]
			if call.state != callSent {
				continue
			}
			r.Keys, r.Write, r.Lookup, r.InRun = b.keys[i:i+1], call.write, call.lookups > 0, true
		} else {
			ticket := &b.request.Ticket
			r.Keys, r.Write, r.Lookup, r.Pinned, r.Channel = b.keys, ticket.Write, ticket.Lookup, ticket.Pinned, ticket.Channel
		}
		if !t.route.Admit(r) {
			return i
		}
		behindWrite = behindWrite || r.Write
	}
	return n
}

// keepPart returns the frame and keys of a split's call, in forms that last.
func (b *batch) keepPart(frame []byte, indexes []int32) ([]byte, [][]byte) {
	w := &b.wrapping
	start := len(w.partKeys)
	for _, i := range indexes {
		w.partKeys = append(w.partKeys, b.request.Keys[i])
	}
	if !b.writes || b.table.resendsWrites() {
		// These bytes go with the replies, so that attempts do not pile them up.
		b.replyBytes.reserve(&b.home.worker.buffers, len(frame))
		frame = b.replyBytes.add(frame)
	}
	return frame, w.partKeys[start:]
}

// wrap returns a call as the wrappers see it. Its outcome comes to Replied.
func (b *batch) wrap(i, node int, frame []byte, keys [][]byte) *route.Call {
	w, own := &b.wrapping, &b.calls[i]
	if len(w.calls) == 0 {
		w.calls = slices.Grow(w.calls, len(b.calls))[:len(b.calls)]
	}
	r := &w.requests[0]
	if b.kind == run || b.kind == errand {
		r = &w.requests[i]
	} else {
		r.Keys = b.keys // which were in the client's input when it was offered
	}
	b.routed(i, b.table.primaries[node].server)
	c := &w.calls[i]
	c.Request, c.Frame, c.Keys, c.Node, c.Carrier, c.Index = r, frame, keys, node, b, i
	c.Shape, c.ExtraReplies, c.Write = own.shape, int(own.extraReplies), own.write
	c.Await(b)
	return c
}

// replied takes the outcome of a call from its link, and passes it through the
// wrappers if the call came through them.
func (b *batch) replied(i int, r *reply) {
	if len(b.wrapping.calls) == 0 {
		b.record(i, r)
		return
	}
	w := b.home.worker
	if c := b.client; c != nil {
		c.markDirty() // a wrapper may have kept a request waiting for this call alone
	}
	// The buffer is on loan, for Replied to take if the wrappers pass it on unchanged.
	outer := w.lent
	w.lent = nil
	if r.owned {
		w.lent = r.bytes
	}
	b.wrapping.calls[i].Reply(r.outcome())
	if w.lent != nil {
		w.buffers.Put(w.lent)
	}
	w.lent = outer
}

// Replied takes the outcome of a call from the outermost wrapper.
func (b *batch) Replied(c *route.Call, o route.Outcome) {
	w := b.home.worker
	r := reply{bytes: o.Reply, err: o.Err, unsure: o.Unsure, refused: o.Refused, found: o.Found, missing: o.Missing}
	switch size := len(o.Reply); {
	case size > 0 && size == len(w.lent) && &o.Reply[0] == &w.lent[0]:
		r.owned, w.lent = true, nil
	case size > smallReply: // which no link has found room for
		if fate := b.chooseFate(c.Index, arrivingReply{size: size, growth: size, value: size}); fate != gathered && fate != undecided {
			if fate == streamed {
				b.stream(&r, size)
			}
			r = reply{err: fate.err(c.Write)}
		}
	}
	b.record(c.Index, &r)
}

// directRoute is direct as the innermost route.Route.
type directRoute struct{ table *workerTable }

func (directRoute) Admit(*route.Request) bool                      { return true }
func (directRoute) Group(_ *route.Request, _ []byte, node int) int { return node }
func (directRoute) Review(*route.Request) bool                     { return true }
func (directRoute) Wrote(route.Write)                              {}

func (d directRoute) Send(c *route.Call) {
	t := d.table
	to := &t.primaries[c.Node]
	if c.Server != "" && c.Server != to.server.addr {
		if to = t.destinationAt(c.Server); to == nil {
			c.Reply(route.Outcome{Err: errOutdated})
			return
		}
	}
	c.Server = to.server.addr
	b, carried := c.Carrier.(*batch)
	if !carried {
		b = t.home.carrierFor(c)
	}
	own := &b.calls[c.Index]
	own.extraReplies, own.onReplica = int32(c.ExtraReplies), c.Replica
	b.direct(c.Index, to, c.Request.Mode, c.Frame)
}

// carrierFor returns a batch for one attempt at a call that a wrapper has made.
func (h *workerPool) carrierFor(c *route.Call) *batch {
	kind := errand
	if c.Request.Own {
		kind = chore
	}
	b := h.newOwnBatch(kind, c.Shape, func(b *batch) { c.Reply(b.calls[0].reply.outcome()) })
	b.calls[0].write = c.Write
	return b
}
