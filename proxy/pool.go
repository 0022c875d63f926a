package proxy

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"ringproxy/proxy/internal/memcached"
	"ringproxy/proxy/internal/redis"
	"ringproxy/proxy/internal/route/fillguard"
	"ringproxy/proxy/internal/route/nearcache"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// pool is what the workers share of one pool, from table to table.
type pool struct {
	proxy    *Proxy
	name     string
	speaks   router.Protocol
	protocol wire.Protocol
	shared   wire.Shared
	notes    dirtyKeyLog
	claims   fillguard.Claims
	cluster  *discovery // nil unless the nodes are a Redis Cluster
	current  atomic.Pointer[poolTable]
	draining atomic.Int32  // how many wait in drain
	restarts atomic.Uint32 // of its primaries
	// firstHome is the first worker's part, which carries the work that has no client.
	firstHome atomic.Pointer[workerPool]

	crossings crossings
	slow      slowLog

	mu    sync.Mutex
	older []*poolTable // superseded, and perhaps still in use
}

// poolTable is a pool under one table.
type poolTable struct {
	pool       *pool
	routes     *router.Routes
	servers    map[string]*server // by address
	terms      map[string]*term   // of the primaries, by address
	upheavals  upheavals
	lease      *lease // nil if none is needed
	locks      *keyLocks
	near       *nearcache.Cache
	buckets    map[string]*bucket // by user; nil if none has a rate
	superseded chan struct{}

	// users counts the workers and permits that may still send under this
	// table, and the pool itself until the next one. drained is closed at zero.
	users   atomic.Int64
	drained chan struct{}
}

func newPool(p *Proxy, config *router.Pool) (*pool, error) {
	created := &pool{proxy: p, name: config.Name, speaks: config.Protocol}
	created.notes.budget, created.slow.pool = p.options.Memory, created
	switch config.Protocol {
	case router.Redis:
		created.protocol = redis.Protocol
	case router.RedisCluster:
		created.protocol, created.cluster = redis.Protocol, newDiscovery(created)
	case router.Memcached:
		created.protocol = memcached.Protocol
	default:
		return nil, fmt.Errorf("pool %q: cannot serve protocol %q", config.Name, config.Protocol)
	}
	return created, nil
}

// advance makes routes the current ones. Every worker must be given the
// poolTable, and release it.
func (p *pool) advance(routes *router.Routes) *poolTable {
	if p.cluster != nil {
		routes = p.cluster.resolve(routes)
	}
	previous := p.current.Load()
	s := &poolTable{
		pool: p, routes: routes, servers: make(map[string]*server), locks: p.proxy.locksOf(p.name),
		superseded: make(chan struct{}), drained: make(chan struct{}),
	}
	if previous != nil {
		s.near, s.buckets = previous.near, previous.buckets
	}
	s.buckets = nextBuckets(s.buckets, routes)
	s.near = s.near.Next(routes, p.proxy.options.Memory)
	s.users.Store(int64(len(p.proxy.workers)) + 1)
	if routes.Leased {
		s.lease = p.proxy.leases.get(p.name, routes.Pool.Epoch)
	}
	nodes := routes.Pool.Nodes
	if move := routes.Pool.Move; move != nil {
		nodes = slices.Concat(nodes, move.To.Nodes) // for tasks, which prepare them
	}
	for _, node := range nodes {
		for _, addr := range append([]string{node.Addr}, node.Replicas...) {
			if s.servers[addr] == nil {
				s.servers[addr] = p.server(previous, routes.Pool, addr)
			}
		}
	}
	s.beginTerms(previous)
	p.notes.follow(routes.Pool)
	s.locks.follow(routes, p.proxy.locker != nil && routes.MayHaveLocks())

	p.mu.Lock()
	defer p.mu.Unlock()
	p.current.Store(s)
	if previous != nil {
		for addr, server := range previous.servers {
			if s.servers[addr] != server {
				server.retire()
			}
		}
		p.older = append(slices.DeleteFunc(p.older, func(s *poolTable) bool { return s.users.Load() == 0 }), previous)
		close(previous.superseded)
		previous.release()
	}
	return s
}

// server returns the state of addr, carried over if it is reached as before.
func (p *pool) server(previous *poolTable, config *router.Pool, addr string) *server {
	if previous != nil {
		if s := previous.servers[addr]; s != nil && reachedAlike(previous.routes.Pool, config) {
			s.update(config)
			return s
		}
	}
	return newServer(p, config, addr)
}

func reachedAlike(a, b *router.Pool) bool {
	sameTLS := a.BackendTLS == b.BackendTLS || a.BackendTLS != nil && b.BackendTLS != nil && *a.BackendTLS == *b.BackendTLS
	return sameTLS && a.Database == b.Database && a.BackendUser == b.BackendUser && a.BackendPassword == b.BackendPassword
}

// acquire returns the current poolTable, which the caller must release.
func (p *pool) acquire() *poolTable {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.current.Load()
	s.users.Add(1)
	return s
}

func (s *poolTable) release() {
	if s.users.Add(-1) == 0 {
		close(s.drained)
	}
}

func (p *pool) drain(ctx context.Context) error {
	p.draining.Add(1)
	defer p.draining.Add(-1)
	p.mu.Lock()
	older := slices.Clone(p.older)
	p.mu.Unlock()
	for _, s := range older {
		select {
		case <-s.drained:
		case <-ctx.Done():
			return fmt.Errorf("pool %q still has requests in flight: %w", p.name, ctx.Err())
		}
	}
	return nil
}

func (p *pool) close() {
	if p.cluster != nil {
		p.cluster.stop()
	}
	for _, s := range p.current.Load().servers {
		s.retire()
	}
}

// defaultMode is the mode of a client that has changed nothing.
func defaultMode(config *router.Pool) wire.ConnMode {
	return wire.ConnMode{Database: uint16(config.Database)}
}
