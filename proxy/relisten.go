package proxy

import (
	"errors"
	"maps"
	"net"
	"strings"

	"ringproxy/router"
)

// A listener on a port keeps others from it if either is on every address, as when a pool goes
// from 0.0.0.0:P to :P. So it is closed before the new one is opened. Its clients stay connected.

// closeDisplaced closes and returns the listeners whose port the table wants under another host.
func (p *Proxy) closeDisplaced(table *router.Table) map[string]*listener {
	wanted, ports := map[string]bool{}, map[string]bool{}
	for _, routes := range table.Pools {
		addr := p.addressOf(routes.Pool)
		if wanted[addr] = true; p.listeners[addr] == nil {
			ports[fixedPort(addr)] = true
		}
	}
	displaced := maps.Clone(p.listeners)
	maps.DeleteFunc(displaced, func(key string, _ *listener) bool {
		return wanted[key] || fixedPort(key) == "" || !ports[fixedPort(key)]
	})
	for key, l := range displaced {
		p.workers[0].call(l.stop)
		delete(p.listeners, key)
	}
	return displaced
}

// fixedPort returns the port of a listener's key, or "" if it has none or the system chooses it.
func fixedPort(key string) string {
	addr, _, _ := strings.Cut(key, " ")
	if _, port, _ := net.SplitHostPort(addr); port != "0" && router.Network(key) != "unix" {
		return port
	}
	return ""
}

// reopen undoes closeDisplaced, for a table that could not be applied.
func (p *Proxy) reopen(displaced map[string]*listener) (err error) {
	for addr, old := range displaced {
		ln, failure := listen(addr, old.vip)
		if err = errors.Join(err, failure); failure == nil {
			limitSocketBuffers(ln, p.options.Memory)
			p.listeners[addr] = &listener{Listener: ln, vip: old.vip}
			p.listeners[addr].serves.Store(old.serves.Load())
		}
	}
	return errors.Join(err, p.startListeners(nil))
}
