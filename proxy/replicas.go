package proxy

import (
	"time"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// TrustReplica lets the replica at addr serve reads until the given time.
func (p *Proxy) TrustReplica(name, addr string, until time.Time) {
	if pool := p.pool(name); pool != nil {
		if s := pool.current.Load().servers[addr]; s != nil {
			s.trusted.set(until)
		}
	}
}

// replicaLink returns a link to one of a node's replicas that may serve reads,
// or nil. A client keeps to one, so that its reads do not go back in time.
func (v *workerTable) replicaLink(node int, mode wire.ConnMode, client uint64) *link {
	w, replicas := v.home.worker, v.routes.Pool.Nodes[node].Replicas
	for i := range uint64(len(replicas)) {
		s := v.servers[replicas[(client+i)%uint64(len(replicas))]]
		if s.trusted.covers(w.now) && s.failure.Load() == nil {
			return w.link(v.home, s, mode)
		}
	}
	return nil
}

// errDeclined stands for a replica's error reply. The primary may well have an
// answer, so no client sees it.
const errDeclined unavailable = "the replica did not answer the read"

// replicaLost reports whether reads should stop waiting for a replica: it is
// silent, and no longer passes its probes. The pool's timeout may be long, or none.
func (l *link) replicaLost() bool {
	first, now := l.exchanges.first(), l.worker.now
	return l.toReplica && now > max(first.sent, l.heard)+router.DefaultTimeout &&
		!l.server.trusted.covers(now) && l.home.env.Routes.Pool.PrimaryAt(l.server.addr) == nil
}
