package upgrade

import (
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

func TestTopAndTailNameTheProxiesOfAnEarlierRelease(t *testing.T) {
	forEachRelease(t, func(t *testing.T, r release) {
		c := testbed.NewCluster(t, testbed.Topology(testbed.Pool(t, "cache", testbed.StartServers(t, testbed.Redis, 1), patient)), testbed.Host{})
		old := c.Proxies[0]
		r.Install(old)
		c.Start()
		upgraded := c.Join(testbed.Host{})
		upgraded.Dial("cache").Do("NOSUCHCOMMAND")
		upgraded.AwaitOutput("top", "traffic of 2 of 2 proxies", "big values omit p1\n", "unknown_command")
		testbed.Retry(t, "the tail's warning", func() error {
			return testbed.CheckText(upgraded.Ctl("tail", "--for", "1ms").String(), "exit code 0", "following 1 of 2", "p1 is not covered", "older release")
		})
		if result := old.Ctl("tail", "--for", "1ms"); result.Code != 1 || !strings.Contains(result.Stderr, "earlier release") {
			t.Error(result)
		}
	})
}
