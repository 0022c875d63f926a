package admin

import (
	"slices"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/observe/advice"
	"ringproxy/router"
)

// advise returns the advice on every pool, given what this proxy and those of the others have counted.
func (s *Server) advise(t *router.Topology, others []trouble) []api.Advice {
	all := []api.Advice{}
	for i := range t.Pools {
		pool := &t.Pools[i]
		crossings := s.Proxy.Crossings(pool.Name)
		for _, other := range others {
			if other.ID != s.Cluster.ID() {
				crossings = append(crossings, other.Crossings[pool.Name]...)
			}
		}
		all = append(all, slices.Concat(advice.Atomic(t, pool), advice.Gather(t, pool, crossings, advice.Busy))...)
	}
	return all
}
