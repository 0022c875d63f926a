// Package failover keeps a pool serving when its servers fail, and never erases
// data that it cannot prove worthless. For a node with replicas it does Sentinel's
// job: it promotes a replica that is in sync when the primary dies, compares a
// restarted primary with the others before it serves, attaches the servers that
// are empty or that the primary's data descends from, and sets any other aside. A
// node without replicas, in a pool that rehashes, is ejected, and is let back only
// when no old value can come back with it.
//
// Every proxy probes, and only the leader acts, on what most proxies agree on.
// Decisions are pure functions of that view (decide.go, succession.go, upkeep.go,
// rehash.go), and each action leaves a state from which any later leader decides correctly:
//
//	service := failover.New(cluster, proxy, logger) // before the cluster starts
//	defer service.Close()
package failover

import (
	"context"
	"log/slog"
	"sync/atomic"

	"ringproxy/ha"
	"ringproxy/ha/internal/health"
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
	// Leader returns the leader's id, or "" while there is none.
	Leader() string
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
	cluster.OnLead(func(ctx context.Context, leader ha.Leader) { keepAliases(ctx, cluster, leader, log) })
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	go s.monitor.Run(ctx, cluster.Watch)
	go (&voucher{cluster: cluster, proxy: proxy, monitor: s.monitor, log: log}).run(ctx)
	return s
}

// Close ends the probes.
func (s *Service) Close() { s.stop() }
