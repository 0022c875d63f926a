package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"ringproxy/internal/backend"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// server is what the workers share of one address: whether it is down. While it is,
// one goroutine tries to bring it back. A request that arrives then waits a moment
// for the server to answer. If it does, the request waits for the rest of the
// recovery, and otherwise it fails without having been sent.
type server struct {
	pool   *pool
	addr   string
	config atomic.Pointer[router.Pool]
	// failure is nil unless the server is down.
	failure atomic.Pointer[outage]
	reached atomic.Bool
	// recovered is the instant at which the last outage ended.
	recovered atomic.Int64
	silence   silence
	sizes     sizes
	// trusted lets a replica serve reads.
	trusted lease
	// vouched is a run_id that may be served besides the one on record.
	vouched atomic.Pointer[string]
	gate    gate
	// term is its latest as a primary, and process the run_id that it last showed.
	term    atomic.Pointer[term]
	process atomic.Pointer[string]

	ctx    context.Context
	retire context.CancelFunc
	hurry  chan struct{}

	mu sync.Mutex
	// strays identifies the links that were given up with writes unanswered. A
	// later write must not overtake those.
	strays []string
	// symptom is how the server behaves, while it is down.
	symptom symptom
	// wait is nil unless requests are waiting for the server to come back.
	wait      *wait
	longWaits *rate.Limiter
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

// stillDown fails a link for which no connection was tried, so that none was lost.
type stillDown struct{ *outage }

var errTimeout = errors.New("timed out")

func timedOut(err error) bool {
	return errors.Is(err, errTimeout) || errors.Is(err, os.ErrDeadlineExceeded)
}

func newServer(p *pool, config *router.Pool, addr string) *server {
	s := &server{pool: p, addr: addr, hurry: make(chan struct{}, 1), longWaits: rate.NewLimiter(rate.Every(longWaitInterval), longWaitBurst)}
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

// connect opens a connection that is ready for the mode, once the server is up.
// A failure marks the server down, unless it may be the mode's own,
// such as a database that does not exist.
func (s *server) connect(ctx context.Context, mode wire.ConnMode) (*conn, error) {
	if err := s.awaitRecovery(ctx); err != nil {
		return nil, err
	}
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

// dial opens a connection that is ready for the mode, whether or not the server is down.
func (s *server) dial(ctx context.Context, mode wire.ConnMode) (*conn, error) {
	return s.dialWithin(ctx, mode, s.config.Load().WaitLimit())
}

func (s *server) dialWithin(ctx context.Context, mode wire.ConnMode, limit time.Duration) (*conn, error) {
	config := s.config.Load()
	ctx, cancel := s.whileAnswering(ctx, limit)
	defer cancel()
	socket, err := backend.Dial(ctx, &config.Settings, s.addr)
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() || err != nil && errors.Is(context.Cause(ctx), errTimeout) {
		return nil, fmt.Errorf("%w while connecting", errTimeout)
	} else if err != nil {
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
	if s.met(c.identity); s.restarted(c.identity) {
		_ = c.Close()
		return nil, errRestarted
	}
	s.term.Load().serve(runIDOf(c.identity), &s.pool.restarts)
	return c, nil
}
