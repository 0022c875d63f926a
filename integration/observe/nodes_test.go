package observe

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"ringproxy/integration/testbed"
)

func TestDashboardShowsMemoryAndDrainedNodes(t *testing.T) {
	servers := []*testbed.Server{testbed.StartRedis(t, "--maxmemory", "64mb"), testbed.StartRedis(t), testbed.StartRedis(t)}
	p := testbed.StartProxy(t, testbed.Topology(strings.Replace(testbed.Pool(t, pool, servers), "name: c,", "name: c, weight: 0,", 1)))
	servers[2].Kill()
	b := startBrowser(t)
	b.do(chromedp.Navigate("http://" + p.Admin + "/"))
	b.await("#nodes tr:nth-child(1)", "% of 64 MiB", "0 evicted")
	b.await("#nodes tr:nth-child(2)", "iB, no limit")
	b.await("#nodes tr:nth-child(3)", "Drained, down", "memory unknown")
	b.await("#health", "Healthy")
	if got := b.eval(`document.querySelector("#ring").textContent`); strings.Contains(got, "c:") || !strings.Contains(got, "2nodes") {
		t.Errorf("the ring counts the drained node: %s", got)
	}
	b.look("drained", wide, "light")
}
