// Package moves_test shows that keys move safely, with three proxy processes
// and real servers under checked traffic. By default it runs a sample of the
// failures; `make test-moves` runs them all.
package moves_test

import (
	"cmp"
	"encoding/json"
	"flag"
	"slices"
	"strings"
	"testing"
	"time"

	"ringproxy/ha/move"
	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/history"
	"ringproxy/integration/testbed/netns"
	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

var all = flag.Bool("all", false, "run every failure at every step, and the big key at full size")

const pool = "cache"

// The tests mostly wait, for elections and leases.
func TestMain(m *testing.M) { testbed.RunParallel(m, 4) }

// rig is three proxies whose moves a test can pause.
type rig struct {
	*testbed.Cluster
	t        *testing.T
	protocol router.Protocol
	hooks    testbed.MoveHooks
	operator testbed.Host // runs proxyctl
	bulky    bool         // it copies too much for the race detector

	// nodes are a, b and so on, and spare is in no pool.
	nodes []*testbed.Server
	spare *testbed.Server

	// These are set if each proxy has a network namespace.
	network *netns.Network
	hosts   []*netns.Host
}

// patient keeps a busy machine from causing errors, where a test allows none.
const patient = "timeout: 20s"

// startRig starts a pool of n nodes on loopback.
func startRig(t *testing.T, protocol router.Protocol, n int, settings ...string) *rig {
	r := &rig{t: t, protocol: protocol}
	r.start(r.startServers(n, settings), make([]testbed.Host, 3))
	return r
}

// startNetworkedRig is startRig with proxies that can be cut off.
func startNetworkedRig(t *testing.T, protocol router.Protocol, n int, settings ...string) *rig {
	r := &rig{t: t, protocol: protocol, network: netns.New(t)}
	r.hosts, r.operator = r.network.AddHosts(3), r.network.AddHost().Host
	r.start(r.startServers(n, settings), netns.Plain(r.hosts))
	return r
}

// startRedisRig starts the proxies of a pool whose servers the test has made.
func startRedisRig(t *testing.T, poolText string) *rig {
	r := &rig{t: t, protocol: testbed.Redis}
	r.start(poolText, make([]testbed.Host, 3))
	return r
}

func (r *rig) startServers(n int, settings []string) (poolText string) {
	testbed.NeedCopies(r.t, r.protocol)
	servers := r.operator.StartServers(r.t, r.protocol, n+1)
	r.nodes, r.spare = servers[:n], servers[n]
	return testbed.Pool(r.t, pool, r.nodes, settings...)
}

func (r *rig) start(poolText string, hosts []testbed.Host) {
	r.hooks = testbed.NewMoveHooks(r.t)
	for i := range hosts {
		hosts[i] = r.hooks.Attach(hosts[i])
	}
	r.Cluster = testbed.NewCluster(r.t, testbed.Topology(poolText), hosts...)
	if r.bulky {
		r.StartWithoutRace()
	} else {
		r.Start()
	}
}

// cutOff parts a proxy from its peers. It still reaches servers and clients.
func (r *rig) cutOff(p *testbed.Proxy) {
	i := slices.Index(r.Proxies, p)
	r.network.Cut(r.hosts[i:i+1], slices.Concat(r.hosts[:i], r.hosts[i+1:]))
}

// pauseAt makes moves wait at a step until resume.
func (r *rig) pauseAt(step move.Step) { r.hooks.PauseAt(string(step)) }

func (r *rig) resume(step move.Step) { r.hooks.Resume(string(step)) }

// awaitPause returns the proxy whose move is waiting at a step.
func (r *rig) awaitPause(step move.Step) *testbed.Proxy {
	r.t.Helper()
	return r.hooks.AwaitPause(string(step), r.Proxies)
}

// change is a proxyctl command that is under way.
type change struct {
	t      *testing.T
	done   chan struct{}
	result testbed.Result
}

// begin starts proxyctl with the addresses of all proxies.
func (r *rig) begin(args ...string) *change {
	var admins []string
	for _, p := range r.Proxies {
		admins = append(admins, p.Admin)
	}
	args = slices.Concat([]string{"--addr", strings.Join(admins, ","), "--secret-file", r.SecretFile, "--json"}, args, []string{"--yes"})
	c := &change{t: r.t, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.result = r.operator.Ctl(r.t, args...)
	}()
	r.t.Cleanup(func() {
		for _, p := range r.Proxies {
			p.Kill() // which ends proxyctl, if the test has left it waiting
		}
		<-c.done
	})
	return c
}

// move makes a change that must succeed, with a pause that a busy machine can keep.
func (r *rig) move(args ...string) api.Move {
	r.t.Helper()
	return r.begin(append(args, "--max-pause=5s")...).switched()
}

// beginUntil starts a change, and returns once its leader waits at a step.
func (r *rig) beginUntil(step move.Step, args ...string) (*change, *testbed.Proxy) {
	r.t.Helper()
	r.pauseAt(step)
	c := r.begin(args...)
	return c, r.awaitPause(step)
}

// ended waits for the move's end, whatever that is.
func (c *change) ended() api.Move {
	c.t.Helper()
	<-c.done
	var plan api.Plan
	if err := json.Unmarshal([]byte(c.result.Stdout), &plan); err != nil || len(plan.Moves) != 1 {
		c.t.Fatalf("no move was reported: %v", c.result)
	}
	return plan.Moves[0]
}

// switched waits for a move that must succeed and lose nothing.
func (c *change) switched() api.Move {
	c.t.Helper()
	m := c.ended()
	if m.Outcome != string(router.MoveSwitched) || !m.Lossless() || c.result.Code != 0 {
		c.t.Fatalf("%v", c.result)
	}
	return m
}

func (r *rig) addSpare() []string { return []string{"add-node", "spare", r.spare.Addr} }

// startTraffic sends reads, writes, deletes and increments through all proxies.
func (r *rig) startTraffic(config history.Config) *history.Traffic {
	r.t.Helper()
	config.Protocol, config.Addrs, config.Dial = r.protocol, r.Addrs(pool), r.operator.DialContext
	config.Keys, config.Pace = cmp.Or(config.Keys, 128), 5*time.Millisecond
	return testbed.StartTraffic(r.t, config)
}

// checkHistory stops the traffic, which one cache must be able to have served.
func (r *rig) checkHistory(traffic *history.Traffic) history.Report {
	r.t.Helper()
	report := traffic.Stop()
	if r.t.Log(report); !report.Linearizable() || report.StaleReads > 0 {
		r.t.Error("the history is not linearizable")
	}
	return report
}
