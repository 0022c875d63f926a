package proxy

import "slices"

// Remotes returns, for each server of a pool to which a link is open, the addresses at which
// it answered. A link stays where it is, whatever its server's host name comes to stand for.
func (p *Proxy) Remotes(name string) map[string][]string {
	pool := p.pool(name)
	if pool == nil {
		return nil
	}
	remotes := map[string][]string{}
	pool.onEachWorker(func(h *workerPool) {
		for _, l := range h.worker.links {
			if addr := l.server.addr; l.home == h && l.state == linkOpen && !slices.Contains(remotes[addr], l.remote) {
				remotes[addr] = append(remotes[addr], l.remote)
			}
		}
	})
	return remotes
}
