package reshape

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
)

// A fourth node costs a quarter of the keys on the ring, and three quarters
// under modulo.
func TestColdReportsTheKeysThatItLost(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, r *rig) {
		expectLoss := func(percent int64, args ...string) {
			t.Helper()
			foreseen := testbed.Decode[api.Plan](t, r.MustCtl(append(args, "--dry-run", "--json")...)).Estimates[0].Moving
			lost, missing := *r.change(args...).KeysLost, int64(len(r.misses(r.Proxies[2])))
			if share := 100 * lost / restingKeys; lost != missing || lost != foreseen || share < percent-4 || share > percent+4 {
				t.Errorf("%v: foresaw %d and reported %d lost; %d are missing; want about %d%%", args, foreseen, lost, missing, percent)
			}
			r.fill()
		}
		expectLoss(25, "add-node", "d", r.spare.Addr, "--cold")
		r.change("set-distribution", "modulo")
		expectLoss(75, "remove-node", "d", "--cold")
	})
}

func TestDeadServersAreReplacedAndRemoved(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, r *rig) {
		owners := r.Owners(restingNames)
		expectOnlyLossOf := func(node string) {
			t.Helper()
			want := slices.DeleteFunc(slices.Sorted(maps.Keys(owners)), func(key string) bool { return owners[key] != node })
			if got := slices.Sorted(slices.Values(r.misses(r.Proxies[1]))); !slices.Equal(got, want) {
				t.Errorf("%d keys are missing, and node %s had %d", len(got), node, len(want))
			}
			r.fill()
		}

		r.servers[0].Kill()
		testbed.Eventually(t, "status to name the dead node and the remedy", func() bool {
			return strings.Contains(r.MustCtl("status"), "proxyctl replace-node a NEW_ADDR --cold")
		})
		if warm := r.Ctl("replace-node", "a", r.spare.Addr, "--yes"); warm.Code != 1 || !strings.Contains(warm.Stderr, "--cold") {
			t.Errorf("a warm move from a dead server should fail and name --cold: %v", warm)
		}
		r.change("replace-node", "a", r.spare.Addr, "--cold")
		expectOnlyLossOf("a")

		r.servers[1].Kill()
		testbed.ExpectText(t, r.MustCtl("remove-node", "b", "--cold", "--dry-run"), "an unknown number of keys would be lost")
		report := r.MustCtl("remove-node", "b", "--cold", "--yes")
		testbed.ExpectText(t, report, "an unknown number lost", r.servers[1].Addr+" could not be counted. Its keys were lost; their number is unknown")
		testbed.ExpectText(t, r.MustCtl("status", "--json"), `"keys_lost": null`)
		testbed.Eventually(t, "the metrics to say so", func() bool {
			metrics := r.Proxies[2].Metrics()
			return strings.Contains(metrics, `move_keys_lost{pool="cache"} NaN`) && strings.Contains(metrics, `move_losses_unknown{pool="cache"} 1`)
		})
		expectOnlyLossOf("b")
		testbed.Retry(t, "status to list the two losses and nothing else", func() error {
			if status := r.Proxies[0].Status(); len(status.Problems) != 2 || len(status.ProblemsOf("keys-lost")) != 2 {
				return fmt.Errorf("it lists %v", status.Problems)
			}
			return nil
		})
	})
}
