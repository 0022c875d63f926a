package proxy

import (
	"slices"
	"time"

	"ringproxy/proxy/internal/route"
	"ringproxy/proxy/internal/route/fillguard"
	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
)

// workerPool is one worker's part of a pool: the home of its clients, links and batches.
type workerPool struct {
	worker *worker
	pool   *pool
	env    wire.Env
	codec  wire.Codec
	table  *workerTable
	guard  *fillguard.Guard

	clients        int
	counts         stats.PoolCounts
	countersByName map[string]*nodeCounters // by node
	countersByAddr map[string]*nodeCounters // the same, by each of a node's servers
	sample         sample
	hold           holdWatch
	activity       activity
}

// workerTable is one worker's part of a poolTable. It keeps that from counting as
// drained until the batches sent under it are over.
type workerTable struct {
	*poolTable
	home *workerPool
	// route is the outermost wrapper, or nil if calls go direct.
	route     route.Route
	primaries []destination           // by node
	others    map[string]*destination // by address, as wrappers have asked for them
	// users counts the batches in flight, and the workerPool until it advances.
	users int
}

func newWorkerPool(w *worker, table *poolTable) *workerPool {
	h := &workerPool{worker: w, pool: table.pool}
	h.guard = fillguard.New(h, h.pool.protocol, &h.pool.claims)
	h.activity.biggest.setFloor()
	h.advance(table)
	h.codec = h.pool.protocol.NewCodec(&h.env)
	if w == w.proxy.workers[0] {
		h.pool.firstHome.Store(h)
	}
	return h
}

// advance has the worker's next requests admitted under a new table.
func (h *workerPool) advance(table *poolTable) {
	nodes, before := table.routes.Pool.Nodes, h.countersByName
	h.countersByName, h.countersByAddr = make(map[string]*nodeCounters, len(nodes)), make(map[string]*nodeCounters, len(nodes))
	for _, node := range nodes {
		counters := before[node.Name]
		if counters == nil {
			counters = &nodeCounters{name: node.Name}
		}
		h.countersByName[node.Name], h.countersByAddr[node.Addr] = counters, counters
		for _, addr := range node.Replicas {
			h.countersByAddr[addr] = counters
		}
	}
	for _, l := range h.worker.links {
		if l.home == h {
			l.counters = h.countersOf(l.server)
		}
	}
	next := h.bind(table)
	next.users = 1
	if h.table != nil {
		h.table.leave()
	}
	h.table = next
	previous := h.env.Routes
	h.env = wire.Env{Routes: table.routes, Limits: h.worker.limits, Shared: &h.pool.shared}
	if previous != nil && !slices.Equal(previous.Accounts, table.routes.Accounts) {
		h.reviseClients()
	}
}

// bind returns the worker's part of a table. A task may have an older or a newer one
// than the worker, and then gets a part that lasts only as long as it needs.
func (h *workerPool) bind(table *poolTable) *workerTable {
	if h.table != nil && h.table.poolTable == table {
		return h.table
	}
	nodes := table.routes.Pool.Nodes
	t := &workerTable{poolTable: table, home: h, primaries: make([]destination, len(nodes))}
	for i, node := range nodes {
		s := table.servers[node.Addr]
		t.primaries[i] = destination{server: s, counters: h.countersOf(s)}
	}
	t.route = chooseRoute(t)
	return t
}

// countersOf returns the counters of a server's node, or ones that nobody reads.
func (h *workerPool) countersOf(s *server) *nodeCounters {
	if counters := h.countersByAddr[s.addr]; counters != nil {
		return counters
	}
	return new(nodeCounters)
}

// waitLimit returns how long a request may wait for a table or a lease.
func (h *workerPool) waitLimit() time.Duration { return h.table.routes.Pool.WaitLimit() }

func (h *workerPool) sweep() {
	w := h.worker
	if w == w.proxy.workers[0] {
		// These links' probes find a failure, and feed Status, before any client asks.
		mode := defaultMode(h.table.routes.Pool)
		for i := range h.table.primaries {
			if primary := &h.table.primaries[i]; !primary.server.down() {
				primary.linkFor(h, mode)
			}
		}
	}
	h.sample.wane(w.now)
	h.activity.departed.prune(w.now)
	h.activity.biggest.expire(w.now)
}

func (t *workerTable) leave() {
	t.users--
	if t.users == 0 {
		t.release()
	}
}

// destinationAt returns a server that the table or the pool's newest one lists, or nil.
func (t *workerTable) destinationAt(addr string) *destination {
	if to := t.others[addr]; to != nil {
		return to
	}
	s := t.servers[addr]
	if s == nil {
		if s = t.pool.current.Load().servers[addr]; s == nil {
			return nil
		}
	}
	if t.others == nil {
		t.others = make(map[string]*destination)
	}
	t.others[addr] = &destination{server: s, counters: t.home.countersOf(s)}
	return t.others[addr]
}
