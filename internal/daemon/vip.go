package daemon

import (
	"fmt"
	"net/netip"
	"slices"

	"ringproxy/ha/cluster"
	"ringproxy/ha/vip"
	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

// checkVIP says what this host lacks to hold an address that it does not keep yet.
func (d *Daemon) checkVIP(next *router.VIP) error {
	if current := d.cluster.Topology().VIP; next == nil || current != nil && *current == *next {
		return nil
	}
	return vip.Check(*next)
}

func (d *Daemon) reachesANode() bool {
	table, _ := d.cluster.Watch()
	return slices.ContainsFunc(table.Pools, func(routes *router.Routes) bool {
		return slices.ContainsFunc(d.proxy.Status(routes.Pool.Name), func(n router.NodeStatus) bool { return n.Up })
	})
}

// onVIP reports whether a listening address is on the VIP, which the host
// need not have for a pool to listen there.
func onVIP(addr string, v *router.VIP) bool {
	if v == nil {
		return false
	}
	listen, _ := netip.ParseAddrPort(addr)
	prefix, err := netip.ParsePrefix(v.Address)
	return err == nil && listen.Addr() == prefix.Addr()
}

// describeVIP adds the topology's VIP, and any trouble with it, to a status.
func (d *Daemon) describeVIP(status *api.Status) {
	v := d.cluster.Topology().VIP
	if v == nil {
		return
	}
	status.VIP = &api.VIP{Address: v.Address, Holder: cluster.ProxyID(d.vip.Holder())}
	if err := d.vip.Err(); err != nil {
		status.Problems = append(status.Problems, api.Problem{
			Problem: fmt.Sprintf("proxy %s cannot hold the VIP: %v", d.cluster.ID(), err),
			Remedy:  "repair the interface on its host; the proxy keeps trying",
		})
	} else if status.VIP.Holder == "" && status.Leader != "" {
		status.Problems = append(status.Problems, api.Problem{
			Problem: "the leader knows of no proxy that holds the VIP " + v.Address,
			Remedy:  "if this lasts more than a few seconds, check /ready and the log of each proxy",
		})
	}
}
