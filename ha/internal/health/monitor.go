// Package health is one proxy's own view of the servers that a failure can be
// handled for: nodes with replicas, and every node of a pool that rehashes. It
// probes them over connections of its own, so nothing that a client sends or
// is told can make a server count as down, and it tells a dead or unreachable
// server from a busy one. It changes nothing but which replicas serve reads:
//
//	monitor := health.NewMonitor(proxy.TrustReplica)
//	go monitor.Run(ctx, cluster.Watch)
//	state := monitor.State("sessions", "10.0.0.1:6379")
package health

import (
	"context"
	"slices"
	"sync"
	"time"

	"ringproxy/router"
)

const (
	interval = 250 * time.Millisecond
	// recheck replaces interval while a server's fate is open.
	recheck = 100 * time.Millisecond
	// A probe waits for quickWait, or longer for a server that has been busy.
	quickWait = 500 * time.Millisecond
	longWait  = 2 * time.Second
	// trustFor is how long one good probe lets a replica serve reads.
	trustFor = time.Second
)

// Monitor probes servers. It is safe for concurrent use.
type Monitor struct {
	trust   func(pool, addr string, until time.Time)
	changed chan struct{}

	mu      sync.Mutex
	servers map[serverID]*server
}

type serverID struct{ pool, addr string }

// place is where a server is listed.
type place struct {
	pool *router.Pool
	node *router.Node
}

type server struct {
	place
	state State
	stop  context.CancelFunc
}

// Verdicts has, by pool and address, the servers that are not Up.
type Verdicts map[string]map[string]Verdict

// NewMonitor returns a monitor that tells trust which replicas may serve reads.
func NewMonitor(trust func(pool, addr string, until time.Time)) *Monitor {
	return &Monitor{trust: trust, changed: make(chan struct{}, 1)}
}

// Watched returns the nodes of a pool whose servers are probed. They include
// those that a move is about to add.
func Watched(pool *router.Pool) (nodes []*router.Node) {
	if pool.Protocol == router.RedisCluster {
		return nil
	}
	for i, n := range pool.Nodes {
		if len(n.Replicas) > 0 || pool.Rehash || n.Ejected || n.Held {
			nodes = append(nodes, &pool.Nodes[i])
		}
	}
	if pool.Move != nil {
		for i, n := range pool.Move.To.Nodes {
			inUse := func(old router.Node) bool {
				return slices.ContainsFunc(Servers(&old), func(addr string) bool { return slices.Contains(Servers(&n), addr) })
			}
			if len(n.Replicas) > 0 && !slices.ContainsFunc(pool.Nodes, inUse) {
				nodes = append(nodes, &pool.Move.To.Nodes[i])
			}
		}
	}
	return nodes
}

// Servers returns a node's addresses, the primary's last.
func Servers(node *router.Node) []string { return append(slices.Clone(node.Replicas), node.Addr) }

// Run probes the servers of the tables that watch returns, until ctx ends.
func (m *Monitor) Run(ctx context.Context, watch func() (*router.Table, <-chan struct{})) {
	var probers sync.WaitGroup
	defer probers.Wait()
	for {
		table, replaced := watch()
		if table != nil {
			m.follow(ctx, table, &probers)
		}
		select {
		case <-ctx.Done():
			return
		case <-replaced:
		}
	}
}

func (m *Monitor) follow(ctx context.Context, table *router.Table, probers *sync.WaitGroup) {
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.servers
	m.servers = map[serverID]*server{}
	for _, routes := range table.Pools {
		for _, node := range Watched(routes.Pool) {
			for _, addr := range Servers(node) {
				id := serverID{routes.Pool.Name, addr}
				if m.servers[id] != nil {
					continue
				}
				s := old[id]
				if delete(old, id); s == nil {
					probing, stop := context.WithCancel(ctx)
					s = &server{stop: stop}
					probers.Go(func() { m.keepProbing(probing, s, addr) })
				}
				s.pool, s.node, m.servers[id] = routes.Pool, node, s
			}
		}
	}
	for _, s := range old {
		s.stop()
	}
	m.signal()
}

func (m *Monitor) keepProbing(ctx context.Context, s *server, addr string) {
	p := prober{addr: addr}
	defer p.hangUp()
	for wait := quickWait; ; {
		outcome := p.probe(ctx, m.placeOf(s), wait)
		if ctx.Err() != nil {
			return
		}
		state := m.record(s, addr, outcome)
		// An overloaded server is given the time to prove that it is alive.
		if wait = quickWait; busy(outcome.err) && state.Verdict > Failing {
			wait = longWait
		}
		// Probes keep to one beat, so that an idle proxy wakes once for all.
		next := outcome.began.Truncate(interval).Add(interval)
		if state.Verdict == Failing {
			next = outcome.began.Add(recheck)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(time.Until(next), interval)):
		}
	}
}

func (m *Monitor) placeOf(s *server) place {
	m.mu.Lock()
	defer m.mu.Unlock()
	return s.place
}

func (m *Monitor) record(s *server, addr string, p probe) State {
	m.mu.Lock()
	defer m.mu.Unlock()
	var primary Info
	if of := m.servers[serverID{s.pool.Name, s.node.Addr}]; of != nil {
		primary = of.state.Info
	}
	next := s.state.after(p, s.pool, primary)
	if s.state.differs(next) {
		m.signal()
	}
	if s.state = next; s.pool.ReadFromReplicas && addr != s.node.Addr {
		until := p.began
		if next.Copies(s.node.Addr) && slices.Contains(s.node.InSync, addr) {
			until = until.Add(trustFor)
		}
		m.trust(s.pool.Name, addr, until)
	}
	return next
}

func (m *Monitor) signal() {
	select {
	case m.changed <- struct{}{}:
	default:
	}
}

// Changed has a value, for one receiver, when there is news of a server or a
// new table.
func (m *Monitor) Changed() <-chan struct{} { return m.changed }

// Watches reports whether the monitor has caught up with a table that lists these servers.
func (m *Monitor) Watches(pool string, addrs []string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return !slices.ContainsFunc(addrs, func(addr string) bool { return m.servers[serverID{pool, addr}] == nil })
}

// State returns what is known of a server.
func (m *Monitor) State(pool, addr string) State {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.servers[serverID{pool, addr}]; s != nil {
		return s.state
	}
	return State{}
}

// Refresh probes a server now, unless it was not answering anyway.
func (m *Monitor) Refresh(ctx context.Context, pool, addr string) {
	if m.State(pool, addr).Answers {
		m.Probe(ctx, pool, addr)
	}
}

// Probe probes a server now, over a new connection.
func (m *Monitor) Probe(ctx context.Context, pool, addr string) {
	m.mu.Lock()
	s := m.servers[serverID{pool, addr}]
	m.mu.Unlock()
	if s != nil {
		p := prober{addr: addr}
		defer p.hangUp()
		if outcome := p.probe(ctx, m.placeOf(s), quickWait); ctx.Err() == nil {
			m.record(s, addr, outcome)
		}
	}
}

// Verdicts returns this proxy's complaints.
func (m *Monitor) Verdicts() Verdicts {
	m.mu.Lock()
	defer m.mu.Unlock()
	verdicts := Verdicts{}
	for id, s := range m.servers {
		if s.state.Verdict != Up {
			if verdicts[id.pool] == nil {
				verdicts[id.pool] = map[string]Verdict{}
			}
			verdicts[id.pool][id.addr] = s.state.Verdict
		}
	}
	return verdicts
}
