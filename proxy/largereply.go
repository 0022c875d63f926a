package proxy

import (
	"ringproxy/proxy/internal/route"
	"ringproxy/proxy/internal/wire"
)

// A shared link cannot wait for one client, so replies arrive whether or not their
// client reads. Three things keep them from filling the memory:
//
//   - The reply to a read is dropped if its client is far behind, or the proxy is short
//     of room. The read is sent again when the client has caught up.
//   - A lookup of many keys with large values is fetched a slice of keys at a time.
//   - Any other very large reply is streamed: passed on piece by piece as it arrives.

const (
	// largestAllowance is the most bytes of replies that are fetched ahead of a client.
	largestAllowance = 32 << 20
	// streamFrom is the size beyond which a reply is streamed, if it can be.
	streamFrom = 8 << 20
	// sliceBytes is the size of reply that a slice aims for.
	sliceBytes = maxUnread
)

// fate is what becomes of a reply that is arriving.
type fate uint8

const (
	gathered  fate = iota // into one buffer, for its call
	streamed              // to its client
	postponed             // and so dropped, to be fetched again
	refused               // and so dropped, with wire.ErrTooLarge
)

// err returns the error that takes the place of a reply that is dropped.
func (f fate) err() error {
	switch f {
	case postponed:
		return route.ErrAgain
	case refused:
		return wire.ErrTooLarge
	}
	return nil
}

// replyAllowance returns how many bytes of replies may be fetched ahead of a client.
func (w *worker) replyAllowance() int {
	return max(min(w.limits.ClientBuffer/2, largestAllowance), 2*maxUnread)
}

// arrivingReply describes a reply that is not small.
type arrivingReply struct {
	// size is how many bytes it is known to have, and growth how many of them are new.
	size, growth int
	// value is how many of them are the value that is arriving, if that is known.
	value int
}

// chooseFate decides on the reply to a call. It is asked again whenever a reply that is
// being gathered turns out to be larger.
func (b *batch) chooseFate(i int, a arrivingReply) fate {
	c, w := b.client, b.home.worker
	tooLarge := a.size > w.limits.LargestRequest()
	if b.resend.roomState == roomReserved {
		b.setRoomState(roomTaken)
	}
	switch {
	case c == nil && tooLarge:
		return refused
	case c == nil:
		return gathered
	case c.closed && !b.calls[i].write, b.calls[i].state == callUnwanted:
		return postponed
	case c.closed:
		return refused
	case c.replyBacklog()+a.growth <= maxUnread:
		return gathered
	}
	c.passOn()
	c.recount()
	next := b == c.first && (b.kind != run || b.delivered == i)
	wide := b.kind != run && b.request.Lookup && len(b.keys) > 1
	total := b.held + b.arriving + a.growth // of a request that is not in a run
	streams := a.size > streamFrom && !wide && b.mayStream(i)
	// More than this might never be free, and a stream needs no more.
	mostRoom := min(w.limits.TotalBuffer/4, w.limits.LargestRequest())
	if streams {
		tooLarge, mostRoom = false, min(mostRoom, streamFrom)
	}

	if repeatable := (!b.calls[i].write || wide || b.resend.sliced()) && !b.overtaken(i); repeatable {
		farBehind := c.replyBacklog()+a.growth > w.replyAllowance() && (!next || c.out.Len() >= maxUnread)
		switch {
		case wide && total > w.replyAllowance()/2:
			b.resend.sliceKeys = 1
			return b.postpone(i, 0)
		case tooLarge:
		case farBehind, streams && !next, !(next && b.resend.roomState == roomTaken) && !w.hasRoom(min(a.growth, mostRoom)):
			return b.postpone(i, min(a.size, mostRoom))
		}
	}
	switch {
	case streams && next && b.table.lease.covers(w.now):
		b.calls[i].state = callStreaming
		return streamed
	case a.size > w.limits.LargestRequest(), wide && total-a.value > max(w.limits.ClientBuffer, w.replyAllowance()):
		return refused
	}
	c.largest = max(c.largest, a.size)
	if wide {
		c.largest = max(c.largest, total)
	}
	return gathered
}

