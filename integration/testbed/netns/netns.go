// Package netns gives a test hosts of its own: network namespaces on one
// switch, with no route to anywhere else, which it can partition.
//
//	network := netns.New(t)
//	a, b := network.AddHost(), network.AddHost()
//	server := a.StartServer(t, testbed.Redis)
//	network.Isolate(b)
//	network.Heal()
//
// It needs Linux, root, iproute2 and nftables.
package netns

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"ringproxy/integration/testbed"
)

// Interface is the name of each host's link to the switch.
const Interface = "eth0"

// Addresses on the network that no host has, with their prefix length.
const (
	SpareIPv4 = "192.0.2.250/24"
	SpareIPv6 = "2001:db8::250/64"
)

const directory = "/run/netns/"

var namespaces atomic.Int64 // made by this process so far

// Network is a switch and its hosts. Its methods end the test if they fail.
type Network struct {
	t      testbed.T
	fabric string // the namespace of the switch
	hosts  []*Host
}

// Host is a namespace. As a testbed.Host it runs processes there and dials
// from there. Each has a higher MAC address than the one before.
type Host struct {
	testbed.Host
	IPv6 string

	namespace string
	port      string // its link's end at the switch
}

// New makes a network with no hosts. Where that cannot be done, it skips the
// test and says why, unless CI is set: then the test fails.
func New(t testbed.T) *Network {
	t.Helper()
	n := &Network{t: t}
	var err error
	if n.fabric, err = n.addNamespace(); err != nil {
		const message = "this needs network namespaces, and so Linux, root, iproute2 and nftables: %v"
		if test, ok := t.(interface{ Skipf(string, ...any) }); ok && os.Getenv("CI") == "" {
			test.Skipf(message, err)
		}
		t.Fatalf(message, err)
	}
	n.ip(n.fabric, "link add switch up type bridge mcast_snooping 0")
	n.nft("add table bridge faults; add chain bridge faults cuts { type filter hook forward priority 0; }")
	return n
}

func (n *Network) addNamespace() (string, error) {
	name := fmt.Sprintf("ringproxy-%d-%d", os.Getpid(), namespaces.Add(1))
	if result := (testbed.Host{}).Exec(n.t, "ip", "netns", "add", name); result.Code != 0 {
		return "", fmt.Errorf("%v", result)
	}
	n.t.Cleanup(func() { testbed.Host{}.Exec(n.t, "ip", "netns", "delete", name).Must(n.t) })
	return name, nil
}

// AddHost plugs a new host into the switch.
func (n *Network) AddHost() *Host {
	n.t.Helper()
	namespace, err := n.addNamespace()
	testbed.Must(n.t, err)
	number := len(n.hosts) + 1
	h := &Host{IPv6: fmt.Sprint("2001:db8::", number), namespace: namespace, port: fmt.Sprint("port", number)}
	h.Host = testbed.Host{IP: fmt.Sprint("192.0.2.", number), Prefix: enter(namespace), DialContext: h.dial}
	n.ip(n.fabric, fmt.Sprintf("link add %s up master switch type veth peer name %s address 02:00:00:00:00:%02x netns %s",
		h.port, Interface, number, namespace))
	n.ip(namespace, "link set lo up", "link set "+Interface+" up",
		"address add "+h.IP+"/24 dev "+Interface, "address add "+h.IPv6+"/64 nodad dev "+Interface)
	n.awaitLink(h)
	n.hosts = append(n.hosts, h)
	return h
}

// awaitLink waits for the kernel to notice a link's carrier, which may take a second.
func (n *Network) awaitLink(h *Host) {
	n.t.Helper()
	testbed.Eventually(n.t, h.IP+" to be plugged in", func() bool {
		return strings.Contains(n.ip(h.namespace, "link show "+Interface), "state UP") &&
			strings.Contains(n.ip(n.fabric, "link show "+h.port), "state UP")
	})
}

// AddHosts adds several hosts.
func (n *Network) AddHosts(count int) []*Host {
	n.t.Helper()
	hosts := make([]*Host, count)
	for i := range hosts {
		hosts[i] = n.AddHost()
	}
	return hosts
}

// Hosts returns every host so far.
func (n *Network) Hosts() []*Host { return slices.Clone(n.hosts) }

// Plain returns hosts as testbed.NewCluster takes them.
func Plain(hosts []*Host) []testbed.Host {
	plain := make([]testbed.Host, len(hosts))
	for i, h := range hosts {
		plain[i] = h.Host
	}
	return plain
}

// Cut silently drops every frame between a host of one side and a host of the
// other, until Heal.
func (n *Network) Cut(side, other []*Host) {
	n.t.Helper()
	n.drop(side, other, "")
}

// CutTCP is Cut for TCP alone, as a firewall would do it: ARP and NDP still pass.
func (n *Network) CutTCP(side, other []*Host) {
	n.t.Helper()
	n.drop(side, other, "meta l4proto tcp")
}

// Isolate cuts hosts off from all others. They still reach each other.
func (n *Network) Isolate(hosts ...*Host) {
	n.t.Helper()
	n.Cut(hosts, slices.DeleteFunc(n.Hosts(), func(h *Host) bool { return slices.Contains(hosts, h) }))
}

// Heal undoes every cut.
func (n *Network) Heal() {
	n.t.Helper()
	n.nft("flush chain bridge faults cuts")
}

func (n *Network) drop(side, other []*Host, match string) {
	n.t.Helper()
	if len(side) == 0 || len(other) == 0 {
		return
	}
	const rule = "add rule bridge faults cuts iifname { %s } oifname { %s } %s drop;"
	n.nft(fmt.Sprintf(rule, ports(side), ports(other), match) + fmt.Sprintf(rule, ports(other), ports(side), match))
}

func ports(hosts []*Host) string {
	names := make([]string, len(hosts))
	for i, h := range hosts {
		names[i] = h.port
	}
	return strings.Join(names, ", ")
}

// ip runs commands of ip(8) in a namespace, and returns the last one's output.
func (n *Network) ip(namespace string, commands ...string) (output string) {
	n.t.Helper()
	for _, command := range commands {
		output = testbed.Host{Prefix: enter(namespace)}.Exec(n.t, strings.Fields("ip "+command)...).Must(n.t)
	}
	return output
}

func (n *Network) nft(script string) {
	n.t.Helper()
	testbed.Host{Prefix: enter(n.fabric)}.Exec(n.t, "nft", script).Must(n.t)
}

func enter(namespace string) []string { return []string{"nsenter", "--net=" + directory + namespace} }

func (h *Host) dial(ctx context.Context, network, addr string) (conn net.Conn, err error) {
	err = h.Do(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, addr)
		return err
	})
	return conn, err
}

// Has reports whether the host has an address, given with its prefix length.
func (h *Host) Has(t testbed.T, prefix string) bool {
	t.Helper()
	var addrs []net.Addr
	testbed.Must(t, h.Do(func() (err error) {
		addrs, err = net.InterfaceAddrs()
		return err
	}))
	return slices.ContainsFunc(addrs, func(a net.Addr) bool { return a.String() == prefix })
}
