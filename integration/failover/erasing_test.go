package failover_test

import (
	"fmt"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// some is how many keys fill writes: more than a server may have and be searched.
const some = 300

// fill writes keys through a connection to a proxy or a server.
func fill(c *testbed.Conn, prefix string) {
	args := []string{"MSET"}
	for i := range some {
		args = append(args, fmt.Sprint(prefix, i), "v")
	}
	c.Exchange(testbed.RESP(args...), ok)
}

// counting returns the command that counts the keys of a fill.
func counting(prefix string) []string {
	args := []string{"EXISTS"}
	for i := range some {
		args = append(args, fmt.Sprint(prefix, i))
	}
	return args
}

var all = fmt.Sprintf(":%d\r\n", some)

func awaitFilled(t *testing.T, c *testbed.Conn, prefix string) {
	t.Helper()
	testbed.Eventually(t, "every key of "+prefix, func() bool { return c.Do(counting(prefix)...) == all })
}

func awaitDropped(t *testing.T, p *testbed.Proxy) {
	t.Helper()
	testbed.Eventually(t, "the replica to be dropped", func() bool { return len(p.Status().Node(pool, "a").InSync) == 0 })
}

// expectError sends a read, and wants neither a value nor a miss.
func expectError(t *testing.T, p *testbed.Proxy) {
	t.Helper()
	if reply := p.Dial(pool).Do("GET", "k0"); reply[0] != '-' {
		t.Errorf("a node that should wait answered %q", reply)
	}
}

func eachReplication(t *testing.T, test func(t *testing.T, replication string)) {
	t.Parallel()
	for _, replication := range []string{"async", "sync"} {
		t.Run(replication, func(t *testing.T) {
			t.Parallel()
			test(t, "replication: "+replication)
		})
	}
}

func TestReplicaThatBootsFirstDoesNotEmptyADurablePrimary(t *testing.T) {
	eachReplication(t, func(t *testing.T, replication string) {
		primary, replica := testbed.StartRedis(t, testbed.AOF...), testbed.StartRedis(t)
		p := startAlone(t, []testbed.Group{{primary, replica}}, replication)
		client := p.Dial(pool)
		fill(client, "k")

		p.Freeze()
		primary.Kill()
		replica.Restart()
		p.Thaw()
		if problem := p.AwaitProblem("waiting", "may lack acknowledged writes"); !strings.Contains(problem.Remedy, "failover --force") {
			t.Errorf("the remedy is %q", problem.Remedy)
		}
		expectError(t, p)
		primary.Start()
		awaitFilled(t, client, "k")
		if status := p.AwaitWhole(); len(status.ProblemsOf("keys-lost")) > 0 {
			t.Errorf("nothing was lost, but status has %q", status.Problems)
		}
		awaitFilled(t, replica.Dial(), "k")
	})
}

func TestReplicaThatNeverHadTheDataIsNotPromoted(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (primary, replica *testbed.Server){
		"during its first copy": func(t *testing.T) (_, _ *testbed.Server) {
			return testbed.StartRedis(t, append(testbed.AOF, "--repl-diskless-sync-delay", "1000")...), testbed.StartRedis(t)
		},
		"of a format that it cannot read": func(t *testing.T) (_, _ *testbed.Server) {
			return testbed.Valkey.Start(t, testbed.AOF...), testbed.Redis7.Start(t)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary, replica := start(t)
			p := testbed.StartProxy(t, testbed.Topology(testbed.GroupPool(t, pool, []testbed.Group{{primary, replica}}, patient)))
			client := p.Dial(pool)
			fill(client, "k")
			if problem := p.AwaitProblem("replica", "has not finished copying"); !strings.Contains(problem.Problem, "would not be promoted") {
				t.Errorf("status says %q", problem.Problem)
			}
			primary.Kill()
			p.AwaitProblem("waiting", "is down")
			primary.Start()
			awaitFilled(t, client, "k")
			awaitPrimary(t, p, "a", primary)
		})
	}
}

