package keyspace

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"ringproxy/internal/backend"
	"ringproxy/internal/protocol"
	"ringproxy/router"
)

const (
	// leastWaitLimit is the least time for which a server may be silent.
	leastWaitLimit = 3 * time.Second
	// keepAlive is under the shortest idle timeout that a server can be given.
	keepAlive = 400 * time.Millisecond
	// longestLine bounds a reply's line.
	longestLine = 64 << 10
	// writePiece is how much is written under one deadline.
	writePiece = 256 << 10
)

// conn is a connection on which requests and replies take turns. After its
// first failure it is out of step, and every exchange returns that failure.
type conn struct {
	addr   string
	ctx    context.Context // ends when the connection is closed
	cancel context.CancelFunc

	mu     sync.Mutex // held for an exchange, or several that belong together
	socket patientConn
	in     *bufio.Reader
	err    error
}

// dial connects and logs in to one of a pool's servers.
func dial(ctx context.Context, pool *router.Pool, addr string) (*conn, error) {
	c, err := dialAnonymously(ctx, pool, addr)
	if err != nil {
		return nil, err
	}
	if err := c.logIn(backend.LoginFor(pool)); err != nil {
		return nil, err
	}
	return c, nil
}

func dialAnonymously(ctx context.Context, pool *router.Pool, addr string) (*conn, error) {
	waitLimit := max(pool.WaitLimit(), leastWaitLimit)
	dialing, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	socket, err := backend.Dial(dialing, &pool.Settings, addr)
	if err != nil {
		return nil, fmt.Errorf("server %s: %w", addr, err)
	}
	return newConn(ctx, socket, addr, waitLimit), nil
}

func newConn(ctx context.Context, socket net.Conn, addr string, waitLimit time.Duration) *conn {
	c := &conn{addr: addr, socket: patientConn{socket, waitLimit}}
	c.in = bufio.NewReaderSize(c.socket, longestLine)
	c.ctx, c.cancel = context.WithCancel(ctx)
	context.AfterFunc(c.ctx, func() { _ = socket.Close() })
	return c
}

// logIn closes the connection if it fails.
func (c *conn) logIn(login backend.Login) error {
	err := login.Run(func(request []byte) (line []byte, err error) {
		err = c.exchange(request, func() (err error) {
			line, err = protocol.ReadLine(c.in)
			return err
		})
		return line, err
	})
	if backend.Refused(err) {
		c.Close()
		return c.failure(err)
	}
	return err
}

// Addr returns the address that was dialled.
func (c *conn) Addr() string { return c.addr }

// Close closes the connection, and fails any exchange in progress.
func (c *conn) Close() { c.cancel() }

// exchange sends a request while read consumes the replies, because memcached
// stops reading when its own replies are not read. The caller holds c.mu.
func (c *conn) exchange(request []byte, read func() error) error {
	if c.err != nil {
		return c.err
	}
	written := make(chan error, 1)
	go func() { written <- c.socket.writeAll(request) }()
	err := read()
	if err != nil {
		c.Close()
	}
	if failed := <-written; err == nil {
		err = failed
	}
	if err != nil {
		c.Close()
		c.err = c.failure(err)
	}
	return c.err
}

func (c *conn) failure(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("connection closed") // so that no caller sees the end of a listing
	}
	return fmt.Errorf("server %s: %w", c.addr, err)
}

// keepOpen pings until the connection fails or is closed.
func (c *conn) keepOpen(ping func() error) {
	ticker := time.NewTicker(keepAlive)
	defer ticker.Stop()
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-ticker.C:
			_ = ping() // a failure stays in c.err
		}
	}
}

// patientConn fails when the other side makes no progress for a while.
type patientConn struct {
	net.Conn
	waitLimit time.Duration
}

func (p patientConn) Read(b []byte) (int, error) {
	if err := p.SetReadDeadline(time.Now().Add(p.waitLimit)); err != nil {
		return 0, err
	}
	return p.Conn.Read(b)
}

func (p patientConn) writeAll(b []byte) error {
	for len(b) > 0 {
		// A server that takes a large request in is not silent.
		if err := p.SetDeadline(time.Now().Add(p.waitLimit)); err != nil {
			return err
		}
		n, err := p.Write(b[:min(len(b), writePiece)])
		if err != nil {
			return err
		}
		b = b[n:]
	}
	return nil
}
