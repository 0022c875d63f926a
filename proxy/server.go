package proxy

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"ringproxy/internal/backend"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

const (
	firstRetry   = 20 * time.Millisecond
	longestRetry = 600 * time.Millisecond
	// strayWriteGrace is how long a server that answers again gets to finish
	// what had reached it on a link that it cannot be told to close.
	strayWriteGrace = 250 * time.Millisecond
)

// server is what the workers share of one address: whether it is down. While
// it is, requests fail at once, and one goroutine tries to bring it back.
type server struct {
	pool   *pool
	addr   string
	config atomic.Pointer[router.Pool]
	// failure is nil unless the server is down.
	failure atomic.Pointer[outage]
	reached atomic.Bool
	// trusted lets a replica serve reads.
	trusted lease
	// vouched is a run_id that may be served besides the one on record.
	vouched atomic.Pointer[string]
	gate    gate

	ctx    context.Context
	retire context.CancelFunc
	hurry  chan struct{}

	mu sync.Mutex
	// strays identifies the links that were given up with writes unanswered. A
	// later write must not overtake those.
	strays []string
}

// outage is why a server cannot be used.
type outage struct {
	addr  string
	cause error
}

// Error leaves the cause, which may quote the server, to logs and status.
func (o *outage) Error() string {
	if errors.Is(o.cause, errTimeout) {
		return fmt.Sprintf("node %s is unavailable: %v", o.addr, errTimeout)
	}
	return fmt.Sprintf("node %s is unavailable", o.addr)
}

func (o *outage) Unwrap() error { return wire.ErrUnavailable }

var errTimeout = errors.New("timed out")

func newServer(p *pool, config *router.Pool, addr string) *server {
	s := &server{pool: p, addr: addr, hurry: make(chan struct{}, 1)}
	s.config.Store(config)
	s.ctx, s.retire = context.WithCancel(context.Background())
	return s
}

// update follows a new table, which may be news of the server's return.
func (s *server) update(config *router.Pool) {
	s.config.Store(config)
	s.retrySoon()
}

func (s *server) retrySoon() {
	select {
	case s.hurry <- struct{}{}:
	default:
	}
}

func (s *server) status() router.NodeStatus {
	switch failure := s.failure.Load(); {
	case failure != nil:
		return router.NodeStatus{Addr: s.addr, Error: failure.cause.Error()}
	case !s.reached.Load():
		return router.NodeStatus{Addr: s.addr, Error: "connecting"}
	}
	return router.NodeStatus{Addr: s.addr, Up: true}
}

// connect opens a connection that is ready for the mode, within the pool's
// patience. A failure marks the server down, unless it may be the mode's own,
// such as a database that does not exist.
func (s *server) connect(ctx context.Context, mode wire.ConnMode) (*conn, error) {
	c, err := s.dial(ctx, mode)
	var refusal modeRefusal
	switch {
	case err == nil:
		s.reached.Store(true)
		return c, nil
	case errors.As(err, &refusal):
		return nil, fmt.Errorf("%w: %w", &outage{addr: s.addr}, err)
	case ctx.Err() == nil:
		s.markDown(err, nil)
	}
	return nil, &outage{s.addr, err}
}

type modeRefusal struct{ error }

func (r modeRefusal) Unwrap() error { return r.error }

func (s *server) dial(ctx context.Context, mode wire.ConnMode) (*conn, error) {
	config := s.config.Load()
	ctx, cancel := context.WithTimeout(ctx, config.WaitLimit())
	defer cancel()
	socket, err := backend.Dial(ctx, &config.Settings, s.addr)
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: socket, scanner: s.pool.protocol.NewScanner(mode), limit: int(s.pool.proxy.largestReply.Load())}
	stop := context.AfterFunc(ctx, func() { _ = c.Close() })
	c.identity, err = s.pool.protocol.Handshake(c, config, mode)
	if !stop() {
		return nil, errTimeout
	}
	if err != nil {
		_ = c.Close()
		if mode != defaultMode(config) {
			err = modeRefusal{err}
		}
		return nil, err
	}
	if s.restarted(c.identity) {
		_ = c.Close()
		return nil, errRestarted
	}
	return c, nil
}

// markDown starts an outage, or adds strays to the one under way.
func (s *server) markDown(cause error, strays []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.strays = append(s.strays, strays...)
	if s.failure.Swap(&outage{s.addr, cause}) == nil && s.ctx.Err() == nil {
		s.pool.proxy.log.Warn("node is down", "pool", s.pool.name, "addr", s.addr, "error", cause)
		go s.bringBack()
	}
}

func (s *server) bringBack() {
	delays := backoff.NewExponentialBackOff()
	delays.InitialInterval, delays.MaxInterval = firstRetry, longestRetry
	for !s.revive() {
		select {
		case <-time.After(delays.NextBackOff()):
		case <-s.hurry:
		case <-s.ctx.Done():
			return
		}
	}
	s.pool.proxy.log.Info("node is up", "pool", s.pool.name, "addr", s.addr)
}

// revive ends the outage if the server answers and no stray write can land.
func (s *server) revive() bool {
	config := s.config.Load()
	c, err := s.dial(s.ctx, defaultMode(config))
	if err == nil {
		defer func() { _ = c.Close() }()
		err = s.checkFit(c, config)
	}
	if err != nil {
		s.failure.Store(&outage{s.addr, err})
		return false
	}
	s.mu.Lock()
	strays := s.strays
	s.strays = nil
	s.mu.Unlock()
	certain := true
	for _, identity := range strays {
		certain = s.pool.protocol.Evict(c, identity) && certain
	}
	if !certain {
		time.Sleep(strayWriteGrace)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.strays) > 0 {
		return false
	}
	s.reached.Store(true)
	s.failure.Store(nil)
	return true
}

// checkFit probes a connection, since the kernel accepts them for a frozen
// server and a handshake may have nothing to ask.
func (s *server) checkFit(c *conn, config *router.Pool) error {
	_ = c.SetDeadline(time.Now().Add(config.WaitLimit()))
	frame, shape := s.pool.protocol.Probe(defaultMode(config))
	if err := c.Send(frame); err != nil {
		return err
	}
	reply, err := c.Receive(shape)
	if err != nil {
		return err
	}
	return s.pool.protocol.Unfit(reply)
}
