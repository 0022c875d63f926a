// Package fillguard is the route wrapper that lets one client at a time see a key's
// miss. That client has a claim: a reserved key on a node, so every proxy sees it.
// Any write of the key ends the claim, and so does the proxy that made it, when its
// time is up. The other readers wait, and one on each worker asks again for all.
//
// A client that has a claim never waits, so no two clients wait for each other.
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

// client is what the wrapper remembers of a client.
type client struct {
	// guarded says that some requests in flight are reads that may be sent again.
	guarded bool
}

// reader is what the wrapper remembers of a request that has missed a guarded key.
type reader struct {
	// missing are the keys that the present attempt has missed.
	missing [][]byte
	// contestedKey is the smallest missed key, so that all readers of the same keys, in
	// any order, compete for one claim. claim is that claim's name.
	contestedKey []byte
	claim        string
	// won says that the client has the claim, so the present attempt is the last.
	won bool
	// counted says that the request is in FillWaits.
	counted bool
}

func (w *wrapper) guards(r *route.Request, key []byte) bool {
	return r.Lookup && !r.Write && !r.Pinned && w.routes.Rule(key).FillGuard > 0
}

// Admit gives a guarded read a batch of its own, since it may have to wait, and keeps
// a write from overtaking it.
func (w *wrapper) Admit(r *route.Request) bool {
	if r.Repeated {
		if state := route.Find[reader](&r.State); state != nil {
			state.missing = nil
		}
		return w.Route.Admit(r)
	}
	c := route.Get[client](&r.Client.State)
	follows := r.Behind && c.guarded
	guarded := slices.ContainsFunc(r.Keys, func(key []byte) bool { return w.guards(r, key) })
	if guarded && r.InRun || follows && r.Write || !w.Route.Admit(r) {
		return false
	}
	c.guarded = follows || guarded
	return true
}

func (w *wrapper) Group(r *route.Request, key []byte, node int) int {
	if w.guards(r, key) {
		return route.Apart
	}
	return w.Route.Group(r, key, node)
}

func (w *wrapper) Send(c *route.Call) {
	if len(c.Keys) == 1 && w.guards(c.Request, c.Keys[0]) {
		c.Await(w)
	}
	w.Route.Send(c)
}

// Replied takes the outcome of one guarded key.
func (w *wrapper) Replied(c *route.Call, o route.Outcome) {
	r, key := c.Request, c.Keys[0]
	if o.Missing {
		state := route.Get[reader](&r.State)
		state.missing = append(state.missing, key)
	} else if route.Find[reader](&r.State) != nil {
		w.guard.letReadersGo(claimName(w.routes.Pool, key, int(r.Mode.Database)))
	}
	c.Reply(o)
}

// Review lets the client see its misses if it has a claim, and otherwise tries for one.
func (w *wrapper) Review(r *route.Request) bool {
	state := route.Find[reader](&r.State)
	if state == nil {
		return w.Route.Review(r)
	}
	g, database, leaving := w.guard, int(r.Mode.Database), r.Client.Leaving()
	isClaimed := func(key []byte) bool { return state.won && bytes.Equal(key, state.contestedKey) }
	if state.won && (leaving || !slices.ContainsFunc(state.missing, isClaimed)) {
		g.release(state.claim, state.contestedKey)
		state.won = false
	}
	switch {
	case len(state.missing) == 0 || leaving:
	case state.won || g.claims.heldBy(r.Client.ID):
		g.host.Counts().FillLoads++
		for _, key := range state.missing {
			if !isClaimed(key) {
				g.claim(claimName(w.routes.Pool, key, database), bytes.Clone(key), r.Client.ID, func(bool) {})
			}
		}
	default:
		state.contestedKey = bytes.Clone(slices.MinFunc(state.missing, bytes.Compare))
		state.claim = claimName(w.routes.Pool, state.contestedKey, database)
		g.claim(state.claim, state.contestedKey, r.Client.ID, func(won bool) { g.contested(r, state, won) })
		return false
	}
	return w.Route.Review(r)
}

// Wrote ends the claims on the keys. The wrappers below go first, so that a reader
// whom this lets go does not find an old value there.
func (w *wrapper) Wrote(write route.Write) {
	w.Route.Wrote(write)
	for _, key := range write.Keys {
		if w.routes.Rule(key).FillGuard > 0 {
			w.guard.release(claimName(w.routes.Pool, key, write.Database), key)
		}
	}
}
