package config

import (
	"net/netip"
	"strings"

	"ringproxy/router"
)

// maxBalancers bounds a pool's `proxy_protocol`, which each new connection is looked up in.
const maxBalancers = 256

// readBalancers reads a list of networks, in which a lone address stands for itself.
func readBalancers(v value) (networks []netip.Prefix) {
	const advice = "list the addresses or networks of the balancers, such as [10.0.0.0/24]"
	if v.node.Value != "" {
		v.fail("proxy_protocol is %s; %s", quote(v.node.Value), advice)
		return nil
	}
	before := len(v.reader.errors)
	for _, item := range v.items() {
		text, ok := item.text()
		if !ok {
			continue
		}
		text = strings.TrimSpace(text)
		network, err := netip.ParsePrefix(text)
		if addr, notAddr := netip.ParseAddr(text); notAddr == nil {
			network, err = addr.Unmap().Prefix(addr.Unmap().BitLen())
		}
		if err != nil {
			item.fail("proxy_protocol lists %s; %s", quote(text), advice)
			continue
		}
		networks = append(networks, network)
	}
	if networks == nil && len(v.reader.errors) == before {
		v.fail("proxy_protocol is empty; %s, or remove it", advice)
	}
	return networks
}

func (in *inspector) balancers(at path, p *router.Pool) {
	if len(p.ProxyProtocol) > maxBalancers {
		in.fail(at, "proxy_protocol lists %d networks; the limit is %d", len(p.ProxyProtocol), maxBalancers)
		return
	}
	if len(p.ProxyProtocol) > 0 && router.Network(p.Listen) == "unix" {
		in.fail(at, "proxy_protocol goes by a balancer's IP address, and a Unix socket has none; remove it, or listen on host:port")
	}
	for i, network := range p.ProxyProtocol {
		switch {
		case !network.IsValid() || network.Addr().Is4In6():
			in.fail(at.item(i), "proxy_protocol lists %s; write a plain IPv4 or IPv6 network, such as 10.0.0.0/24", quote(network.String()))
		case network != network.Masked():
			in.fail(at.item(i), "proxy_protocol lists %s; write %s for that one address, or %s for its whole network", network, network.Addr(), network.Masked())
		}
	}
}
