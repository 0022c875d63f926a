package move

// Another cluster may use the pool's servers in a database of its own. A move
// leaves that database alone on every server, as it does a sibling pool's.

import (
	"fmt"
	"maps"
	"slices"

	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// scout returns a walk that adds other clusters' databases to the borrowed ones.
// It must end before any other begins. It lists a database only if that has keys,
// is not the pool's own, and has no owner record of another cluster.
func (f *fleet) scout() (*walk, error) {
	w := f.walkReserved(nil, func(server keyspace.Server, batch keyspace.Batch) error {
		for _, key := range batch.Reserved {
			if cluster, isMarker := router.MarkerCluster(string(key)); isMarker && cluster != f.job.topology.Cluster {
				f.cede(server.Addr(), batch.Database)
			}
		}
		return nil
	})
	if f.pool.Protocol != router.Redis {
		return w, nil
	}
	present := slices.DeleteFunc(f.reached(union(f.givers, f.receivers)), f.joining)
	return w, onEach(present, func(addr string) error {
		unclaimed, err := f.readOwners(f.servers[addr])
		if len(unclaimed) > 0 {
			f.borrowing.Lock()
			defer f.borrowing.Unlock()
			w.legs = append(w.legs, &leg{server: f.servers[addr], databases: unclaimed})
		}
		return err
	})
}

// readOwners cedes each database of a server that has another cluster's owner
// record, and returns the rest, but for the pool's own.
func (f *fleet) readOwners(server keyspace.Server) (unclaimed []int, err error) {
	databases, _, err := f.census(server)
	if err != nil {
		return nil, err
	}
	for _, database := range databases {
		if database == f.pool.Database {
			continue
		}
		switch record, err := keyspace.ReadOwner(server, database); {
		case err != nil:
			return nil, err
		case record != nil && router.OwnerCluster(record) != f.job.topology.Cluster:
			f.cede(server.Addr(), database)
		default:
			unclaimed = append(unclaimed, database)
		}
	}
	return unclaimed, nil
}

func (f *fleet) cede(addr string, database int) {
	f.borrowing.Lock()
	defer f.borrowing.Unlock()
	if !f.borrowed[database] {
		f.borrowed[database] = true
		f.ceded = append(f.ceded, fmt.Sprintf("database %d is marked as another cluster's on server %s, so none of its keys is moved, on any server", database, addr))
	}
}

// spared returns the borrowed databases.
func (f *fleet) spared() []int { return slices.Sorted(maps.Keys(f.borrowed)) }
