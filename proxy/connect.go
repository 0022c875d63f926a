package proxy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"ringproxy/proxy/internal/netio"
	"ringproxy/router"
)

// ownAddr is the address of the clients that Connect makes.
var ownAddr = netip.AddrPortFrom(netip.IPv4Unspecified(), 0)

// Routes returns those that the proxy serves a pool by, or nil. For a
// redis-cluster pool they have the primaries, where the topology has seeds.
func (p *Proxy) Routes(name string) *router.Routes {
	if pool := p.pool(name); pool != nil {
		return pool.current.Load().routes
	}
	return nil
}

// Connect returns a connection to a pool from within the process. It skips the
// listener and its TLS, has every right without logging in, and no tap sees it. It is
// otherwise a client like any other.
func (p *Proxy) Connect(name string) (net.Conn, error) {
	pool := p.pool(name)
	if pool == nil {
		return nil, fmt.Errorf("this proxy does not serve pool %q", name)
	}
	if !p.admission.enter(p.log) {
		return nil, errors.New("this proxy is at its limit of clients")
	}
	ours, theirs := net.Pipe()
	w, in := p.workers[len(p.workers)-1], netio.IncomingConn(theirs)
	in.Addr = ownAddr
	if !w.loop.Post(func() { w.welcome(in, &entrance{pool: pool, internal: true}) }) {
		_ = ours.Close()
		w.turnAway(in)
		return nil, errStopping
	}
	return ours, nil
}
