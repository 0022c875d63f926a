package vip_test

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/netns"
	"ringproxy/integration/vip"
	"ringproxy/router"
)

// TestMain runs more tests at once than there may be cores, as they mostly wait.
func TestMain(m *testing.M) { testbed.RunParallel(m, 4) }

// bothFamilies runs a test on a site with an IPv4 address, and on one with IPv6.
func bothFamilies(t *testing.T, test func(*testing.T, *vip.Site)) {
	t.Parallel()
	for name, address := range map[string]string{"IPv4": netns.SpareIPv4, "IPv6": netns.SpareIPv6} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, vip.Start(t, address))
		})
	}
}

// Holder waits for a dead proxy's address to lapse, so each step shows that too.
func TestTheAddressOutlivesAllButOneProxy(t *testing.T) {
	bothFamilies(t, func(t *testing.T, s *vip.Site) {
		first := s.Holder()
		t.Logf("one dead: unserved for %v", s.Outage(first.Kill))
		second := s.Holder()
		t.Logf("two dead: unserved for %v", s.Outage(second.Kill))
		last := s.Holder()

		first.Start()
		second.Start()
		s.Leader()
		if holder := s.Holder(); holder != last {
			t.Errorf("%s took the address from %s by coming back", holder.ID, last.ID)
		}
	})
}

func TestOneHolderRemainsAfterAPartition(t *testing.T) {
	bothFamilies(t, func(t *testing.T, s *vip.Site) {
		// The side with the client and the server elects a holder of its own.
		old := s.Holder()
		s.Network.Isolate(s.Host(old))
		s.AwaitService()
		testbed.Eventually(t, old.ID+" to let go", func() bool { return !slices.Contains(s.Holders(), old) })
		s.Network.Heal()
		if s.Holder() == old {
			t.Errorf("the address went back to %s", old.ID)
		}

		// Apart from each other, and with no leader, all three can serve.
		s.Network.Cut(s.Hosts[:1], s.Hosts[1:])
		s.Network.Cut(s.Hosts[1:2], s.Hosts[2:])
		testbed.Eventually(t, "a holder on every side", func() bool { return len(s.Holders()) == 3 })

		// They then hear each other's announcements, but still have no leader.
		s.Network.Heal()
		s.Network.CutTCP(s.Hosts, s.Hosts)
		s.Holder()
		s.AwaitService()

		s.Network.Heal()
		s.Leader()
		s.Holder()
		s.AwaitService()
	})
}

func TestAHolderThatCannotServeIsReplaced(t *testing.T) {
	t.Parallel()
	s := vip.Start(t, netns.SpareIPv4)
	replaced := func(old *testbed.Proxy, fault, repair func()) {
		t.Helper()
		fault()
		testbed.Eventually(t, old.ID+" to lose the address", func() bool { return !slices.Contains(s.Holders(), old) })
		s.AwaitService()
		repair()
		old.AwaitReady()
		if s.Holder() == old {
			t.Errorf("the address went back to %s", old.ID)
		}
	}

	frozen := s.Holder()
	replaced(frozen, frozen.Freeze, frozen.Thaw)

	unplugged := s.Holder()
	set := func(state string) func() {
		return func() { s.Host(unplugged).Exec(t, "ip", "link", "set", netns.Interface, state).Must(t) }
	}
	replaced(unplugged, set("down"), set("up"))

	// Its announcements are still heard, but it reaches no peer and no server.
	firewalled := s.Holder()
	replaced(firewalled, func() { s.Network.CutTCP([]*netns.Host{s.Host(firewalled)}, s.Network.Hosts()) }, s.Network.Heal)
}

func TestAHolderThatReachesOnlyItsPeersIsReplaced(t *testing.T) {
	t.Parallel()
	s := vip.Start(t, netns.SpareIPv4)
	old := s.Holder()
	s.Network.Cut([]*netns.Host{s.Host(old)}, []*netns.Host{s.Server})
	s.AwaitService()
	if s.Holder() == old {
		t.Errorf("%s still has the address", old.ID)
	}
}

func TestARollingRestartNeverLeavesTheAddressUnheld(t *testing.T) {
	t.Parallel()
	s := vip.Start(t, netns.SpareIPv4)
	first := s.Holder()
	for _, p := range append([]*testbed.Proxy{first}, s.Others(first)...) {
		p.Signal(syscall.SIGTERM)
		if code := p.Wait(); code != 0 {
			t.Errorf("%s exited with %d", p.ID, code)
		}
		if holders := s.Holders(); len(holders) != 1 || holders[0] == p {
			t.Fatalf("%s exited and left %d hosts with the address", p.ID, len(holders))
		}
		s.AwaitService()
		p.Start()
	}
	holder := s.Holder()
	testbed.Eventually(t, "status to name the holder", func() bool {
		return strings.Contains(s.MustCtl("status"), s.Address+" on "+holder.ID)
	})
}

func TestALoneProxyFollowsItsFile(t *testing.T) {
	t.Parallel()
	network := netns.New(t)
	host, client := network.AddHost(), network.AddHost()
	server := host.StartServer(t, router.Redis)
	p := host.StartProxy(t, vip.Topology(netns.SpareIPv4, netns.Interface, server.Addr))
	testbed.Retry(t, "service over IPv4", func() error { return vip.Write(client, netns.SpareIPv4) })

	testbed.WriteFile(t, p.Config, vip.Topology(netns.SpareIPv6, netns.Interface, server.Addr))
	p.Signal(syscall.SIGHUP)
	testbed.Retry(t, "service over IPv6", func() error { return vip.Write(client, netns.SpareIPv6) })
	if route := host.Exec(t, "ip", "route", "get", client.IPv6).Must(t); !strings.Contains(route, "src "+host.IPv6+" ") {
		t.Errorf("the host's own connections would break when the address moves: %s", route)
	}

	if p.Stop(); host.Has(t, netns.SpareIPv4) || host.Has(t, netns.SpareIPv6) {
		t.Error("an address was left behind")
	}
}

func TestWhatIsMissingIsNamedAtStart(t *testing.T) {
	t.Parallel()
	host := netns.New(t).AddHost()
	for _, tt := range []struct{ name, address, iface, without, want string }{
		{"interface", netns.SpareIPv4, "eth9", "", `no interface "eth9"; it has lo, `},
		{"Ethernet", netns.SpareIPv4, "lo", "", "not an Ethernet"},
		{"free address", host.IP + "/24", netns.Interface, "", "already has that address"},
		{"CAP_NET_ADMIN", netns.SpareIPv4, netns.Interface, "net_admin", "CAP_NET_ADMIN and CAP_NET_RAW"},
		{"CAP_NET_RAW", netns.SpareIPv6, netns.Interface, "net_raw", "CAP_NET_ADMIN and CAP_NET_RAW"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			h := host.Host
			if tt.without != "" {
				h.Prefix = slices.Concat(h.Prefix, []string{"setpriv", "--bounding-set", "-" + tt.without})
			}
			p := h.NewProxy(t, vip.Topology(tt.address, tt.iface, host.FreeAddr(t)))
			p.Launch()
			if code := p.Wait(); code != 1 || !strings.Contains(p.Log(), tt.want) {
				t.Errorf("exit status %d, want 1 and %q", code, tt.want)
			}
		})
	}
	if !host.Has(t, host.IP+"/24") {
		t.Error("the host lost its own address")
	}
}
