// Package vip tests the virtual address on hosts in network namespaces. Its
// Site is also what the benchmark times.
package vip

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/netns"
	"ringproxy/router"
)

const (
	port = "6380"
	// clientTimeout is how long the client waits before it reconnects.
	clientTimeout = 100 * time.Millisecond
)

// Site is three proxies that share an address, a Redis server and a client,
// each on a host of its own.
type Site struct {
	*testbed.Cluster
	Network *netns.Network
	Hosts   []*netns.Host // of the proxies
	Client  *netns.Host
	Server  *netns.Host
	Address string // with its prefix length

	t testbed.T
}

// Start returns once a client of the address is served.
func Start(t testbed.T, address string) *Site {
	t.Helper()
	s := &Site{Network: netns.New(t), Address: address, t: t}
	s.Hosts, s.Client, s.Server = s.Network.AddHosts(3), s.Network.AddHost(), s.Network.AddHost()
	server := s.Server.StartServer(t, router.Redis)
	s.Cluster = testbed.NewCluster(t, Topology(address, netns.Interface, server.Addr), netns.Plain(s.Hosts)...)
	for _, p := range s.Proxies {
		p.Listen("cache", ":"+port)
	}
	s.Start()
	s.AwaitService()
	return s
}

// Topology returns a file with a VIP and one pool, which listens on the VIP alone.
func Topology(address, iface, server string) string {
	return testbed.Topology(testbed.PoolAt(endpoint(address), "cache", router.Redis, []string{server})) +
		fmt.Sprintf("vip: {address: %q, interface: %s}\n", address, iface)
}

func endpoint(address string) string {
	return net.JoinHostPort(netip.MustParsePrefix(address).Addr().String(), port)
}

// Host returns the host of a proxy.
func (s *Site) Host(p *testbed.Proxy) *netns.Host { return s.Hosts[slices.Index(s.Proxies, p)] }

// Holders returns the proxies, dead or alive, whose host has the address.
func (s *Site) Holders() []*testbed.Proxy {
	s.t.Helper()
	return slices.DeleteFunc(slices.Clone(s.Proxies), func(p *testbed.Proxy) bool { return !s.Host(p).Has(s.t, s.Address) })
}

// Holder waits until exactly one host has the address, and its proxy runs.
func (s *Site) Holder() *testbed.Proxy {
	s.t.Helper()
	var holders []*testbed.Proxy
	testbed.Eventually(s.t, "exactly one holder", func() bool {
		holders = s.Holders()
		return len(holders) == 1 && holders[0].Running()
	})
	return holders[0]
}

// Write connects to the address from a host and sets a key. Any goroutine may call it.
func Write(from *netns.Host, address string) error {
	ctx, cancel := context.WithTimeout(context.Background(), clientTimeout)
	defer cancel()
	conn, err := from.DialContext(ctx, "tcp", endpoint(address))
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(clientTimeout))
	if _, err := conn.Write([]byte(testbed.RESP("SET", "key", "value"))); err != nil {
		return err
	}
	reply, err := bufio.NewReader(conn).ReadString('\n')
	if err == nil && reply != "+OK\r\n" {
		return fmt.Errorf("the reply is %q", strings.TrimSpace(reply))
	}
	return err
}

// AwaitService has the client reconnect until it is served.
func (s *Site) AwaitService() {
	s.t.Helper()
	testbed.Retry(s.t, "the client to be served", func() error { return Write(s.Client, s.Address) })
}

// Outage causes a fault while the client writes every few milliseconds, and
// returns the longest time that it went without success.
func (s *Site) Outage(fault func()) time.Duration {
	s.t.Helper()
	s.AwaitService()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	longest := make(chan time.Duration, 1)
	go func() {
		var gap time.Duration
		for served := time.Now(); ; time.Sleep(5 * time.Millisecond) {
			last := ctx.Err() != nil
			if Write(s.Client, s.Address) == nil || last {
				gap, served = max(gap, time.Since(served)), time.Now()
			}
			if last {
				longest <- gap
				return
			}
		}
	}()
	fault()
	s.AwaitService()
	stop()
	return <-longest
}
