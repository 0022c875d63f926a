// Package marker reads and writes the epoch that a cluster leaves on each of a
// pool's servers, under router.MarkerKey. A write never lowers a marker, so a
// proxy or a leader that finds one above its own epoch knows that it is behind:
//
//	server := marker.Open(topology.Cluster, pool, addr)
//	defer server.Close()
//	epoch, found, err := server.Read(ctx)
package marker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"ringproxy/internal/backend"
	"ringproxy/router"
)

// prefix gives the version of a marker's format.
const prefix = "v1 "

var errNotPrimary = errors.New("the server is not, or not yet, its node's primary")

// Format returns the value of the marker for an epoch.
func Format(epoch uint64) string { return prefix + strconv.FormatUint(epoch, 10) }

// Parse returns the epoch in a marker's value.
func Parse(value string) (uint64, error) {
	epoch, err := strconv.ParseUint(strings.TrimPrefix(value, prefix), 10, 64)
	if err != nil || value != Format(epoch) {
		return 0, errors.New("the marker's key holds something other than a marker of this release")
	}
	return epoch, nil
}

// dialect is how one protocol reads a marker and replaces it conditionally.
type dialect interface {
	read(ctx context.Context, key string) (reading, error)
	// swap writes the epoch unless the marker has changed since it was seen.
	swap(ctx context.Context, key string, seen reading, epoch uint64) (swapped bool, err error)
}

// reading is a marker as a server reported it.
type reading struct {
	epoch uint64
	found bool
	cas   uint64 // memcached only
}

// Server is one pool's marker on one server. It connects when first used and
// after any failure. Calls take turns, and each ends by its context or within
// the pool's timeout, taken as a second at least.
type Server struct {
	key, addr string
	pool      router.Pool // its protocol and settings

	turn   chan struct{} // holds a token while a call owns the fields below
	conn   *backend.Conn
	closed bool
}

// Open returns the marker of the pool on the server at addr, which need not be
// in the pool yet. It does no I/O.
func Open(cluster string, pool *router.Pool, addr string) *Server {
	return &Server{
		key: router.MarkerKey(cluster, pool.Name), addr: addr,
		pool: router.Pool{Protocol: pool.Protocol, Settings: pool.Settings},
		turn: make(chan struct{}, 1),
	}
}

// Read returns the marker's epoch, and whether there is a marker.
func (s *Server) Read(ctx context.Context) (epoch uint64, found bool, err error) {
	var seen reading
	err = s.use(ctx, func(ctx context.Context, d dialect) (err error) {
		seen, err = d.read(ctx, s.key)
		return err
	})
	return seen.epoch, seen.found, err
}

// Raise writes the marker unless it already has that epoch or a later one, and
// returns the epoch that it has afterwards. On a read-only replica it fails
// until replication has brought the marker.
func (s *Server) Raise(ctx context.Context, epoch uint64) (now uint64, err error) {
	return s.RaiseIf(ctx, epoch, nil)
}

// RaiseIf is Raise on a Redis that may be written to only if it is the right
// process. may judges its run_id, unless it is nil.
func (s *Server) RaiseIf(ctx context.Context, epoch uint64, may func(runID string) bool) (now uint64, err error) {
	err = s.use(ctx, func(ctx context.Context, d dialect) error {
		for {
			seen, err := d.read(ctx, s.key)
			if err != nil || seen.found && seen.epoch >= epoch {
				now = seen.epoch
				return err
			}
			if may != nil {
				if info, err := s.conn.Info(ctx, "server"); err != nil {
					return err
				} else if !may(info.Get("run_id")) {
					return errNotPrimary
				}
			}
			if swapped, err := d.swap(ctx, s.key, seen, epoch); err != nil || swapped {
				now = epoch
				return err
			}
		}
	})
	if err != nil {
		return 0, err
	}
	return now, nil
}

// Close waits for a call in progress and closes the connection.
func (s *Server) Close() {
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	s.closed = true
	s.hangUp()
}

func (s *Server) hangUp() {
	if s.conn != nil {
		s.conn.Close()
		s.conn = nil
	}
}

// use runs an exchange, which must be safe to repeat: a connection that was
// left idle may turn out to be closed, and is then replaced at once.
func (s *Server) use(ctx context.Context, exchange func(context.Context, dialect) error) error {
	ctx, cancel := context.WithTimeout(ctx, max(s.pool.WaitLimit(), time.Second))
	defer cancel()
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return fmt.Errorf("marker on %s: %w", s.addr, ctx.Err())
	}
	reused := s.conn != nil
	err := s.attempt(ctx, exchange)
	if err != nil && reused && s.conn == nil && ctx.Err() == nil {
		err = s.attempt(ctx, exchange)
	}
	if err != nil {
		return fmt.Errorf("marker on %s: %w", s.addr, err)
	}
	return nil
}

func (s *Server) attempt(ctx context.Context, exchange func(context.Context, dialect) error) error {
	if s.closed {
		return errors.New("closed")
	}
	err := s.connect(ctx)
	if err == nil {
		var d dialect = redis{s.conn}
		if s.pool.Protocol == router.Memcached {
			d = memcached{s.conn}
		}
		err = exchange(ctx, d)
	}
	if err != nil && !errors.Is(err, errNotPrimary) {
		s.hangUp() // a refusal, too, may leave a transaction open
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}

// connect opens a connection to the pool's database, unless there is one.
func (s *Server) connect(ctx context.Context) (err error) {
	if s.conn != nil {
		return nil
	}
	if s.conn, err = backend.Open(ctx, &s.pool, s.addr); err != nil {
		return err
	}
	if s.pool.Protocol != router.Memcached && s.pool.Database != 0 {
		_, err = s.conn.Do(ctx, "SELECT", strconv.Itoa(s.pool.Database))
	}
	return err
}
