package cluster

import (
	"context"
	"slices"
	"sync"
	"time"

	"ringproxy/ha/internal/marker"
	"ringproxy/router"
)

// stragglerGrace is how long a reading that has its majority waits for the
// other servers, in case one of them has a newer marker.
const stragglerGrace = 20 * time.Millisecond

// markerSet keeps a connection to each marker in use. The zero value is ready.
type markerSet struct {
	mu      sync.Mutex
	pruned  *state // what keepOnly last saw
	servers map[markerPlace]*markerServer
	calls   sync.WaitGroup
}

type markerPlace struct {
	pool, addr string
	database   int
}

type markerServer struct {
	*marker.Server
	login markerLogin
}

// markerLogin is the settings that a connection depends on.
type markerLogin struct {
	protocol       router.Protocol
	user, password string
	secure         bool
	tls            router.TLS
}

func loginOf(pool *router.Pool) markerLogin {
	login := markerLogin{protocol: pool.Protocol, user: pool.BackendUser, password: pool.BackendPassword}
	if pool.BackendTLS != nil {
		login.secure, login.tls = true, *pool.BackendTLS
	}
	return login
}

func (s *markerSet) server(cluster string, pool *router.Pool, at markerPlace) *marker.Server {
	s.mu.Lock()
	defer s.mu.Unlock()
	server := s.servers[at]
	if server == nil || server.login != loginOf(pool) {
		if server != nil {
			s.calls.Go(server.Close)
		}
		there := *pool
		there.Database = at.database
		server = &markerServer{marker.Open(cluster, &there, at.addr), loginOf(pool)}
		if s.servers == nil {
			s.servers = make(map[markerPlace]*markerServer)
		}
		s.servers[at] = server
	}
	return server.Server
}

// serverSets returns a pool's servers now, and then its former ones.
func (s *state) serverSets(pool *router.Pool) []serverSet {
	return append([]serverSet{serversOf(pool)}, s.Former[pool.Name]...)
}

func (s serverSet) has(at markerPlace) bool {
	_, found := slices.BinarySearch(s.Addrs, at.addr)
	return found && s.Database == at.database
}

// keepOnly closes the connections that a state has no use for.
func (s *markerSet) keepOnly(now *state) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pruned == now {
		return
	}
	s.pruned = now
	sets := make(map[string][]serverSet)
	for i := range now.Topology.Pools {
		pool := &now.Topology.Pools[i]
		sets[pool.Name] = now.serverSets(pool)
	}
	for at, server := range s.servers {
		if !slices.ContainsFunc(sets[at.pool], func(set serverSet) bool { return set.has(at) }) {
			delete(s.servers, at)
			s.calls.Go(server.Close)
		}
	}
}

// close waits for the calls in progress, whose contexts must have ended.
func (s *markerSet) close() {
	s.keepOnly(new(state))
	s.calls.Wait()
}

// read returns the newest marker that it saw on a pool's servers, and whether
// more than half of them have one.
func (s *markerSet) read(ctx context.Context, cluster string, pool *router.Pool) (newest uint64, enough bool) {
	type answer struct {
		epoch uint64
		found bool
	}
	addrs := serversOf(pool).Addrs
	answers := make(chan answer, len(addrs))
	for _, addr := range addrs {
		server := s.server(cluster, pool, markerPlace{pool.Name, addr, pool.Database})
		s.calls.Go(func() {
			epoch, found, err := server.Read(ctx)
			answers <- answer{epoch, found && err == nil}
		})
	}
	var grace <-chan time.Time
	found := 0
	for range addrs {
		select {
		case a := <-answers:
			if !a.found {
				continue
			}
			newest, found = max(newest, a.epoch), found+1
			if !enough && 2*found > len(addrs) {
				enough, grace = true, time.After(stragglerGrace)
			}
		case <-grace:
			return newest, enough
		}
	}
	return newest, enough
}

// mark raises a pool's markers to its epoch and calls fenced, as soon as half
// of each of its sets of servers can give no lease on an earlier one. It
// returns when every server has answered or failed, with one of the failures.
func (s *markerSet) mark(ctx context.Context, now *state, pool *router.Pool, fenced func()) (failure error) {
	type answer struct {
		at  markerPlace
		err error
	}
	sets := now.serverSets(pool)
	places := make(map[markerPlace]bool)
	for _, set := range sets {
		for _, addr := range set.Addrs {
			places[markerPlace{pool.Name, addr, set.Database}] = true
		}
	}
	answers, writable := make(chan answer, len(places)), writableIn(&now.Topology, pool)
	for at := range places {
		server := s.server(now.Topology.Cluster, pool, at)
		s.calls.Go(func() { answers <- answer{at, raise(ctx, server, pool.Epoch, sets[0].has(at), writable[at.addr])} })
	}
	short := make([]int, len(sets)) // how many marks each set lacks
	for i, set := range sets {
		short[i] = (len(set.Addrs) + 1) / 2
	}
	fenced = sync.OnceFunc(fenced)
	for range places {
		a := <-answers
		if a.err != nil {
			failure = a.err
			continue
		}
		for i, set := range sets {
			if set.has(a.at) {
				short[i]--
			}
		}
		if slices.Max(short) <= 0 {
			fenced()
		}
	}
	return failure
}

// writableIn says, by address, which process may be marked on the servers of
// nodes with replicas: only the accepted primary. A write to any other would give
// it data of its own, and it gets the marker by replication.
func writableIn(t *router.Topology, pool *router.Pool) map[string]func(runID string) bool {
	recorded, writable := t.Primaries(pool.Name), map[string]func(string) bool{}
	for _, n := range pool.Nodes {
		if recorded.Guards(n.Addr) {
			writable[n.Addr] = func(runID string) bool { return recorded.Accepts(n.Addr, runID) }
		}
		for _, addr := range n.Replicas {
			writable[addr] = func(string) bool { return false }
		}
	}
	return writable
}

// raise leaves no new key on a server that has left the pool: one without a
// marker gives no lease, and nobody will restore it there.
func raise(ctx context.Context, server *marker.Server, epoch uint64, inPool bool, may func(runID string) bool) error {
	if !inPool {
		if _, found, err := server.Read(ctx); err != nil || !found {
			return err
		}
	}
	_, err := server.RaiseIf(ctx, epoch, may)
	return err
}
