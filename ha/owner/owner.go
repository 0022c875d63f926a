// Package owner keeps a second cluster from serving another's servers unnoticed.
// The leader of a cluster, or a proxy with a data directory, keeps a record on
// each primary that says who uses it and how keys are placed. A proxy with no
// stored topology reads those records first, and starts only if their cluster
// is dead and placed keys as it would, or if an operator has agreed. A server
// that has not answered is not taken to be free: its record counts when it does.
//
// A record of another cluster is overwritten on those same terms and no others.
// Where two clusters do share a server, both report it:
//
//	service := owner.New(cluster, config) // before the cluster starts
//	err := service.VetFounding(ctx, &topology) // as cluster.Config.Vet
//	err = service.Watch(ctx) // while the proxy serves
//	conflicts := service.Conflicts()
package owner

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"ringproxy/ha"
	"ringproxy/router"
)

// visitTimeout bounds connecting to one server, reading and writing.
const visitTimeout = time.Second

// Cluster is the part of a cluster.Cluster that owner records need.
type Cluster interface {
	ID() string
	Watch() (*router.Table, <-chan struct{})
	Peers() ([]string, <-chan struct{})
	MemberAt(ctx context.Context, addr, cluster string) (bool, error)
	OnLead(lead func(ctx context.Context, leader ha.Leader))
	HandleLeader(method string, handler func(context.Context, ha.Leader, func(any) error) (any, error))
	Forward(ctx context.Context, method string, request, response any) error
}

// Config follows the flags of "ringproxy serve".
type Config struct {
	// DataDir is empty for a proxy that stores nothing, and so leaves no record.
	DataDir string
	// TakeOver names the owners whose servers may be taken, as a refusal spells
	// them, or is Anyone.
	TakeOver []string
	Logger   *slog.Logger
}

// Service is one proxy's part in keeping and reading owner records.
type Service struct {
	cluster Cluster
	config  Config
	log     *slog.Logger

	// vetted has each place that VetFounding found free of other owners.
	vetted    sync.Map
	conflicts atomic.Pointer[[]Conflict]
	// contested wakes Watch when a proxy with no data directory has found another placement.
	contested chan struct{}
	// refused means that Recheck has failed.
	refused atomic.Bool
}

// New registers a service with a cluster that has not started yet.
func New(cluster Cluster, config Config) *Service {
	s := &Service{cluster: cluster, config: config, log: config.Logger, contested: make(chan struct{}, 1)}
	cluster.HandleLeader(takeOverMethod, s.answerTakeOver)
	cluster.OnLead(func(ctx context.Context, leader ha.Leader) {
		(&keeper{Service: s, leader: leader, posts: map[place]*post{}}).run(ctx)
	})
	return s
}

// Conflicts returns who else uses this cluster's servers, if this proxy leads.
func (s *Service) Conflicts() []Conflict {
	if conflicts := s.conflicts.Load(); conflicts != nil {
		return *conflicts
	}
	return nil
}

// pause waits for d, and reports whether ctx is still live.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