func TestReplicaThatFellBehindIsPromotedOnlyWithConsent(t *testing.T) {
	t.Parallel()
	for _, consent := range []string{"none", "--force", "promote: any"} {
		t.Run(consent, func(t *testing.T) {
			t.Parallel()
			primary, replica := testbed.StartRedis(t, testbed.AOF...), testbed.StartRedis(t)
			settings := []string{"replication: async"}
			if consent == "promote: any" {
				settings = append(settings, consent)
			}
			p := startAlone(t, []testbed.Group{{primary, replica}}, settings...)
			client := p.Dial(pool)
			fill(client, "early")
			awaitFilled(t, replica.Dial(), "early")
			replica.Freeze()
			primary.Do("CLIENT", "KILL", "TYPE", "replica")
			awaitDropped(t, p)
			fill(client, "k")
			primary.Kill()
			replica.Thaw()

			if consent != "promote: any" {
				p.AwaitProblem("waiting", "may lack acknowledged writes")
				expectError(t, p)
			}
			switch consent {
			case "none":
				primary.Start()
				awaitFilled(t, client, "k")
				p.AwaitWhole()
				return
			case "--force":
				p.MustCtl("failover", "a", "--force")
			}
			awaitFilled(t, client, "early")
			p.AwaitProblem("keys-lost", replica.Addr)

			// The consent was to serve without the writes, and not to erase them.
			primary.Start()
			p.AwaitProblem("set-aside", primary.Addr)
			p.MustCtl("failover", "a", "--to", primary.Addr, "--force")
			awaitFilled(t, client, "k")
		})
	}
}

func TestRestartFromAnAOFLosesNoAcknowledgedWrite(t *testing.T) {
	eachReplication(t, func(t *testing.T, replication string) {
		primary := testbed.StartRedis(t, testbed.AOF...)
		p := startAlone(t, []testbed.Group{{primary, testbed.StartRedis(t, testbed.AOF...)}}, replication)
		client, acknowledged := p.Dial(pool), 0
		write := func() {
			if client.Do("INCR", "n")[0] == ':' {
				acknowledged++
			}
		}
		write()
		// A proxy that is frozen meanwhile meets the new process before its leader does.
		p.Freeze()
		primary.Stop()
		primary.Start()
		p.Thaw()
		testbed.Eventually(t, "writes after the restart", func() bool { write(); return acknowledged > 50 })
		p.AwaitWhole()
		client.Exchange(testbed.RESP("GET", "n"), testbed.Bulk(fmt.Sprint(acknowledged)))
	})
}

func TestServerWithOtherKeysIsSetAsideUntilDiscarded(t *testing.T) {
	t.Parallel()
	primary, other := testbed.StartRedis(t), testbed.StartRedis(t)
	direct := other.Dial()
	direct.Exchange(testbed.RESP("SET", "one", "v")+testbed.RESP("SELECT", "3"), ok+ok)
	fill(direct, "theirs")
	changes := other.Stat("rdb_changes_since_last_save")
	c := testbed.StartCluster(t, testbed.Topology(testbed.GroupPool(t, pool, []testbed.Group{{primary, other}}, patient)))
	p := c.Proxies[2]

	remedy := p.AwaitProblem("set-aside", other.Addr).Remedy
	if !strings.Contains(remedy, "proxyctl discard "+other.Addr) || !strings.Contains(remedy, "failover a --to "+other.Addr+" --force") {
		t.Errorf("the remedy is %q", remedy)
	}
	fill(p.Dial(pool), "k")
	const counted = "301 keys (database 0: 1, database 3: 300)"
	if out := p.MustCtl("discard", other.Addr, "--dry-run"); !strings.Contains(out, counted) {
		t.Errorf("a dry run said %q", out)
	}
	for addr, want := range map[string]string{other.Addr: "--yes", primary.Addr: "is the primary", "127.0.0.1:1": "no node lists"} {
		if r := p.Ctl("discard", addr); r.Code != 1 || !strings.Contains(r.Stderr, want) {
			t.Errorf("discard %s: got %v", addr, r)
		}
	}
	var out string
	testbed.Eventually(t, "status to show it", func() bool { out = p.MustCtl("status"); return strings.Contains(out, "replica, set aside") })
	if strings.Contains(out, "No problems") {
		t.Errorf("status is %s", out)
	}
	if now := other.Stat("rdb_changes_since_last_save"); now != changes || other.Stat("role") != "master" {
		t.Errorf("the server was touched: it has had %s changes, where it had %s", now, changes)
	}

	p.MustCtl("discard", other.Addr, "--yes")
	p.AwaitWhole()
	awaitFilled(t, other.Dial(), "k")
	testbed.Eventually(t, "the erasure to be logged", func() bool { return strings.Contains(c.Logs(), "an operator agreed to erase "+counted) })
	if out := p.MustCtl("discard", other.Addr); !strings.Contains(out, "nothing to do") {
		t.Errorf("a repeat said %q", out)
	}
}

