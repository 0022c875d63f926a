package observe

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/dustin/go-humanize"

	"ringproxy/integration/testbed"
)

func TestStatusNamesWhatOnlyAnotherProxyKnows(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 1)
	servers[0].Do("ACL", "SETUSER", "app", "on", ">right", "~*", "&*", "+@all")
	topology := testbed.Topology(
		testbed.Pool(t, pool, servers, "backend_user: app", "backend_password: ${CACHE_PASSWORD}"),
		testbed.Pool(t, "pages", testbed.StartServers(t, testbed.Memcached, 1)),
	) + "limits: {clients: 2}\n"
	right, wrong := testbed.Host{Env: []string{"CACHE_PASSWORD=right"}}, testbed.Host{Env: []string{"CACHE_PASSWORD=wrong"}}
	c := testbed.NewCluster(t, topology, right, right, wrong)
	c.Start()
	asked := c.Proxies[0]
	asked.AwaitOutput("status", "node a ("+servers[0].Addr+") cannot be reached from proxy p3", "Remedy:  check the network and the backend password")

	for range 3 {
		c.Proxies[1].Dial("pages")
	}
	asked.AwaitOutput("status", "proxy p2, within the last minute: refusing clients", "Remedy:  raise limits.clients")
	if text := asked.MustCtl("status"); strings.Count(text, "Problem: ") != strings.Count(text, "Remedy:  ") {
		t.Errorf("a problem lacks its remedy:\n%s", text)
	}
}

// expectProblems wants one problem of a kind for each text, at the first asking.
func expectProblems(t *testing.T, p *testbed.Proxy, kind string, texts ...string) {
	t.Helper()
	problems := p.Status().ProblemsOf(kind)
	if err := testbed.CheckText(fmt.Sprint(problems), texts...); err != nil || len(problems) != len(texts) {
		t.Errorf("%s lists %d problems of kind %s, want %q:\n%v", p.Name, len(problems), kind, texts, problems)
	}
}

func TestStatusNamesRefusedWritesAndLostKeys(t *testing.T) {
	t.Parallel()
	diskless, durable, pages := testbed.StartRedis(t), testbed.StartRedis(t, testbed.AOF...), testbed.StartMemcached(t)
	c := testbed.StartCluster(t, testbed.Topology(
		testbed.Pool(t, pool, []*testbed.Server{diskless, durable}, patient),
		testbed.Pool(t, "pages", []*testbed.Server{pages}, patient),
	))
	asked := c.Proxies[0]
	stock(t, asked.Addr(pool))
	for _, p := range c.Proxies {
		p.AwaitOutput("status", "No problems.")
	}

	durable.Restart()
	asked.AwaitOutput("status", "No problems.")
	diskless.Restart()
	pages.Restart()
	restarts := []string{"node a (" + diskless.Addr + ") restarted empty, and lost its keys", "node a (" + pages.Addr + ") restarted empty"}
	for _, p := range c.Proxies {
		p.AwaitProblem("keys-lost", restarts[0])
		p.AwaitProblem("keys-lost", restarts[1])
	}
	expectProblems(t, asked, "keys-lost", restarts...)
	asked.Restart() // it learns of them from the others
	asked.AwaitProblem("keys-lost", restarts[0])

	c.Proxies[1].Kill()
	c.Proxies[2].Kill()
	asked.AwaitOutput("status", "there is no leader")
	durable.Do("CONFIG", "SET", "maxmemory", "1")
	asked.AwaitOutput("status", "node b ("+durable.Addr+") refuses writes: it is at maxmemory", "Remedy:  raise its maxmemory")
	expectProblems(t, asked, "refuses-writes", "(OOM)")
	durable.Do("CONFIG", "SET", "maxmemory", "0")
	testbed.Eventually(t, "the problem to go", func() bool { return len(asked.Status().ProblemsOf("refuses-writes")) == 0 })
}

func TestStatusNamesKeysThatTheClusterGaveUp(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 3, testbed.AOF...)
	c := testbed.NewCluster(t, testbed.Topology(testbed.Pool(t, pool, servers[:2], patient, "on_failure: rehash", "retry_timeout: 100ms")), testbed.Host{})
	c.Start()
	p := c.Proxies[0]
	stock(t, p.Addr(pool))
	p.MustCtl("add-node", "c", servers[2].Addr)
	expectProblems(t, p, "keys-lost")

	keys, err := strconv.ParseInt(strings.Trim(servers[2].Do("EVAL", "return #redis.call('keys', '[^_]*')", "0"), ":\r\n"), 10, 64)
	testbed.Must(t, err)
	p.MustCtl("remove-node", "c", "--cold", "--yes")
	p.MustCtl("add-node", "c", servers[2].Addr) // whose record replaces that of the cold one
	cold := "during a cold move, server " + servers[2].Addr + " lost " + humanize.Comma(keys) + " keys"
	expectProblems(t, p, "keys-lost", cold)

	servers[0].Kill()
	testbed.Eventually(t, "the ejection", func() bool { return p.Status().Node(pool, "a").Ejected })
	servers[0].Start()
	p.AwaitWhole()
	p.Restart()
	expectProblems(t, p, "keys-lost", cold, "node a ("+servers[0].Addr+") came back from an ejection emptied")
}
