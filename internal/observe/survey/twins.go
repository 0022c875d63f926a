package survey

import (
	"context"
	"slices"

	"ringproxy/internal/erase"
	"ringproxy/router"
)

// Twins returns the pairs of a pool's nodes that are one server under two addresses.
func (s *Survey) Twins(ctx context.Context, pool *router.Pool) [][2]erase.Member {
	if pool.Protocol == router.Memcached {
		s.identifyLookalikes(ctx, pool)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var members []erase.Member
	for _, n := range pool.Nodes {
		if server := s.servers[serverID{pool.Name, n.Addr}]; server != nil {
			members = append(members, erase.Member{Pool: pool, Node: n.Name, Addr: n.Addr, Identity: server.identity})
		}
	}
	return erase.Twins(members)
}

// identifyLookalikes tells apart the memcacheds that have the same pid, as those
// in containers do. That takes a write, so it is done once for each process.
func (s *Survey) identifyLookalikes(ctx context.Context, pool *router.Pool) {
	s.mu.Lock()
	byPID := map[string][]*server{}
	for _, n := range pool.Nodes {
		if server := s.servers[serverID{pool.Name, n.Addr}]; server != nil && server.process.process != "" {
			byPID[server.process.process] = append(byPID[server.process.process], server)
		}
	}
	var asked []*server
	var members []erase.Member
	for _, alike := range byPID {
		if len(alike) > 1 && slices.ContainsFunc(alike, func(server *server) bool { return !server.identified }) {
			for _, server := range alike {
				server.identified = true
				asked, members = append(asked, server), append(members, erase.Member{Pool: pool, Addr: server.target.Addr})
			}
		}
	}
	s.mu.Unlock()
	if len(asked) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), refreshWait)
	defer cancel()
	erase.Identify(ctx, members)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, server := range asked {
		server.identity = members[i].Identity
	}
}

// noteProcess keeps what Twins needs of a visit. It needs Survey.mu.
func (server *server) noteProcess(now census) {
	if server.failed {
		now = census{}
	}
	if server.target.Pool.Protocol != router.Memcached {
		server.identity = now.process
	} else if now.restartedSince(server.process) {
		server.identity, server.identified = "", false
	}
	server.process = now
}
