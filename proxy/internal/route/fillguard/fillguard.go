// Package fillguard is the route wrapper that lets one reader at a time see a key's
// miss. That reader's client has a claim: a reserved key on a node, so every proxy sees
// it. Any write of the key ends the claim, and so does the proxy that made it, when its
// time is up. The other readers wait, and one on each worker asks again for all.
//
// A connection may carry the requests of many threads, in turn or at once, so the guard
// cannot tell which of them is loading. It keeps three promises regardless:
//
//   - No read waits for twice the rule's time, and waits do not add up (crowd.go).
//   - No request is stuck behind a waiting read. It passes, or ends the wait (line.go).
//   - A read sees a later write of its own connection only if that is multiplexed.
package fillguard

import (
	"bytes"
	"slices"

	"ringproxy/proxy/internal/route"
	"ringproxy/router"
)

// Wrap returns a route that guards the keys for which routes has such a rule.
func (g *Guard) Wrap(next route.Route, routes *router.Routes) route.Route {
	return &wrapper{next, g, routes}
}

type wrapper struct {
	route.Route
	guard  *Guard
	routes *router.Routes
}

func (w *wrapper) guards(r *route.Request, key []byte) bool {
	return r.Lookup && !r.Write && !r.Pinned && w.routes.Rule(key).FillGuard > 0
}

// Admit gives a guarded read a batch of its own, since it may have to wait, and keeps
// back any other request that must not pass one.
func (w *wrapper) Admit(r *route.Request) bool {
	if r.Repeated {
		if read, ok := r.Watcher.(*read); ok {
			read.missing = nil
		}
		return w.Route.Admit(r)
	}
	if slices.ContainsFunc(r.Keys, func(key []byte) bool { return w.guards(r, key) }) {
		if r.InRun || !w.Route.Admit(r) {
			return false
		}
		w.guard.lineOf(r.Client).add(r)
		return true
	}
	if l := route.Find[line](&r.Client.State); l != nil && l.first != nil {
		for _, key := range r.Keys {
			if (r.Write || w.routes.Rule(key).FillGuard > 0) && !l.admitUse(key, r.Mode) {
				return false
			}
		}
	}
	return w.Route.Admit(r)
}

func (w *wrapper) Group(r *route.Request, key []byte, node int) int {
	if w.guards(r, key) {
		return route.Apart
	}
	return w.Route.Group(r, key, node)
}

func (w *wrapper) Send(c *route.Call) {
	// A read that was admitted before its key had a rule has no Watcher, and never waits.
	if c.Request.Watcher != nil && len(c.Keys) == 1 && w.guards(c.Request, c.Keys[0]) {
		c.Await(w)
	}
	w.Route.Send(c)
}

// Replied takes the outcome of one guarded key. A client that could never fill a key gets
// its miss with no claim, which would only make those who can fill it wait.
func (w *wrapper) Replied(c *route.Call, o route.Outcome) {
	read, key := c.Request.Watcher.(*read), c.Keys[0]
	if o.Missing && c.Request.Client.MayWrite(key) {
		read.missing = append(read.missing, key)
	} else if o.Found && read.contested.key != nil {
		w.guard.filled(w.targetOf(key, c.Request).name)
	}
	c.Reply(o)
}

func (w *wrapper) targetOf(key []byte, r *route.Request) target {
	return target{key, claimName(w.routes.Pool, key, int(r.Mode.Database)), w.routes.Rule(key).FillGuard}
}

// Review lets the client see its misses if it has won a claim or may wait no longer.
func (w *wrapper) Review(r *route.Request) bool {
	if read, ok := r.Watcher.(*read); ok {
		if !w.mayAnswer(read) {
			return false
		}
		read.stopWaiting()
	}
	return w.Route.Review(r)
}

// mayAnswer has the read try for a claim, or wait its turn for that, if it reports false.
func (w *wrapper) mayAnswer(read *read) bool {
	g, r := w.guard, read.request
	isClaimed := func(key []byte) bool { return read.won && bytes.Equal(key, read.contested.key) }
	if read.won && (r.Client.Leaving() || !slices.ContainsFunc(read.missing, isClaimed)) {
		g.release(read.contested)
		read.won = false
	}
	if len(read.missing) == 0 || r.Client.Leaving() {
		return true
	}
	read.line.noteCaughtUp()
	if read.won {
		for _, key := range read.missing {
			if !isClaimed(key) {
				g.claim(w.targetOf(bytes.Clone(key), r), r.Client, func(bool) {})
			}
		}
	} else if !read.hurried() {
		// All readers of the same keys, in any order, compete for the claim on the least.
		slices.SortFunc(read.missing, bytes.Compare)
		for _, key := range read.missing {
			if t := w.targetOf(key, r); !read.overdue(t) && !g.claims.isOpen(t, g.host.Now()) {
				t.key = bytes.Clone(key)
				g.contest(read, t)
				return false
			}
		}
	}
	g.host.Counts().FillLoads++
	return true
}

// Wrote ends the claims on the keys. The wrappers below go first, so that a reader
// whom this lets go does not find an old value there.
func (w *wrapper) Wrote(write route.Write) {
	w.Route.Wrote(write)
	for _, key := range write.Keys {
		if w.routes.Rule(key).FillGuard > 0 {
			t := target{key: key, name: claimName(w.routes.Pool, key, write.Database)}
			w.guard.filled(t.name)
			w.guard.release(t)
		}
	}
}
