// Package lock keeps every other request away from the keys of one that spans nodes, and
// sees to it that such a request is finished or dropped when its proxy cannot do that.
//
// The locks live in the proxies, since every client passes through one, and the leader
// orders them. It keeps a stream to each proxy, itself included:
//
//	client's proxy          leader               every other proxy
//	    acquire ───────────▶ queue ── shut ────▶ stop new requests for the keys
//	    ◀──── grant, fence ─────────◀─ drained ─ when those in flight are over
//	    (package txn runs the request)
//	    release ───────────▶ ──────── lift ────▶
//
// Three rules keep that true through failures:
//
//   - A proxy serves a pool only if it has learnt the locks of the table's LockRound. To
//     go on without a proxy, the leader commits a new round and waits out the old lease.
//   - Whoever reads the nodes' journals in order to lift locks first replaces their fence,
//     so that no earlier holder can do anything more.
//   - A lock that has lost its holder gives way only to the locks that the journals ask for.
//
// queue.go, order.go and orphans.go decide, and do no I/O. regroup.go and sweep.go do the
// leader's I/O, and member.go and records.go are each proxy's side.
//
//	locks := lock.New(cluster, proxy, logger) // a txn.Locker; Serve answers the leader's stream
//	go locks.Lead(ctx, leader)                // for each term of leadership
package lock

import (
	"context"
	"log/slog"
	"net"
	"sync/atomic"

	"ringproxy/ha"
	"ringproxy/internal/txn"
	"ringproxy/router"
)

// Proxy is the local request path. It is safe for concurrent use.
type Proxy interface {
	// Shut stops the pool's requests for the keys of a scope, until Lift is called with
	// the id. Unless drained is nil, it is called once those sent earlier are over.
	Shut(pool, id string, scope txn.Scope, drained func())
	Lift(pool, id string)
	// Learn says that Shut has been told of every lock of the pool under any of the rounds.
	Learn(pool string, rounds ...uint64)
	// Journals returns a way to the pool's journals, and what resumes a request by that way.
	Journals(ctx context.Context, pool string) (txn.Store, txn.Resumer, error)
	// Rival returns the address of another proxy that uses the pool's keys on the nodes, or "".
	Rival(ctx context.Context, pool string, nodes []string) string
}

// Cluster is this proxy's part in keeping the topology.
type Cluster interface {
	ID() string
	// Watch returns the table being served, or nil, and a channel that is closed at the next.
	Watch() (*router.Table, <-chan struct{})
}

// Service is one proxy's part in locking. It is safe for concurrent use.
type Service struct {
	cluster Cluster
	proxy   Proxy
	log     *slog.Logger
	member  *member
	losses  losses
	leading atomic.Pointer[leader] // nil unless this proxy leads
}

// New returns the service of a proxy. Close stops it.
func New(cluster Cluster, proxy Proxy, log *slog.Logger) *Service {
	s := &Service{cluster: cluster, proxy: proxy, log: log}
	s.member = newMember(s)
	return s
}

// Request implements txn.Locker.
func (s *Service) Request(pool string, scope txn.Scope) txn.Lock {
	return s.member.request(pool, scope)
}

// Serve answers a stream that a leader has opened, until that ends.
func (s *Service) Serve(conn net.Conn) { s.member.serve(conn) }

// Close tells the leader that this proxy serves no more, so that it need not be waited
// out. The request path must have stopped.
func (s *Service) Close() { s.member.close() }

// Lead orders the locks of every pool until ctx ends.
func (s *Service) Lead(ctx context.Context, chair ha.Chair) {
	l := newLeader(ctx, s, chair)
	s.leading.Store(l)
	defer s.leading.Store(nil)
	l.run()
}

// routes returns those of a Redis pool, or nil.
func (s *Service) routes(pool string) *router.Routes {
	table, _ := s.cluster.Watch()
	if routes := table.Pool(pool); routes != nil && routes.Pool.Protocol == router.Redis {
		return routes
	}
	return nil
}

// epoch returns that of a pool in the table being served, or 0.
func (s *Service) epoch(pool string) uint64 {
	if routes := s.routes(pool); routes != nil {
		return routes.Pool.Epoch
	}
	return 0
}
