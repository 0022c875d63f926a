package move

import (
	"errors"
	"sync"

	"ringproxy/ha/internal/marker"
	"ringproxy/internal/keyspace"
)

var errDeposed = errors.New("its epoch marker is from a later leader")

// epochCheck decides by a server's marker whether a batch of one job may land there.
// It is safe for concurrent use.
type epochCheck struct {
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
func (e *epochCheck) check(addr string, value []byte) error {
	epoch, missing := marker.Parse(string(value))
	if err := e.admit(epoch); err != nil {
		return err
	}
	if missing == nil && (epoch >= e.job.pool.Epoch || !e.strict) {
		return nil
	}
	// What is missing may be a later leader's marker, evicted.
	if err := e.confirm(); err != nil {
		return err
	}
	switch err := e.raise(addr); {
	case err == nil:
		return keyspace.ErrRecheck
	case e.strict:
		return err
	default:
		return e.admit(0)
	}
}

// raise marks servers. The leadership is confirmed afterwards, since a leader
// deposed just before would otherwise go on to trust its own marker.
func (e *epochCheck) raise(addrs ...string) error {
	for _, addr := range addrs {
		if err := e.mark(addr); err != nil {
			return err
		}
	}
	return e.confirm()
}

func (e *epochCheck) confirm() error {
	err := e.job.confirm()
	if err != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.lapsed = err
	}
	return err
}

// admit fails if the job has lapsed, or an epoch is beyond any of its own.
func (e *epochCheck) admit(epoch uint64) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.lapsed == nil && epoch > max(e.newest, e.job.pool.Epoch) {
		if e.newest, e.lapsed = e.job.epoch(); e.lapsed == nil && epoch > e.newest {
			return errDeposed
		}
	}
	return e.lapsed
}
