package survey

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"ringproxy/router"
)

const (
	// namePeriod is the least time between lookups of a host name, and lookupTimeout bounds all of one round.
	namePeriod    = 5 * time.Second
	lookupTimeout = 5 * time.Second
	mostLookups   = 16
)

// Readdressing is a server whose host name no longer leads to where this proxy is connected.
type Readdressing struct {
	Pool, Node, Addr string
	// Connected are the addresses of links that the name has lost, and Resolved those that it has now.
	Connected, Resolved []netip.Addr
}

// Readdressed returns the servers of a topology whose names have moved away from their open links,
// as far as that is known when ctx ends. remotes gives a pool's links, as host:port by server. A name
// that does not resolve shows nothing.
func (s *Survey) Readdressed(ctx context.Context, t *router.Topology, remotes func(pool string) map[string][]string) []Readdressing {
	return s.names.get(ctx, t.Version, namePeriod, func() []Readdressing {
		return findReaddressed(s.ctx, t, remotes, net.DefaultResolver.LookupNetIP)
	})
}

type lookupFunc func(ctx context.Context, network, host string) ([]netip.Addr, error)

// findReaddressed reads the links before it looks a name up. The other way round, a link that
// had just followed the name would seem to be the stale one.
func findReaddressed(ctx context.Context, t *router.Topology, remotes func(string) map[string][]string, lookup lookupFunc) []Readdressing {
	var named []Readdressing
	for i := range t.Pools {
		named = append(named, namedServers(&t.Pools[i], remotes)...)
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	var lookups errgroup.Group
	lookups.SetLimit(mostLookups)
	for i := range named {
		lookups.Go(func() error {
			r := &named[i]
			found, err := lookup(ctx, "ip", hostName(r.Addr))
			for _, ip := range found {
				r.Resolved = append(r.Resolved, plain(ip))
			}
			r.Connected = slices.DeleteFunc(r.Connected, func(ip netip.Addr) bool { return slices.Contains(r.Resolved, ip) })
			slices.SortFunc(r.Resolved, netip.Addr.Compare)
			return err
		})
	}
	_ = lookups.Wait() // a failure leaves Resolved empty
	return slices.DeleteFunc(named, func(r Readdressing) bool { return len(r.Connected) == 0 || len(r.Resolved) == 0 })
}

// namedServers lists those of a pool's servers that have a host name and an open link, with all their links.
func namedServers(pool *router.Pool, remotes func(string) map[string][]string) (named []Readdressing) {
	for _, n := range router.Undrained(pool.Nodes) {
		for _, addr := range append([]string{n.Addr}, n.Replicas...) {
			if hostName(addr) != "" && pool.Protocol != router.RedisCluster { // whose seeds serve no request
				named = append(named, Readdressing{Pool: pool.Name, Node: n.Name, Addr: addr})
			}
		}
	}
	if len(named) == 0 {
		return nil
	}
	links := remotes(pool.Name)
	for i := range named {
		for _, remote := range links[named[i].Addr] {
			if at, err := netip.ParseAddrPort(remote); err == nil {
				named[i].Connected = append(named[i].Connected, plain(at.Addr()))
			}
		}
		slices.SortFunc(named[i].Connected, netip.Addr.Compare)
	}
	return slices.DeleteFunc(named, func(r Readdressing) bool { return len(r.Connected) == 0 })
}

// hostName returns the name in an address, or "" for an IP address or a socket's path.
func hostName(addr string) string {
	host, _, err := net.SplitHostPort(addr)
	if _, notIP := netip.ParseAddr(host); err != nil || notIP == nil || router.Network(addr) == "unix" {
		return ""
	}
	return host
}

func plain(ip netip.Addr) netip.Addr { return ip.Unmap().WithZone("") }
