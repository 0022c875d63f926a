package proxy

import (
	"ringproxy/proxy/stats"

	"maps"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// workerPool is one worker's part of a pool.
type workerPool struct {
	worker *worker
	pool   *pool
	env    wire.Env
	codec  wire.Codec
	table  *workerTable
	// polled has when a waiting reader last asked after each claim. sweep drops
	// those whose readers have left.
	polled map[string]instant

	clients        int
	counts         stats.PoolCounts
	countersByName map[string]*nodeCounters // by node name
	countersByAddr map[string]*nodeCounters // the same, by address
	sample         sample
	slow           []stats.Slow
}

// workerTable is one worker's part of a poolTable. It keeps the poolTable from counting
// as drained until the requests sent under it are over.
type workerTable struct {
	*poolTable
	home      *workerPool
	mode      wire.ConnMode // the default
	primaries []primary     // by node
	users     int           // requests in flight, and the home until it advances
}

// primary saves looking up a node's server, and the link last used, by name.
type primary struct {
	server   *server
	link     *link
	counters *nodeCounters
}

func newWorkerPool(w *worker, poolTable *poolTable) *workerPool {
	s := &workerPool{worker: w, pool: poolTable.pool, polled: make(map[string]instant)}
	s.advance(poolTable)
	s.codec = s.pool.protocol.NewCodec(&s.env)
	return s
}

func (s *workerPool) advance(poolTable *poolTable) {
	config := poolTable.routes.Pool
	v := &workerTable{poolTable: poolTable, home: s, mode: defaultMode(config), primaries: make([]primary, len(config.Nodes)), users: 1}
	before := s.countersByName
	s.countersByName, s.countersByAddr = make(map[string]*nodeCounters, len(config.Nodes)), make(map[string]*nodeCounters, len(config.Nodes))
	for i, node := range config.Nodes {
		t := before[node.Name]
		if t == nil {
			t = &nodeCounters{name: node.Name}
		}
		v.primaries[i] = primary{server: poolTable.servers[node.Addr], counters: t}
		s.countersByName[node.Name], s.countersByAddr[node.Addr] = t, t
		for _, addr := range node.Replicas {
			s.countersByAddr[addr] = t
		}
	}
	for _, l := range s.worker.links {
		if l.home == s {
			l.counters = s.countersOf(l.server)
		}
	}
	if s.table != nil {
		s.table.leave()
	}
	s.table = v
	s.env = wire.Env{Routes: poolTable.routes, Limits: s.worker.limits, Shared: &s.pool.shared}
}

// countersOf returns the counts of a server's node, or ones that nobody reads.
func (s *workerPool) countersOf(server *server) *nodeCounters {
	if t := s.countersByAddr[server.addr]; t != nil {
		return t
	}
	return new(nodeCounters)
}

func (s *workerPool) sweep() {
	w := s.worker
	if w == w.proxy.workers[0] {
		// These links' probes find a failure, and feed Status, before any client asks.
		for node, p := range s.table.primaries {
			if !p.server.down() {
				_, _ = s.table.link(node, s.table.mode)
			}
		}
	}
	s.sample.wane(w.now)
	maps.DeleteFunc(s.polled, func(_ string, asked instant) bool { return w.now-asked > idleSweep })
}

func (v *workerTable) leave() {
	if v.users--; v.users == 0 {
		v.release()
	}
}

// link returns the link to a node's primary, unless that is down.
func (v *workerTable) link(node int, mode wire.ConnMode) (*link, error) {
	p := &v.primaries[node]
	if err := p.server.refusal(); err != nil {
		return nil, err
	}
	if l := p.link; l == nil || l.closed || l.mode != mode {
		p.link = v.home.worker.link(v.home, p.server, mode)
	}
	return p.link, nil
}

// obstacle returns why an access to keys must wait, or nil if it need not.
func (s *poolTable) obstacle(now instant, keys [][]byte, write bool) error {
	if !s.lease.covers(now) {
		return errNoLease
	}
	if !s.routes.Stable() {
		for _, key := range keys {
			if s.routes.Held(key, write) {
				return errHeld
			}
		}
	}
	return nil
}

func checkReserved(keys [][]byte) error {
	for _, key := range keys {
		if router.Reserved(key) {
			return wire.ErrReserved
		}
	}
	return nil
}

// unavailable is a reason, other than its server, why a key cannot be reached.
type unavailable string

func (u unavailable) Error() string { return "unavailable: " + string(u) }
func (u unavailable) Unwrap() error { return wire.ErrUnavailable }

const (
	errNoLease      unavailable = "this proxy cannot confirm that its topology is current"
	errHeld         unavailable = "the key is held for a change of topology that has not finished"
	errOutdated     unavailable = "the topology changed while the request was in flight"
	errUnreplicated unavailable = "the replicas did not confirm the write"
)
