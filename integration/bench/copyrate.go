package main

import (
	"fmt"
	"strings"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

const (
	targetCopyRate = 100_000
	// targetCopyShare is of the rate of releaseCommit, which checked no room and counted no loss.
	targetCopyShare = 0.9
)

// copyKinds are the changes that a round of measureCopy makes.
var copyKinds = [...]string{"adding a fourth node", "removing it", "replacing one"}

// copyRig is one proxy with a filled pool of three nodes and a spare server.
type copyRig struct {
	proxy   *testbed.Proxy
	servers []*testbed.Server
	rates   [len(copyKinds)][]float64
}

// startCopyRig runs this code, unless it is given a release.
func startCopyRig(t testbed.T, protocol router.Protocol, release testbed.Release) *copyRig {
	r := &copyRig{servers: startMoveServers(t, protocol, 4)}
	r.proxy = testbed.Host{}.NewProxy(t, testbed.Topology(testbed.Pool(t, movePool, r.servers[:3], "timeout: 10s")), "--data-dir", t.TempDir())
	if release != "" {
		release.Install(r.proxy)
	}
	r.proxy.Start()
	fillKeys(t, protocol, r.proxy.Addr(movePool), moveKeys)
	return r
}

// measure divides the keys moved by the time from request to switch, which
// includes listing the keys that stay.
func (r *copyRig) measure(t testbed.T, kind int) {
	spare := r.servers[3].Addr
	change := []api.Goal{addSpare(spare), removeSpare, {Op: api.ReplaceNode, Node: "a", Addr: spare}}[kind]
	m, switched := makeMove(t, r.proxy, change)
	r.rates[kind] = append(r.rates[kind], float64(m.KeysMoved)/switched.Seconds())
	if change.Op == api.ReplaceNode {
		r.servers[0], r.servers[3] = r.servers[3], r.servers[0]
	}
}

// measureCopy has this code and the release take turns at each change.
func measureCopy(t testbed.T, protocol router.Protocol, rounds int) string {
	now, then := startCopyRig(t, protocol, ""), startCopyRig(t, protocol, testbed.BuildRelease(t, releaseCommit))
	for range rounds {
		for kind := range copyKinds {
			now.measure(t, kind)
			then.measure(t, kind)
		}
	}
	lines := []string{fmt.Sprint(moveKeys, " keys, idle")}
	for kind, name := range copyKinds {
		var shares []float64 // of neighbouring moves, since the machine's speed drifts
		for round, rate := range now.rates[kind] {
			shares = append(shares, rate/then.rates[kind][round])
		}
		rate, old, share := median(now.rates[kind]), median(then.rates[kind]), median(shares)
		lines = append(lines, fmt.Sprintf("%-21s %6.0f keys/s, at least %d: %s; %.2f of the release's %.0f, at least %g: %s",
			name, rate, targetCopyRate, verdict(rate >= targetCopyRate), share, old, targetCopyShare, verdict(share >= targetCopyShare)))
	}
	return strings.Join(lines, "\n  ")
}
