package failover_test

import (
	"strings"
	"testing"

	"ringproxy/internal/testbed"
)

func TestReplicaThatWasDetachedAndFlushedDoesNotTakeOver(t *testing.T) {
	t.Parallel()
	primary, replica := testbed.StartRedis(t, testbed.AOF...), testbed.StartRedis(t, testbed.AOF...)
	p := startAlone(t, []testbed.Group{{primary, replica}})
	client := p.Dial(pool)
	fill(client, "k")
	replica.Do("REPLICAOF", "NO", "ONE")
	replica.Do("FLUSHALL")
	replica.Do("SET", "mine", "v")
	awaitProblem(t, p, "replica", "made a primary")
	awaitDropped(t, p)

	primary.Kill()
	awaitProblem(t, p, "waiting", "may lack acknowledged writes")
	primary.Start()
	awaitFilled(t, client, "k")
	awaitProblem(t, p, "set-aside", replica.Addr)
}

func TestPrimaryThatIsOverwrittenFromOutsideIsReplaced(t *testing.T) {
	t.Parallel()
	group, stranger := startGroups(t, 1, 1)[0], testbed.StartRedis(t)
	p := startAlone(t, []testbed.Group{group})
	client := p.Dial(pool)
	fill(client, "k")
	fill(stranger.Dial(), "other")

	// As another cluster's attaching does, this turns the replica away, and logs in anew.
	group[0].Dial().Exchange(testbed.RESP("ACL", "DELUSER", "ringproxy-replication")+testbed.RESP("CONFIG", "SET", "masteruser", "", "masterauth", "")+
		testbed.RESP("REPLICAOF", "127.0.0.1", testbed.Port(stranger.Addr)), ":1\r\n"+ok+ok)

	awaitPrimary(t, p, "a", group[1])
	awaitFilled(t, client, "k")
	awaitProblem(t, p, "set-aside", group[0].Addr)
}

func TestRunningClustersServerIsNeitherDiscardedNorPromoted(t *testing.T) {
	t.Parallel()
	theirs := testbed.StartServers(t, testbed.Redis, 1)
	other := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, theirs, patient)), "--data-dir", t.TempDir())
	fill(other.Dial(pool), "k")
	ours := testbed.StartServers(t, testbed.Redis, 1)
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, ours, patient)), "--data-dir", t.TempDir())
	theirs[0].Freeze() // so that it is let in unchecked
	p.MustCtl("apply", "--yes", p.WriteFile("more.yaml", strings.Replace(p.MustCtl("export"), "'}", "', replicas: ['"+theirs[0].Addr+"']}", 1)))
	theirs[0].Thaw()
	awaitProblem(t, p, "set-aside", theirs[0].Addr)

	for _, command := range [][]string{{"discard", theirs[0].Addr, "--yes"}, {"failover", "a", "--to", theirs[0].Addr, "--force"}} {
		if r := p.Ctl(command...); r.Code != 1 || !strings.Contains(r.Stderr, "which is running") {
			t.Errorf("%v: got %v", command, r)
		}
	}
	other.Dial(pool).Exchange(testbed.RESP(counting("k")...), all)
}
