package router

import (
	"net"
	"net/netip"
)

// ListenNetwork returns the network to give net.Listen for an address. It keeps 0.0.0.0 to
// IPv4, which "tcp" would open on IPv6 too. An address with no host, or with [::], is on both.
func ListenNetwork(addr string) string {
	host, _, _ := net.SplitHostPort(addr)
	if ip, err := netip.ParseAddr(host); err == nil && ip.Unmap().Is4() {
		return "tcp4"
	}
	return Network(addr)
}
