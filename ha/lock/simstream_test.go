package lock_test

import (
	"io"
	"net"
	"os"
	"time"
)

// pingSize is the most bytes that a ping takes. A ping is no step of the protocol.
const pingSize = 5

// conn is one end of a stream between two proxies. As with TCP, a cut delays what has
// been sent, and loses none of it. Package lock calls none of the methods that it leaves out.
type conn struct {
	net.Conn
	process  *process
	peer     *conn
	inbox    []segment
	arrived  chan struct{}
	deadline time.Time
	closed   bool
}

type segment struct {
	due  time.Time
	data []byte // nil for the end
}

func newConns(p, q *process) (near, far *conn) {
	near = &conn{process: p, arrived: make(chan struct{}, 1)}
	far = &conn{process: q, arrived: make(chan struct{}, 1), peer: near}
	near.peer = far
	return near, far
}

func (c *conn) wake() {
	select {
	case c.arrived <- struct{}{}:
	default:
	}
}

// send needs mu.
func (c *conn) send(data []byte) {
	delay := c.process.w.latency(c.process.id, c.peer.process.id)
	c.peer.inbox = append(c.peer.inbox, segment{time.Now().Add(delay), data})
	c.peer.wake()
}

func (c *conn) Write(data []byte) (int, error) {
	w := c.process.w
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(data) > pingSize {
		w.step()
	}
	if !c.process.thawed() || c.closed {
		return 0, net.ErrClosed
	}
	c.send(append([]byte{}, data...))
	return len(data), nil
}

func (c *conn) Read(into []byte) (int, error) {
	w := c.process.w
	w.mu.Lock()
	defer w.mu.Unlock()
	for c.process.thawed() && !c.closed {
		wait := time.Until(c.deadline)
		switch {
		case wait <= 0:
			return 0, os.ErrDeadlineExceeded
		case len(c.inbox) == 0:
		case w.streamCut(c.process, c.peer.process):
			wait = min(wait, beat)
		case time.Now().Before(c.inbox[0].due):
			wait = min(wait, time.Until(c.inbox[0].due))
		case c.inbox[0].data == nil:
			return 0, io.EOF
		default:
			n := copy(into, c.inbox[0].data)
			if c.inbox[0].data = c.inbox[0].data[n:]; len(c.inbox[0].data) == 0 {
				c.inbox = c.inbox[1:]
			}
			return n, nil
		}
		w.unlocked(func() {
			select {
			case <-c.arrived:
			case <-time.After(wait):
			case <-c.process.ctx.Done():
			}
		})
	}
	return 0, net.ErrClosed
}

func (c *conn) Close() error {
	c.process.w.with(func() {
		c.process.thawed()
		c.closed = true
		c.send(nil)
		c.wake()
	})
	return nil
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.deadline = t // only the reader uses it
	return nil
}

func (c *conn) SetWriteDeadline(time.Time) error { return nil }
