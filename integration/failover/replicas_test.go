package failover_test

import (
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/history"
	"ringproxy/integration/testbed/netns"
)

func TestKilledPrimaryLosesNothingAndSparesOtherKeys(t *testing.T) {
	t.Parallel()
	s := startSite(t, 2, 2, sync, patient)
	groups, p, traffic := s.groups, s.Proxies[1], s.startTraffic(0)
	client, other := p.Dial(pool), p.KeysOn(pool, "b", 1)[0]

	groups[0][0].Kill()
	testbed.Eventually(t, "a promotion", func() bool {
		for range 50 {
			client.Exchange(testbed.RESP("SET", other, "1"), ok)
		}
		n := p.Status().Node(pool, "a")
		return n.Up && n.Addr != groups[0][0].Addr && len(n.InSync) == 1
	})
	groups[0][0].Start()
	p.AwaitWhole()
	expectNoLoss(t, traffic)
}

func TestFailoverTwiceThenSwapByHand(t *testing.T) {
	t.Parallel()
	s := startSite(t, 1, 1, patient)
	first, second, p := s.groups[0][0], s.groups[0][1], s.Proxies[0]
	client := p.Dial(pool)

	first.Kill()
	persist(t, client, ok, "SET", "k", "written on the second")
	first.Start()
	p.AwaitWhole()
	second.Kill()
	persist(t, client, testbed.Bulk("written on the second"), "GET", "k")
	second.Start()
	p.AwaitWhole()

	second.Do("REPLICAOF", "NO", "ONE")
	first.Do("REPLICAOF", second.Host.IP, testbed.Port(second.Addr))
	persist(t, client, ok, "SET", "k", "after the swap")
	awaitPrimary(t, p, "a", second)
	persist(t, first.Dial(), testbed.Bulk("after the swap"), "GET", "k")
}

func TestRestartedPrimaryNeverEmptiesItsReplica(t *testing.T) {
	t.Parallel()
	for _, replication := range []string{"async", "sync"} {
		t.Run(replication, func(t *testing.T) {
			groups := startGroups(t, 1, 1)
			primary, replica := groups[0][0], groups[0][1]
			p := startAlone(t, groups, "replication: "+replication)
			client := p.Dial(pool)
			client.Exchange(testbed.RESP("SET", "k", "kept"), ok)
			persist(t, replica.Dial(), testbed.Bulk("kept"), "GET", "k")

			p.Freeze() // so that the replica finds the primary before any proxy does
			primary.Restart()
			replica.AwaitLog("Unable to AUTH to ")
			client.Send(testbed.RESP("GET", "k"))
			p.Thaw()
			if reply := client.ReadRESP(); reply == "$-1\r\n" {
				t.Error("the empty primary served a read")
			}
			awaitPrimary(t, p, "a", replica)
			client.Exchange(testbed.RESP("GET", "k"), testbed.Bulk("kept"))
			persist(t, primary.Dial(), testbed.Bulk("kept"), "GET", "k")
		})
	}
}

func TestSavingItsUsersDoesNotLetARestartedPrimaryEmptyItsReplica(t *testing.T) {
	t.Parallel()
	if testbed.OnRedis6(t) {
		t.Skip("Redis 6 does not report CONFIG REWRITE or ACL SAVE, so it has no such protection; docs/servers.md says so")
	}
	for _, save := range [][]string{{"CONFIG", "REWRITE"}, {"ACL", "SAVE"}} {
		t.Run(save[0], func(t *testing.T) {
			primary := testbed.Host{}.NewServer(t, testbed.Redis, testbed.FreeAddr(t))
			primary.Args = slices.Insert(primary.Args, 1, primary.WriteFile("redis.conf", ""))
			if save[0] == "ACL" {
				primary.Args = append(primary.Args, "--aclfile", primary.WriteFile("users.acl", ""))
			}
			primary.Start()
			replica := testbed.StartServers(t, testbed.Redis, 1)[0]
			p := startAlone(t, []testbed.Group{{primary, replica}}, sync)
			client := p.Dial(pool)
			client.Exchange(testbed.RESP("SET", "k", "kept"), ok)

			saved := replica.Do("CONFIG", "GET", "masterauth")
			primary.Dial().Exchange(testbed.RESP(save...), ok)
			testbed.Eventually(t, "a new password", func() bool { return replica.Do("CONFIG", "GET", "masterauth") != saved })
			p.Freeze()
			primary.Restart()
			replica.AwaitLog("Unable to AUTH to ")
			p.Thaw()
			awaitPrimary(t, p, "a", replica)
			client.Exchange(testbed.RESP("GET", "k"), testbed.Bulk("kept"))
			persist(t, primary.Dial(), testbed.Bulk("kept"), "GET", "k")
		})
	}
}

