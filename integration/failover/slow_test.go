package failover_test

// A server or a proxy that is slow for a moment is not taken for one that is gone.

import (
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
)

func TestProxyWithoutStateWaitsForASlowSuccessor(t *testing.T) {
	t.Parallel()
	p, old, promoted := stopAfterAFailover(t)
	promoted.Freeze()
	old.Start()
	p.Start()
	p.AwaitProblem("waiting", promoted.Addr+", which may have later data")
	promoted.Thaw()

	client, reply := p.Dial(pool), ""
	testbed.Eventually(t, "the node to serve", func() bool { reply = client.Do(counting("k")...); return reply[0] != '-' })
	if reply != all {
		t.Errorf("its first answer is %q", reply)
	}
	p.AwaitWhole()
}

func TestFailoverWaitsForASlowReplica(t *testing.T) {
	t.Parallel()
	group := startGroups(t, 1, 1)[0]
	p := startAlone(t, []testbed.Group{group})
	group[1].Do("CLIENT", "PAUSE", "900") // longer than a probe waits
	p.MustCtl("failover", "a")
	awaitPrimary(t, p, "a", group[1])
}

func TestEjectionWaitsToCheckASlowStandIn(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 3)
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, servers, "on_failure: rehash", patient)))
	key := p.KeysOn(pool, "a", 1)[0]
	for _, standIn := range servers[1:] {
		standIn.Do("SET", key, "old") // as an ejection that no proxy remembers leaves it
		standIn.Do("CLIENT", "PAUSE", "3000")
	}
	servers[0].Kill()
	awaitEjected(t, p, "a", true)
	p.Dial(pool).Exchange(testbed.RESP("GET", key), "$-1\r\n")
}

func TestStalledClusterIsNotTakenForStopped(t *testing.T) {
	t.Parallel()
	p, other, theirs := listAnothersServer(t)
	other.Freeze()
	thaw := time.AfterFunc(4*time.Second, other.Thaw) // two of its refreshes are missed
	defer thaw.Stop()
	if r := p.Ctl("discard", theirs.Addr, "--dry-run"); r.Code != 1 || !strings.Contains(r.Stderr, "which is running") {
		t.Errorf("got %v", r)
	}
}
