package move

import (
	"slices"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// newReplicaRig returns a placement that adds the spare server with a replica,
// which the test attaches in the leader's stead.
func newReplicaRig(t *testing.T, sync bool) (r *rig, to router.Placement, replica *testbed.Server) {
	r = newRig(t, router.Redis, "--repl-diskless-sync-delay", "0")
	r.edit(func(t *router.Topology) { t.Pools[0].SyncReplication = sync })
	r.fill()
	replica, to = testbed.StartRedis(t), r.withSpare()
	to.Nodes[3].Replicas = []string{replica.Addr}
	return r, to, replica
}

func (r *rig) setLinkWaitLimit(d time.Duration) {
	r.resign()
	r.mover.linkWaitLimit = d
	r.lead()
}

func (r *rig) expectEnlisted(replica *testbed.Server) {
	r.t.Helper()
	primary, recorded := r.servers[3], new(r.Topology()).Primaries("cache")
	if !slices.Equal(r.pool().Nodes[3].InSync, []string{replica.Addr}) || recorded.Names[replica.Addr] != replica.Addr || len(recorded.Joining) > 0 ||
		recorded.RunIDs[primary.Addr] != primary.Stat("run_id") || recorded.RunIDs[replica.Addr] != replica.Stat("run_id") {
		r.t.Errorf("the node is %+v, and on record is %+v", r.pool().Nodes[3], recorded)
	}
	if have, want := replica.Do("DBSIZE"), primary.Do("DBSIZE"); have != want {
		r.t.Errorf("the replica has %q keys, and its primary %q", have, want)
	}
}

func TestUnderSyncTheSwitchWaitsForTheFirstLink(t *testing.T) {
	r, to, replica := newReplicaRig(t, true)
	r.start(to, router.MoveOptions{})
	var status Status
	testbed.Eventually(t, "the wait", func() bool {
		status, _ = r.mover.Status("cache")
		return status.WaitingFor != "" || status.Outcome != ""
	})
	if status.Outcome != "" || r.pool().Move.Hold {
		t.Fatalf("with no link: %+v", status)
	}
	testbed.ExpectTextOf(t, "what it waits for", status.WaitingFor, replica.Addr)
	replica.Do("REPLICAOF", "127.0.0.1", testbed.Port(r.servers[3].Addr))
	r.await(router.MoveSwitched)
	r.expectEnlisted(replica)
}

func TestASlowFirstCopyIsWaitedFor(t *testing.T) {
	for name, sync := range map[string]bool{"sync": true, "async": false} {
		t.Run(name, func(t *testing.T) {
			r, to, replica := newReplicaRig(t, sync)
			r.setLinkWaitLimit(time.Second)
			r.servers[3].Do("CONFIG", "SET", "repl-diskless-sync-delay", "3")
			replica.Do("REPLICAOF", "127.0.0.1", testbed.Port(r.servers[3].Addr))
			r.start(to, router.MoveOptions{})
			r.await(router.MoveSwitched)
			r.expectEnlisted(replica)
		})
	}
}

func TestAReplicaThatNeverLinksFailsTheMoveWithTheCause(t *testing.T) {
	r, to, replica := newReplicaRig(t, true)
	r.setLinkWaitLimit(0)
	expectFailure := func(to router.Placement, cause string) {
		t.Helper()
		r.start(to, router.MoveOptions{})
		testbed.ExpectTextOf(t, "error", r.await(router.MoveFailed).Error, replica.Addr, cause)
	}
	replica.Do("SET", "its own", "1")
	expectFailure(to, "repeat the change with --flush")
	replica.Do("REPLICAOF", "127.0.0.1", testbed.Port(testbed.FreeAddr(t)))
	expectFailure(to, "no link")
	replica.Kill()
	expectFailure(to, "does not answer")
	r.edit(func(t *router.Topology) { t.Pools[0].Nodes[0].Replicas = []string{replica.Addr} })
	expectFailure(r.withoutC(), `node "a"`)
	if r.census() != rigKeys {
		t.Errorf("%d keys are left", r.census())
	}
}

func TestUnderAsyncOnlyALevelReplicaIsEnlisted(t *testing.T) {
	r, to, replica := newReplicaRig(t, false)
	r.setLinkWaitLimit(0)
	to.Nodes[3].Replicas = append(to.Nodes[3].Replicas, testbed.StartRedis(t).Addr, testbed.FreeAddr(t))
	replica.Do("REPLICAOF", "127.0.0.1", testbed.Port(r.servers[3].Addr))
	testbed.Eventually(t, "the link", func() bool { return replica.Stat("master_link_status") == "up" })
	r.start(to, router.MoveOptions{})
	r.await(router.MoveSwitched)
	r.expectEnlisted(replica)
}
