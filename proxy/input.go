package proxy

import (
	"errors"
	"io"
	"time"

	"ringproxy/proxy/internal/netio"
	"ringproxy/proxy/internal/wire"
)

const (
	// readAhead is how much input is taken from a client that is waiting for
	// its servers, before its socket pushes back.
	readAhead = 64 << 10
	// smallInput is how much a client may send without asking for room.
	smallInput = 16 << 10
	// leastRead is what one read takes of that while room is short, so that
	// thousands of clients can wait with the start of a large request.
	leastRead = 2 << 10
	// readShares is how many clients may each take one read of the free room.
	readShares = 512
	// A value gets its whole buffer at once if its header declares at most
	// trustedSize, or trustFactor times what has arrived.
	trustedSize = 32 << 20
	trustFactor = 16
	// stuckTime is how long a write must wait before its client counts as not reading.
	stuckTime = 100 * time.Millisecond
)

func (c *client) unparsed() int { return len(c.in) - c.parsed }

// Readable is for netio.
func (c *client) Readable() {
	w := c.worker
	into, inPlace := c.readSpace()
	if into == nil {
		c.joinLine()
		return
	}
	c.leaveLine()
	n, err := c.socket.Read(into)
	w.active, w.pace.behind = true, w.pace.behind || n == len(into)
	if !c.piling() {
		c.moved += n
	}
	switch {
	case errors.Is(err, io.EOF):
		c.inputOver = true
		c.home.counts.ClientEOFs++
		c.pause(true)
		c.peer.leave()
		c.markDirty()
	case err != nil:
		c.home.counts.ClientErrors++
		c.close()
	case c.parsesNoMore(), c.refuseHeader(into[:n]):
	case c.in == nil:
		// The usual case: whole requests, used where they lie.
		if used := c.parseInTurn(into[:n]); used < n && !c.closed() {
			c.in = w.buffers.Copy(into[used:n])
		}
		c.markDirty()
	default:
		if inPlace {
			c.in = c.in[:len(c.in)+n]
		} else {
			c.in = append(w.buffers.Grow(c.in, n), into[:n]...)
		}
		c.incomplete = false
		c.resume()
		c.markDirty()
	}
	c.showAhead()
	c.countInput()
}

// readSpace returns where the next read goes: into the worker's buffer, or in
// place at the end of the client's own. It returns nil if the client must wait
// for room.
func (c *client) readSpace() (into []byte, inPlace bool) {
	w := c.worker
	if c.parsed > len(c.in)/2 {
		c.in, c.parsed = c.in[:copy(c.in, c.in[c.parsed:])], 0
	}
	free := w.limits.TotalBuffer/2 - w.used()
	most := min(max(free/readShares, smallInput), len(w.input))
	if c.credit.pressed || c.home.env.Routes.Anonymous == nil && c.user() == nil {
		most = smallInput // more would only wait in memory
	}
	spare := cap(c.in) - len(c.in)
	if c.parsesNoMore() || free >= most && max(c.unparsed(), spare) < readAhead {
		return w.input[:most], false
	}
	owed := c.owed()
	if c.inputHeld() <= smallInput && c.unparsed()+max(owed, 1) <= smallInput {
		return w.input[:min(leastRead, smallInput-c.unparsed())], false
	}
	if spare < smallInput && !c.enlarge(owed) {
		return nil, false
	}
	// The kernel is given no more than a usual read, so that other clients have their turn.
	most = min(max(most, owed), len(w.input))
	return c.in[len(c.in):min(len(c.in)+most, cap(c.in))], true
}

// inputHeld returns the memory that the client's requests take, without their
// replies.
func (c *client) inputHeld() int {
	return cap(c.in) + c.forwarded + c.pending*requestCost + c.sessionHolds()
}

// owed returns how many more bytes an unfinished request has declared. A header
// with next to nothing behind it is not believed.
func (c *client) owed() int {
	if !c.incomplete || c.unparsed() < leastRead {
		return 0
	}
	size, _ := c.forecast(c.in[c.parsed:])
	return max(size-c.unparsed(), 0)
}

func (c *client) forecast(in []byte) (size, words int) {
	if session, ok := c.session.(wire.Forecaster); ok && c.cancelTask == nil && !c.parsesNoMore() {
		return session.Forecast(in)
	}
	return 0, 0
}

// enlarge moves the input to a buffer with space for the bytes that are owed and
// some more, and reports whether there was room for that.
func (c *client) enlarge(owed int) bool {
	w, have := c.worker, c.unparsed()
	declared := min(have+owed, max(trustedSize, have*trustFactor))
	grown := have + have/2
	if c.incomplete {
		grown = min(grown, w.limits.LargestRequest())
	}
	size := netio.Capacity(max(declared, grown, have+smallInput) + smallInput)
	if !c.takeRoom(size - cap(c.in)) {
		return false
	}
	c.moveInput(size)
	return true
}

// moveInput puts what is unparsed in a new buffer of at least that size.
func (c *client) moveInput(size int) {
	buffers := &c.worker.buffers
	moved := append(buffers.Get(size), c.in[c.parsed:]...)
	buffers.Put(c.in)
	c.in, c.parsed = moved, 0
}

// resume parses the input that has been waiting.
func (c *client) resume() {
	if c.in == nil || c.incomplete {
		return
	}
	used := c.parseInTurn(c.in[c.parsed:])
	c.parsed += used
	switch left := c.unparsed(); {
	case left == 0 || c.parsesNoMore():
		c.dropInput()
	case used > 0 && left <= cap(c.in)/4 && (cap(c.in) > 2*readSize || !c.worker.hasRoom(0)):
		c.moveInput(left)
	}
}

func (c *client) dropInput() {
	c.worker.buffers.Put(c.in)
	c.in, c.parsed, c.incomplete = nil, 0, false
}

// piling reports whether more input would only pile up, because the client is
// not reading its replies or waits in a blocking command.
func (c *client) piling() bool { return c.congested || c.peer.blocks.Load() }

// pushesBack reports whether further input is to be left in the socket. A client
// that has stopped reading, or is blocked, is read up to its limit, given room: the
// first may write its whole pipeline before it reads, and the second is seen to leave
// only behind its input.
func (c *client) pushesBack() bool {
	if c.queuedAt != 0 || c.heldBack() && c.unparsed() >= leastRead {
		return true
	}
	stuck := c.congested && c.worker.now-c.wroteAt >= stuckTime
	if c.unparsed() < readAhead || c.incomplete || stuck || c.peer.blocks.Load() {
		return false
	}
	if c.cancelTask != nil || c.congested {
		c.wait() // the task may yet block, or the write be stuck
	}
	return true
}
