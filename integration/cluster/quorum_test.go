package cluster

import (
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

func TestRestartWithNoQuorumServesTheLastTopology(t *testing.T) {
	r := startRig(t, 3)
	r.addSpare(r.Proxies[0])
	for _, p := range r.Proxies {
		p.Kill()
	}
	alone := r.Proxies[2]
	alone.Start()
	r.expectHits(alone)
	r.fill(alone)
	alone.AwaitOutput("status", "ringproxy recover")
	if export := alone.MustCtl("export"); !strings.Contains(export, r.spare.Addr) {
		t.Errorf("node c is missing from:\n%s", export)
	}
	expectFailure(t, alone.Ctl("remove-node", "c", "--yes"), "no leader")

	r.Proxies[0].Start()
	alone.MustCtl("remove-node", "c", "--yes", longPause)
	r.expectHits(alone, r.Proxies[0])
}

func TestRecoverFromAQuorumLostForGood(t *testing.T) {
	r := startRig(t, 3)
	survivor, wiped, stale := r.Proxies[0], r.Proxies[1], r.Proxies[2]
	r.addSpare(survivor)
	wiped.LoseDataDir()
	stale.Kill()

	recovery := []string{testbed.Binary(t, "ringproxy"), "recover", "--data-dir", survivor.DataDir}
	expectFailure(t, survivor.Host.Exec(t, recovery...), "in use by another process")
	survivor.Stop()
	survivor.Host.Exec(t, recovery...).Must(t)
	survivor.Start()
	awaitMembers(t, survivor, 1, 1)
	r.expectHits(survivor)

	wiped.Start()
	awaitMembers(t, wiped, 2, 2)
	wiped.MustCtl("remove-node", "a", "--yes", longPause)
	r.expectHits(survivor, wiped)

	// A member of the old cluster still has node a, and must not serve from it.
	stale.Launch()
	stale.AwaitLog("the pool changed")
	if stale.Ready() {
		t.Error("a proxy that the recovery left behind is ready")
	}
	stale.AwaitOutput("status", "pool cache is not served here")
	stale.AwaitOutput("status", "empty its data directory")
	stale.LoseDataDir()
	stale.Start()
	awaitMembers(t, stale, 3, 3)
	r.expectHits(stale)
}
