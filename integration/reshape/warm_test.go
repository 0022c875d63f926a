package reshape

import (
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
)

func TestChangesKeepEveryHit(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, r *rig) {
		traffic := r.traffic()
		for i, change := range [][]string{
			{"add-node", "d", r.spare.Addr},
			{"remove-node", "a"},
			{"set-distribution", "modulo"},
			{"add-node", "e", r.servers[0].Addr, "--weight=2"},
			{"set-distribution", "ring"},
			{"remove-node", "e"},
			{"replace-node", "b", r.servers[0].Addr},
		} {
			move := r.changeUnder(traffic, change...)
			if missing := r.misses(r.Proxies[i%3]); len(missing) > 0 || !move.Lossless() || move.KeysMoved == 0 {
				t.Fatalf("%v: %d keys are missing after %+v", change, len(missing), move)
			}
		}
		report := traffic.Stop()
		if t.Log(report); report.Errors > 0 || report.Misses > 0 || !report.Linearizable() {
			t.Error("want no error, no miss and a linearizable history")
		}
	})
}

func TestAChangeOutlivesItsWatcherAndCanBeAborted(t *testing.T) {
	t.Parallel()
	r := startRig(t, testbed.Redis)
	add := []string{"add-node", "d", r.spare.Addr}

	resume, wait := r.beginPaused("catch-up", add...)
	testbed.ExpectText(t, r.MustCtl("status"), "move under way")
	testbed.ExpectText(t, r.Ctl("remove-node", "a", "--yes").Stderr, "a move is under way", "proxyctl abort")
	testbed.ExpectText(t, r.MustCtl("abort"), "aborted the move")
	if result := wait(); result.Code != 1 || testbed.Decode[api.Plan](t, result.Stdout).Moves[0].Outcome != "aborted" {
		t.Errorf("the aborted change ended with %v", result)
	}
	testbed.ExpectText(t, r.MustCtl("abort"), "nothing to do")

	watcher := testbed.Host{}.NewProcess(t, "proxyctl", append([]string{testbed.Binary(t, "proxyctl"), "--addr", r.Proxies[0].Admin, longPause}, add...)...)
	watcher.Launch()
	watcher.AwaitLog("add node d")
	watcher.Kill()
	wait = r.begin(add...)
	resume()
	wait().Must(t)
	if node := r.Status().Node(pool, "d"); node.Addr != r.spare.Addr || len(r.misses(r.Proxies[1])) > 0 {
		t.Errorf("node d is %+v, or keys are missing", node)
	}
}
