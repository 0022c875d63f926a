package testbed

import (
	"errors"
	"fmt"
	"math/rand/v2"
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
	addr, bus := clusterAddrs(t)
	s := &ClusterServer{Host{}.NewServer(t, Redis, addr, append([]string{"--cluster-enabled", "yes"}, args...)...), "", Port(bus)}
	s.Start()
	s.ID = strings.Fields(s.Do("CLUSTER", "MYID"))[1]
	return s
}

// clusterAddrs returns two free addresses as far apart as a server's port and that of
// its cluster bus, which Redis 6 cannot change.
func clusterAddrs(t T) (addr, bus string) {
	t.Helper()
	const distance = 10000
	Retry(t, "a free pair of ports", func() error {
		port := firstPort + rand.IntN(portCount-distance)
		addr, bus = fmt.Sprint("127.0.0.1:", port), fmt.Sprint("127.0.0.1:", port+distance)
		return errors.Join(reserve(t, addr), reserve(t, bus))
	})
	return addr, bus
}

// StartRedisCluster gives the first three servers a third of the slots each,
// and leaves any others empty. A later server has a higher epoch.
func StartRedisCluster(t T, size int, args ...string) (servers []*ClusterServer) {
	t.Helper()
	for i := range size {
		s := StartClusterServer(t, args...)
		s.MustDo("CLUSTER", "SET-CONFIG-EPOCH", fmt.Sprint(i+1))
		if i < 3 {
			s.AddSlots(i*slotsEach, min((i+1)*slotsEach, ring.SlotCount))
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

// AddSlots gives the server the slots from first up to, and without, end.
func (s *ClusterServer) AddSlots(first, end int) {
	s.t.Helper()
	command := []string{"CLUSTER", "ADDSLOTS"}
	for slot := first; slot < end; slot++ {
		command = append(command, fmt.Sprint(slot))
	}
	s.MustDo(command...)
}

// MustDo runs a command that must not be refused.
func (s *ClusterServer) MustDo(args ...string) {
	s.t.Helper()
	if reply := s.Do(args...); reply[0] == '-' {
		s.t.Fatalf("%q: %s", args, reply)
	}
}
