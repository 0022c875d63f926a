// Package proxy is the request path. It answers each client in the order that
// it asked, applies a client's commands on one key in that order, and never
// sends a write twice.
//
// A worker per core owns its clients and a pipelined link to each server, and
// shares little but the routing table. In each turn it reads every ready
// socket, then writes to each link and client once.
//
// What a client sends is cut into batches: a run of plain requests, or one request of
// any other sort. Every batch takes the same four steps, and so does a task, which is a
// command of several exchanges that runs on a goroutine (permit.go).
//
//	         parse.go   admit.go          route.go           send.go
//	client ─▶ batch ──▶ admit ──────────▶ route ───────────▶ send ──▶ link ─▶ server
//	                    lease, holds,     direct, or the                        │
//	                    locks, order      table's wrappers                      │
//	                      ▲                                                     │
//	                      └─ a read may go again (resend.go) ─┐                 ▼
//	client ◀─ deliver ◀─────────────────────────────────── complete ◀──────── scan
//	         deliver.go                                   complete.go       replies.go
//	         in order                           dirty keys, invalidation, lease
//
// The way in:
//
//	p, err := proxy.New(proxy.Options{})
//	err = p.Apply(table) // opens the listeners
//	defer p.Shutdown(ctx)
package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/netio"
	"ringproxy/router"
)

// MaxWorkers is the most workers that a proxy may have.
const MaxWorkers = 256

// transportVariable, set to "goroutines", turns epoll off.
const transportVariable = "RINGPROXY_TRANSPORT"

// Options are what stays the same for the life of a Proxy.
type Options struct {
	// Workers is how many cores serve requests; 0 means DefaultWorkers. A busy
	// worker keeps its Go processor, so GOMAXPROCS should be a little higher.
	Workers int
	// Listen replaces the listening addresses of the pools that it names.
	Listen map[string]string
	// LowLatency keeps busy workers from pausing to batch, at a cost in CPU.
	LowLatency bool
	// Memory is the budget, in bytes, from which the default limits follow. With
	// 0 they are those of a large host.
	Memory int
	Logger *slog.Logger
}

// Proxy serves the pools of the last table applied. It is safe for concurrent
// use.
type Proxy struct {
	options Options
	log     *slog.Logger
	workers []*worker
	running sync.WaitGroup
	leases  leases
	// locker is nil unless UseLocker was called. keyLocks has a *keyLocks by the pool's name.
	locker   txn.Locker
	keyLocks sync.Map

	pools     atomic.Pointer[map[string]*pool]
	stopping  atomic.Bool
	admission admission
	room
	limits atomic.Pointer[router.Limits] // in force
	// largestReply bounds a reply on a connection that no worker reads.
	largestReply atomic.Int64
	totalBuffer  atomic.Int64 // the limit, for goroutines other than the workers
	reserved     atomic.Int64 // by all clients, through Peer.Reserve
	shared       sharedStore

	handshaker *netio.Handshaker
	flushes    flushLog
	logins     logins
	balancers  balancers

	mu        sync.Mutex           // serializes Apply and Shutdown
	listeners map[string]*listener // by listenKey
	unfit     []setting            // that have been warned of
}

// New starts the workers. They serve nothing until Apply.
func New(options Options) (*Proxy, error) {
	count := cmp.Or(options.Workers, DefaultWorkers(options.Memory))
	if count < 1 || count > MaxWorkers {
		return nil, fmt.Errorf("workers must be from 1 to %d, not %d", MaxWorkers, count)
	}
	transport := os.Getenv(transportVariable)
	if transport != "" && transport != "epoll" && transport != "goroutines" {
		return nil, fmt.Errorf("%s must be epoll or goroutines, not %q", transportVariable, transport)
	}
	p := &Proxy{options: options, log: cmp.Or(options.Logger, slog.Default())}
	p.handshaker, p.flushes.log = p.newHandshaker(), p.log
	p.logins.init()
	p.balancers.init()
	p.pools.Store(new(map[string]*pool))
	a := &p.admission
	a.complaint.Interval, a.tlsComplaint.Interval, a.dialComplaint.Interval = complaintInterval, complaintInterval, complaintInterval
	for range count {
		loop, err := netio.NewLoop(transport == "goroutines")
		if err != nil {
			for _, w := range p.workers {
				w.loop.Close()
			}
			return nil, fmt.Errorf("start a worker: %w", err)
		}
		p.workers = append(p.workers, newWorker(p, loop))
	}
	for _, w := range p.workers {
		p.running.Go(w.run)
	}
	return p, nil
}

