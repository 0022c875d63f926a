package proxy

import (
	"errors"
)

// A read is sent again if its reply does not count, if its replica failed, if there was
// no room for its reply, or if a wrapper asks. A write never is. Nor is a read that a
// later write of its client may have overtaken, unless a wrapper has let that write pass.

// resend is the state of a batch that takes more than one attempt.
type resend struct {
	// attempts counts those after the first.
	attempts int
	// calls counts the batch's calls in state callToResend.
	calls int
	// blocksLater says that the batch is counted in client.resending.
	blocksLater bool
	// room is how many bytes to find room for before each attempt, and roomState how far
	// that has come.
	room      int
	roomState roomState
	// retriedEarly and turnedAwayEarly say that Retry or TurnAway came before Review had returned.
	retriedEarly, turnedAwayEarly bool
	// A lookup of many large values is fetched in slices of sliceKeys keys. The present
	// one begins at sliceStart.
	sliceStart, sliceKeys int
}

func (r *resend) sliced() bool { return r.sliceKeys > 0 }

// overtaken reports whether the client has sent a write since the request of a call.
func (b *batch) overtaken(i int) bool {
	if b.kind != run {
		i = 0
	}
	return b.client.lastWrite > b.number+uint64(i)
}

// blockLater keeps the client's next requests back until the batch is answered.
func (b *batch) blockLater() {
	if !b.resend.blocksLater {
		b.resend.blocksLater = true
		b.client.resending++
	}
}

func (b *batch) unblockLater() {
	if b.resend.blocksLater {
		b.resend.blocksLater = false
		b.client.resending--
	}
}

func (b *batch) markForResend(i int) {
	b.calls[i].reply, b.calls[i].state = reply{}, callToResend
	b.resend.calls++
	b.blockLater()
}

// park leaves a batch with no call in flight for unpark.
func (b *batch) park(state batchState) {
	b.state, b.since = state, b.home.worker.now
	if state == awaitingResend && b.kind != run {
		b.dropCalls() // the whole request goes again
	}
	b.client.markDirty()
}

// unpark moves on the client's first batch, if it is parked and need wait no longer.
func (c *client) unpark() {
	if c.aside.used {
		c.extendAside()
	}
	if b := c.first; b != nil && b.state == awaitingLease {
		b.awaitLease()
	}
	if b := c.first; b != nil && b.state == awaitingResend {
		b.awaitResend()
	}
}

func (b *batch) awaitLease() {
	now := b.home.worker.now
	switch err := b.table.judgeLapse(now); {
	case err == nil:
		b.tenure = leftLeased
		b.conclude()
	case errors.Is(err, errOutdated), now-b.since >= b.home.waitLimit():
		b.discardReplies(err)
	default:
		b.client.wait()
	}
}

// discardReplies follows replies that do not count. Under a new epoch the reads are
// sent again. The rest fail with err.
func (b *batch) discardReplies(err error) {
	repeats := func(i int) bool { return errors.Is(err, errOutdated) && !b.calls[i].write && !b.overtaken(i) }
	b.tenure = leftLeased // for what remains, which no server has said
	switch {
	case b.kind == run:
		for i := b.final; i < len(b.calls); i++ {
			if c := &b.calls[i]; c.state == callAnswered && c.reply.err == nil {
				b.failCall(i, err)
				if repeats(i) {
					b.markForResend(i)
				}
			}
		}
	case repeats(0):
		b.markForResend(0)
	default:
		b.fail(err)
		return
	}
	since := b.since
	b.conclude()
	if b.state == awaitingResend {
		b.since = since
	}
}

// awaitResend sends the batch again once its client reads, and there is room.
func (b *batch) awaitResend() {
	c, w := b.client, b.home.worker
	if c.out.Len() >= maxUnread {
		b.setRoomState(roomUnasked)
		b.since = w.now // and the client's reading settles it again
		return
	} else if !b.reserveRoom() {
		c.wait()
		return
	}
	switch obstacle := b.sendAgain(); {
	case obstacle == nil:
	case w.now-b.since >= b.home.waitLimit() && !errors.Is(obstacle, errBehind):
		b.fail(obstacle)
	default:
		c.wait()
	}
}

// sendAgain makes another attempt under the worker's present table, or returns what
// is in the way.
func (b *batch) sendAgain() (obstacle error) {
	t, r := b.home.table, &b.resend
	b.wrapping.endAttempt()
	r.attempts++
	if r.sliced() {
		rest := b.request.Keys[r.sliceStart:]
		b.keys = rest[:min(r.sliceKeys, len(rest))]
	}
	if b.kind != run {
		if _, obstacle = b.admit(t); obstacle == nil {
			r.calls = 0
			b.dispatch(t, &b.request.Command)
		}
		return obstacle
	}
	// A run's writes, if it had any, came before the reads that go again, and are noted.
	b.writes = false
	chosen := b.changeCalls(callToResend, callSent, b.client.window)
	if _, obstacle = b.admit(t); obstacle != nil {
		b.changeCalls(callSent, callToResend, chosen)
		return obstacle
	}
	r.calls -= chosen
	b.dispatch(t, nil)
	return nil
}

// changeCalls gives up to most calls another state, and returns how many it found.
func (b *batch) changeCalls(from, to callState, most int) (n int) {
	for i := b.final; i < len(b.calls) && n < most; i++ {
		if c := &b.calls[i]; c.state == from {
			c.state = to
			n++
		}
	}
	return n
}
