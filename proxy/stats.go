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
		figures.Pools = append(figures.Pools, pool.figuresWithRankings())
	}
	slices.SortFunc(figures.Pools, func(a, b stats.Pool) int { return cmp.Compare(a.Name, b.Name) })
	for _, w := range p.workers {
		w.call(func() { figures.BufferedBytes += w.buffered })
	}
	return figures
}

// Figures is for wire.Pool.
func (p *pool) Figures() stats.Pool {
	current := p.current.Load()
	nodes := current.routes.Pool.Nodes
	figures := stats.Pool{Name: p.name, NearCacheBytes: current.near.Bytes(), Nodes: make([]stats.Node, len(nodes))}
	figures.Leased = current.lease.covers(clock())
	figures.CrossNode, figures.Rates = p.crossings.total.Load(), current.rates()
	byName := make(map[string]*stats.Node, len(nodes))
	for i, node := range nodes {
		figures.Nodes[i] = stats.Node{Name: node.Name, NodeStatus: current.servers[node.Addr].status()}
		byName[node.Name] = &figures.Nodes[i]
	}
	activity := newActivitySum()
	p.onEachWorker(func(h *workerPool) {
		h.report(&figures, byName)
		activity.add(&h.activity)
	})
	activity.report(&figures)
	return figures
}

// figuresWithRankings adds to Figures the lists that take longer to make.
func (p *pool) figuresWithRankings() stats.Pool {
	rates, clients, values := make(map[uint64]estimate), clientSums{}, []bigValue(nil)
	p.onEachWorker(func(h *workerPool) {
		h.sample.addRates(rates, h.worker.now)
		clients.add(h)
		values = append(values, h.activity.biggest.values...)
	})
	figures := p.Figures()
	figures.HotKeys, figures.ByClient, figures.Biggest = hottest(rates), clients.busiest(), biggestOf(values)
	figures.Slow, figures.Crossings = p.slow.latest(), p.crossings.busiest(clock())
	return figures
}

// onEachWorker runs f on each worker that serves the pool, one after another.
func (p *pool) onEachWorker(f func(*workerPool)) {
	for _, w := range p.proxy.workers {
		w.call(func() {
			if h := w.pools[p]; h != nil {
				f(h)
			}
		})
	}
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
