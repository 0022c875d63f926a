package backend

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"ringproxy/internal/protocol"
	"ringproxy/router"
)

const (
	// longestLine bounds a line of a reply.
	longestLine = 8 << 10
	// mostBytes bounds the replies of one call. Values are copied by package keyspace.
	mostBytes = 16 << 20
)

// Conn is a logged-in connection for probes, markers and orders. It is for one
// goroutine. Each call ends with its ctx, and sends nothing once the deadline
// has passed. A timeout is a net.Error. After a failure, other than a
// Refusal by Redis, requests and replies may be out of step, so every later call
// returns that failure.
type Conn struct {
	protocol router.Protocol
	socket   net.Conn
	budget   budgetReader
	in       *bufio.Reader
	broken   error
}

// Open connects and logs in to one of a pool's servers. It selects no database.
func Open(ctx context.Context, pool *router.Pool, addr string) (*Conn, error) {
	socket, err := Dial(ctx, &pool.Settings, addr)
	if err != nil {
		return nil, err
	}
	c := &Conn{protocol: pool.Protocol, socket: socket, budget: budgetReader{socket: socket}}
	c.in = bufio.NewReaderSize(&c.budget, longestLine)
	if err := LoginFor(pool).Run(func(request []byte) ([]byte, error) { return c.ask(ctx, request) }); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Protocol returns the protocol of the server's pool.
func (c *Conn) Protocol() router.Protocol { return c.protocol }

// RemoteAddr returns the address at which the server answered.
func (c *Conn) RemoteAddr() net.Addr { return c.socket.RemoteAddr() }

// Close closes the connection. Any goroutine may call it.
func (c *Conn) Close() { _ = c.socket.Close() }

// ask sends a request, and returns a reply of one line, valid until the next call.
func (c *Conn) ask(ctx context.Context, request []byte) (line []byte, err error) {
	err = c.exchange(ctx, request, func() (err error) {
		line, err = protocol.ReadLine(c.in)
		return err
	})
	return line, err
}

// exchange sends a request, and then has read consume its replies.
func (c *Conn) exchange(ctx context.Context, request []byte, read func() error) error {
	return c.within(ctx, func() error {
		if _, err := c.socket.Write(request); err != nil {
			return err
		}
		return read()
	})
}

// within lets talk use the socket until ctx ends.
func (c *Conn) within(ctx context.Context, talk func() error) error {
	if c.broken != nil {
		return c.broken
	}
	// The clock is read here because timers are late in a process that was
	// frozen, and an order must not outlive its deadline.
	deadline, bounded := ctx.Deadline()
	if bounded && time.Now().After(deadline) {
		return context.DeadlineExceeded
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := c.socket.SetDeadline(deadline); err != nil {
		return err
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = c.socket.SetDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	c.budget.left = mostBytes
	c.broken = talk()
	if !stop() {
		<-interrupted // so that it cannot strike the next call
		if c.broken != nil && errors.Is(ctx.Err(), context.Canceled) {
			c.broken = ctx.Err()
		}
	}
	return c.broken
}

// budgetReader fails once it has read left bytes.
type budgetReader struct {
	socket net.Conn
	left   int
}

func (b *budgetReader) Read(p []byte) (int, error) {
	if b.left == 0 {
		return 0, fmt.Errorf("the server's reply is longer than %d MiB", mostBytes>>20)
	}
	n, err := b.socket.Read(p[:min(len(p), b.left)])
	b.left -= n
	return n, err
}
