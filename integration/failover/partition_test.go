package failover_test

import (
	"slices"
	"syscall"
	"testing"

	"ringproxy/integration/testbed"
)

func TestPrimaryCutOffWithOneProxyLosesNothing(t *testing.T) {
	t.Parallel()
	s := startSite(t, 2, 1, sync)
	traffic := s.startTraffic(0)
	for i, leads := range []bool{true, false} {
		cut := slices.Index(s.Proxies, s.Leader())
		if !leads {
			cut = (cut + 1) % 3
		}
		s.Isolate(s.proxyHosts[cut], s.serverHosts[i])
		awaitPrimary(t, s.Proxies[(cut+1)%3], "a", s.groups[0][1-i])
		testbed.Must(t, traffic.Await(500))
		s.Heal()
		s.AwaitWhole()
	}
	expectNoLoss(t, traffic)
}

func TestOneProxysBadNetworkIsNoFailure(t *testing.T) {
	t.Parallel()
	s := startSite(t, 2, 1, sync)
	leader := slices.Index(s.Proxies, s.Leader())
	before := s.Status().Version
	s.Cut(s.proxyHosts[leader:leader+1], s.serverHosts[:1])

	// A real failure that begins later shows that there was time for a false one.
	testbed.Eventually(t, "the leader to miss the primary", func() bool { return !s.Proxies[leader].Status().Node(pool, "a").Up })
	if now := s.Status().Version; now != before {
		t.Errorf("the topology went from version %d to %d", before, now)
	}
	s.Isolate(s.serverHosts[2])
	other := s.Proxies[(leader+1)%3]
	awaitPrimary(t, other, "b", s.groups[1][1])
	if n := other.Status().Node(pool, "a"); n.Addr != s.groups[0][0].Addr || len(n.InSync) != 1 {
		t.Errorf("the node is now %+v", n)
	}
}

// WAIT would count the backup, which is never promoted, in the replica's place.
func TestAnUnlistedReplicaConfirmsNoWrite(t *testing.T) {
	t.Parallel()
	s := startSite(t, 1, 1, sync)
	primary, replica := s.groups[0][0], s.groups[0][1]
	backup := s.AddHost().StartServer(t, testbed.Redis, "--replicaof", primary.Host.IP, testbed.Port(primary.Addr))
	testbed.Eventually(t, "the backup to attach", func() bool { return backup.Stat("master_link_status") == "up" })
	plain, transaction := s.Proxies[0].Dial(pool), s.Proxies[1].Dial(pool)
	persist(t, plain, ok, "SET", "k", "on both")

	for client, request := range map[*testbed.Conn][][]string{
		plain:       {{"SET", "k", "plain"}},
		transaction: {{"WATCH", "k"}, {"MULTI"}, {"SET", "k", "watched"}, {"EXEC"}},
	} {
		s.Cut(s.serverHosts[:1], s.serverHosts[1:])
		var reply string
		for _, command := range request {
			reply = client.Do(command...)
		}
		if n := s.Leader().Status().Node(pool, "a"); reply[0] != '-' && len(n.InSync) > 0 {
			t.Errorf("%q was acknowledged while the replica has %q", request, replica.Do("GET", "k"))
		}
		s.Heal()
		persist(t, replica.Dial(), primary.Do("GET", "k"), "GET", "k")
		s.AwaitWhole()
	}
}

func TestRollingRestartOfAllProxies(t *testing.T) {
	t.Parallel()
	s := startSite(t, 2, 1, sync, patient)
	traffic, leader := s.startTraffic(0), s.Leader()
	for _, p := range append([]*testbed.Proxy{leader}, s.Others(leader)...) {
		bystander := s.Others(p)[0].Dial(pool)
		p.Signal(syscall.SIGTERM)
		testbed.Eventually(t, p.ID+" to exit", func() bool {
			bystander.Exchange(testbed.RESP("SET", "k", p.ID), ok)
			return !p.Running()
		})
		if code := p.Wait(); code != 0 {
			t.Errorf("%s exited with %d", p.ID, code)
		}
		p.Start()
		p.Dial(pool).Exchange(testbed.RESP("GET", "k"), testbed.Bulk(p.ID))
		testbed.Must(t, traffic.Await(200))
	}
	if report := traffic.Stop(); !report.Linearizable() {
		t.Error(report)
	}
	if n := s.Proxies[0].AwaitWhole().Node(pool, "a"); n.Addr != s.groups[0][0].Addr {
		t.Errorf("the node is now %+v", n)
	}
}
