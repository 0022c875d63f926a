package move

// A move takes the keys of the databases that its pool claims, and touches no
// other. Keys elsewhere may be the pool's too, since clients can SELECT, or may be
// another program's. Unless they are marked as another pool's or cluster's, or the
// pool has a `databases` setting, the move stops and asks.

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// findNeighbours looks for other pools on the servers that the move concerns.
func (f *fleet) findNeighbours() error {
	for _, pool := range f.job.topology.Pools {
		if pool.Name == f.pool.Name {
			continue
		}
		nodes := pool.Nodes
		if pool.Move != nil {
			nodes = slices.Concat(nodes, pool.Move.To.Nodes)
		}
		for _, node := range nodes {
			if !f.concerns(node.Addr) {
				continue
			}
			if _, shared := pool.SharedDatabase(&f.pool.Settings); shared {
				return refuse("pools %q and %q share a database on server %s, so their keys cannot be told apart; give each its own database or server",
					f.pool.Name, pool.Name, node.Addr)
			}
			for _, database := range pool.Claims() {
				f.borrowed[database] = true
			}
		}
	}
	return nil
}

// census returns the databases that the move takes and that have keys on a server, and how many.
func (f *fleet) census(server keyspace.Server) (databases []int, keys int64, err error) {
	return f.countIn(server, f.takes)
}

// countIn is census for the databases that pass a test and are nobody else's.
func (f *fleet) countIn(server keyspace.Server, wanted func(database int) bool) (databases []int, keys int64, err error) {
	counts, err := server.Count()
	maps.DeleteFunc(counts, func(database int, _ int64) bool { return !wanted(database) || f.isBorrowed(database) })
	return slices.Sorted(maps.Keys(counts)), router.KeyCounts(counts).Total(), err
}

func (f *fleet) takes(database int) bool {
	return slices.Contains(f.pool.Claims(), database) && !f.isBorrowed(database)
}

func (f *fleet) isBorrowed(database int) bool {
	f.borrowing.Lock()
	defer f.borrowing.Unlock()
	return f.borrowed[database]
}

// scouting is a walk that finds out whose the databases are, besides the pool's
// first. It lists one only if that has keys and no owner record of another cluster.
type scouting struct {
	*walk
	// unclaimed has, by address, the clients' keys in databases that the pool does not claim.
	unclaimed map[string]router.KeyCounts
}

// scout returns a walk that must end before any other begins.
func (f *fleet) scout() (*scouting, error) {
	s := &scouting{unclaimed: map[string]router.KeyCounts{}}
	s.walk = f.walk(nil, s.look)
	s.counted = true
	if f.pool.Protocol != router.Redis {
		return s, nil
	}
	return s, onEach(slices.DeleteFunc(f.reached(f.involved()), f.joining), func(addr string) error {
		unowned, err := f.readOwners(f.servers[addr])
		if len(unowned) > 0 {
			f.borrowing.Lock()
			defer f.borrowing.Unlock()
			s.legs, s.unclaimed[addr] = append(s.legs, &leg{server: f.servers[addr], databases: unowned}), router.KeyCounts{}
		}
		return err
	})
}

func (s *scouting) look(server keyspace.Server, batch keyspace.Batch) error {
	for _, key := range batch.Reserved {
		if cluster, isMarker := router.MarkerCluster(string(key)); isMarker && cluster != s.fleet.job.topology.Cluster {
			s.fleet.cede(server.Addr(), batch.Database)
		}
	}
	if len(batch.Keys) > 0 && !slices.Contains(s.fleet.pool.Claims(), batch.Database) {
		s.unclaimed[server.Addr()][batch.Database] += int64(len(batch.Keys))
	}
	return nil
}

// verdict refuses a move that cannot tell whose some keys are.
func (s *scouting) verdict() error {
	var lines []string
	pool, all := s.fleet.pool, []int{s.fleet.pool.Database}
	for _, addr := range slices.Sorted(maps.Keys(s.unclaimed)) {
		counts := s.unclaimed[addr]
		maps.DeleteFunc(counts, func(database int, _ int64) bool { return s.fleet.isBorrowed(database) })
		if all = slices.AppendSeq(all, maps.Keys(counts)); len(counts) > 0 && len(lines) < mostStrayServers {
			lines = append(lines, fmt.Sprintf("server %s has %v", addr, counts))
		}
	}
	if lines == nil {
		return nil
	}
	slices.Sort(all)
	return refuse("there are keys outside the pool's database %d, and they may be another program's\n%s\n"+
		"say which databases the pool owns, with proxyctl export and apply: `databases: %s` takes them along, and `databases: [%[1]d]` leaves them alone",
		pool.Database, strings.Join(lines, "\n"), strings.ReplaceAll(fmt.Sprint(slices.Compact(all)), " ", ", "))
}

// vetDatabases does all the scouting at once.
func (f *fleet) vetDatabases() error {
	s, err := f.scout()
	if err == nil {
		err = s.finish()
	}
	if err != nil {
		return err
	}
	return s.verdict()
}

// readOwners cedes each database of a server that has another cluster's owner
// record. It returns the rest of those that need listing: the pool's first, and
// any that its setting names or rules out, do not.
func (f *fleet) readOwners(server keyspace.Server) (unowned []int, err error) {
	databases, _, err := f.countIn(server, func(database int) bool { return database != f.pool.Database && f.pool.MayUse(database) })
	if err != nil {
		return nil, err
	}
	for _, database := range databases {
		switch record, err := keyspace.ReadOwner(server, database); {
		case err != nil:
			return nil, err
		case record != nil && router.OwnerCluster(record) != f.job.topology.Cluster:
			f.cede(server.Addr(), database)
		case len(f.pool.Databases) == 0:
			unowned = append(unowned, database)
		}
	}
	return unowned, nil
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
