package failover_test

import (
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func TestReplicaThatWasDetachedAndFlushedDoesNotTakeOver(t *testing.T) {
	t.Parallel()
	p, primary, replica, client := startFilledPair(t, testbed.AOF, testbed.AOF)
	replica.Do("REPLICAOF", "NO", "ONE")
	replica.Do("FLUSHALL")
	replica.Do("SET", "mine", "v")
	p.AwaitProblem("replica", "made a primary")
	awaitDropped(t, p)

	primary.Kill()
	p.AwaitProblem("waiting", "may lack acknowledged writes")
	primary.Start()
	awaitFilled(t, client, "k")
	p.AwaitProblem("set-aside", replica.Addr)
}

// The leader never sees the primary and the detached replica side by side.
func TestReplicaThatIsChangedByHandUnseenCostsThePrimaryNothing(t *testing.T) {
	t.Parallel()
	for name, change := range map[string][]string{"flushed": {"FLUSHALL"}, "thinned": {"DEL", "k0", "k1"}} {
		start := func(t *testing.T, persistence []string) (p *testbed.Proxy, primary, replica *testbed.Server) {
			t.Parallel()
			primary, replica = testbed.StartRedis(t, persistence...), testbed.StartRedis(t)
			p = testbed.StartProxy(t, testbed.Topology(testbed.GroupPool(t, pool, []testbed.Group{{primary, replica}}, patient)), "--data-dir", t.TempDir())
			p.AwaitWhole()
			fill(p.Dial(pool), "k")
			primary.Do("SAVE")
			p.Stop()
			primary.Kill()
			replica.Do("REPLICAOF", "NO", "ONE")
			replica.Do(change...)
			replica.Do("SET", "mine", "v")
			return p, primary, replica
		}
		t.Run(name+", and the primary is kept", func(t *testing.T) {
			p, primary, replica := start(t, testbed.AOF)
			p.Start()
			p.AwaitProblem("waiting", "written to directly")
			primary.Start()
			p.AwaitProblem("waiting", "has restarted")
			p.MustCtl("failover", "a", "--force", "--to", primary.Addr)
			awaitFilled(t, p.Dial(pool), "k")
			p.AwaitProblem("set-aside", replica.Addr)
		})
		t.Run(name+", and the replica is forced", func(t *testing.T) {
			p, primary, replica := start(t, testbed.RDB)
			p.Start()
			p.AwaitProblem("waiting", "written to directly")
			p.MustCtl("failover", "a", "--force", "--to", replica.Addr)
			p.AwaitProblem("keys-lost", "directly")
			primary.Start()
			p.AwaitProblem("set-aside", primary.Addr)
			primary.Dial().Exchange(testbed.RESP(counting("k")...), all)
		})
	}
}

func TestForkIsRememberedWhateverStateThePrimaryIsIn(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(t *testing.T, p *testbed.Proxy, primary, replica *testbed.Server) (mend func()){
		"frozen, and not yet found down": func(_ *testing.T, _ *testbed.Proxy, primary, replica *testbed.Server) func() {
			primary.Freeze()
			replica.Do("REPLICAOF", "NO", "ONE")
			return primary.Thaw
		},
		"dead, and the replica has restarted": func(t *testing.T, p *testbed.Proxy, primary, replica *testbed.Server) func() {
			replica.Kill()
			awaitDropped(t, p)
			primary.Kill()
			replica.Start()
			return primary.Start
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary, replica := testbed.StartRedis(t, testbed.AOF...), testbed.StartRedis(t, testbed.AOF...)
			// With this timeout, a frozen server is found down only after the test has given up.
			p := testbed.StartProxy(t, testbed.Topology(testbed.GroupPool(t, pool, []testbed.Group{{primary, replica}}, "timeout: 20s")))
			p.AwaitWhole()
			fill(p.Dial(pool), "k")
			replica.AwaitAOF()
			mend := fault(t, p, primary, replica)
			fill(replica.Dial(), "mine")
			p.AwaitLog("a replica has taken writes of its own")

			replica.Restart()
			mend()
			p.AwaitProblem("set-aside", replica.Addr)
			replica.Dial().Exchange(testbed.RESP(counting("mine")...), all)
		})
	}
}

func TestForkIsRememberedWhileTheNodeWaits(t *testing.T) {
	t.Parallel()
	p, primary, replica, client := startFilledPair(t, testbed.RDB, testbed.AOF)
	primary.Do("SAVE")
	saved := primary.Do("GET", router.StampKey)
	testbed.Eventually(t, "a later stamp", func() bool { client.Do("INCR", "n"); return replica.Do("GET", router.StampKey) != saved })
	replica.AwaitAOF()
	p.Freeze()
	primary.Kill()
	replica.Do("REPLICAOF", "NO", "ONE")
	replica.Do("DEL", "k0", "k1")
	p.Thaw()
	p.AwaitProblem("waiting", "written to directly")

	replica.Restart()
	primary.Start()
	p.AwaitProblem("waiting", "has restarted")
	primary.Dial().Exchange(testbed.RESP(counting("k")...), all)
}

