package proxy

import (
	"fmt"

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
//
// holdup.go has what is done for a reply that cannot be fetched again.

const (
	// largestAllowance is the most bytes of replies that are fetched ahead of a client.
	largestAllowance = 32 << 20
	// streamFrom is the size beyond which a reply is streamed, if it can be.
	streamFrom = 8 << 20
)

// fate is what becomes of a reply that is arriving.
type fate uint8

const (
	gathered  fate = iota // into one buffer, for its call
	streamed              // to its client
	postponed             // and so dropped, to be fetched again
	refused               // and so dropped, with wire.ErrTooLarge
	undecided             // until its link has waited for room
)

// errRanTooLarge keeps a client from taking the loss of a write's reply for a failure of the write.
var errRanTooLarge = fmt.Errorf("the command was carried out, but its %w", wire.ErrTooLarge)

// err returns the error that takes the place of a reply that is dropped.
func (f fate) err(write bool) error {
	switch {
	case f == postponed:
		return route.ErrAgain
	case f == refused && write:
		return errRanTooLarge
	case f == refused:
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
	// asked is when its call was sent.
	asked instant
	// withheld says that it must wait for replicas before the client has any of it.
	withheld bool
}

// chooseFate decides on the reply to a call. It is asked again whenever a reply that is
// being gathered turns out to be larger.
func (b *batch) chooseFate(i int, a arrivingReply) fate {
	c, w := b.client, b.home.worker
	if b.resend.roomState == roomReserved {
		b.setRoomState(roomTaken)
	}
	switch {
	case c == nil && a.size <= largeValue:
		return gathered
	case c == nil && b.held+b.arriving+a.growth > w.limits.LargestRequest():
		return refused
	case c == nil:
		return b.gatherIfRoom(a)
	case c.closed() && b.calls[i].write:
		return refused
	case c.closed(), b.calls[i].state == callUnwanted:
		return postponed
	case c.replyBacklog()+a.growth <= maxUnread && (a.size <= largeValue || w.fitsWithin(3, a.growth)):
		return gathered
	}
	c.passOn()
	c.recount()
	if b.kind != run && b.request.Lookup && len(b.keys) > 1 {
		return b.chooseFateOfValues(i, a)
	}
	streams, repeatable := a.size > streamFrom && b.mayStream(i) && !a.withheld, b.repeatable(i)
	switch {
	case streams && repeatable && (!b.nextOut(i) || b.lacksRoom(i, streamFrom)):
		return b.postpone(i, streamFrom)
	case streams && b.nextOut(i) && b.table.lease.covers(w.now):
		b.calls[i].state = callStreaming
		return streamed
	case a.size > w.limits.LargestRequest():
		return refused
	case repeatable && b.lacksRoom(i, a.growth):
		return b.postpone(i, a.size)
	}
	c.largest = max(c.largest, a.size)
	if !repeatable {
		return b.gatherIfRoom(a)
	}
	return gathered
}

// chooseFateOfValues is chooseFate for a lookup of several keys, whose replies count together.
func (b *batch) chooseFateOfValues(i int, a arrivingReply) fate {
	c, w := b.client, b.home.worker
	total, repeatable := b.held+b.arriving+a.growth, b.repeatable(i)
	switch {
	case repeatable && total > w.replyAllowance()/2:
		b.resend.sliceKeys = 1
		return b.postpone(i, 0)
	case repeatable && b.lacksRoom(i, a.growth):
		return b.postpone(i, total)
	case a.size > w.limits.LargestRequest(), total-a.value > max(w.limits.ClientBuffer, w.replyAllowance()):
		return refused
	}
	c.largest = max(c.largest, total)
	if !repeatable {
		return b.gatherIfRoom(a)
	}
	return gathered
}

// gatherIfRoom decides on a reply that can be neither fetched again nor streamed.
func (b *batch) gatherIfRoom(a arrivingReply) fate {
	switch {
	case b.holdsUp(a):
		return undecided
	case a.size > maxUnread && !b.home.worker.fitsWithin(4, a.growth):
		return refused
	}
	return gathered
}

// repeatable reports whether a call may be sent again. So may a lookup of several keys
// that also sets their expiry.
func (b *batch) repeatable(i int) bool {
	return (!b.calls[i].write || b.request.Lookup && len(b.request.Keys) > 1) && !b.overtaken(i)
}

// nextOut reports whether the client is owed no reply before that of a call.
func (b *batch) nextOut(i int) bool {
	return b == b.client.first && (b.kind != run || b.delivered == i)
}

// lacksRoom reports whether n more bytes of a call's reply are better fetched later,
// because the client is far behind or the proxy is short of room.
func (b *batch) lacksRoom(i, n int) bool {
	c, w, next := b.client, b.home.worker, b.nextOut(i)
	switch {
	case c.replyBacklog()+n > w.replyAllowance() && (!next || c.out.Len() >= maxUnread):
		return true
	case next && b.resend.roomState == roomTaken:
		return false
	}
	return !w.hasRoom(min(n, w.mostRoom()))
}

// mostRoom returns the most room that one reply waits for, since more might never be free.
func (w *worker) mostRoom() int { return min(w.limits.TotalBuffer/4, w.limits.LargestRequest()) }

// replyBacklog returns the bytes of replies that the proxy holds for the client.
func (c *client) replyBacklog() int { return c.out.Len() + c.stashed + c.arriving }

// chargeArriving counts n more bytes of replies that links are gathering for the batch.
func (b *batch) chargeArriving(n int) {
	b.arriving += n
	w := b.home.worker
	if c := b.client; c == nil {
		w.buffered += n
	} else if !c.closed() {
		c.arriving += n
		c.recount()
		c.markDirty()
	}
	if n > largeValue {
		w.report() // before another worker takes the same room
	}
}

// postpone drops the reply to a read, which waits for so much room. The client's later
// reads in flight are dropped too, or they could show an older state than this one will.
func (b *batch) postpone(i, room int) fate {
	b.resend.room = min(room, b.home.worker.mostRoom())
	b.client.fitWindow(0, b.resend.room)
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

// mayStream reports whether the client is to get a call's reply as it is. A write is noted
// in the turn in which its last piece arrives, and so before the client has that.
func (b *batch) mayStream(i int) bool {
	c := &b.calls[i]
	return c.extraReplies == 0 && (b.kind == run || b.kind == single && !b.request.Rewrite && !b.request.Silent)
}

// stream passes on a piece of a reply, which is known to have size bytes.
func (b *batch) stream(piece *reply, size int) {
	c, w := b.client, b.home.worker
	b.passed += len(piece.bytes)
	switch {
	case c.closed():
		w.drop(piece)
		return
	case piece.owned:
		c.out.Adopt(&w.buffers, piece.bytes)
	default:
		c.out.Append(&w.buffers, piece.bytes)
	}
	c.fitWindow(0, min(size, w.limits.LargestRequest()))
	c.due = true
	c.recount()
	c.markDirty()
}

// endStream follows the last piece. The client has part of a reply if the link failed,
// and nothing can follow that.
func (b *batch) endStream(i int, r *reply) {
	if c := b.client; r.err != nil && !c.closed() {
		c.home.counts.Failures++
		c.close()
	}
	// The lease held when the server made the reply, so nothing can take it back.
	b.final = i + 1
	if b.calls[i].write {
		b.calls[i].reply.unsure = r.unsure
		b.noteWrites(b.final)
	}
}
