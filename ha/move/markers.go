package move

import (
	"slices"

	"ringproxy/ha/internal/marker"
	"ringproxy/internal/erase"
	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// epochCheck returns the epochCheck of the fleet's job.
func (f *fleet) epochCheck(strict bool) *epochCheck {
	return &epochCheck{job: f.job, strict: strict, mark: f.mark}
}

// fence returns a fence that an epochCheck keeps.
func (f *fleet) fence(e *epochCheck) keyspace.Fence {
	return keyspace.Fence{Key: f.markerKey(), Check: e.check}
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
		cluster, isMarker := router.MarkerCluster(string(key))
		neighbour := slices.ContainsFunc(topology.Pools, func(pool router.Pool) bool {
			return pool.Name != f.pool.Name && pool.Database == f.pool.Database && string(key) == router.MarkerKey(topology.Cluster, pool.Name)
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
	return f.unmark(server, "they are the markers that --take-over overrides", markers...)
}

// unmark deletes reserved keys from the pool's database.
func (f *fleet) unmark(server keyspace.Server, reason string, keys ...[]byte) error {
	return erase.Do(f.ctx, f.job.log, erase.Worthless(reason),
		erase.Listed{Server: server, Fence: f.fence(f.epochCheck(false)), Keys: map[int][][]byte{f.pool.Database: keys}})
}
