package observe

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// A Redis Cluster's nodes are not in the topology, which names one seed.
func TestRedisClusterIsShownByItsPrimaries(t *testing.T) {
	servers := testbed.StartRedisCluster(t, 3)
	p := testbed.StartProxy(t, testbed.Topology(testbed.PoolAt(testbed.FreeAddr(t), pool, router.RedisCluster, []string{servers[0].Addr}, patient)))
	owner := servers[testbed.FirstOwner(hottest)].Server
	ofOwner := fmt.Sprintf(" node=%q", owner.Addr)

	client := p.Dial(pool)
	client.Do("SET", hottest, "v")
	client.Do("MGET", hottest, "{"+hottest+"}:absent")
	awaitMetrics(t, map[string]float64{
		"node_up": 3, "node_info": 3, "lease_held": 1, "requests_total": 2, "node_errors_total": 0,
		"node_requests_total" + ofOwner: 2, "node_hits_total" + ofOwner: 1, "node_misses_total" + ofOwner: 1,
	}, p)

	slowly(t, p, owner, "GET", "{"+hottest+"}:whole")
	slowly(t, p, owner, "MGET", "{"+hottest+"}:part", "foo") // whose slot is on another primary

	browse(t, []string{p.Addr(pool)}, 20)
	b := startBrowser(t)
	b.hurry(4)
	b.do(chromedp.Navigate("http://" + p.Admin + "/"))
	b.await("#health", "Healthy")
	b.await("#nodes", servers[0].Addr, servers[1].Addr, servers[2].Addr, "33.3%")
	b.await("#pool-facts", "the Redis Cluster places the keys")
	b.awaitValue("primaries", `document.querySelector("#ring > text:last-child").textContent`)
	b.await("#hot li", hottest, owner.Addr)
	if b.eval(`document.querySelector("#whatif").checkVisibility()`) != "false" {
		t.Error("the page offers to change a Redis Cluster's nodes")
	}
	b.look("redis-cluster", wide, "light")
	b.look("redis-cluster-narrow", narrow, "light")
	p.AwaitOutput("top", servers[2].Addr, hottest)

	owner.Kill()
	awaitMetrics(t, map[string]float64{"node_up": 2, "node_up" + ofOwner: 0}, p)
	b.await("#problems", "primary "+owner.Addr+" is down")
	b.await("#nodes tr", owner.Addr, "Down")
}
