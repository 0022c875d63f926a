package failover_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

func TestPriorityChoosesAmongReplicasInSync(t *testing.T) {
	t.Parallel()
	group := testbed.Group{testbed.StartRedis(t), testbed.StartRedis(t, "--replica-priority", "0"), testbed.StartRedis(t)}
	p := startAlone(t, []testbed.Group{group})
	group[0].Kill()
	awaitPrimary(t, p, "a", group[2])
	p.AwaitProblem("replica", "replica-priority 0")
	group[2].Kill()
	p.AwaitProblem("waiting", "replica-priority 0")
	p.MustCtl("failover", "a", "--to", group[1].Addr, "--force")
	awaitPrimary(t, p, "a", group[1])
}

func TestPrimaryThatCannotSaveIsSwitchedOver(t *testing.T) {
	t.Parallel()
	p, primary, replica, client := startFilledPair(t, testbed.RDB, testbed.RDB)

	obstacle := filepath.Join(primary.Dir, "dump.rdb")
	testbed.Must(t, os.Mkdir(obstacle, 0o700))
	primary.Do("BGSAVE")
	awaitPrimary(t, p, "a", replica)
	fill(client, "later")
	client.Exchange(testbed.RESP(counting("k")...), all)
	p.AwaitProblem("replica", "MISCONF")

	testbed.Must(t, os.Remove(obstacle))
	primary.Do("BGSAVE")
	p.AwaitWhole()
}

func startSentinel(t *testing.T, primary *testbed.Server) *testbed.Server {
	sentinel := testbed.Host{}.NewServer(t, testbed.Redis, testbed.FreeAddr(t))
	sentinel.Args = slices.Concat(sentinel.Args[:1], []string{sentinel.WriteFile("sentinel.conf", fmt.Sprintf(
		"bind 127.0.0.1\nport %s\nsentinel monitor m 127.0.0.1 %s 1\n", testbed.Port(sentinel.Addr), testbed.Port(primary.Addr))), "--sentinel"})
	sentinel.Start()
	sentinel.AwaitLog("+slave")
	return sentinel
}

func TestReplicaStillFindsARestartedPrimaryAfterGoingBackToSentinel(t *testing.T) {
	t.Parallel()
	group := testbed.Group{testbed.StartRedis(t, testbed.AOF...), testbed.StartRedis(t)}
	p := startAlone(t, []testbed.Group{group})
	client := p.Dial(pool)
	fill(client, "k")
	startSentinel(t, group[0])
	testbed.Eventually(t, "the replica to have its own login", func() bool {
		return !strings.Contains(group[1].Do("CONFIG", "GET", "masteruser"), "ringproxy")
	})
	group[0].Restart()
	awaitFilled(t, client, "k")
	p.AwaitWhole()
}

func TestSentinelIsFollowedUntilItIsGone(t *testing.T) {
	t.Parallel()
	group := startGroups(t, 1, 1)[0]
	first, second := group[0], group[1]
	second.Do("REPLICAOF", "127.0.0.1", testbed.Port(first.Addr))
	fill(first.Dial(), "k")
	awaitFilled(t, second.Dial(), "k")
	sentinel := startSentinel(t, first)
	testbed.Eventually(t, "Sentinel to subscribe", func() bool { return first.Stat("pubsub_channels") == "1" })

	p := startAlone(t, []testbed.Group{group})
	p.AwaitProblem("sentinel", "Sentinel")
	if r := p.Ctl("failover", "a"); r.Code != 1 || !strings.Contains(r.Stderr, "Sentinel") {
		t.Errorf("got %v", r)
	}
	persist(t, sentinel.Dial(), ok, "SENTINEL", "FAILOVER", "m")
	awaitPrimary(t, p, "a", second)
	client := p.Dial(pool)
	fill(client, "later")
	if users := second.Do("ACL", "USERS"); strings.Contains(users, "ringproxy") || strings.Contains(p.Log(), "attached replica") {
		t.Errorf("the proxy has changed a server; the users are %q", users)
	}

	sentinel.Do("SENTINEL", "REMOVE", "m")
	testbed.Eventually(t, "Sentinel to be forgotten", func() bool { return len(p.Status().ProblemsOf("sentinel")) == 0 })
	p.AwaitWhole()
	second.Kill()
	awaitPrimary(t, p, "a", first)
	client.Exchange(testbed.RESP(counting("later")...), all)
}

func TestSubscriberToSentinelsChannelIsNoSentinel(t *testing.T) {
	t.Parallel()
	group := startGroups(t, 1, 1)[0]
	subscriber := group[0].Dial()
	subscriber.Do("SUBSCRIBE", "__sentinel__:hello")
	if status := startAlone(t, []testbed.Group{group}).Status(); len(status.ProblemsOf("sentinel")) > 0 {
		t.Errorf("the problems are %q", status.Problems)
	}
}