func TestReplicaThatRestartsFromASnapshotIsNotPromoted(t *testing.T) {
	t.Parallel()
	primary, replica := testbed.StartRedis(t, testbed.RDB...), testbed.StartRedis(t, testbed.RDB...)
	p := startAlone(t, []testbed.Group{{primary, replica}}, sync)
	client := p.Dial(pool)
	client.Exchange(testbed.RESP("SET", "k", "old"), ok)
	replica.Do("SAVE")
	client.Exchange(testbed.RESP("SET", "k", "new"), ok)
	primary.Do("SAVE")

	p.Freeze() // as when the power fails
	primary.Kill()
	replica.Restart()
	p.Thaw()
	p.AwaitLog("may lack acknowledged writes")
	primary.Start()
	if testbed.OnRedis6(t) { // which forgets how far a snapshot reaches, so that only a stamp between the two orders them
		testbed.Eventually(t, "the primary to serve, by itself or when told to", func() bool {
			if strings.Contains(p.Ctl("status").Stdout, "snapshots of the same second") {
				p.Ctl("failover", "a", "--force", "--to", primary.Addr)
			}
			return client.Do("GET", "k")[0] != '-'
		})
	}
	persist(t, client, testbed.Bulk("new"), "GET", "k")
}

func TestAPrimaryUnderAnotherAddressIsNotAttachedAsAReplica(t *testing.T) {
	t.Parallel()
	groups := startGroups(t, 2, 1)
	unreplicated, foreign := testbed.StartRedis(t), testbed.StartRedis(t)
	primaries := []*testbed.Server{groups[0][0], unreplicated, foreign}
	for _, primary := range primaries {
		primary.Do("SET", "k", "kept")
		alias := *primary
		alias.Addr = testbed.StartRelay(t, alias.Addr).Addr
		groups[1] = append(groups[1], &alias)
	}
	p := testbed.StartProxy(t, testbed.Topology(
		testbed.GroupPool(t, pool, append(groups, testbed.Group{unreplicated}), patient),
		testbed.Pool(t, "other", []*testbed.Server{foreign}, patient)))
	testbed.Eventually(t, "status to name the twins", func() bool {
		return strings.Count(p.Ctl("status").Stdout, "is the same server as") >= len(primaries) && len(p.Status().Node(pool, "b").InSync) == 1
	})
	for _, primary := range primaries {
		if role := primary.Stat("role"); role != "master" {
			t.Errorf("the primary %s is now a %s", primary.Addr, role)
		}
		primary.Dial().Exchange(testbed.RESP("GET", "k"), testbed.Bulk("kept"))
	}
}

func TestProxyWithoutStateFindsThePromotedReplica(t *testing.T) {
	t.Parallel()
	groups := startGroups(t, 1, 1)
	p := startAlone(t, groups, "replication: async")
	groups[0][0].Kill()
	persist(t, p.Dial(pool), ok, "MSET", "k", "kept", "l", "kept")
	p.Kill()
	groups[0][0].Start()
	p.Start()
	awaitPrimary(t, p, "a", groups[0][1])
	p.Dial(pool).Exchange(testbed.RESP("GET", "k"), testbed.Bulk("kept"))
}

func TestReplicasBehindAPasswordNeedNoSettingsOfTheirOwn(t *testing.T) {
	t.Parallel()
	group := testbed.Group(testbed.StartServers(t, testbed.Redis, 2, "--requirepass", "s3cret", "--repl-diskless-sync-delay", "0"))
	p := startAlone(t, []testbed.Group{group}, "backend_password: s3cret", sync)
	client := p.Dial(pool)
	client.Exchange(testbed.RESP("SET", "k", "v"), ok)
	group[0].Dial().Exchange(testbed.RESP("AUTH", "ringproxy-replication", "guess"), "-WRONGPASS")
	group[0].Kill()
	persist(t, client, testbed.Bulk("v"), "GET", "k")
	if strings.Contains(p.Log(), "s3cret") {
		t.Error("the log has the password")
	}
}

