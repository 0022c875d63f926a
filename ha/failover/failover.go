// Package failover keeps a pool serving when its servers fail. For a node with
// replicas it does what Sentinel does: it attaches them, promotes the most
// advanced when the primary dies or restarts, and demotes the old primary when
// that returns. A node without replicas, in a pool that rehashes, is ejected,
// and is let back only when no old value can come back with it.
//
// Every proxy probes, and only the leader acts, on what most proxies agree on.
// Decisions are pure functions of that view (decide.go, rehash.go), and each
// action leaves a state from which any later leader decides correctly:
//
//	service := failover.New(cluster, proxy, logger) // before the cluster starts
//	defer service.Close()
package failover

import (
	"context"
	"log/slog"
	"sync/atomic"

	"ringproxy/ha"
	"ringproxy/ha/health"
	"ringproxy/router"
)

// The calls between proxies.
const (
	verdictsMethod  = "failover/v1/verdicts"
	notesMethod     = "failover/v1/notes"
	databasesMethod = "failover/v1/databases"
)

// Cluster is the part of a cluster.Cluster that failovers need.
type Cluster interface {
	Watch() (*router.Table, <-chan struct{})
	Handle(method string, handler ha.Handler)
	OnLead(lead func(ctx context.Context, leader ha.Leader))
}

// Service is one proxy's part in handling failures.
type Service struct {
	monitor *health.Monitor
	stop    context.CancelFunc
	leading atomic.Pointer[supervisor]
}

type notesRequest struct {
	Pool string `json:"pool"`
	Node string `json:"node"`
}

// New registers a service with a cluster that has not started yet, and probes
// until Close.
func New(cluster Cluster, proxy ha.Proxy, log *slog.Logger) *Service {
	s := &Service{monitor: health.NewMonitor(proxy.TrustReplica)}
	cluster.Handle(verdictsMethod, func(context.Context, func(any) error) (any, error) {
		return s.monitor.Verdicts(), nil
	})
	cluster.Handle(notesMethod, func(_ context.Context, decode func(any) error) (any, error) {
		var request notesRequest
		if err := decode(&request); err != nil {
			return nil, err
		}
		return proxy.TakeStandInNotes(request.Pool, request.Node), nil
	})
	cluster.Handle(databasesMethod, func(_ context.Context, decode func(any) error) (any, error) {
		var pool string
		err := decode(&pool)
		return proxy.StandInDatabases(pool), err
	})
	cluster.OnLead(func(ctx context.Context, leader ha.Leader) {
		supervisor := newSupervisor(leader, s.monitor, log)
		s.leading.Store(supervisor)
		defer s.leading.CompareAndSwap(supervisor, nil)
		supervisor.run(ctx)
	})
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	go s.monitor.Run(ctx, cluster.Watch)
	return s
}

// Complaint says what keeps the leader from mending a node, if this proxy leads
// and anything does.
func (s *Service) Complaint(pool *router.Pool, node *router.Node) string {
	if supervisor := s.leading.Load(); supervisor != nil && (len(node.Replicas) > 0 || pool.Rehash || node.Ejected) {
		if complaint := supervisor.keeper(pool.Name, node.Name, false).complaint.Load(); complaint != nil {
			return *complaint
		}
	}
	return ""
}

// Close ends the probes.
func (s *Service) Close() { s.stop() }
