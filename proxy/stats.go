package proxy

import (
	"ringproxy/proxy/stats"

	"cmp"
	"slices"
)

// Stats sums what the workers have counted, each for itself. Pools are in order
// of name, and nodes in the order of their pool.
func (p *Proxy) Stats() stats.Proxy {
	figures := stats.Proxy{RefusedClients: p.admission.refused.Load()}
	for _, pool := range *p.pools.Load() {
		figures.Pools = append(figures.Pools, p.poolStats(pool))
	}
	slices.SortFunc(figures.Pools, func(a, b stats.Pool) int { return cmp.Compare(a.Name, b.Name) })
	for _, w := range p.workers {
		w.call(func() { figures.BufferedBytes += w.buffered })
	}
	return figures
}

func (p *Proxy) poolStats(pool *pool) stats.Pool {
	current := pool.current.Load()
	nodes := current.routes.Pool.Nodes
	figures := stats.Pool{Name: pool.name, NearCacheBytes: current.near.Bytes(), Nodes: make([]stats.Node, len(nodes))}
	figures.Leased = current.lease.covers(clock())
	figures.CrossNode, figures.Crossings = pool.crossings.total.Load(), pool.crossings.busiest(clock())
	byName := make(map[string]*stats.Node, len(nodes))
	for i, node := range nodes {
		figures.Nodes[i] = stats.Node{Name: node.Name, NodeStatus: current.servers[node.Addr].status()}
		byName[node.Name] = &figures.Nodes[i]
	}
	rates, activity := make(map[uint64]estimate), newActivitySum()
	for _, w := range p.workers {
		w.call(func() {
			if s := w.pools[pool]; s != nil {
				s.report(&figures, byName)
				s.sample.addRates(rates, w.now)
				activity.add(s)
			}
		})
	}
	figures.HotKeys, figures.Slow = hottest(rates), pool.slow.latest()
	activity.report(&figures)
	return figures
}

func (s *workerPool) report(figures *stats.Pool, nodes map[string]*stats.Node) {
	figures.Clients += s.clients
	figures.Add(&s.counts)
	for name, counters := range s.countersByName {
		if node := nodes[name]; node != nil {
			node.Add(&counters.NodeCounts)
		}
	}
	for _, l := range s.worker.links {
		node := nodes[l.counters.name]
		if l.home != s || node == nil {
			continue
		}
		if l.state == linkOpen {
			node.Links++
		}
		node.UnsentBytes += l.out.Len()
		for e := range l.exchanges.all {
			for c := range e.calls {
				node.InFlight++
				node.InFlightBytes += int(c.size)
				if e.end > l.written {
					node.Unsent++
				}
			}
		}
	}
}

// nodeCounters is one worker's counts of one node.
type nodeCounters struct {
	name string
	stats.NodeCounts
}

// Figures is for wire.Pool.
func (p *pool) Figures() stats.Pool { return p.proxy.poolStats(p) }