// A promotion for one pool is no change by hand to another, in a database of its own.
func TestPromotionByAnotherProxyIsFollowed(t *testing.T) {
	t.Parallel()
	groups := startGroups(t, 1, 1)
	first := startAlone(t, groups)
	late := testbed.StartProxy(t, testbed.Topology(testbed.GroupPool(t, pool, groups, patient, "database: 1")), "--data-dir", t.TempDir())
	late.AwaitWhole()
	fill(late.Dial(pool), "k")
	late.Stop()
	groups[0][0].Kill()
	awaitPrimary(t, first, "a", groups[0][1])
	fill(first.Dial(pool), "since")
	late.Start()
	awaitPrimary(t, late, "a", groups[0][1])
	awaitFilled(t, late.Dial(pool), "k")
}

func TestServerStaysSetAsideWhenItAndTheProxyHaveRestarted(t *testing.T) {
	t.Parallel()
	p, primary, replica, client := startFilledPair(t, testbed.AOF, testbed.AOF)
	replica.Do("REPLICAOF", "NO", "ONE")
	replica.Do("SET", "mine", "v")
	p.AwaitProblem("set-aside", "writes of its own")
	testbed.Eventually(t, "the stamp to say so", func() bool { return strings.Contains(primary.Do("GET", router.StampKey), `"strayed"`) })
	client.Do("SET", "later", "v")
	p.Stop()
	replica.Restart()
	p.Start()
	p.AwaitProblem("set-aside", "writes of its own")
	replica.Dial().Exchange(testbed.RESP("GET", "mine"), testbed.Bulk("v"))

	p.MustCtl("discard", replica.Addr, "--yes")
	p.AwaitWhole()
	testbed.Eventually(t, "the stamp to forget it", func() bool { return !strings.Contains(primary.Do("GET", router.StampKey), `"strayed"`) })
}

func TestPrimaryThatIsOverwrittenFromOutsideIsReplaced(t *testing.T) {
	t.Parallel()
	group, stranger := startGroups(t, 1, 1)[0], testbed.StartRedis(t)
	p := startAlone(t, []testbed.Group{group})
	client := p.Dial(pool)
	fill(client, "k")
	fill(stranger.Dial(), "other")

	// As another cluster's attaching does, this turns the replica away, and logs in anew.
	group[0].Dial().Exchange(testbed.RESP("ACL", "DELUSER", "ringproxy-replication")+testbed.RESP("CONFIG", "SET", "masteruser", "")+
		testbed.RESP("CONFIG", "SET", "masterauth", "")+testbed.RESP("REPLICAOF", "127.0.0.1", testbed.Port(stranger.Addr)), ":1\r\n"+ok+ok+ok)

	awaitPrimary(t, p, "a", group[1])
	awaitFilled(t, client, "k")
	p.AwaitProblem("set-aside", group[0].Addr)
}

// listAnothersServer has p list as a replica, and set aside, the server of the other proxy.
func listAnothersServer(t *testing.T) (p, other *testbed.Proxy, theirs *testbed.Server) {
	t.Helper()
	servers := testbed.StartServers(t, testbed.Redis, 2)
	other, theirs = testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, servers[1:], patient)), "--data-dir", t.TempDir()), servers[1]
	fill(other.Dial(pool), "k")
	testbed.Eventually(t, "their record", func() bool { return theirs.Do("EXISTS", router.OwnerKey) == ":1\r\n" })
	p = testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, servers[:1], patient)), "--data-dir", t.TempDir())
	theirs.Freeze() // so that it is let in unchecked
	p.MustCtl("apply", "--yes", p.WriteFile("more.yaml", strings.Replace(p.MustCtl("export"), "'}", "', replicas: ['"+theirs.Addr+"']}", 1)))
	theirs.Thaw()
	p.AwaitProblem("set-aside", theirs.Addr)
	return p, other, theirs
}

func TestRunningClustersServerIsNeitherDiscardedNorPromoted(t *testing.T) {
	t.Parallel()
	p, other, theirs := listAnothersServer(t)
	for _, command := range [][]string{{"discard", theirs.Addr, "--yes"}, {"failover", "a", "--to", theirs.Addr, "--force"}} {
		if r := p.Ctl(command...); r.Code != 1 || !strings.Contains(r.Stderr, "which is running") {
			t.Errorf("%v: got %v", command, r)
		}
	}
	other.Dial(pool).Exchange(testbed.RESP(counting("k")...), all)
}
