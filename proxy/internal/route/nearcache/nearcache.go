// Package nearcache is the route wrapper that answers lookups of hot keys from the
// proxy's own memory. A reply is never older than its rule allows, and never older
// than a write that this proxy has acknowledged.
package nearcache

import (
	"time"

	"ringproxy/proxy/internal/route"
)

// Wrap returns a route that serves from cache. repeatable reports whether a server's
// reply may be given to later readers too.
func Wrap(next route.Route, host route.Host, cache *Cache, repeatable func(reply []byte) bool) route.Route {
	return &wrapper{next, host, cache, repeatable}
}

type wrapper struct {
	route.Route
	host       route.Host
	cache      *Cache
	repeatable func(reply []byte) bool
}

// life returns how long the reply for one of a request's keys may be kept, or 0.
func (w *wrapper) life(r *route.Request, key []byte) time.Duration {
	if !r.Lookup || r.Write || r.Pinned {
		return 0
	}
	return w.cache.routes.Rule(key).NearCache
}

func (w *wrapper) Group(r *route.Request, key []byte, node int) int {
	if w.life(r, key) > 0 {
		return route.Apart
	}
	return w.Route.Group(r, key, node)
}

func (w *wrapper) Send(c *route.Call) {
	// A client's own write, still on its way, has yet to empty the cache.
	if r := c.Request; len(c.Keys) == 1 && !r.BehindWrite {
		if life := w.life(r, c.Keys[0]); life > 0 {
			now := w.host.Now()
			cached, writes := w.cache.get(c.Keys[0], r.Mode, c.Frame, life, now)
			if cached != nil {
				w.host.Counts().NearHits++
				c.Reply(route.Outcome{Reply: cached, Found: true})
				return
			}
			c.Await(&miss{w, life, now, writes})
		}
	}
	w.Route.Send(c)
}

// miss is a lookup that went on to its node, and whose reply the cache may keep.
type miss struct {
	wrapper    *wrapper
	life, sent time.Duration
	writes     uint32 // of the key's stripe, when the lookup was sent
}

func (m *miss) Replied(c *route.Call, o route.Outcome) {
	if w, mode := m.wrapper, c.Request.Mode; o.Found && len(o.Reply) > 0 && w.repeatable(o.Reply) {
		w.cache.put(c.Keys[0], mode, variant{m.sent, mode.Dialect, c.Frame, o.Reply}, m.life, m.writes)
	}
	c.Reply(o)
}

func (w *wrapper) Wrote(write route.Write) {
	if write.All {
		w.cache.Empty()
	}
	w.cache.forget(write.Keys, write.Database)
	w.Route.Wrote(write)
}