// replyBacklog returns the bytes of replies that the proxy holds for the client.
func (c *client) replyBacklog() int { return c.out.Len() + c.stashed + c.arriving }

// chargeArriving counts n more bytes of replies that links are gathering for the batch.
func (b *batch) chargeArriving(n int) {
	b.arriving += n
	if c := b.client; c != nil && !c.closed {
		c.arriving += n
		c.markDirty()
	}
}

// postpone drops the reply to a read, which waits for so much room. The client's later
// reads in flight are dropped too, or they could show an older state than this one will.
func (b *batch) postpone(i, room int) fate {
	c := b.client
	b.resend.room = room
	if room > 0 {
		c.fitWindow(0, room)
	}
	if b.kind != run {
		i = 0
	}
	for later := b; later != nil; later, i = later.next, 0 {
		if later.state == inFlight {
			for ; i < len(later.calls); i++ {
				if call := &later.calls[i]; call.state == callSent {
					call.state = callUnwanted
					later.blockLater()
				}
			}
		}
	}
	return postponed
}

// mayStream reports whether the client is to get a call's reply as it is, and nothing
// needs to happen first.
func (b *batch) mayStream(i int) bool {
	c := &b.calls[i]
	return !c.write && c.extraReplies == 0 && (b.kind == run || b.kind == single && !b.request.Rewrite)
}

// stream passes on a piece of a reply, which is known to have size bytes.
func (b *batch) stream(piece *reply, size int) {
	c, w := b.client, b.home.worker
	switch {
	case c.closed:
		w.drop(piece)
		return
	case piece.owned:
		c.out.Adopt(&w.buffers, piece.bytes)
	default:
		c.out.Append(&w.buffers, piece.bytes)
	}
	c.fitWindow(0, min(size, w.limits.LargestRequest()))
	c.due = true
	c.markDirty()
}

// endStream follows the last piece. The client has part of a reply if the link failed,
// and nothing can follow that.
func (b *batch) endStream(i int, r *reply) {
	if c := b.client; r.err != nil && !c.closed {
		c.home.counts.Failures++
		c.close()
	}
	// The lease held when the server made the reply, so nothing can take it back.
	b.final = i + 1
}

// concludeSlice passes on the values of a slice, and has the next one fetched. The
// batch is first in its client's order.
func (b *batch) concludeSlice() {
	r, size := &b.resend, b.held
	if ended := b.deliverSlice(b.merge()); ended {
		return
	}
	fetched := len(b.keys)
	r.sliceStart += fetched
	r.sliceKeys = min(max(fetched*sliceBytes/max(size, 1), 1), 2*fetched, keptKeys)
	b.blockLater()
	b.park(awaitingResend)
}

// failSlices ends a sliced reply with err, in place of the keys that remain.
func (b *batch) failSlices(err error) {
	b.keys = b.request.Keys[b.resend.sliceStart:]
	b.home.counts.Failures++
	b.deliverSlice(&wire.Merge{Keys: b.keys, PartOf: make([]int32, len(b.keys)), Parts: []wire.Result{{Err: err}}})
}

// deliverSlice reports whether the reply has ended, and the batch with it.
func (b *batch) deliverSlice(m *wire.Merge) (ended bool) {
	c, h, start := b.client, b.home, b.resend.sliceStart
	buffers := &h.worker.buffers
	slice := wire.Slice{Merge: m, Before: start, After: len(b.request.Keys) - start - len(b.keys)}
	text, ended := h.codec.AppendSlice(buffers.Get(b.roomToWord()), &b.request.Ticket, slice)
	m.Parts = clearedOrNil(m.Parts)
	c.largest, c.due = max(c.largest, len(text)), true
	c.out.Adopt(buffers, text)
	if ended {
		b.keys = b.request.Keys
		b.replaceCalls(reply{})
		b.finish()
	}
	return ended
}
