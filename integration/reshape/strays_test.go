package reshape

import (
	"errors"
	"fmt"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

// startMisled fills one server, and starts a proxy that also lists an empty one.
// It returns the file that would have been right.
func startMisled(t *testing.T, protocol router.Protocol) (s *site, r *rig, right string) {
	servers := testbed.StartServers(t, protocol, 2)
	right = testbed.Topology(testbed.Pool(t, pool, servers[:1], patient))
	first := testbed.StartProxy(t, right)
	r = &rig{t: t, protocol: protocol, Cluster: &testbed.Cluster{Proxies: []*testbed.Proxy{first}}}
	r.fill()
	first.Kill()
	s = &site{t: t, a: servers[0]}
	s.Proxy = testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, servers, patient)), "--data-dir", t.TempDir())
	return s, r, right
}

func TestCorrectingAWrongFirstFileKeepsTheKeys(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		s, r, right := startMisled(t, protocol)
		found := s.a.Addr + " has strays: "
		if dry := s.Ctl("remove-node", "b", "--dry-run"); dry.Code != 1 {
			t.Errorf("the dry run passes: %v", dry)
		} else {
			testbed.ExpectText(t, dry.Stdout+dry.Stderr, found, `such as "resting:`, "--strays delete")
		}
		s.refused([]string{"remove-node", "b", "--yes"}, found, "--strays delete", "--strays rehome")
		s.refused([]string{"remove-node", "b", "--yes", "--cold"}, found)
		s.refused([]string{"remove-node", "b", "--strays", "delete"}, found, "pass --yes")

		s.Kill()
		if missing := r.misses(testbed.StartProxy(t, right, "--data-dir", t.TempDir(), "--take-over")); len(missing) > 0 {
			t.Errorf("%d keys are lost", len(missing))
		}
	})
}

func TestStraysAreErasedOnlyAsShown(t *testing.T) {
	t.Parallel()
	s, r, _ := startMisled(t, testbed.Redis)
	strays := int64(len(r.misses(s.Proxy)))
	client := &api.Client{Addrs: []string{s.Admin}, LeaderWait: testbed.Patience}
	change := api.Change{Goal: api.Goal{Op: api.RemoveNode, Node: "b"}, Strays: "erase"}
	_, err := client.Change(t.Context(), change)
	if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Code != api.Invalid {
		t.Errorf("another value: %v", err)
	}
	change.Strays = router.DeleteStrays
	testbed.ExpectText(t, fmt.Sprint(api.Plan{}.VetLeader(change)), "earlier release")
	_, err = client.Change(t.Context(), change)
	testbed.Must(t, err)
	var move api.Move
	testbed.Eventually(t, "the end of the move", func() bool { move, _ = client.Move(t.Context(), pool); return move.Done() })
	testbed.ExpectText(t, move.Error, "nobody has agreed")

	p := testbed.Decode[api.Plan](t, s.MustCtl("remove-node", "b", "--strays", "delete", "--dry-run", "--json"))
	if len(p.StrayKeys) != 1 || p.StrayKeys[0].Keys.Total() != strays || keysOn(t, s.a).Total() != restingKeys {
		t.Fatalf("want %d strays, all still there: %+v", strays, p)
	}
	testbed.ExpectText(t, s.MustCtl("remove-node", "b", "--strays", "delete", "--yes", longPause), " strays deleted")
	s.AwaitLog("an operator agreed to erase " + p.StrayKeys[0].Keys.String())
	if left := keysOn(t, s.a).Total(); left != restingKeys-strays {
		t.Errorf("%d keys are left, with %d strays", left, strays)
	}
}

func TestAProxysOwnPortIsNoMemcached(t *testing.T) {
	t.Parallel()
	topology := testbed.Topology(testbed.Pool(t, pool, testbed.StartServers(t, testbed.Memcached, 1)))
	s := &site{t: t, Proxy: testbed.StartProxy(t, topology, "--data-dir", t.TempDir())}
	s.refused([]string{"add-node", "d", "localhost:" + testbed.Port(s.Addr(pool))}, "is a port of a ringproxy")
}