func TestAnotherClustersEmptyPrimaryIsNotAttached(t *testing.T) {
	t.Parallel()
	theirs := startGroups(t, 1, 1)
	startAlone(t, theirs)
	p := testbed.StartProxy(t, testbed.Topology(testbed.GroupPool(t, pool, []testbed.Group{{testbed.StartRedis(t), theirs[0][0], theirs[0][1]}}, patient)))
	p.AwaitProblem("set-aside", theirs[0][0].Addr)
	p.AwaitProblem("set-aside", theirs[0][1].Addr)
	if role, link := theirs[0][0].Stat("role"), theirs[0][1].Stat("master_link_status"); role != "master" || link != "up" {
		t.Errorf("their primary is now a %s, and their replica's link is %q", role, link)
	}
}

// stopAfterAFailover leaves a proxy with no data directory stopped, and so the primary
// that its file names. Only the promoted server has the keys k.
func stopAfterAFailover(t *testing.T) (p *testbed.Proxy, old, promoted *testbed.Server) {
	t.Helper()
	old, promoted = testbed.StartRedis(t, testbed.RDB...), testbed.StartRedis(t)
	p = startAlone(t, []testbed.Group{{old, promoted}})
	fill(p.Dial(pool), "early")
	old.Do("SAVE")
	old.Kill()
	awaitPrimary(t, p, "a", promoted)
	fill(p.Dial(pool), "k")
	p.Kill()
	return p, old, promoted
}

func TestProxyWithoutStateKeepsTheWritesSinceAFailover(t *testing.T) {
	t.Parallel()
	p, old, _ := stopAfterAFailover(t)
	old.Start()
	p.Start()

	p.Dial(pool).Exchange(testbed.RESP(counting("k")...), all) // the very first request
	p.AwaitWhole()
	awaitFilled(t, old.Dial(), "k")
}

func TestDeposedPrimaryIsKeptOnceItsSuccessorHasLostTheData(t *testing.T) {
	t.Parallel()
	old, successor := testbed.StartRedis(t, testbed.AOF...), testbed.StartRedis(t)
	p := startAlone(t, []testbed.Group{{old, successor}})
	client := p.Dial(pool)
	fill(client, "k")
	old.Kill()
	awaitPrimary(t, p, "a", successor)
	client.Exchange(testbed.RESP("DEL", "k0"), ":1\r\n")
	successor.Restart()
	p.AwaitProblem("keys-lost", "with no keys")

	old.Start()
	p.AwaitProblem("set-aside", old.Addr)
	persist(t, client, "$-1\r\n", "GET", "k0")
	old.Dial().Exchange(testbed.RESP(counting("k")...), all)
}

func TestDisklessCacheServesAgainByItself(t *testing.T) {
	t.Parallel()
	group := startGroups(t, 1, 1)[0]
	fill(group[0].Dial(), "k") // so that the replica's first copy has them
	p := startAlone(t, []testbed.Group{group})
	client := p.Dial(pool)
	client.Exchange(testbed.RESP("DEL", "k0"), ":1\r\n")

	p.Freeze()
	group[0].Kill()
	group[1].Restart()
	p.Thaw()
	persist(t, client, "$-1\r\n", "GET", "k0")
	p.AwaitProblem("keys-lost", "with no keys")
	group[0].Start()
	p.AwaitWhole()
}

