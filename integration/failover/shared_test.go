package failover_test

import (
	"strings"
	"testing"

	"ringproxy/internal/testbed"
	"ringproxy/internal/testbed/history"
)

// startShared serves one group of servers as two pools. The settings are those of the pool "other".
func startShared(t *testing.T, group testbed.Group, settings ...string) *testbed.Proxy {
	groups := []testbed.Group{group}
	other := testbed.GroupPool(t, "other", groups, append(settings, patient, "database: 1")...)
	p := testbed.StartProxy(t, testbed.Topology(testbed.GroupPool(t, pool, groups, patient), other))
	p.AwaitWhole()
	return p
}

func TestPlannedFailoverIsInvisibleToEveryPoolOnTheServers(t *testing.T) {
	t.Parallel()
	group := startGroups(t, 1, 2)[0]
	p := startShared(t, group, "replication: async")
	traffic := startTraffic(t, history.Config{Addrs: []string{p.Addr("other")}})
	for _, heir := range []*testbed.Server{group[2], group[1], group[0]} {
		if out := p.MustCtl("failover", "a", "--to", heir.Addr, "--pool", pool); !strings.Contains(out, "pool other") {
			t.Errorf("it does not name the other pool: %s", out)
		}
		if n := p.Status().Node("other", "a"); n.Addr != heir.Addr {
			t.Errorf("the other pool has %+v", n)
		}
		p.AwaitWhole()
	}
	if report := traffic.Stop(); report.Errors > 0 || !report.Linearizable() {
		t.Error(report)
	}
	if lost := p.Status().ProblemsOf("keys-lost"); len(lost) > 0 {
		t.Errorf("status lists %v", lost)
	}
}

func TestPoolsOnTheSameServersChooseOnePrimaryWhateverTheirSettings(t *testing.T) {
	t.Parallel()
	primary, replica := testbed.StartRedis(t, testbed.AOF...), testbed.StartRedis(t, testbed.AOF...)
	p := startShared(t, testbed.Group{primary, replica}, "replication: async")
	fill(p.Dial(pool), "k")
	p.Freeze()
	primary.Stop()
	primary.Start()
	p.Thaw()

	awaitPrimary(t, p, "a", replica)
	testbed.Eventually(t, "the other pool to choose it too", func() bool { return p.Status().Node("other", "a").Addr == replica.Addr })
	p.AwaitWhole()
	awaitFilled(t, p.Dial(pool), "k")
}

func TestPoolsOnTheSameServersFollowAPromotionThatOneHasMade(t *testing.T) {
	t.Parallel()
	group := startGroups(t, 1, 1)[0]
	groups := []testbed.Group{group}
	// The other pool is too patient to find a frozen primary down.
	p := testbed.StartProxy(t, testbed.Topology(
		testbed.GroupPool(t, pool, groups, "timeout: 2s"), testbed.GroupPool(t, "other", groups, "timeout: 25s", "database: 1"),
	))
	p.AwaitWhole()
	fill(p.Dial("other"), "k")
	group[0].Freeze()
	awaitPrimary(t, p, "a", group[1])
	group[0].Thaw()

	testbed.Eventually(t, "the other pool to follow", func() bool { return p.Status().Node("other", "a").Addr == group[1].Addr })
	p.AwaitWhole()
	awaitFilled(t, p.Dial("other"), "k")
}

func TestOnePoolsProofErasesNoOtherPoolsWrites(t *testing.T) {
	t.Parallel()
	for name, forced := range map[string]bool{"the other waits": false, "the other is forced to follow": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			user := []string{"--user", "other", "on", ">pw", "~*", "&*", "+@all"}
			primary, replica := testbed.StartRedis(t, append(user, testbed.AOF...)...), testbed.StartRedis(t, user...)
			p := startShared(t, testbed.Group{primary, replica}, "backend_user: other", "backend_password: pw")
			// Only the other pool loses sight of the replica, and so stops waiting for it.
			replica.Do("ACL", "DELUSER", "other")
			testbed.Eventually(t, "it to be dropped", func() bool { return len(p.Status().Node("other", "a").InSync) == 0 })
			p.Dial("other").Exchange(testbed.RESP("SET", "k", "v"), ok)
			primary.Kill()
			awaitPrimary(t, p, "a", replica)
			if forced {
				replica.Do(append([]string{"ACL", "SETUSER"}, user[1:]...)...)
				p.MustCtl("failover", "a", "--pool", "other", "--force", "--to", replica.Addr)
			}

			primary.Start()
			awaitProblem(t, p, "set-aside", primary.Addr)
			if !forced {
				if remedy := awaitProblem(t, p, "set-aside", "is the primary of pool other").Remedy; strings.Contains(remedy, "discard") {
					t.Errorf("the remedy is %q", remedy)
				}
			}
			if role := primary.Stat("role"); role != "master" {
				t.Errorf("the old primary is now a %s", role)
			}
		})
	}
}

func TestForcedFailoverCoversEveryPoolOnTheServers(t *testing.T) {
	t.Parallel()
	primary, replica := testbed.StartRedis(t, testbed.AOF...), testbed.StartRedis(t, testbed.AOF...)
	p := startShared(t, testbed.Group{primary, replica})
	replica.Kill()
	fill(p.Dial("other"), "k")
	awaitDropped(t, p)
	primary.Kill()
	replica.Start()
	awaitProblem(t, p, "waiting", "may lack acknowledged writes")

	if out := p.MustCtl("failover", "a", "--force", "--to", replica.Addr, "--pool", pool); !strings.Contains(out, "other") {
		t.Errorf("it does not name the other pool: %s", out)
	}
	primary.Start()
	awaitProblem(t, p, "set-aside", primary.Addr)
	if n := p.Status().Node("other", "a"); n.Addr != replica.Addr {
		t.Errorf("the pools have different primaries: %+v", n)
	}
}

func TestAnotherProxysPrimaryIsNotDiscarded(t *testing.T) {
	t.Parallel()
	groups := startGroups(t, 1, 1)
	primary, replica := groups[0][0], groups[0][1]
	one, other := startAlone(t, groups), startAlone(t, groups)
	fill(one.Dial(pool), "k") // an empty primary would simply be attached
	replica.Do("REPLICAOF", "NO", "ONE")
	replica.Do("SET", "mine", "v")
	awaitProblem(t, one, "set-aside", replica.Addr)
	one.MustCtl("failover", "a", "--force", "--to", replica.Addr)

	client := other.Dial(pool)
	testbed.Eventually(t, "the other proxy to be noticed", func() bool {
		client.Do("INCR", "n")
		return strings.Contains(one.Ctl("status").Stdout, "another proxy")
	})
	if r := one.Ctl("discard", primary.Addr, "--yes"); r.Code != 1 || !strings.Contains(r.Stderr, "another proxy") {
		t.Errorf("got %v", r)
	}
}
