package upgrade

import (
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func TestStoredTimeoutLastsUntilAnUpgradedClusterAppliesItsFile(t *testing.T) {
	forEachRelease(t, func(t *testing.T, r release) {
		c := testbed.NewCluster(t, testbed.Topology(testbed.Pool(t, "cache", testbed.StartServers(t, testbed.Redis, 2))),
			testbed.Host{}, testbed.Host{}, testbed.Host{})
		s := &site{Cluster: c, t: t, release: r, old: map[*testbed.Proxy]bool{}}
		for _, p := range c.Proxies {
			r.Install(p)
			s.old[p] = true
		}
		c.Start()
		first := c.Others(c.Leader())[0]
		s.restartAs(first, false)
		expectOldTimeout := func(when string, want bool) {
			t.Helper()
			if file := first.MustCtl("export"); strings.Contains(file, "timeout: 1s") != (want && r.format < router.FormatStamps) {
				t.Errorf("%s, the topology is:\n%s", when, file)
			}
		}
		for _, p := range c.Proxies {
			p.MustCtl("apply", first.Config, "--yes")
		}
		expectOldTimeout("in a cluster of both releases", true)

		for _, p := range c.Others(first) {
			s.restartAs(p, false)
		}
		testbed.Eventually(t, "the new format", func() bool { return !strings.Contains(first.MustCtl("status"), "Upgrade:") })
		expectOldTimeout("after the upgrade", true)
		first.MustCtl("apply", first.Config, "--yes")
		expectOldTimeout("after the file is applied", false)
		if r.format < router.FormatStamps {
			expectSplitUntilAtomicIsStated(t, first)
		}
	})
}

func expectSplitUntilAtomicIsStated(t *testing.T, p *testbed.Proxy) {
	p.AwaitOutput("status", "proxyctl strays", "cross_node_multi: atomic", "No problems.")
	exported := p.MustCtl("export")
	testbed.ExpectText(t, p.MustCtl("apply", p.WriteFile("exported.yaml", exported)), "nothing to do")
	atomic := p.WriteFile("atomic.yaml", strings.Replace(exported, "split-inherited", "atomic", 1))
	testbed.ExpectText(t, p.MustCtl("apply", atomic, "--yes"), "cross_node_multi split-inherited -> atomic")
	testbed.Eventually(t, "the advice to go", func() bool { return !strings.Contains(p.MustCtl("status"), "Advice:") })
}