// Apply starts serving a table. It returns once every worker has it, so that no
// later request is routed by an earlier one, and does not wait for requests in
// flight. Clients of a pool that remains stay connected. If a listener cannot be
// opened, the previous table stays.
func (p *Proxy) Apply(table *router.Table) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopping.Load() {
		return errStopping
	}
	before, after := *p.pools.Load(), make(map[string]*pool, len(table.Pools))
	for _, routes := range table.Pools {
		name := routes.Pool.Name
		if after[name] = before[name]; after[name] == nil || after[name].speaks != routes.Pool.Protocol {
			var err error
			if after[name], err = newPool(p, routes.Pool); err != nil {
				return err
			}
		}
	}
	listeners, err := p.openListeners(table)
	if err != nil {
		return err
	}
	limits := p.setLimits(&table.Topology)
	p.largestReply.Store(int64(limits.LargestRequest()))
	p.totalBuffer.Store(int64(limits.TotalBuffer))
	p.admission.setLimit(limits.Clients, table, len(p.workers))
	tables := make([]*poolTable, len(table.Pools))
	for i, routes := range table.Pools {
		tables[i] = after[routes.Pool.Name].advance(routes)
	}
	var applied sync.WaitGroup
	defer applied.Wait()
	applied.Add(len(p.workers)) // which end only in Shutdown, and so take what is posted
	for _, w := range p.workers {
		w.loop.Post(func() {
			w.apply(tables, limits)
			applied.Done()
		})
	}
	p.pools.Store(&after)
	for name, old := range before {
		if after[name] != old {
			old.close()
		}
	}
	p.leases.keepFrom(table)
	return p.switchListeners(listeners, tables)
}

var errStopping = errors.New("the proxy is stopping")

func (p *Proxy) pool(name string) *pool { return (*p.pools.Load())[name] }

// Drain returns once the pool has no request in flight that was sent under an
// earlier table, and the keys that those wrote are in the notes.
func (p *Proxy) Drain(ctx context.Context, name string) error {
	if pool := p.pool(name); pool != nil {
		return pool.drain(ctx)
	}
	return nil
}

// Status reports each primary of the pool, in the order of its nodes.
func (p *Proxy) Status(name string) []router.NodeStatus {
	pool := p.pool(name)
	if pool == nil {
		return nil
	}
	s := pool.current.Load()
	statuses := make([]router.NodeStatus, len(s.routes.Pool.Nodes))
	for i, node := range s.routes.Pool.Nodes {
		statuses[i] = s.servers[node.Addr].status()
	}
	return statuses
}

// Ready reports whether the proxy can serve requests: it has a table, holds
// the lease of some pool, and is not stopping. One pool with no servers left
// does not take the proxy away from the others.
func (p *Proxy) Ready() bool {
	pools := *p.pools.Load()
	ready := pools != nil && len(pools) == 0
	for _, pool := range pools {
		ready = ready || pool.current.Load().lease.covers(clock())
	}
	return ready && !p.stopping.Load()
}

// Shutdown stops accepting, answers the requests that have arrived, and closes
// every connection. When ctx ends it stops waiting and returns ctx's error.
func (p *Proxy) Shutdown(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopping.Swap(true) {
		return nil
	}
	_ = p.switchListeners(nil, nil) // fails only in starting one
	p.balancers.stop()
	for _, w := range p.workers {
		w.loop.Post(w.finish)
	}
	var cutShort atomic.Bool
	stop := context.AfterFunc(ctx, func() {
		for _, w := range p.workers {
			w.loop.Post(func() {
				for c := range w.clients {
					if c.phase != lingering {
						cutShort.Store(true)
					}
					c.close()
				}
			})
		}
	})
	defer stop()
	p.running.Wait()
	p.flushes.endPeriod()
	for _, pool := range *p.pools.Load() {
		pool.close()
	}
	if cutShort.Load() {
		return fmt.Errorf("some requests were not answered: %w", ctx.Err())
	}
	return nil
}
