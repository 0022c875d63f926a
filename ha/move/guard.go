package move

import (
	"errors"
	"sync"

	"ringproxy/ha/internal/marker"
	"ringproxy/internal/keyspace"
)

var errDeposed = errors.New("its epoch marker is from a later leader")

// guard decides by a server's marker whether a batch of one job may land there.
// It is safe for concurrent use.
type guard struct {
	job job
	// strict insists on a marker of the job's own, which also stops the batches
	// of earlier jobs. Otherwise it is enough that there is no later one, so that
	// keys can be deleted from a server that is too full to be marked.
	strict bool
	// mark raises a server's marker to the job's first epoch.
	mark func(addr string) error

	mu     sync.Mutex
	newest uint64 // the highest epoch known to be the job's
	lapsed error  // why no batch may land any more
}

// check is keyspace.Fence.Check.
func (g *guard) check(addr string, value []byte) error {
	epoch, missing := marker.Parse(string(value))
	if err := g.admit(epoch); err != nil {
		return err
	}
	if missing == nil && (epoch >= g.job.pool.Epoch || !g.strict) {
		return nil
	}
	// What is missing may be a later leader's marker, evicted.
	if err := g.confirm(); err != nil {
		return err
	}
	switch err := g.raise(addr); {
	case err == nil:
		return keyspace.ErrRecheck
	case g.strict:
		return err
	default:
		return g.admit(0)
	}
}

// raise marks servers. The leadership is confirmed afterwards, since a leader
// deposed just before would otherwise go on to trust its own marker.
func (g *guard) raise(addrs ...string) error {
	for _, addr := range addrs {
		if err := g.mark(addr); err != nil {
			return err
		}
	}
	return g.confirm()
}

func (g *guard) confirm() error {
	err := g.job.confirm()
	if err != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.lapsed = err
	}
	return err
}

// admit fails if the job has lapsed, or an epoch is beyond any of its own.
func (g *guard) admit(epoch uint64) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.lapsed == nil && epoch > max(g.newest, g.job.pool.Epoch) {
		if g.newest, g.lapsed = g.job.epoch(); g.lapsed == nil && epoch > g.newest {
			return errDeposed
		}
	}
	return g.lapsed
}
