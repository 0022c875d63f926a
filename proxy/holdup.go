package proxy

import (
	"net"
	"time"
)

// Some replies cannot be fetched again: those to writes and to tasks, those that a
// client's later write has overtaken, and the rest of one that is being streamed. When
// there is no room for one, its connection is left unread for a while, and the server
// keeps it. On a shared link that holds up other clients too, so it is brief, and is never
// done for a client that has stopped reading.

const (
	// longestHoldUp is how long after it was sent a call may still keep its link waiting.
	// It is also how long any request can be delayed in this way.
	longestHoldUp = 3 * time.Second
	// A client is brisk if it has read all its output, or briskBytes of it, in the
	// last briskTime.
	briskBytes, briskTime = 1 << 20, 250 * time.Millisecond
	// privateWithoutRoom is the size up to which a private connection's reply need not
	// wait for room. Its server's gate bounds those.
	privateWithoutRoom = 2 << 20
)

// reading is how fast a client takes its replies.
type reading struct {
	// briskAt is when it was last seen to keep up, and bytes how much it has read since.
	briskAt instant
	bytes   int
}

// took follows a write of n bytes to the client.
func (r *reading) took(n int, all bool, now instant) {
	r.bytes += n
	if all || r.bytes >= briskBytes {
		r.briskAt, r.bytes = now, 0
	}
}

// fitsWithin reports whether n more bytes leave all that clients hold, and all that is
// on its way to them, within so many quarters of total_buffer.
func (w *worker) fitsWithin(quarters, n int) bool {
	p := w.proxy
	return w.used()+int(p.shared.size.Load()+p.privateReplies.Load())+n <= w.limits.TotalBuffer/4*quarters
}

// holdsUp reports whether the link should wait before it takes more of a reply that
// cannot be fetched again.
func (b *batch) holdsUp(a arrivingReply) bool {
	c, w := b.client, b.home.worker
	if w.now-a.asked >= min(longestHoldUp, b.home.waitLimit()/2) || b.home.pool.draining.Load() > 0 {
		return false
	}
	if c != nil && c.out.Len()+c.stashed >= w.replyAllowance() && w.now-c.reading.briskAt < briskTime {
		return true
	}
	return !w.fitsWithin(3, a.growth)
}

// holdUp leaves the link unread until the next sweep. Meanwhile it counts among those who
// wait for room, for whom clients that make no progress are closed.
func (l *link) holdUp() {
	if !l.heldUp {
		l.heldUp, l.worker.active = true, true
		l.worker.proxy.queued.Add(1)
		l.socket.Pause(true)
	}
}

func (l *link) endHoldUp() {
	if l.heldUp {
		l.heldUp, l.heard = false, l.worker.now // the server was not the one that was silent
		l.worker.proxy.queued.Add(-1)
	}
}

// reconsiderHoldUp has the link read on, unless the reply that is arriving must still wait.
func (l *link) reconsiderHoldUp() {
	l.endHoldUp()
	if l.arrival.size > 0 {
		l.gather(nil)
	}
	if !l.heldUp {
		l.socket.Pause(false)
	}
}

// privateRoom is one reply's share of Proxy.privateReplies, while it is read from a
// private connection.
type privateRoom struct {
	proxy *Proxy
	bytes int
	// overdraws says that it holds Proxy.privateOverdraft.
	overdraws bool
}

// grow waits until the reply may have size bytes. One that has waited longestHoldUp goes
// ahead without room, but only one at a time. It fails if closed is closed first.
func (r *privateRoom) grow(size int, closed <-chan struct{}) error {
	if size <= privateWithoutRoom {
		return nil
	}
	p, more := r.proxy, int64(size-r.bytes)
	p.queued.Add(1)
	defer p.queued.Add(-1)
	for began := clock(); ; {
		// The bytes are published before they are checked, in case another is doing the same.
		used := p.privateReplies.Add(more) + p.buffered.Load() + p.shared.size.Load()
		if used > p.totalBuffer.Load()/4*3 && !r.overdraws && clock()-began >= longestHoldUp {
			r.overdraws = p.privateOverdraft.TryLock()
		}
		if used <= p.totalBuffer.Load()/4*3 || r.overdraws {
			r.bytes = size
			return nil
		}
		p.privateReplies.Add(-more)
		select {
		case <-time.After(busySweep):
		case <-closed:
			return net.ErrClosed
		}
	}
}

func (r *privateRoom) release() {
	r.proxy.privateReplies.Add(int64(-r.bytes))
	if r.overdraws {
		r.proxy.privateOverdraft.Unlock()
	}
}
