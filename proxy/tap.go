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

// observe shows the sample and the taps the requests that a batch is about to deliver.
func (h *workerPool) observe(b *batch) {
	if len(b.keys) == 0 {
		return
	}
	if n := b.final - b.delivered; n <= h.sample.skip && len(h.worker.taps) == 0 {
		h.sample.skip -= n
		return
	}
	for i := b.delivered; i < b.final; i++ {
		c := &b.calls[i]
		keys, size, write, lookup := b.keys, b.size, b.request.Write, b.request.Lookup
		if b.kind == run {
			keys, size, write, lookup = b.keys[i:i+1], int(c.size), c.write, c.lookups > 0
		}
		h.sample.skip--
		if h.sample.skip < 0 {
			h.sample.take(keys, h.worker.now)
		}
		use := stats.Use{Database: int(b.mode.Database), Read: !write || lookup, Write: write, Size: size / len(keys)}
		if use.Read {
			use.Size = len(c.reply.bytes) / len(keys)
		}
		for _, t := range h.worker.taps {
			if t.pool == h.pool.name && b.client.peer.addr != ownAddr {
				for _, use.Key = range keys {
					t.see(use)
				}
			}
		}
	}
}
