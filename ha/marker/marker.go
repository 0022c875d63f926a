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
	"strconv"
	"strings"
	"time"

	"ringproxy/router"
)

// prefix gives the version of a marker's format.
const prefix = "v1 "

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

// Server is one pool's marker on one server. It connects when first used and
// after any failure. Calls take turns, and each ends by its context or within
// the pool's timeout, taken as a second at least.
type Server struct {
	key, addr string
	protocol  router.Protocol
	settings  router.Settings

	turn    chan struct{} // holds a token while a call owns the fields below
	session *session
	closed  bool
}

// Open returns the marker of the pool on the server at addr, which need not be
// in the pool yet. It does no I/O.
func Open(cluster string, pool *router.Pool, addr string) *Server {
	return &Server{
		key: router.MarkerKey(cluster, pool.Name), addr: addr,
		protocol: pool.Protocol, settings: pool.Settings,
		turn: make(chan struct{}, 1),
	}
}

// Read returns the marker's epoch, and whether there is a marker.
func (s *Server) Read(ctx context.Context) (epoch uint64, found bool, err error) {
	var seen reading
	err = s.use(ctx, func(d dialect) (err error) {
		seen, err = d.read(s.key)
		return err
	})
	return seen.epoch, seen.found, err
}

// Raise writes the marker unless it already has that epoch or a later one, and
// returns the epoch that it has afterwards. On a read-only replica it fails
// until replication has brought the marker.
func (s *Server) Raise(ctx context.Context, epoch uint64) (now uint64, err error) {
	err = s.use(ctx, func(d dialect) error {
		for {
			seen, err := d.read(s.key)
			if err != nil || seen.found && seen.epoch >= epoch {
				now = seen.epoch
				return err
			}
			if swapped, err := d.swap(s.key, seen, epoch); err != nil || swapped {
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
	if s.session != nil {
		_ = s.session.conn.Close()
		s.session = nil
	}
}

// use runs an exchange, which must be safe to repeat: a connection that was
// left idle may turn out to be closed, and is then replaced at once.
func (s *Server) use(ctx context.Context, exchange func(dialect) error) error {
	ctx, cancel := context.WithTimeout(ctx, max(s.settings.Patience(), time.Second))
	defer cancel()
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return fmt.Errorf("marker on %s: %w", s.addr, ctx.Err())
	}
	reused := s.session != nil
	err := s.attempt(ctx, exchange)
	if err != nil && reused && ctx.Err() == nil {
		err = s.attempt(ctx, exchange)
	}
	if err != nil {
		return fmt.Errorf("marker on %s: %w", s.addr, err)
	}
	return nil
}

func (s *Server) attempt(ctx context.Context, exchange func(dialect) error) (err error) {
	if s.closed {
		return errors.New("closed")
	}
	fresh := s.session == nil
	if fresh {
		if s.session, err = dial(ctx, &s.settings, s.addr); err != nil {
			return err
		}
	}
	conn := s.session.conn
	spared := context.AfterFunc(ctx, func() { _ = conn.Close() })
	var d dialect = redis{s.session}
	if s.protocol == router.Memcached {
		d = memcached{s.session}
	}
	if fresh {
		err = d.greet(&s.settings)
	}
	if err == nil {
		err = exchange(d)
	}
	if !spared() || err != nil {
		s.hangUp()
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}