func TestSyncOutlivesItsReplicaButPromotesNoOutdatedOne(t *testing.T) {
	t.Parallel()
	primary, replica := testbed.StartRedis(t, testbed.RDB...), testbed.StartRedis(t)
	p := startAlone(t, []testbed.Group{{primary, replica}}, sync)
	client := p.Dial(pool)

	replica.Kill()
	persist(t, client, ok, "SET", "k", "only on the primary")
	primary.Kill()
	replica.Start()
	testbed.Eventually(t, "status to say what to do", func() bool { return strings.Contains(p.Ctl("status").Stdout, "failover --force") })
	if r := p.Ctl("failover", "a"); r.Code != 1 || !strings.Contains(r.Stderr, "--force") {
		t.Errorf("got %v", r)
	}
	p.MustCtl("failover", "a", "--force")
	client.Exchange(testbed.RESP("SET", "k", "again"), ok)
}

func TestEmptyPrimaryKeepsOffAnOutdatedReplica(t *testing.T) {
	t.Parallel()
	groups := startGroups(t, 1, 1)
	primary, replica := groups[0][0], groups[0][1]
	path := testbed.StartRelay(t, replica.Addr)
	p := testbed.StartProxy(t, strings.ReplaceAll(testbed.Topology(testbed.GroupPool(t, pool, groups, sync, patient)), replica.Addr, path.Addr))
	p.AwaitWhole()
	client := p.Dial(pool)
	client.Exchange(testbed.RESP("MSET", "k", "kept", "l", "1", "m", "1", "n", "1"), ok)

	path.Stall()
	testbed.Eventually(t, "the replica to be dropped", func() bool { return len(p.Status().Node(pool, "a").InSync) == 0 })
	p.Freeze()
	primary.Restart()
	// The replica is back, though the probe that is under way will never say so.
	path.Drop()
	path.Restore()
	p.Thaw()
	p.AwaitProblem("set-aside", "has a copy with writes")
	persist(t, client, "$-1\r\n", "GET", "k")
	p.MustCtl("failover", "a", "--force")
	persist(t, client, testbed.Bulk("kept"), "GET", "k")
}

func TestPlannedFailoverIsInvisible(t *testing.T) {
	t.Parallel()
	groups := startGroups(t, 2, 2)
	c := startCluster(t, groups)
	traffic := startTraffic(t, history.Config{Addrs: c.Addrs(pool)})
	for _, heir := range []*testbed.Server{groups[0][2], groups[0][1], groups[0][0]} {
		if out := c.MustCtl("failover", "a", "--to", heir.Addr); !strings.Contains(out, "the primary is now "+heir.Addr) {
			t.Errorf("proxyctl said %q", out)
		}
		testbed.Must(t, traffic.Await(300))
		c.Proxies[0].AwaitWhole()
	}
	if report := traffic.Stop(); report.Errors > 0 || !report.Linearizable() {
		t.Error(report)
	}
	if out := c.MustCtl("failover", "a", "--to", groups[0][0].Addr); !strings.Contains(out, "nothing to do") {
		t.Errorf("a repeat said %q", out)
	}
	if r := c.Ctl("failover", "z"); r.Code != 1 || !strings.Contains(r.Stderr, `no node "z"`) {
		t.Errorf("got %v", r)
	}
}

func TestSlowCommandIsNoFailure(t *testing.T) {
	t.Parallel()
	group := testbed.Group(testbed.StartServers(t, testbed.Redis, 2, "--repl-diskless-sync-delay", "0"))
	p := testbed.StartProxy(t, testbed.Topology(testbed.GroupPool(t, pool, []testbed.Group{group}, "timeout: 200ms", "on_failure: rehash")))
	p.AwaitWhole()
	group[0].Do("DEBUG", "SLEEP", "3")
	if n := p.AwaitWhole().Node(pool, "a"); n.Addr != group[0].Addr {
		t.Errorf("the node is now %+v", n)
	}
}

