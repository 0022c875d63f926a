package cluster

import (
	"testing"

	"ringproxy/integration/testbed"
)

func TestProxiesJoinAFounderWithNoFile(t *testing.T) {
	r := newRig(t, 3)
	founder, second, third := r.Proxies[0], r.Proxies[1], r.Proxies[2]
	dropFlags(founder, "--join", "--expect")
	dropFlags(second, "--config", "--expect")
	dropFlags(third, "--config", "--expect")
	setFlag(second, "--join", founder.Peer)
	setFlag(third, "--join", second.Peer) // which is not the leader

	second.Launch()
	second.AwaitLog("waiting to join")
	if second.Ready() {
		t.Error("a proxy with no topology is ready")
	}
	founder.Start()
	second.AwaitReady()
	third.Start()
	awaitMembers(t, third, 3, 3)
	r.fill(third)
	r.expectHits(r.Proxies...)
}

func TestExpectWaitsForAllAndIsThenIgnored(t *testing.T) {
	r := newRig(t, 3)
	for _, p := range r.Proxies[:2] {
		p.Launch()
	}
	r.Proxies[0].AwaitLog("of the 3 proxies")
	if r.Proxies[0].Ready() || r.Proxies[1].Ready() {
		t.Error("two proxies founded a cluster that expects three")
	}
	r.Proxies[2].Start()
	awaitMembers(t, r.Proxies[2], 3, 3)
	r.fill(r.Proxies[2])
	r.addSpare(r.Proxies[0])

	// After a power cut two are enough, and the file, which lacks c, is not used.
	for _, p := range r.Proxies {
		p.Kill()
	}
	r.Proxies[1].Launch()
	r.Proxies[2].Start()
	awaitMembers(t, r.Proxies[1], 3, 3)
	r.expectHits(r.Proxies[1:]...)

	// One that lost its disk finds the cluster, and founds no other.
	r.Proxies[0].LoseDataDir()
	r.Proxies[0].Start()
	awaitMembers(t, r.Proxies[0], 3, 3)
	r.expectHits(r.Proxies[0])
}

func TestFiveVoteAndAFollowerTakesADeadVotersPlace(t *testing.T) {
	r := startRig(t, 5)
	sixth := r.Join(testbed.Host{})
	awaitMembers(t, sixth, 6, 5)
	votes := func() bool { return sixth.Status().Proxies[5].Voter }
	if votes() {
		t.Fatal("the sixth proxy votes")
	}
	r.addSpare(sixth)
	r.expectHits(sixth)

	r.Others(r.Leader())[0].Kill()
	testbed.Eventually(t, "the sixth proxy to vote", votes)
	awaitMembers(t, sixth, 6, 5)
}

func TestJoiningWithATakenIDIsRefused(t *testing.T) {
	r := newRig(t, 2)
	founder, twin := r.Proxies[0], r.Proxies[1]
	dropFlags(founder, "--join", "--expect")
	founder.Start()
	setFlag(twin, "--id", founder.ID)
	expectRefusal(t, twin, `the id "p1" is in use`, "--id")

	setFlag(twin, "--id", twin.ID)
	twin.Start()
	awaitMembers(t, founder, 2, 2)
}

func TestAProxyThatStoodAloneFoundsACluster(t *testing.T) {
	r := newRig(t, 2)
	first, second := r.Proxies[0], r.Proxies[1]
	dropFlags(first, "--join", "--expect", "--peer")
	first.Start()
	r.fill(first)
	r.addSpare(first)
	first.Stop()

	first.Args = append(first.Args, "--peer", first.Peer)
	first.Start()
	second.Start()
	r.expectHits(first, second)
	second.AwaitLog("differs from the stored topology") // its file lacks node c
}
