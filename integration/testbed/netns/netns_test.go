package netns_test

import (
	"context"
	"net"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/netns"
)

func TestCutsSeparateOnlyTheHostsNamed(t *testing.T) {
	network := netns.New(t)
	hosts := network.AddHosts(3)
	a, b, c := hosts[0], hosts[1], hosts[2]
	testbed.Must(t, a.Do(func() error {
		listener, err := net.Listen("tcp", ":7000")
		if err == nil {
			t.Cleanup(func() { listener.Close() })
		}
		return err
	}))
	reaches := func(from *netns.Host, ip string) bool {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		conn, err := from.DialContext(ctx, "tcp", net.JoinHostPort(ip, "7000"))
		return err == nil && conn.Close() == nil
	}

	for name, cut := range map[string]func(){
		"Isolate": func() { network.Isolate(a, c) },
		"Cut":     func() { network.Cut(hosts[:1], hosts[1:2]) },
		"CutTCP":  func() { network.CutTCP(hosts[:1], hosts[1:2]) },
	} {
		testbed.Eventually(t, "b to reach a", func() bool { return reaches(b, a.IP) && reaches(b, a.IPv6) })
		cut()
		if reaches(b, a.IP) || reaches(b, a.IPv6) {
			t.Errorf("b reaches a across %s", name)
		}
		testbed.Eventually(t, "c to reach a", func() bool { return reaches(c, a.IP) })
		network.Heal()
	}
}
