package failover_test

import (
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/history"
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

// failOverInOnePool kills the primary of two pools once only the first has replicas in
// sync, so that the other waits with the only certain copy of its key k.
func failOverInOnePool(t *testing.T) (p *testbed.Proxy, old *testbed.Server, heir string) {
	t.Helper()
	user := []string{"other", "on", ">pw", "~*", "&*", "+@all"}
	args := append([]string{"--user"}, user...)
	group := testbed.Group{testbed.StartRedis(t, slices.Concat(args, testbed.AOF)...), testbed.StartRedis(t, args...), testbed.StartRedis(t, args...)}
	p, old = startShared(t, group, "backend_user: other", "backend_password: pw"), group[0]
	for _, replica := range group[1:] {
		replica.Do("ACL", "DELUSER", "other")
	}
	testbed.Eventually(t, "the other pool to drop them", func() bool { return len(p.Status().Node("other", "a").InSync) == 0 })
	p.Dial("other").Exchange(testbed.RESP("SET", "k", "v"), ok)
	old.Kill()
	for _, replica := range group[1:] {
		replica.Do(append([]string{"ACL", "SETUSER"}, user...)...)
	}
	testbed.Eventually(t, "a promotion", func() bool {
		n := p.Status().Node(pool, "a")
		heir = n.Addr
		return heir != old.Addr && len(n.InSync) == 1
	})
	return p, old, heir
}

func TestOnePoolsProofErasesNoOtherPoolsWrites(t *testing.T) {
	t.Parallel()
	p, old, heir := failOverInOnePool(t)
	p.MustCtl("failover", "a", "--pool", "other", "--force", "--to", heir)
	old.Start()
	p.AwaitProblem("set-aside", old.Addr)
	p.AwaitProblem("", "may have the only copy of writes to pool")
	if role := old.Stat("role"); role != "master" {
		t.Errorf("the old primary is now a %s", role)
	}
}

func TestAnotherPoolsPrimaryIsNeitherOverwrittenNorDeposedUnasked(t *testing.T) {
	t.Parallel()
	p, old, _ := failOverInOnePool(t)
	old.Start()
	if remedy := p.AwaitProblem("set-aside", "is the primary of pool other").Remedy; strings.Contains(remedy, "discard") {
		t.Errorf("the remedy is %q", remedy)
	}
	if r := p.Ctl("failover", "a", "--pool", pool); r.Code != 1 || !strings.Contains(r.Stderr, `pool "other"`) {
		t.Errorf("got %v", r)
	}
	if n := p.Status().Node("other", "a"); n.Addr != old.Addr || old.Stat("role") != "master" {
		t.Errorf("the other pool has %+v", n)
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
	p.AwaitProblem("waiting", "may lack acknowledged writes")

	if out := p.MustCtl("failover", "a", "--force", "--to", replica.Addr, "--pool", pool); !strings.Contains(out, "other") {
		t.Errorf("it does not name the other pool: %s", out)
	}
	primary.Start()
	p.AwaitProblem("set-aside", primary.Addr)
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
	one.AwaitProblem("set-aside", replica.Addr)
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
