package observe

import (
	"strings"
	"testing"

	"ringproxy/internal/testbed"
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
	awaitOutput(t, asked, "status", "node a ("+servers[0].Addr+") cannot be reached from proxy p3", "Remedy:  check the network and the backend password")

	for range 3 {
		c.Proxies[1].Dial("pages")
	}
	awaitOutput(t, asked, "status", "proxy p2, within the last minute: refusing clients", "Remedy:  raise limits.clients")
	if text := asked.MustCtl("status"); strings.Count(text, "Problem: ") != strings.Count(text, "Remedy:  ") {
		t.Errorf("a problem lacks its remedy:\n%s", text)
	}
}
