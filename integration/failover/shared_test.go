package failover_test

import (
	"strings"
	"testing"

	"ringproxy/internal/testbed"
)

func TestForcedFailoverCoversEveryPoolOnTheServers(t *testing.T) {
	t.Parallel()
	primary, replica := testbed.StartRedis(t, testbed.AOF...), testbed.StartRedis(t, testbed.AOF...)
	groups := []testbed.Group{{primary, replica}}
	p := testbed.StartProxy(t, testbed.Topology(testbed.GroupPool(t, pool, groups, patient), testbed.GroupPool(t, "other", groups, patient, "database: 1")))
	p.AwaitWhole()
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
