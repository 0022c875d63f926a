package testbed

import (
	"fmt"
	"slices"
	"strings"

	"ringproxy/ring"
)

const slotsEach = ring.SlotCount/3 + 1

// ClusterServer is a Redis in cluster mode.
type ClusterServer struct {
	*Server
	ID string

	busPort string
}

// StartClusterServer starts a Redis in cluster mode that has no slots and knows
// no other.
func StartClusterServer(t T, args ...string) *ClusterServer {
	t.Helper()
	s := &ClusterServer{busPort: Port(FreeAddr(t))}
	s.Server = StartRedis(t, append([]string{"--cluster-enabled", "yes", "--cluster-port", s.busPort}, args...)...)
	s.ID = strings.Fields(s.Do("CLUSTER", "MYID"))[1]
	return s
}

// StartRedisCluster gives the first three servers a third of the slots each,
// and leaves any others empty. A later server has a higher epoch.
func StartRedisCluster(t T, size int, args ...string) (servers []*ClusterServer) {
	t.Helper()
	for i := range size {
		s := StartClusterServer(t, args...)
		s.MustDo("CLUSTER", "SET-CONFIG-EPOCH", fmt.Sprint(i+1))
		if i < 3 {
			s.MustDo("CLUSTER", "ADDSLOTSRANGE", fmt.Sprint(i*slotsEach), fmt.Sprint(min((i+1)*slotsEach, ring.SlotCount)-1))
		}
		for _, other := range servers {
			s.MustDo("CLUSTER", "MEET", "127.0.0.1", Port(other.Addr), other.busPort)
		}
		servers = append(servers, s)
	}
	for _, s := range servers {
		Eventually(t, "the Redis Cluster to form", func() bool {
			nodes := s.Do("CLUSTER", "NODES")
			return strings.Contains(s.Do("CLUSTER", "INFO"), "cluster_state:ok") &&
				!slices.ContainsFunc(servers, func(other *ClusterServer) bool { return !strings.Contains(nodes, other.ID) })
		})
	}
	return servers
}

// FirstOwner returns the index of the server that StartRedisCluster gives a key to.
func FirstOwner(key string) int { return ring.Slot([]byte(key)) / slotsEach }

// MustDo runs a command that must not be refused.
func (s *ClusterServer) MustDo(args ...string) {
	s.t.Helper()
	if reply := s.Do(args...); reply[0] == '-' {
		s.t.Fatalf("%q: %s", args, reply)
	}
}
