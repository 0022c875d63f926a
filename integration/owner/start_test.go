package owner

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func TestFounderWithItsFirstFileAndAnEmptyDirectory(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		servers := testbed.StartServers(t, protocol, 3)
		first := file(t, servers[:2]...)
		p1 := started(founder(t, first))
		p2 := started(founder(t, "", "--join", p1.Peer, "--listen", "cache="+testbed.FreeAddr(t)))
		p1.MustCtl("add-node", "c", servers[2].Addr)
		cluster := awaitOwner(t, "", servers...)

		// The other has no quorum, so only its peer address shows that it runs.
		p1.LoseDataDir()
		refused(t, p1, "is running, and places keys otherwise", p2.Peer, "--take-over="+cluster)
		refused(t, testbed.Host{}.NewProxy(t, file(t, servers...)), "which is running.")
		p2.LoseDataDir()
		refused(t, p1, "which places keys otherwise")
		p1.Args = append(p1.Args, "--join", p1.Peer, "--expect", "1")
		refused(t, p1, "which places keys otherwise")

		// The last placement needs no flag, even under another name.
		heir := started(stored(t, testbed.Topology(testbed.Pool(t, "renamed", servers))))
		awaitOwner(t, cluster, servers...)
		testbed.Eventually(t, "the dead cluster's markers to go", func() bool {
			return !slices.ContainsFunc(servers, func(s *testbed.Server) bool { return valueOn(s, router.MarkerKey(cluster, "cache")) != "" })
		})
		heir.MustCtl("remove-node", "c", "--yes")
		testbed.Eventually(t, "the record to leave with the server", func() bool { return recordOn(servers[2]).Cluster == "" })
		awaitConflict(t, heir, "")
	})
}

func TestEveryDirectoryLostUnderExpect(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	c := testbed.StartCluster(t, file(t, server))
	cluster := awaitOwner(t, "", server)
	c.Proxies[0].Dial("cache").Exchange("SET a 1\r\nDBSIZE\r\n", "+OK\r\n:1\r\n")
	for _, p := range c.Proxies {
		p.LoseDataDir()
	}
	c.Start() // each finds the others at the addresses in the record, but in no cluster
	awaitOwner(t, cluster, server)
	c.Proxies[1].Dial("cache").Exchange("GET a\r\n", "$1\r\n1\r\n")
}

func TestReplicasAreAskedToo(t *testing.T) {
	t.Parallel()
	group := testbed.StartGroup(t, testbed.Host{}, testbed.Host{})
	pool := func() string { return testbed.Topology(testbed.GroupPool(t, "cache", []testbed.Group{group})) }
	p := started(stored(t, pool()))
	p.AwaitWhole()
	cluster := awaitOwner(t, "", group...)
	group[0].Kill()
	testbed.Eventually(t, "a promotion", func() bool { return p.Status().Node("cache", "a").Addr == group[1].Addr })
	awaitRefresh(t, group[1])
	refused(t, stored(t, pool()), "server "+group[1].Addr, "which is running.")

	// The first file names a primary that has since been deposed, and is empty.
	p.Dial("cache").Exchange("SET a 1\r\n", "+OK\r\n")
	p.LoseDataDir()
	group[0].Start()
	p.Start()
	p.AwaitWhole()
	p.Dial("cache").Exchange("GET a\r\n", "$1\r\n1\r\n")
	awaitOwner(t, cluster, group...)
}

func TestNutcrackerModeAsksToo(t *testing.T) {
	t.Parallel()
	server := testbed.StartMemcached(t)
	started(founder(t, file(t, server)))
	awaitOwner(t, "", server)
	p := &testbed.Proxy{Process: testbed.Host{}.NewProcess(t, "nutcracker", testbed.Binary(t, "ringproxy"))}
	conf := p.WriteFile("nutcracker.yml", fmt.Sprintf("cache:\n  listen: %s\n  servers: [%q]\n", testbed.FreeAddr(t), server.Addr+":1"))
	p.Args = append(p.Args, "nutcracker", "-c", conf, "-a", "127.0.0.1", "-s", testbed.Port(testbed.FreeAddr(t)))
	refused(t, p, "is running")
}

// The record is from a host whose clock is years ahead, and whose loopback is
// not this one's.
func TestDeathOnAnotherHostShowsInTheServersOwnTime(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	first := started(founder(t, file(t, server)))
	cluster := awaitOwner(t, "", server)
	first.Kill()
	elsewhere := strings.NewReplacer(`"host":"`, `"host":"other-`, `"written":"20`, `"written":"21`)
	server.Do("SET", router.OwnerKey, elsewhere.Replace(valueOn(server, router.OwnerKey)))
	started(stored(t, file(t, server))).AwaitLog("from a cluster that has stopped")
	awaitOwner(t, cluster, server)
}

func TestProxiesWithoutADirectoryShareServersAndLeaveNothing(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2)
	one, other := testbed.StartProxy(t, file(t, servers...)), testbed.StartProxy(t, file(t, servers[0]))
	awaitConflict(t, one, "")
	awaitConflict(t, other, "")
	if size := servers[0].Do("DBSIZE"); size != ":0\r\n" {
		t.Errorf("the server has %q keys", size)
	}
}
