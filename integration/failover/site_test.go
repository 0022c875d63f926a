package failover_test

import (
	"slices"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/history"
	"ringproxy/integration/testbed/netns"
)

// site is three proxies and some nodes, with each process on a host of its own.
type site struct {
	*netns.Network
	*testbed.Cluster
	t                       *testing.T
	proxyHosts, serverHosts []*netns.Host
	groups                  []testbed.Group
}

func newSite(t *testing.T, servers int) *site {
	s := &site{Network: netns.New(t), t: t}
	s.proxyHosts, s.serverHosts = s.AddHosts(3), s.AddHosts(servers)
	return s
}

func (s *site) serve(pool string) {
	s.Cluster = testbed.NewCluster(s.t, testbed.Topology(pool), netns.Plain(s.proxyHosts)...)
	s.Start()
	s.AwaitWhole()
}

// startSite starts Redis nodes of a primary and some replicas each.
func startSite(t *testing.T, nodes, replicas int, settings ...string) *site {
	s := newSite(t, nodes*(1+replicas))
	for hosts := range slices.Chunk(netns.Plain(s.serverHosts), 1+replicas) {
		s.groups = append(s.groups, testbed.StartGroup(t, hosts...))
	}
	s.serve(testbed.GroupPool(t, pool, s.groups, settings...))
	return s
}

// startTraffic takes 0 for the usual number of keys.
func (s *site) startTraffic(keys int) *history.Traffic {
	return startTraffic(s.t, history.Config{Addrs: s.Addrs(pool), Dial: netns.Beside(s.proxyHosts), Keys: keys})
}
