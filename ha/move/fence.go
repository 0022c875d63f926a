package move

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"ringproxy/ha/marker"
	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// errDeposed means that a marker is ahead of every epoch that this leader knows.
var errDeposed = errors.New("its epoch marker is from a later leader")

// verdict is what a marker allows.
type verdict int

const (
	proceed verdict = iota
	// unmarked: the marker is missing or older than the job, so it would not
	// stop the batches of an earlier one.
	unmarked
	deposed
)

// judge rules on a server's marker, for a job that began at the epoch first and
// whose leader has committed up to newest.
func judge(found bool, epoch, first, newest uint64) verdict {
	switch {
	case !found || epoch < first:
		return unmarked
	case epoch > newest:
		return deposed
	default:
		return proceed
	}
}

// fence returns the fence of the fleet's job. A strict one needs the job's own
// marker on the server. Any other needs only that there is no later one, and so
// works on a Redis that is too full to take a marker.
func (f *fleet) fence(strict bool) keyspace.Fence {
	var newest atomic.Uint64
	newest.Store(f.pool.Epoch)
	check := func(addr string, value []byte) error {
		epoch, unreadable := marker.Parse(string(value))
		if epoch > newest.Load() {
			committed, err := f.job.epoch()
			if err != nil {
				return err
			}
			newest.Store(committed)
		}
		switch judge(unreadable == nil, epoch, f.pool.Epoch, newest.Load()) {
		case deposed:
			return errDeposed
		case unmarked:
			if !strict && unreadable == nil {
				return nil
			}
			// A later leader's marker may have been evicted.
			if err := f.job.confirm(); err != nil {
				return err
			}
			if err := f.mark(addr); err == nil || strict {
				return cmp.Or(err, keyspace.ErrRecheck)
			}
		case proceed:
		}
		return nil
	}
	return keyspace.Fence{Key: f.markerKey(), Check: check}
}

func (f *fleet) markerKey() string { return router.MarkerKey(f.job.topology.Cluster, f.pool.Name) }

// mark raises a server's marker to the job's epoch.
func (f *fleet) mark(addr string) error {
	server := marker.Open(f.job.topology.Cluster, f.pool, addr)
	defer server.Close()
	_, err := server.Raise(f.ctx, f.pool.Epoch)
	return err
}

// foreignMarkers returns the markers in a batch that show someone else to be
// using the pool's database: another cluster, or another pool of this one.
func (f *fleet) foreignMarkers(batch keyspace.Batch) (markers [][]byte) {
	topology := &f.job.topology
	for _, key := range batch.Reserved {
		cluster, _, isMarker := strings.Cut(string(key[len(router.ReservedPrefix):]), ":")
		neighbour := slices.ContainsFunc(topology.Pools, func(pool router.Pool) bool {
			return pool.Name != f.pool.Name && string(key) == router.MarkerKey(topology.Cluster, pool.Name)
		})
		if isMarker && batch.Database == f.pool.Database && (cluster != topology.Cluster || neighbour) {
			markers = append(markers, key)
		}
	}
	return markers
}

// vetMarkers is a visitor that refuses a server which someone else is using.
func (f *fleet) vetMarkers(server keyspace.Server, batch keyspace.Batch) error {
	if markers := f.foreignMarkers(batch); len(markers) > 0 && !f.options.TakeOver {
		return refuse("server %s carries the marker %s of another cluster or pool, which may still be using it; if it is not, pass --take-over",
			server.Addr(), keyspace.Quote(markers[0]))
	}
	return nil
}

// claim is vetMarkers that also deletes the markers which the operator overrode.
func (f *fleet) claim(server keyspace.Server, batch keyspace.Batch) error {
	markers := f.foreignMarkers(batch)
	if err := f.vetMarkers(server, batch); err != nil || len(markers) == 0 {
		return err
	}
	_, err := server.Delete(f.fence(false), batch.Database, markers)
	return err
}
