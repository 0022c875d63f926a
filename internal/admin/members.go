package admin

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"ringproxy/ha/cluster"
	"ringproxy/router"
)

// adminAddr returns where to reach a proxy's admin listener. One that is on every
// interface gets the host of the proxy's peer address, or "" without that.
func adminAddr(listener, peer string) string {
	if bound, err := netip.ParseAddrPort(listener); err != nil || !bound.Addr().IsUnspecified() {
		return listener
	}
	host, _, err := net.SplitHostPort(peer)
	if err != nil {
		return ""
	}
	_, port, _ := net.SplitHostPort(listener) // which has just been parsed
	return net.JoinHostPort(host, port)
}

// proxyProblems names what is wrong with the cluster and its members.
func (s *Server) proxyProblems(o overview) (ps problems) {
	if o.Leader == "" {
		ps = s.leaderlessProblems(o)
	}
	for _, p := range o.Proxies {
		subject := fmt.Sprintf("proxy %s (%s)", p.ID, p.Addr)
		switch {
		case p.InTouch && p.Error != "":
			ps.add(fmt.Sprintf("proxy %s cannot serve the newest topology: %s", p.ID, p.Error),
				"remove the cause on its host, or undo the change with: proxyctl apply")
		case p.InTouch, p.Foreign:
		case o.Leader != "":
			problem := subject + " is out of touch with the leader"
			if p.Error != "" {
				problem += ": " + p.Error
			}
			ps.add(problem, "start or reconnect it; if it is gone for good, run: proxyctl remove-proxy %s", p.ID)
		case p.Error != "":
			ps.add(subject+" will not talk to this proxy: "+p.Error, "check the flags and the data directory of both")
		}
	}
	return ps
}

func (s *Server) leaderlessProblems(o overview) (ps problems) {
	// Recovering here as well would make two clusters on the same servers.
	if i := slices.IndexFunc(o.Proxies, func(p cluster.ProxyStatus) bool { return p.Foreign }); i >= 0 {
		ps.add(fmt.Sprintf("there is no leader, and a member of another cluster answers for proxy %s (%s)", o.Proxies[i].ID, o.Proxies[i].Addr),
			"if the cluster was recovered without this proxy, stop it, empty its data directory and start it with --join")
	} else {
		ps.add("there is no leader, so nothing can change or fail over",
			"start or reconnect a majority of the voters; if they are gone for good, see: ringproxy recover --help")
	}
	for _, pool := range s.Cluster.Unleased() {
		ps.add(fmt.Sprintf("pool %s is not served here: its servers do not confirm that this proxy's topology is the newest", pool),
			"send clients to another proxy; this one serves the pool again once it hears from a leader")
	}
	return ps
}

// upgradeNote says what keeps the cluster from the newest format. That is no
// problem: a rolling upgrade waits for there to be none between its steps.
func upgradeNote(format router.Format, o overview) string {
	if format >= router.NewestFormat || o.Leader == "" {
		return ""
	}
	return "what is new in this release waits for every proxy: " + cluster.FormatAwaits(o.Leader, o.Proxies)
}
