package proxy

import "cmp"

// What a protocol tells clients of the proxy that they are connected to.

// Listen is for wire.Pool.
func (p *pool) Listen() string {
	return cmp.Or(p.proxy.options.Listen[p.name], p.current.Load().routes.Pool.Listen)
}

// RefusedClients is for wire.Pool.
func (p *pool) RefusedClients() uint64 { return p.proxy.admission.refused.Load() }
