// Package failover_test breaks real servers behind the built binaries, and
// checks what clients see. How long they wait is measured by the benchmarks.
package failover_test

import (
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/history"
)

const (
	pool = "cache"
	ok   = "+OK\r\n"
	sync = "replication: sync"
)

// TestMain runs more tests at once than there may be cores, as they mostly wait.
func TestMain(m *testing.M) { testbed.RunParallel(m, 4) }

// startGroups starts nodes of a primary and some replicas each.
func startGroups(t *testing.T, nodes, replicas int) (groups []testbed.Group) {
	for range nodes {
		groups = append(groups, testbed.StartGroup(t, make([]testbed.Host, 1+replicas)...))
	}
	return groups
}

// patient keeps a loaded machine from being taken for a failure.
const patient = "timeout: 5s"

func startAlone(t *testing.T, groups []testbed.Group, settings ...string) *testbed.Proxy {
	p := testbed.StartProxy(t, testbed.Topology(testbed.GroupPool(t, pool, groups, append(settings, patient)...)))
	p.AwaitWhole()
	return p
}

// startFilledPair serves a primary and a replica with the given persistence, and fills the keys k.
func startFilledPair(t *testing.T, onPrimary, onReplica []string) (p *testbed.Proxy, primary, replica *testbed.Server, client *testbed.Conn) {
	primary, replica = testbed.StartRedis(t, onPrimary...), testbed.StartRedis(t, onReplica...)
	p = startAlone(t, []testbed.Group{{primary, replica}})
	client = p.Dial(pool)
	fill(client, "k")
	return p, primary, replica, client
}

func startCluster(t *testing.T, groups []testbed.Group, settings ...string) *testbed.Cluster {
	c := testbed.StartCluster(t, testbed.Topology(testbed.GroupPool(t, pool, groups, append(settings, patient)...)))
	c.AwaitWhole()
	return c
}

func awaitPrimary(t *testing.T, p *testbed.Proxy, node string, server *testbed.Server) {
	t.Helper()
	testbed.Eventually(t, server.Addr+" to be the primary", func() bool {
		n := p.Status().Node(pool, node)
		return n.Addr == server.Addr && n.Up
	})
}

// persist repeats a command until it gets the reply.
func persist(t *testing.T, c *testbed.Conn, want string, args ...string) {
	t.Helper()
	testbed.Eventually(t, strings.Join(args, " ")+" to give "+want, func() bool { return c.Do(args...) == want })
}

func startTraffic(t *testing.T, config history.Config) *history.Traffic {
	config.Protocol, config.Pace = testbed.Redis, 5*time.Millisecond
	traffic := testbed.StartTraffic(t, config)
	testbed.Must(t, traffic.Await(300))
	return traffic
}

// expectNoLoss allows what sync replication allows: errors, and a read of a
// write that was then never acknowledged.
func expectNoLoss(t *testing.T, traffic *history.Traffic) {
	t.Helper()
	testbed.Must(t, traffic.Await(500))
	if report := traffic.Stop(); report.LostWrites > 0 {
		t.Error(report)
	}
}
