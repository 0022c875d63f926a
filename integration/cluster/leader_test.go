package cluster

import (
	"syscall"
	"testing"

	"ringproxy/integration/testbed"
)

func TestAnyProxyTakesAChange(t *testing.T) {
	r := startRig(t, 3)
	for i, p := range r.Proxies {
		r.setTimeout(p, 21+i)
		r.awaitTimeout(21+i, r.Proxies...)
	}
	follower := r.Others(r.Leader())[0]
	expectFailure(t, follower.Ctl("add-node", "a", r.spare.Addr), `"a"`, "replace-node")
	expectFailure(t, follower.Ctl("add-node", "c", r.spare.Addr, "--if-version=1"), "version")
	r.addSpare(follower)
	r.expectHits(r.Proxies...)
}

func TestProxyctlWaitsOutAnElection(t *testing.T) {
	for name, fail := range map[string]func(*testbed.Process){"killed": (*testbed.Process).Kill, "frozen": (*testbed.Process).Freeze} {
		t.Run(name, func(t *testing.T) {
			r := startRig(t, 3)
			leader := r.Leader()
			survivors := r.Others(leader)
			fail(leader.Process)
			testbed.Ctl(t, "--addr", leader.Admin+","+survivors[0].Admin, "add-node", "c", r.spare.Addr, longPause).Must(t)
			r.expectHits(survivors...)
			survivors[1].AwaitOutput("status", "proxyctl remove-proxy "+leader.ID)
		})
	}
}

func TestSIGTERMFailsReadyFirstAndHandsOver(t *testing.T) {
	r := newRig(t, 3)
	for _, p := range r.Proxies {
		p.Args = append(p.Args, "--shutdown-delay=1h")
	}
	r.Start()
	leader := r.Leader()
	leader.Signal(syscall.SIGTERM)
	testbed.Eventually(t, "/ready to fail", func() bool { return !leader.Ready() })
	testbed.Eventually(t, "another leader", func() bool { return r.Leader() != leader })
	r.fill(leader)
	leader.Stop() // a second signal ends the delay
}

func TestRollingRestartToNewAddresses(t *testing.T) {
	r := startRig(t, 3)
	for _, p := range r.Proxies {
		if code := p.Stop(); code != 0 {
			t.Errorf("%s exited with %d", p.Name, code)
		}
		r.expectHits(r.Others(p)...)
		p.Peer = testbed.FreeAddr(t)
		setFlag(p, "--peer", p.Peer)
		p.Start()
		p.AwaitOutput("status", p.Peer)
		p.AwaitOutput("status", "No problems.")
	}
	r.addSpare(r.Proxies[0])
	r.expectHits(r.Proxies...)
}

func TestRemoveProxy(t *testing.T) {
	r := startRig(t, 4)
	dead := r.Others(r.Leader())[0]
	dead.Kill()
	r.MustCtl("remove-proxy", dead.ID)

	leader := r.Leader()
	leader.MustCtl("remove-proxy", leader.ID)
	if code := leader.Wait(); code != 0 {
		t.Errorf("the removed leader exited with %d", code)
	}
	heir := r.Leader()
	awaitMembers(t, heir, 2, 2)
	r.addSpare(heir)
	expectRefusal(t, leader, "was removed", "empty its data directory")

	// One that was removed while it was down learns of it when it returns.
	dead.Launch()
	dead.Wait()
	dead.AwaitLog("was removed")

	leader.LoseDataDir()
	leader.Start()
	awaitMembers(t, heir, 3, 3)
	r.expectHits(leader)
}
