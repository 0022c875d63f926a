// Package reshape tests changes of topology as an operator makes them: with
// proxyctl, against the built proxies and real servers, while clients work.
package reshape

import (
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/history"
	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

const (
	pool = "cache"
	// restingKeys are written once, so that only a copy can keep them.
	restingKeys   = 2000
	restingPrefix = "resting:"
	// patient keeps a busy test machine from causing client errors.
	patient = "timeout: 20s"
	// longPause does the same for moves.
	longPause = "--max-pause=5s"
)

// rig is three proxies in front of nodes a, b and c, with a spare server.
type rig struct {
	*testbed.Cluster
	t        *testing.T
	protocol router.Protocol
	servers  []*testbed.Server
	spare    *testbed.Server
	hooks    testbed.MoveHooks
}

func forEachProtocol(t *testing.T, test func(*testing.T, *rig)) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) { test(t, startRig(t, protocol)) })
}

func startRig(t *testing.T, protocol router.Protocol) *rig {
	servers := testbed.StartServers(t, protocol, 4)
	r := &rig{t: t, protocol: protocol, servers: servers[:3], spare: servers[3], hooks: testbed.NewMoveHooks(t)}
	host := r.hooks.Attach(testbed.Host{})
	r.Cluster = testbed.NewCluster(t, testbed.Topology(testbed.Pool(t, pool, r.servers, patient)), host, host, host)
	r.Start()
	r.fill()
	return r
}

var restingNames = testbed.KeyNames(restingPrefix, restingKeys)

// fill writes the resting keys. Each one's value is its name.
func (r *rig) fill() {
	r.Proxies[0].Dial(pool).Speaking(r.protocol).SetAll(restingNames, func(key string) string { return key })
}

// misses returns the resting keys that a proxy does not find.
func (r *rig) misses(p *testbed.Proxy) (missing []string) {
	r.t.Helper()
	c := p.Dial(pool).Speaking(r.protocol)
	var requests strings.Builder
	for _, key := range restingNames {
		requests.WriteString(c.GetRequest(key))
	}
	c.Send(requests.String())
	for _, key := range restingNames {
		if value, found := c.ReadValue(); !found {
			missing = append(missing, key)
		} else if value != key {
			r.t.Fatalf("%s has the value %q", key, value)
		}
	}
	return missing
}

// traffic starts checked traffic through every proxy.
func (r *rig) traffic() *history.Traffic {
	return testbed.StartTraffic(r.t, history.Config{Protocol: r.protocol, Addrs: r.Addrs(pool), Timeout: testbed.Patience})
}

// begin starts a change, and returns a function that waits for its end.
func (r *rig) begin(args ...string) func() testbed.Result {
	done := make(chan testbed.Result, 1)
	go func() { done <- r.Ctl(append(args, "--json", "--yes", longPause)...) }()
	return func() testbed.Result { return <-done }
}

// change makes a change that moves keys.
func (r *rig) change(args ...string) api.Move {
	r.t.Helper()
	return r.moveOf(r.begin(args...)())
}

func (r *rig) moveOf(result testbed.Result) api.Move {
	r.t.Helper()
	p := testbed.Decode[api.Plan](r.t, result.Must(r.t))
	if len(p.Moves) != 1 {
		r.t.Fatalf("want one move: %v", result)
	}
	return p.Moves[0]
}

// beginPaused starts a change, and returns when it has stopped before a step.
func (r *rig) beginPaused(step string, args ...string) (resume func(), wait func() testbed.Result) {
	r.hooks.PauseAt(step)
	wait = r.begin(args...)
	r.hooks.AwaitPause(step, r.Proxies)
	return func() { r.hooks.Resume(step) }, wait
}

// changeUnder makes a change during which traffic is sure to write keys that
// have already been copied.
func (r *rig) changeUnder(traffic *history.Traffic, args ...string) api.Move {
	r.t.Helper()
	resume, wait := r.beginPaused("catch-up", args...)
	testbed.Must(r.t, traffic.Await(400))
	resume()
	move := r.moveOf(wait())
	testbed.Must(r.t, traffic.Await(400))
	return move
}
