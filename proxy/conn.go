package proxy

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"ringproxy/proxy/internal/wire"
)

const (
	// A connection's own buffer starts at leastConnRead bytes. A reply that needs more
	// than ungatedReply gets a buffer to itself.
	leastConnRead, ungatedReply = 4 << 10, 16 << 10
	// gateShare is the part of total_buffer that the gates of a pool's nodes divide.
	gateShare = 4
	// leastPatience is how long a connection may be silent within a large reply,
	// unless the pool's timeout is longer. It then loses its place in the gate.
	leastPatience = 10 * time.Second
)

// conn is a blocking connection to a server, for a handshake or a task.
type conn struct {
	net.Conn
	identity string
	scanner  wire.Scanner
	limit    int // the most bytes in a reply
	input    []byte
}

func (c *conn) Send(frame []byte) error {
	_, err := c.Write(frame)
	return err
}

func (c *conn) Receive(shape wire.Shape) ([]byte, error) {
	return c.receive(shape, func(int) error { return nil })
}

// receive calls allow before each read of a large reply, with the size of the
// buffer that the read needs.
func (c *conn) receive(shape wire.Shape, allow func(size int) error) ([]byte, error) {
	for scanned := 0; ; {
		if scanned < len(c.input) {
			n, done, err := c.scanner.Scan(c.input[scanned:], shape)
			if err != nil {
				return nil, err
			}
			if scanned += n; done {
				return c.cut(scanned), nil
			}
		}
		owed := c.scanner.Owed()
		if scanned+owed > c.limit {
			return nil, wire.ErrTooLarge
		}
		size := cap(c.input)
		if len(c.input)+max(owed, 1) > size {
			size = max(len(c.input)+owed+leastConnRead, len(c.input)*3/2)
		}
		if size > ungatedReply {
			if err := allow(size); err != nil {
				return nil, err
			}
		}
		if size > cap(c.input) {
			c.input = append(make([]byte, 0, size), c.input...)
		}
		// Little of the next reply is read, since that has yet to be allowed.
		n, err := c.Read(c.input[len(c.input):min(size, len(c.input)+max(owed, ungatedReply))])
		if c.input = c.input[:len(c.input)+n]; n == 0 && err != nil {
			return nil, err
		}
	}
}

// cut takes the first n bytes of the input.
func (c *conn) cut(n int) []byte {
	reply, rest := c.input[:n:n], c.input[n:]
	if cap(c.input) > ungatedReply {
		c.input = append(make([]byte, 0, len(rest)), rest...)
		return reply
	}
	c.input = rest
	return bytes.Clone(reply)
}

// privateConn is a connection that a session has to itself. It is read no faster
// than the workers take what comes of it, and its large replies pass the server's gate.
type privateConn struct {
	*conn
	server *server
	closed chan struct{}
	// release ends a wait at the gate, and counts the connection out.
	release func()
	// silentSince is when it began to wait for the server, or 0 while the server
	// is waiting for the proxy.
	silentSince atomic.Int64
}

func newPrivateConn(c *conn, s *server, countOut func()) *privateConn {
	closed := make(chan struct{})
	return &privateConn{conn: c, server: s, closed: closed, release: sync.OnceFunc(func() {
		close(closed)
		countOut()
	})}
}

func (c *privateConn) Close() error {
	defer c.release()
	return c.conn.Close()
}

func (c *privateConn) Silence() time.Duration {
	if since := c.silentSince.Load(); since != 0 {
		return clock() - instant(since)
	}
	return 0
}

func (c *privateConn) Await(shape wire.Shape) (reply []byte, done func(), err error) {
	proxy := c.server.pool.proxy
	proxy.makeRoom()
	c.silentSince.Store(int64(clock()))
	defer c.silentSince.Store(0)
	var at *gatePlace
	allowed, room := 0, privateRoom{proxy: proxy}
	reply, err = c.receive(shape, func(size int) error {
		config := c.server.config.Load()
		if at == nil {
			at = c.server.gate.enter(int(proxy.totalBuffer.Load()) / gateShare / max(len(config.Nodes), 1))
		}
		if size > allowed {
			c.silentSince.Store(0)
			if err := at.grow(size, c.closed); err != nil {
				return err
			} else if err := room.grow(size, c.closed); err != nil {
				return err
			}
			allowed = size
			proxy.makeRoom()
		}
		c.silentSince.Store(int64(clock()))
		return c.SetReadDeadline(time.Now().Add(max(config.WaitLimit(), leastPatience)))
	})
	switch {
	case at == nil:
		return reply, func() {}, err
	case err != nil:
		at.leave()
		room.release()
		return nil, func() {}, err
	}
	_ = c.SetReadDeadline(time.Time{}) // a closed connection fails the next read
	return reply, func() { at.leave(); room.release() }, nil
}
