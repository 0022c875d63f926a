package proxy

import (
	"time"

	"ringproxy/proxy/internal/route"
	"ringproxy/proxy/internal/route/nearcache"
	"ringproxy/proxy/internal/route/rediscluster"
	"ringproxy/proxy/internal/route/replicas"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

// chooseRoute returns the wrappers that a table needs, or nil if its calls go direct.
// They are added from the innermost outwards.
func chooseRoute(t *workerTable) route.Route {
	h, config := t.home, t.routes.Pool
	innermost := route.Route(directRoute{t})
	r := innermost
	if t.pool.cluster != nil {
		r = rediscluster.Wrap(r, h, t.pool.cluster)
	}
	if config.ReadFromReplicas {
		r = replicas.Wrap(r, config.Nodes, t.replicaUsable)
	}
	if t.near != nil {
		r = nearcache.Wrap(r, h, t.near, t.pool.protocol.Repeatable)
	}
	for _, rule := range config.Rules {
		if rule.FillGuard > 0 {
			r = h.guard.Wrap(r, t.routes)
			break
		}
	}
	if r == innermost {
		return nil
	}
	return r
}

// resendsWrites reports whether a wrapper may send a write that a server has turned
// away to another, so that its frame must be kept.
func (t *poolTable) resendsWrites() bool { return t.pool.cluster != nil }

func (t *workerTable) replicaUsable(addr string) bool {
	s := t.servers[addr]
	return s.trusted.covers(t.home.worker.now) && !s.down()
}

// TrustReplica lets the replica at addr serve reads until the given time.
func (p *Proxy) TrustReplica(name, addr string, until time.Time) {
	if pool := p.pool(name); pool != nil {
		if s := pool.current.Load().servers[addr]; s != nil {
			s.trusted.set(until)
		}
	}
}

// EmptyNearCache makes the pool's next reads go to its nodes.
func (p *Proxy) EmptyNearCache(name string) {
	if pool := p.pool(name); pool != nil {
		pool.current.Load().near.Empty()
	}
}

// Now is for route.Host.
func (h *workerPool) Now() time.Duration { return h.worker.now }

// Routes is for route.Host.
func (h *workerPool) Routes() *router.Routes { return h.table.routes }

// Counts is for route.Host.
func (h *workerPool) Counts() *stats.PoolCounts { return &h.counts }

// After is for route.Host.
func (h *workerPool) After(d time.Duration, f func()) (stop func()) {
	timer := time.AfterFunc(d, func() { h.worker.loop.Post(f) })
	return func() { timer.Stop() }
}

// Ask is for route.Host.
func (h *workerPool) Ask(c *route.Call) {
	if t := h.table; t.route != nil {
		t.route.Send(c)
	} else {
		directRoute{t}.Send(c)
	}
}
