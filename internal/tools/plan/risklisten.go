package plan

import (
	"net"
	"net/netip"

	"ringproxy/router"
)

// exposure orders listening addresses by who can reach them.
type exposure int

const (
	socketFile exposure = iota
	thisHost
	oneAddress
	everyIPv4
	everyAddress
)

func exposureOf(listen string) exposure {
	if router.Network(listen) == "unix" {
		return socketFile
	}
	host, _, _ := net.SplitHostPort(listen) // which config.Check has accepted
	ip, _ := netip.ParseAddr(host)
	switch {
	case host == "localhost" || ip.IsLoopback():
		return thisHost
	case ip == netip.IPv4Unspecified():
		return everyIPv4
	case host == "" || ip.IsUnspecified():
		return everyAddress
	}
	return oneAddress
}

func (l *riskList) listener(from, to *router.Pool) {
	was, is := exposureOf(from.Listen), exposureOf(to.Listen)
	if from.Listen != to.Listen {
		oldHost, oldPort, _ := net.SplitHostPort(from.Listen)
		host, port, _ := net.SplitHostPort(to.Listen)
		if is > was || is == oneAddress && was == oneAddress && host != oldHost {
			l.opens("it listens on %s, which others can reach than %s", to.Listen, from.Listen)
		}
		oldIP, _ := netip.ParseAddr(oldHost)
		if stillServed := port == oldPort && (is == everyAddress || is == everyIPv4 && oldIP.Is4()); !stillServed {
			l.disrupts("it stops listening on %s", from.Listen)
		}
	}
	if was != socketFile || is != socketFile || from.ListenMode == to.ListenMode {
		return
	}
	byUmask := from.ListenMode == 0 || to.ListenMode == 0 // which may be wider or narrower
	if byUmask || to.ListenMode&^from.ListenMode != 0 {
		l.opens("listen_mode may let more users of the host connect")
	}
	if byUmask || from.ListenMode&^to.ListenMode != 0 {
		l.disrupts("listen_mode may keep them from the socket")
	}
}
