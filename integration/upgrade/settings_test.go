package upgrade

import (
	"os"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

func TestNewSettingsNeverReachALeaderOfTheRelease(t *testing.T) {
	forEachRelease(t, func(t *testing.T, r release) {
		c := testbed.NewCluster(t, testbed.Topology(testbed.Pool(t, "cache", testbed.StartServers(t, testbed.Redis, 2), patient)),
			testbed.Host{}, testbed.Host{}, testbed.Host{})
		s := &site{Cluster: c, t: t, release: r, old: map[*testbed.Proxy]bool{}}
		for _, p := range c.Proxies {
			r.Install(p)
			s.old[p] = true
		}
		c.Start()
		upgraded := c.Others(c.Leader())[0]
		s.restartAs(upgraded, false)
		s.lead(true)

		file, err := os.ReadFile(upgraded.Config)
		testbed.Must(t, err)
		with := func(name, from, to string) string {
			return upgraded.WriteFile(name, strings.Replace(string(file), from, to, 1))
		}
		version := upgraded.Status().Version
		for _, args := range [][]string{
			{"set-weight", "b", "0", "--yes"},
			{"set-weight", "b", "0", "--dry-run"},
			{"apply", with("drained.yaml", "name: b,", "name: b, weight: 0,"), "--yes"},
			{"apply", with("databases.yaml", patient, "databases: [0]"), "--yes"},
		} {
			if result := upgraded.Ctl(args...); result.Code != 1 || !strings.Contains(result.Stderr, "yet: not every proxy") {
				t.Errorf("through an upgraded proxy: %v", result)
			}
			if result := c.Leader().Ctl(args...); result.Code != 1 || !strings.Contains(result.Stderr, "unknown") {
				t.Errorf("through the leader: %v", result)
			}
		}
		// The leader would neither try these nor ask, so the upgraded proxy does.
		for want, args := range map[string][]string{
			"pass --yes":         {"apply", with("closed.yaml", patient, "password: outer")},
			"has no database 99": {"apply", with("missing.yaml", patient, "database: 99"), "--yes"},
		} {
			if result := upgraded.Ctl(args...); result.Code != 1 || !strings.Contains(result.Stderr, want) {
				t.Errorf("want %q: %v", want, result)
			}
		}
		if now := upgraded.Status().Version; now != version {
			t.Errorf("the topology went from version %d to %d", version, now)
		}
		testbed.ExpectText(t, upgraded.MustCtl("apply", with("closed.yaml", patient, "password: outer"), "--yes"), "password none ->")
	})
}
