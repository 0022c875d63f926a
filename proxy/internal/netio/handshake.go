package netio

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"ringproxy/internal/carrier"
)

// HandshakeLimits bound the time, memory and processors that clients' TLS handshakes take.
type HandshakeLimits struct {
	// Timeout runs from the accept, and includes any wait for a place.
	Timeout time.Duration
	// Bytes is the most that a client may send in its handshake.
	Bytes int
	// Places is how many handshakes may be under way. A client needs one from its first byte on.
	Places int
	// Patience is how long in all a handshake may wait for its client while others wait for a place.
	Patience time.Duration
	// Processors is how many handshakes may compute at once.
	Processors int
}

// DefaultHandshakeLimits leaves at least half of the processors to the loops, if there are two.
func DefaultHandshakeLimits() HandshakeLimits {
	return HandshakeLimits{
		Timeout: 10 * time.Second, Bytes: 64 << 10, Places: 512, Patience: time.Second,
		Processors: max(1, min(runtime.GOMAXPROCS(0), runtime.NumCPU())/2),
	}
}

var (
	errHandshakeTimeout = errors.New("the client did not finish its handshake in time")
	errCrowdedOut       = errors.New("the client stalled in its handshake while others were waiting")
)

// Handshaker runs the server's side of TLS handshakes, each on a goroutine of
// its own. All the loops of a process share one.
type Handshaker struct {
	limits             HandshakeLimits
	failed             func(client net.Addr, err error)
	places, processors chan struct{}
	// queued counts the clients that wait for a place.
	queued atomic.Int64
}

// NewHandshaker returns a Handshaker that calls failed, on any goroutine, for
// each handshake that fails other than by the closing of its Socket.
func NewHandshaker(limits HandshakeLimits, failed func(client net.Addr, err error)) *Handshaker {
	return &Handshaker{
		limits: limits, failed: failed,
		places: make(chan struct{}, limits.Places), processors: make(chan struct{}, limits.Processors),
	}
}

// shake uses up an accepted connection, and returns it with its handshake complete.
func (h *Handshaker) shake(ctx context.Context, in Incoming, config *tls.Config) (*tls.Conn, error) {
	conn, err := in.open()
	if err != nil {
		h.failed(net.TCPAddrFromAddrPort(in.Addr), err)
		return nil, err
	}
	limited, cancel := context.WithTimeoutCause(ctx, h.limits.Timeout, errHandshakeTimeout)
	defer cancel()
	stop := context.AfterFunc(limited, func() { _ = conn.Close() })
	secure, err := h.negotiate(limited, conn, config)
	if !stop() {
		err = context.Cause(limited)
	}
	if err != nil {
		_ = conn.Close()
		if ctx.Err() == nil {
			h.failed(in.client(conn), err)
		}
		return nil, err
	}
	return secure, nil
}

func (h *Handshaker) negotiate(ctx context.Context, conn net.Conn, config *tls.Config) (*tls.Conn, error) {
	// A client that says nothing takes no place.
	first := make([]byte, 1)
	if _, err := io.ReadFull(conn, first); err != nil {
		return nil, err
	}
	if err := h.takePlace(ctx); err != nil {
		return nil, err
	}
	defer func() { <-h.places }()

	under := &carrier.Conn{Conn: &meteredConn{Conn: conn, shaker: h, first: first}}
	secure := tls.Server(under, config)
	h.startComputing()
	err := secure.Handshake()
	h.stopComputing()
	if err != nil {
		return nil, err
	}
	under.Conn = conn
	return secure, conn.SetReadDeadline(time.Time{})
}

func (h *Handshaker) takePlace(ctx context.Context) error {
	select {
	case h.places <- struct{}{}:
		return nil
	default:
	}
	h.queued.Add(1)
	defer h.queued.Add(-1)
	select {
	case h.places <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (h *Handshaker) startComputing() { h.processors <- struct{}{} }
func (h *Handshaker) stopComputing()  { <-h.processors }

// meteredConn holds a handshake to its limits. It gives up the handshake's
// processor for as long as it waits for the client.
type meteredConn struct {
	net.Conn
	shaker *Handshaker
	// first is the input that was read before the handshake had a place.
	first    []byte
	received int
	waited   time.Duration
}

func (c *meteredConn) Read(p []byte) (int, error) {
	h := c.shaker
	if len(c.first) > 0 {
		n := copy(p, c.first)
		c.first, c.received = c.first[n:], n
		return n, nil
	}
	if c.received >= h.limits.Bytes {
		return 0, fmt.Errorf("the client's handshake is longer than %d bytes", h.limits.Bytes)
	}
	h.stopComputing()
	defer h.startComputing()
	for {
		if c.waited >= h.limits.Patience && h.queued.Load() > 0 {
			return 0, errCrowdedOut
		}
		began := time.Now()
		_ = c.SetReadDeadline(began.Add(h.limits.Patience / 4))
		n, err := c.Conn.Read(p[:min(len(p), h.limits.Bytes-c.received)])
		c.received += n
		c.waited += time.Since(began)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
	}
}

func (c *meteredConn) Write(p []byte) (int, error) {
	c.shaker.stopComputing()
	defer c.shaker.startComputing()
	return c.Conn.Write(p)
}
