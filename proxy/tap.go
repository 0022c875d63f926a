package proxy

import (
	"ringproxy/proxy/stats"

	"slices"
)

type tap struct {
	pool string
	see  func(stats.Use)
}

// Tap shows see each key that the pool's clients use, apart from those in
// transactions and blocking commands, until stop returns. The workers call see
// concurrently and wait for it, so it must be quick.
func (p *Proxy) Tap(pool string, see func(stats.Use)) (stop func()) {
	added := &tap{pool, see}
	for _, w := range p.workers {
		w.call(func() { w.taps = append(w.taps, added) })
	}
	return func() {
		for _, w := range p.workers {
			w.call(func() { w.taps = slices.DeleteFunc(w.taps, func(t *tap) bool { return t == added }) })
		}
	}
}

// observe shows an answered request to the sample and the taps.
func (s *workerPool) observe(r *request, replySize int) {
	keys := r.command.Keys
	if len(keys) == 0 {
		return
	}
	if s.sample.skip--; s.sample.skip < 0 {
		s.sample.take(keys, s.worker.now)
	}
	for _, t := range s.worker.taps {
		if t.pool != s.pool.name || r.client.peer.addr == ownAddr {
			continue
		}
		use := stats.Use{Database: int(r.command.Mode.Database), Write: r.command.Write, Size: replySize / len(keys)}
		if use.Read = !use.Write || r.command.Lookup; !use.Read {
			use.Size = r.size / len(keys)
		}
		for _, use.Key = range keys {
			t.see(use)
		}
	}
}
