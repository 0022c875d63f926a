package proxy

import "ringproxy/proxy/internal/wire"

// A lookup whose values are too large to hold together is fetched a slice of its keys at
// a time. Each slice is an attempt of the same batch, which waits until the client has
// read the slice before.

// sliceBytes is the size of reply that a slice aims for.
const sliceBytes = maxUnread

// concludeSlice passes on the values of a slice, and has the next one fetched. The
// batch is first in its client's order.
func (b *batch) concludeSlice() {
	r, size := &b.resend, b.held
	if b.noteTrouble(); len(b.keys) == 1 {
		b.client.sawValue(b.request.Verb, b.keys[0], size)
	}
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
	b.trouble = wire.CauseOf(err)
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
	if b.passed += len(text); b.request.Silent {
		buffers.Put(text)
	} else {
		c.out.Adopt(buffers, text)
	}
	if ended {
		b.keys = b.request.Keys
		b.replaceCalls(reply{})
		b.finish()
	}
	return ended
}