func TestEveryServerRestartsFromItsDiskWithNoOperator(t *testing.T) {
	testbed.EachFlavour(t, func(t *testing.T, flavour testbed.Flavour) {
		group := testbed.Group{flavour.Start(t, testbed.RDB...), flavour.Start(t, testbed.AOF...), flavour.Start(t, testbed.RDB...)}
		p := startAlone(t, []testbed.Group{group})
		client := p.Dial(pool)
		client.Exchange(testbed.RESP("SET", "brief", "v", "PX", "1")+testbed.RESP("FLUSHALL"), ok+ok)
		persist(t, group[2].Dial(), ":1\r\n", "EXISTS", "__ringproxy:stamp")
		group[0].Do("SAVE")
		group[2].Do("SAVE")
		client.Exchange(testbed.RESP("MULTI")+testbed.RESP("SET", "a", "v")+testbed.RESP("SET", "b", "v")+testbed.RESP("EXEC"),
			ok+"+QUEUED\r\n+QUEUED\r\n*2\r\n"+ok+ok)
		fill(client, "k")
		group[1].AwaitAOF()

		p.Freeze()
		for _, server := range group {
			server.Kill()
		}
		group[0].Start()
		p.Thaw()
		p.AwaitProblem("waiting", "may have later data")
		expectError(t, p)
		group[2].Start()
		group[1].Start()
		awaitFilled(t, client, "k")
		p.AwaitWhole()
	})
}

func TestReplicaThatWasPromotedByHandAndUsedIsSetAside(t *testing.T) {
	t.Parallel()
	group := startGroups(t, 1, 2)[0]
	p := startAlone(t, []testbed.Group{group})
	fill(p.Dial(pool), "k")
	group[1].Do("REPLICAOF", "NO", "ONE")
	group[2].Do("REPLICAOF", "NO", "ONE")
	group[1].Do("SET", "k0", "only here")

	p.AwaitProblem("set-aside", "writes of its own")
	testbed.Eventually(t, "the unused one to be attached again", func() bool { return group[2].Stat("master_link_status") == "up" })

	// Its disk does not show those writes to be its own, but the cluster remembers.
	group[1].Do("SAVE")
	group[1].Kill()
	p.AwaitProblem("replica", "does not answer")
	group[1].Start()
	p.AwaitProblem("set-aside", "writes of its own")
	group[1].Dial().Exchange(testbed.RESP("GET", "k0"), testbed.Bulk("only here"))
}

func TestRestartedPrimaryIsServedWithNoLeaderUnlessAReplicaIsAhead(t *testing.T) {
	t.Parallel()
	groups := []testbed.Group{{testbed.StartRedis(t, testbed.AOF...), testbed.StartRedis(t)}, startGroups(t, 1, 1)[0], startGroups(t, 1, 1)[0]}
	c := startCluster(t, groups, "replication: async")
	p := c.Proxies[0]
	durable, emptied, client := p.KeysOn(pool, "a", 1)[0], p.KeysOn(pool, "b", 1)[0], p.Dial(pool)
	client.Exchange(testbed.RESP("MSET", durable, "kept", emptied, "kept"), ok)
	persist(t, groups[1][1].Dial(), testbed.Bulk("kept"), "GET", emptied)
	c.Proxies[1].Kill()
	c.Proxies[2].Kill()
	testbed.Eventually(t, "no leader", func() bool { return p.Status().Leader == "" })

	groups[0][0].Restart()
	groups[1][0].Restart()
	persist(t, client, ":8\r\n", "SETRANGE", durable, "4", " too")
	if reply := client.Do("GET", emptied); reply[0] != '-' {
		t.Errorf("the empty primary answered %q", reply)
	}
	c.Proxies[1].Start()
	persist(t, client, testbed.Bulk("kept"), "GET", emptied)
	p.AwaitWhole()
	client.Exchange(testbed.RESP("GET", durable), testbed.Bulk("kept too"))
}
