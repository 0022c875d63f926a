// Package scale_test runs many proxies, and a few for a long time.
package scale_test

import (
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/history"
	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

// patient keeps a busy machine from causing client errors.
const patient = "timeout: 20s"

// startCluster leaves out the race detector, which multiplies memory and CPU time.
func startCluster(t *testing.T, proxies int, pools ...string) *testbed.Cluster {
	c := testbed.NewCluster(t, testbed.Topology(pools...), make([]testbed.Host, proxies)...)
	c.StartWithoutRace()
	return c
}

// moveUnderTraffic makes a change that no client of any proxy may notice.
func moveUnderTraffic(t *testing.T, c *testbed.Cluster, protocol router.Protocol, rest time.Duration, args ...string) (api.Move, history.Report) {
	t.Helper()
	const perSecond = 300
	pool := string(protocol)
	traffic := testbed.StartTraffic(t, history.Config{
		Protocol: protocol, Addrs: c.Addrs(pool), Clients: 1, Timeout: testbed.Patience,
		Pace: time.Duration(len(c.Proxies)) * time.Second / perSecond,
	})
	plan := testbed.Decode[api.Plan](t, c.MustCtl(append(args, "--pool", pool, "--yes", "--json")...))
	testbed.Must(t, traffic.Await(int(rest.Seconds()*perSecond)))
	m, report := plan.Moves[0], traffic.Stop()
	if m.KeysMoved == 0 || !m.Lossless() || report.Errors > 0 || !report.Linearizable() {
		t.Fatalf("%s %v: %+v\n%v", pool, args, m, report)
	}
	return m, report
}

func TestTwentyProxiesFinishAMove(t *testing.T) {
	const proxies = 20
	servers := testbed.StartServers(t, testbed.Redis, 4)
	began := time.Now()
	c := startCluster(t, proxies, testbed.Pool(t, "redis", servers[:3], patient))
	testbed.Eventually(t, "every proxy to join", func() bool { return len(c.Status().Proxies) == proxies })
	t.Logf("the cluster formed in %.1f s", time.Since(began).Seconds())

	m, report := moveUnderTraffic(t, c, testbed.Redis, time.Second, "add-node", "d", servers[3].Addr, "--rate=50")
	t.Logf("the move took %.1f s with %d restarts, and held requests for %.0f ms; %v", m.Seconds, m.Restarts, m.LongestPauseMS, report)

	status := c.Status()
	if status.Voters() != 5 {
		t.Errorf("%d proxies vote", status.Voters())
	}
	for _, p := range c.Proxies {
		if own := p.Status(); own.Node("redis", "d").Addr != servers[3].Addr {
			t.Errorf("%s does not have the new node: %+v", p.Name, own)
		}
	}

	leader := c.Leader()
	follower := c.Others(leader)[proxies-2]
	since, led, followed := time.Now(), leader.CPU(), follower.CPU()
	time.Sleep(time.Second) // to measure, not to wait for anything
	share := func(used time.Duration) float64 { return 100 * float64(used) / float64(time.Since(since)) }
	t.Logf("at rest the leader uses %.1f%% of a core, %d MiB and %d descriptors, and a follower %.1f%%, %d MiB and %d",
		share(leader.CPU()-led), leader.Memory()>>20, leader.Descriptors(), share(follower.CPU()-followed), follower.Memory()>>20, follower.Descriptors())
}
