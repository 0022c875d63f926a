package proxy

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"ringproxy/proxy/internal/redis/cluster"
	"ringproxy/proxy/internal/wire"
	"ringproxy/ring"
	"ringproxy/router"
)

const (
	// A Redis Cluster is asked for its layout this often, and at the quicker
	// pace while a node redirects requests or cannot be reached.
	usualDiscovery, quickDiscovery = time.Second, 100 * time.Millisecond
	// askAnother is how long a node may take before the next is asked as well.
	askAnother = 250 * time.Millisecond
)

const errUndiscovered wire.Unavailable = "no seed has told this proxy the Redis Cluster's slots"

var errClusterDown = errors.New("its nodes report cluster_state:fail")

// discovery keeps the routes of a redis-cluster pool in line with the cluster.
// The topology has only seeds: each proxy puts the primaries that it finds in
// their place, and needs no agreement with others, since a node turns away a
// request that is not its own.
type discovery struct {
	pool *pool
	// stale asks for the quicker pace.
	stale   atomic.Bool
	problem atomic.Pointer[error] // of the last attempt
	ctx     context.Context
	stop    context.CancelFunc
	start   sync.Once

	// Proxy.mu guards these.
	configured *router.Routes
	found      *router.Placement // nil until a seed has answered
}

func newDiscovery(p *pool) *discovery {
	d := &discovery{pool: p}
	d.ctx, d.stop = context.WithCancel(context.Background())
	return d
}

// Lists is for rediscluster.Members.
func (d *discovery) Lists(addr string) bool { return d.pool.current.Load().servers[addr] != nil }

// Doubt is for rediscluster.Members.
func (d *discovery) Doubt() { d.stale.Store(true) }

// resolve returns the routes to serve in place of the topology's. Until the
// slots are known, those hold every key. It needs Proxy.mu.
func (d *discovery) resolve(configured *router.Routes) *router.Routes {
	if d.found != nil && !slices.Equal(addrsOf(configured.Pool.Nodes), addrsOf(d.configured.Pool.Nodes)) {
		members := addrsOf(d.found.Nodes)
		if !slices.ContainsFunc(configured.Pool.Nodes, func(seed router.Node) bool { return slices.Contains(members, seed.Addr) }) {
			d.found = nil // the new seeds may be another cluster's
		}
	}
	d.configured = configured
	d.start.Do(func() { go d.run() })

	pool := configured.Pool.Clone()
	if d.found != nil {
		pool.Placement = *d.found
	} else {
		pool.Placement = router.Placement{Distribution: ring.Slots, Nodes: pool.Nodes}
		for i := range pool.Nodes {
			pool.Nodes[i].Held = true
		}
	}
	table, err := router.Compile(router.Topology{Pools: []router.Pool{pool}}, router.Options{})
	if err != nil {
		panic(err) // the seeds and the layout have each been compiled before
	}
	return table.Pools[0]
}

// addrsOf returns the nodes' primaries and replicas.
func addrsOf(nodes []router.Node) (addrs []string) {
	for _, n := range nodes {
		addrs = append(append(addrs, n.Addr), n.Replicas...)
	}
	return addrs
}

func (d *discovery) run() {
	var asked time.Time
	for {
		if d.stale.Swap(false) || time.Since(asked) >= usualDiscovery || d.troubled() {
			asked = time.Now()
			d.refresh()
		}
		select {
		case <-time.After(quickDiscovery):
		case <-d.ctx.Done():
			return
		}
	}
}

// troubled reports whether some requests cannot be served under the present routes.
func (d *discovery) troubled() bool {
	s := d.pool.current.Load()
	return !s.routes.Stable() || slices.ContainsFunc(s.routes.Pool.Nodes, func(n router.Node) bool {
		return s.servers[n.Addr].failure.Load() != nil
	})
}

func (d *discovery) refresh() {
	p := d.pool.proxy
	p.mu.Lock()
	configured := d.configured
	p.mu.Unlock()
	layout, err := d.survey(configured.Pool)

	p.mu.Lock()
	defer p.mu.Unlock()
	if d.ctx.Err() != nil || d.configured != configured {
		return
	}
	if before := d.problem.Swap(&err); err != nil && (before == nil || *before == nil) {
		p.log.Warn("cannot confirm the Redis Cluster's slots", "pool", d.pool.name, "error", err)
	}
	// A node that finds the cluster down may only be cut off from it.
	if layout == nil || err != nil && d.found != nil || reflect.DeepEqual(d.found, layout) {
		return
	}
	if d.found == nil || !reflect.DeepEqual(d.found.Nodes, layout.Nodes) {
		p.log.Info("found the Redis Cluster's nodes", "pool", d.pool.name, "primaries", len(layout.Nodes), "servers", addrsOf(layout.Nodes))
	}
	d.found = layout
	table := d.pool.advance(configured)
	for _, w := range p.workers {
		w.loop.Post(func() {
			w.pools[d.pool].advance(table)
			w.sweep()
		})
	}
}

// survey returns the layout from the first node that finds the cluster
// serving. Failing that it returns an error, with any layout that it was given.
func (d *discovery) survey(config *router.Pool) (found *router.Placement, err error) {
	type answer struct {
		cluster.Layout
		err error
	}
	ctx, cancel := context.WithCancel(d.ctx)
	defer cancel()
	addrs := d.informants(config)
	answers := make(chan answer, len(addrs))
	for asked, answered := 0, 0; answered < len(addrs); {
		if asked < len(addrs) {
			go func(addr string) {
				layout, err := d.ask(ctx, config, addr)
				if err != nil {
					err = fmt.Errorf("%s: %w", addr, err)
				}
				answers <- answer{layout, err}
			}(addrs[asked])
			asked++
		}
		select {
		case <-time.After(askAnother):
		case a := <-answers:
			switch answered++; {
			case a.err == nil && a.Serving:
				return &a.Placement, nil
			case a.err == nil:
				found, err = &a.Placement, errClusterDown
			case err == nil:
				err = a.err
			}
		}
	}
	return found, err
}

// informants returns whom to ask, in order: the primaries that are up, at
// random to spread the cost, then the other servers, then the seeds.
func (d *discovery) informants(config *router.Pool) (addrs []string) {
	s := d.pool.current.Load()
	nodes := s.routes.Pool.Nodes
	for _, i := range rand.Perm(len(nodes)) {
		if s.servers[nodes[i].Addr].failure.Load() == nil {
			addrs = append(addrs, nodes[i].Addr)
		}
	}
	for _, addr := range slices.Concat(addrsOf(nodes), addrsOf(config.Nodes)) {
		if !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

func (d *discovery) ask(ctx context.Context, config *router.Pool, addr string) (cluster.Layout, error) {
	s := newServer(d.pool, config, addr)
	defer s.retire()
	c, err := s.dial(ctx, defaultMode(config))
	if err != nil {
		return cluster.Layout{}, err
	}
	defer func() { _ = c.Close() }()
	_ = c.SetDeadline(time.Now().Add(config.WaitLimit()))
	return cluster.Discover(c, addr)
}

// Discovered returns the primaries and slots that the proxy routes a
// redis-cluster pool by, or nil if it has found none. The error says why it
// could not confirm them when it last asked.
func (p *Proxy) Discovered(name string) (found *router.Placement, err error) {
	pool := p.pool(name)
	if pool == nil || pool.cluster == nil {
		return nil, nil
	}
	if routes := pool.current.Load().routes; routes.Stable() {
		found = new(routes.Pool.Placement.Clone())
	}
	if problem := pool.cluster.problem.Load(); problem != nil {
		err = *problem
	}
	return found, err
}