func TestReadsGoToReplicasWhileTheyAreLinked(t *testing.T) {
	t.Parallel()
	groups := startGroups(t, 1, 1)
	primary, replica := groups[0][0], groups[0][1]
	client := startAlone(t, groups, "read_from: replicas", "replication: async").Dial(pool)
	client.Exchange(testbed.RESP("SET", "k", "old"), ok)
	testbed.Eventually(t, "a read from the replica", func() bool {
		return client.Do("GETRANGE", "k", "0", "-1") == testbed.Bulk("old") && replica.Stat("cmdstat_getrange") != ""
	})

	// The replica stays up with the old value, and waits long for a new copy.
	primary.Do("CONFIG", "SET", "repl-diskless-sync-delay", "1000")
	primary.Do("CONFIG", "SET", "repl-backlog-size", "16384")
	replica.Freeze()
	primary.Do("CLIENT", "KILL", "TYPE", "replica")
	client.Exchange(testbed.RESP("SET", "filler", strings.Repeat("x", 1<<20))+testbed.RESP("SET", "k", "new"), ok+ok)
	replica.Thaw()
	persist(t, client, testbed.Bulk("new"), "GET", "k")
	replica.Dial().Exchange(testbed.RESP("GET", "k"), testbed.Bulk("old"))
}

func TestRestartedReplicaServesNoRead(t *testing.T) {
	t.Parallel()
	group := testbed.Group{testbed.StartRedis(t), testbed.StartRedis(t, testbed.RDB...)}
	client := startAlone(t, []testbed.Group{group}, "read_from: replicas").Dial(pool)
	for range 3 {
		client.Exchange(testbed.RESP("SET", "k", "deleted"), ok)
		testbed.Eventually(t, "a read from the replica", func() bool {
			return client.Do("GETRANGE", "k", "0", "-1") == testbed.Bulk("deleted") && group[1].Stat("cmdstat_getrange") != ""
		})
		group[1].Do("SAVE")
		client.Exchange(testbed.RESP("DEL", "k"), ":1\r\n")
		group[1].Restart()
		testbed.Eventually(t, "the replica to be attached", func() bool {
			client.Exchange(testbed.RESP("EXISTS", "k"), ":0\r\n")
			return group[1].Stat("master_link_status") == "up"
		})
	}
}

func TestPrimaryDiesInTheMiddleOfAMove(t *testing.T) {
	t.Parallel()
	s := startSite(t, 2, 1, sync, patient)
	groups := append(s.groups, testbed.StartGroup(t, netns.Plain(s.AddHosts(2))...))
	c, traffic := s.Cluster, s.startTraffic(1000)
	moved := make(chan testbed.Result, 1)
	go func() {
		moved <- c.Ctl("add-node", "c", groups[2][0].Addr, "--replica", groups[2][1].Addr, "--rate", "200", "--max-pause=5s")
	}()
	testbed.Eventually(t, "the first copies", func() bool { return len(groups[2][0].Do("DBSIZE")) > len(":9\r\n") })

	groups[0][0].Kill()
	awaitPrimary(t, c.Proxies[0], "a", groups[0][1])
	(<-moved).Must(t)
	groups[0][0].Start()
	if n := c.Proxies[0].AwaitWhole().Node(pool, "c"); len(n.InSync) != 1 {
		t.Errorf("the new node is %+v", n)
	}
	expectNoLoss(t, traffic)
}

func TestNewPrimaryRestartsEmptyInTheMiddleOfAMove(t *testing.T) {
	t.Parallel()
	groups := startGroups(t, 2, 1)
	p := testbed.StartProxy(t, testbed.Topology(testbed.GroupPool(t, pool, groups[:1], patient)), "--data-dir", t.TempDir())
	p.AwaitWhole()
	fill(p.Dial(pool), "k")
	primary, replica := groups[1][0], groups[1][1]
	moved := make(chan testbed.Result, 1)
	go func() { moved <- p.Ctl("add-node", "b", primary.Addr, "--replica", replica.Addr, "--rate", "40") }()
	testbed.Eventually(t, "the first copies", func() bool { return len(replica.Do("DBSIZE")) > len(":9\r\n") })

	primary.Restart()
	(<-moved).Must(t)
	p.AwaitWhole()
	awaitFilled(t, p.Dial(pool), "k")
}
