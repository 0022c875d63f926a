package move

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// mostCalls is how many servers are dialled, or asked something brief, at once.
const mostCalls = 64

// onEach makes a brief call for each server, and returns the first failure.
func onEach(addrs []string, call func(addr string) error) error {
	var group errgroup.Group
	group.SetLimit(mostCalls)
	for _, addr := range addrs {
		group.Go(func() error { return call(addr) })
	}
	return group.Wait()
}

func union(a, b []string) []string {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}

// fleet is the connections to the servers of a pool and of another placement.
// They all close when its context ends.
type fleet struct {
	*layout
	ctx      context.Context
	job      job
	options  router.MoveOptions
	progress *progress

	givers, receivers []string // in going from the pool's placement to the other
	servers           map[string]keyspace.Server
	identities        map[string]string      // of the servers
	reading           map[string]*sync.Mutex // one for each server
	// unreachable has why each of the others cannot be used.
	unreachable map[string]error
	primaries   router.Primaries
	// standInDatabases holds those in which a stand-in may have been written.
	standInDatabases map[int]bool

	borrowing sync.Mutex // for the fields below
	// borrowed holds the databases that other pools and clusters have on these servers.
	borrowed map[int]bool
	ceded    []string // a warning for each database of another cluster
}

// newFleet dials every server that answers, and fails if two are the same.
func newFleet(ctx context.Context, job job, other router.Placement, options router.MoveOptions, progress *progress) (*fleet, error) {
	layout, err := newLayout(job.pool, other)
	if err != nil {
		return nil, err
	}
	f := &fleet{
		layout: layout, ctx: ctx, job: job, options: options, progress: progress,
		servers: map[string]keyspace.Server{}, unreachable: map[string]error{}, borrowed: map[int]bool{},
		identities: map[string]string{}, reading: map[string]*sync.Mutex{}, primaries: job.topology.Primaries(job.pool.Name),
	}
	f.standInDatabases = map[int]bool{job.pool.Database: true}
	for _, database := range job.topology.StandIns(job.pool.Name).Databases {
		f.standInDatabases[database] = true
	}
	if record := job.pool.LastMove; record.Running() {
		for _, database := range record.Spared {
			f.borrowed[database] = true
		}
	}
	f.givers, f.receivers = roles(&job.pool.Placement, &other)
	if err := f.findNeighbours(); err != nil {
		return nil, err
	}
	return f, f.dial(union(addrs(&job.pool.Placement), addrs(&other)))
}

func (f *fleet) dial(all []string) error {
	var mu sync.Mutex
	named := map[string]string{} // addresses, by identity
	return onEach(all, func(addr string) error {
		var identity string
		server, err := keyspace.Dial(f.ctx, f.pool, addr)
		if err == nil {
			identity, err = server.Identity()
		}
		if err == nil {
			err = f.accept(addr, identity)
		}
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			f.unreachable[addr] = err
			return nil
		}
		if twin, taken := named[identity]; taken {
			return refuse("%s and %s are the same server", min(addr, twin), max(addr, twin))
		}
		f.servers[addr], f.identities[addr], named[identity] = server, identity, addr
		f.reading[addr] = new(sync.Mutex)
		return nil
	})
}

// involved returns the servers that matter to the move.
func (f *fleet) involved() []string {
	if f.options.StraysOnly {
		return addrs(&f.pool.Placement)
	}
	return union(f.givers, f.receivers)
}

func (f *fleet) concerns(addr string) bool {
	return slices.Contains(f.givers, addr) || slices.Contains(f.receivers, addr) || f.options.StraysOnly && nameAt(&f.pool.Placement, addr) != ""
}

// muster fails unless every server that the move needs is fit for it.
func (f *fleet) muster() error {
	for _, addr := range f.receivers {
		if err := f.unreachable[addr]; err != nil {
			if f.options.Cold && !f.joining(addr) {
				return fmt.Errorf("a node that would receive keys is unavailable: %w; to remove several dead nodes, leave them all out of proxyctl export and apply that with --cold", err)
			}
			return fmt.Errorf("a node that would receive keys is unavailable: %w", err)
		}
		if err := f.vetReceiver(f.servers[addr]); err != nil {
			return err
		}
	}
	for _, addr := range f.givers {
		switch err := f.unreachable[addr]; {
		case f.options.Cold:
		case err == nil:
			if err := keyspace.CheckGiver(f.servers[addr]); err != nil {
				return err
			}
		case errors.Is(err, errUnaccepted):
			return err
		default:
			return fmt.Errorf("a node that would give keys is unavailable: %w; pass --cold to go on without its keys", err)
		}
	}
	return nil
}

// vetReceiver fails on a Redis that is a replica, or lacks one of the pool's databases.
func (f *fleet) vetReceiver(server keyspace.Server) error {
	redis, ok := server.(*keyspace.Redis)
	switch {
	case !ok:
		return nil
	case redis.Replica():
		return keyspace.ReplicaRefusal(server.Addr())
	}
	return redis.VetDatabase(slices.Max(f.pool.Claims()))
}

// reached returns those of the addresses that answered.
func (f *fleet) reached(list []string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(addr string) bool { return f.servers[addr] == nil })
}
