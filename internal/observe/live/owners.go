package live

import (
	"sync"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/tools/remap"
	"ringproxy/proxy/stats"
	"ringproxy/ring"
	"ringproxy/router"
)

// Shares are measured with keys, since a weak hash does not fill the ring evenly.
const (
	leastKeys   = 200_000
	keysPerNode = 1000
)

// Owners adds to a view what follows from the placement. It remembers each
// pool's shares until that changes. The zero value is ready for concurrent use.
type Owners struct {
	mu    sync.Mutex
	pools map[string]measured
}

type measured struct {
	routes *router.Routes
	shares map[string]float64
}

// Describe gives each node its share, and each hot key its node.
func (o *Owners) Describe(pools []api.PoolTraffic, table *router.Table) {
	o.mu.Lock()
	defer o.mu.Unlock()
	known := o.pools
	o.pools = make(map[string]measured, len(pools))
	for _, pool := range pools {
		routes := table.Pool(pool.Name)
		if routes == nil || routes.Pool.Protocol == router.RedisCluster {
			continue
		}
		m := known[pool.Name]
		if m.routes == nil || !m.routes.SamePlaces(routes.Pool) {
			m.shares = shares(routes)
		}
		o.pools[pool.Name] = measured{routes, m.shares}
		for i, n := range pool.Nodes {
			pool.Nodes[i].Share = m.shares[n.Name]
		}
		for i, hot := range pool.HotKeys {
			if key, whole := stats.ParseShownKey(hot.Key); whole && routes.Pool.Distribution != ring.Random {
				pool.HotKeys[i].Node = routes.Pool.Nodes[routes.Owner(key)].Name
			}
		}
	}
}

func shares(routes *router.Routes) map[string]float64 {
	nodes := routes.Pool.Nodes
	keys, held := max(leastKeys, keysPerNode*len(nodes)), make([]int, len(nodes))
	for key := range remap.Generated(keys) {
		held[routes.Home(key)]++
	}
	byName := make(map[string]float64, len(nodes))
	for i, n := range nodes {
		byName[n.Name] = float64(held[i]) / float64(keys)
	}
	return byName
}
