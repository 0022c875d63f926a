package admin

import (
	"cmp"
	"fmt"

	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

// describeRedisCluster describes a redis-cluster pool by the nodes that this
// proxy has found, or by its seeds until then.
func (s *Server) describeRedisCluster(p router.Pool) (pool api.Pool, ps problems) {
	found, err := s.Proxy.Discovered(p.Name)
	if found != nil {
		p.Placement = *found
	}
	pool = s.describePool(&p, nil, nil)
	pool.Slots = p.Slots
	switch {
	case found == nil:
		ps.add(fmt.Sprintf("pool %s: no seed has told this proxy the Redis Cluster's slots: %v", p.Name, cmp.Or[any](err, "still asking")),
			`list running members of the cluster as its nodes; for servers that are not in cluster mode, use "protocol: redis"`)
		return pool, ps
	case err != nil:
		ps.add(fmt.Sprintf("pool %s: cannot confirm the Redis Cluster's slots: %v", p.Name, err),
			"see what is wrong with: redis-cli --cluster check %s", p.Nodes[0].Addr)
	}
	for _, n := range pool.Nodes {
		if !n.Up {
			ps.add(fmt.Sprintf("pool %s: primary %s is down: %s", p.Name, n.Addr, cmp.Or(n.Error, "not connected yet")),
				"bring it back, or wait for the Redis Cluster to promote its replica, if it has one")
		}
	}
	return pool, ps
}
