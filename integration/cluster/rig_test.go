// Package cluster tests the life of a cluster of real proxy processes: how it
// is founded, joined, left and recovered, and what it does with its secret and
// its data directories.
package cluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

const (
	pool = "cache"
	keys = 200
	// longPause keeps a busy test machine from failing a move.
	longPause = "--max-pause=5s"
)

// The tests mostly wait for elections and leases, so more can run than there are cores.
func TestMain(m *testing.M) { testbed.RunParallel(m, 4) }

// rig is proxies in front of nodes a and b, with a spare server.
type rig struct {
	*testbed.Cluster
	t       *testing.T
	servers []*testbed.Server
	spare   *testbed.Server
	listen  string
}

// newRig prepares proxies that have the same --join list and --expect.
func newRig(t *testing.T, proxies int) *rig {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 3)
	r := &rig{t: t, servers: servers[:2], spare: servers[2], listen: testbed.FreeAddr(t)}
	r.Cluster = testbed.NewCluster(t, r.file(20), make([]testbed.Host, proxies)...)
	return r
}

func startRig(t *testing.T, proxies int) *rig {
	r := newRig(t, proxies)
	r.Start()
	r.fill(r.Proxies[0])
	return r
}

func (r *rig) file(timeoutSeconds int) string {
	return testbed.Topology(testbed.PoolAt(r.listen, pool, testbed.Redis, testbed.Addrs(r.servers), fmt.Sprintf("timeout: %ds", timeoutSeconds)))
}

// setTimeout commits a change that moves no key.
func (r *rig) setTimeout(through *testbed.Proxy, seconds int) {
	r.t.Helper()
	through.MustCtl("apply", through.WriteFile("next.yaml", r.file(seconds)))
}

// awaitTimeout waits until proxies serve that change.
func (r *rig) awaitTimeout(seconds int, proxies ...*testbed.Proxy) {
	r.t.Helper()
	for _, p := range proxies {
		testbed.Eventually(r.t, p.Name+" to have the change", func() bool {
			return strings.Contains(p.Ctl("export").Stdout, fmt.Sprintf("timeout: %ds", seconds))
		})
	}
}

func (r *rig) addSpare(through *testbed.Proxy) {
	r.t.Helper()
	through.MustCtl("add-node", "c", r.spare.Addr, longPause)
}

// keyNumber is the value that fill gives a key.
func keyNumber(key string) string { return strings.TrimPrefix(key, "key:") }

func (r *rig) fill(p *testbed.Proxy) {
	p.Dial(pool).Speaking(testbed.Redis).SetAll(testbed.KeyNames("key:", keys), keyNumber)
}

// expectHits reads all that fill wrote through each proxy.
func (r *rig) expectHits(proxies ...*testbed.Proxy) {
	r.t.Helper()
	for _, p := range proxies {
		p.Dial(pool).Speaking(testbed.Redis).ExpectAll(testbed.KeyNames("key:", keys), keyNumber)
	}
}

// awaitMembers waits until a proxy has a leader and counts these members.
func awaitMembers(t *testing.T, p *testbed.Proxy, members, voters int) {
	t.Helper()
	testbed.Retry(t, fmt.Sprintf("%d members with %d votes", members, voters), func() error {
		status, err := p.TryStatus()
		if err == nil && (status.Leader == "" || len(status.Proxies) != members || status.Voters() != voters) {
			return fmt.Errorf("status is %+v", status)
		}
		return err
	})
}

// setFlag changes the value of a flag from a proxy's next start on.
func setFlag(p *testbed.Proxy, flag, value string) { p.Args[slices.Index(p.Args, flag)+1] = value }

func dropFlags(p *testbed.Proxy, flags ...string) {
	for _, flag := range flags {
		i := slices.Index(p.Args, flag)
		p.Args = slices.Delete(p.Args, i, i+2)
	}
}

func expectFailure(t *testing.T, result testbed.Result, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if result.Code != 1 || !strings.Contains(result.Stderr, want) {
			t.Errorf("want exit code 1 and %q: %v", want, result)
		}
	}
}

// expectRefusal runs a proxy that must not start.
func expectRefusal(t *testing.T, p *testbed.Proxy, wants ...string) {
	t.Helper()
	code, log := p.RunToExit()
	expectFailure(t, testbed.Result{Args: p.Args, Code: code, Stderr: log}, wants...)
}
