package clients_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"ringproxy/ha/move"
	"ringproxy/integration/testbed"
)

// newNode is a name under which an added node takes keys from each of the lists below.
const newNode = "p"

// These keys are written for every job of their framework.
var (
	bullKeys   = []string{"bull:rounds:id", "bull:rounds:wait", "bull:rounds:active", "bull:rounds:completed", "bull:rounds:events", "bull:rounds:marker"}
	rqKeys     = []string{"rq:queue:high", "rq:queue:low", "rq:wip:high", "rq:wip:low", "rq:finished:high", "rq:finished:low"}
	celeryKeys = []string{"celery", "unacked", "unacked_index"}
)

// The pool has no rule and the queues have no hash tag. Each Python program checks
// how often every job ran, and ends if a count or a result is wrong.
func TestJobQueuesWorkAtTheirDefaultsWhileANodeIsAdded(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartServers(t, testbed.Redis, 4)
	hooks := testbed.NewMoveHooks(t)
	cluster := startCluster(t, hooks.Attach(testbed.Host{}), testbed.Pool(t, "cache", nodes[:3], patient))
	addrs := cluster.Addrs("cache")
	// The workers of RQ and Celery use another proxy than the programs that send them jobs.
	env := append(roundsEnv(addrs[0], testbed.Patience, 250*time.Millisecond), "WORKER_PORT="+testbed.Port(addrs[1]))
	apps := []app{
		launch(t, "BullMQ", env, []string{"node", "node/rounds.js", "bullmq"}),
		launch(t, "RQ", env, []string{"python", "python/rq_rounds.py"}),
		launch(t, "Celery", env, []string{"python", "python/celery_rounds.py"}),
	}
	families := [][]string{bullKeys, rqKeys, celeryKeys}
	for _, keys := range families {
		expectSpread(t, cluster, keys)
	}
	// Celery's rounds take seconds, so its first one ends during the move.
	awaitNextRound(t, apps[:2], "before add-node")

	step := string(move.CatchUp)
	hooks.PauseAt(step)
	added := make(chan testbed.Result, 1)
	go func() { added <- cluster.Ctl("add-node", newNode, nodes[3].Addr, "--max-pause", "5s") }()
	hooks.AwaitPause(step, cluster.Proxies)
	awaitNextRound(t, apps, "during add-node")
	hooks.Resume(step)
	(<-added).Must(t)

	for _, keys := range families {
		expectMoved(t, cluster, keys)
	}
	awaitNextRound(t, apps, "after add-node")
}

// awaitNextRound waits until each app has ended one more round, and never failed.
// Other lines in a log are ignored, since a framework's worker writes there too.
func awaitNextRound(t *testing.T, apps []app, when string) {
	t.Helper()
	rounds := func(a app) int { return strings.Count(a.log(), "done\n") }
	before := map[string]int{}
	for _, a := range apps {
		before[a.name] = rounds(a)
	}
	// A round is several waits in a row, and its program limits each of them.
	deadline := time.Now().Add(4 * testbed.Patience)
	for waiting := true; waiting; time.Sleep(roundPause) {
		waiting = false
		for _, a := range apps {
			if !a.running() || strings.Contains(a.log(), "failed:") {
				t.Fatalf("%s failed %s", a.name, when)
			}
			if rounds(a) > before[a.name] {
				continue
			}
			if time.Now().After(deadline) {
				t.Fatalf("%s ended no round %s", a.name, when)
			}
			waiting = true
		}
	}
}

// expectSpread guards against a test that passes only because its keys share a node.
func expectSpread(t *testing.T, cluster *testbed.Cluster, keys []string) {
	t.Helper()
	owners := cluster.Owners(keys)
	if len(slices.Compact(slices.Sorted(maps.Values(owners)))) < 2 {
		t.Fatalf("the keys share a node: %v", owners)
	}
}

// expectMoved guards against a test that passes only because the new node took none of its keys.
func expectMoved(t *testing.T, cluster *testbed.Cluster, keys []string) {
	t.Helper()
	owners := cluster.Owners(keys)
	if !slices.Contains(slices.Collect(maps.Values(owners)), newNode) {
		t.Fatalf("the new node took none of the keys: %v", owners)
	}
}
