package redis

// A script runs in one of three ways. It is sent as it is, if it can do no harm on the node
// of its keys. It is sent with a guard, which checks each call in the node's own Lua, if
// it must be kept to a family of keys, or be sealed as scriptseal.go says. Or else it is replayed.

import (
	"bytes"
	"strings"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/redis/internal/script"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// placesScripts reports whether a script must be kept from keys that are not on its node.
func placesScripts(routes *router.Routes) bool {
	return routes.Atomic() || routes.Pool.RefuseCrossNodeMulti && (routes.Spread() || clustered(routes))
}

// inspectsScripts reports whether the proxy must have read a script before it may run, for any of the pool's clients.
func inspectsScripts(routes *router.Routes) bool {
	return placesScripts(routes) || routes.Pool.Confined() || len(routes.Pool.Users) > 0
}

// scriptNeeds is what a script or a function asks of an atomic pool.
type scriptNeeds struct {
	// replay is false if it runs on one node as any other command does, though perhaps guarded.
	replay bool
	// writes is false if it certainly writes nothing.
	writes bool
	// undeclared is false if it certainly uses only the keys that it declares.
	undeclared bool
}

// needsOf sorts a request for which runsScript is true. It must not block.
func (s *session) needsOf(r request, routes *router.Routes) scriptNeeds {
	c := r.callee
	switch {
	case !routes.Atomic(), !countsKeysRightly(r):
		return scriptNeeds{writes: r.spec.Write}
	case c == nil: // it is looked up under the locks
		return scriptNeeds{replay: true, writes: r.spec.Write, undeclared: true}
	case c.code == nil:
		return scriptNeeds{}
	}
	needs := scriptNeeds{writes: !c.readOnly(r) && !c.facts.ReadOnly, undeclared: !c.facts.Proved}
	if !c.facts.Proved {
		needs.replay = c.facts.SpansKeyspace || s.mayLeaveFamily(r, routes)
	} else if n := r.args[2]; len(n) > 1 || n[0] > '1' {
		needs.replay = !onOneNode(routes, r.spec.AppendKeys(nil, r.args))
	}
	return needs
}

// mayLeaveFamily reports whether a script has no family, or is known to use keys outside it.
func (s *session) mayLeaveFamily(r request, routes *router.Routes) bool {
	pool, family := &routes.Pool.Placement, familyOf(r, routes)
	if family == nil || r.replayed {
		return true
	} else if _, found := speltOutsider(r, pool, family, r.callee.Unreplayable == ""); found {
		return true
	}
	// A job that is being recovered runs as its own proxy chose, whatever this one has seen.
	return s.peer != nil && s.state.reaches.leaves(r.callee.id, pool)
}

// familyOf returns the hash tag or `together` family that has all of a script's declared
// keys, or nil.
func familyOf(r request, routes *router.Routes) *script.Family {
	pool, keys := &routes.Pool.Placement, r.spec.AppendKeys(nil, r.args)
	if len(keys) == 0 {
		return nil
	}
	// While the rules change, a family may be on two nodes.
	if move := routes.Pool.Move; move != nil && routes.Atomic() && (!pool.SameTogether(&move.To) || pool.Tag() != move.To.Tag()) {
		return nil
	}
	name, _ := pool.Family(keys[0])
	f := &script.Family{Name: string(name)}
	if f.Inside, f.Outside = pool.FamilyPrefixes(name); f.Inside == nil {
		f.Brackets = pool.Tag()
	}
	for _, key := range keys {
		other, grouped := pool.Family(key)
		if _, ruled := pool.TogetherRule(key); !grouped || ruled != (f.Inside != nil) || !bytes.Equal(other, name) {
			return nil
		}
	}
	return f
}

// gatherKeys ends a refusal with what would let the script run.
const gatherKeys = "put all its keys under one hash tag, as in {user1}:a, or one rule of proxyctl together PREFIX..."

const (
	errUnproved replyError = "CROSSSLOT the script may use keys that it does not declare, and the pool has cross_node_multi: refuse; " +
		gatherKeys + ", and declare one of them"
	errWriteFlag replyError = "ERR Can not execute a script with write flag using *_ro command."
)

var errUnlisted = wire.Unavailable("the function's library is changing, and the function has not run")

// unshimmable is the refusal of a script that can run only as it is.
func unshimmable(why string) error {
	return errorf("ERR the script %s, and has not run; such a script may use only the keys that it declares, "+
		"in calls that spell out their commands, and you must %s", why, gatherKeys)
}

// refuseKeyCount words what Redis says of a request for which countsKeysRightly is false.
func refuseKeyCount(r request) error {
	switch n, ok := resp.Integer(r.args[2]); {
	case !ok && callsFunction(r.spec):
		return replyError("ERR Bad number of keys provided")
	case !ok:
		return errNotInteger
	case n < 0:
		return replyError("ERR Number of keys can't be negative")
	}
	return replyError("ERR Number of keys can't be greater than number of args")
}

// confine returns the request by which one node runs r, for which runsScript is true and
// which needs no replay. The reply to a guarded one needs poolState.restore.
func (s *session) confine(r request, routes *router.Routes) (sent request, guarded bool, err error) {
	function, places, b := callsFunction(r.spec), placesScripts(routes), s.sealUnder(routes)
	switch {
	case !places && !b.applies():
		return r, false, nil
	case !countsKeysRightly(r) && b.applies():
		return r, false, refuseKeyCount(r)
	case !countsKeysRightly(r):
		return r, false, nil
	case r.callee == nil && !function:
		r.callee = s.state.scripts.calleeOf(r)
	}
	c := r.callee
	switch {
	case c == nil:
		return r, false, errUnlisted
	case c.failure != nil:
		return r, false, c.failure
	case c.code == nil:
		return withoutScript(r), false, nil
	}
	needsFamily := places && !c.facts.Proved
	if err := b.refusal(r); err != nil {
		return r, false, err
	} else if !needsFamily && b.spares(r) {
		return r, false, nil
	} else if function && !r.spec.Write && !c.flags.NoWrites {
		return r, false, errWriteFlag
	}
	guard := script.Guard{Subject: b.subject(r)}
	if needsFamily {
		if guard.Family = familyOf(r, routes); guard.Family == nil {
			return r, false, errUnproved
		} else if c.Unguardable != "" {
			return r, false, unshimmable(c.Unguardable)
		}
		if !routes.Atomic() {
			if start, found := speltOutsider(r, &routes.Pool.Placement, guard.Family, false); found {
				return r, false, errorf("CROSSSLOT the script has a call on %q, outside the hash tag or together rule of its declared keys, "+
					"and has not run, since the pool has cross_node_multi: refuse; %s", clip(start, quoteLimit), gatherKeys)
			}
		} else if c.Unreplayable == "" {
			guard.Learner = c.id
		}
	}
	form, name := c.guarded(b.applies()), "eval"
	body := form.Body
	switch cache := &s.state.scripts; {
	case function && len(c.flagNames) > 0:
		body = "#!lua flags=" + strings.Join(c.flagNames, ",") + body
	case function:
		body = "#!lua" + body
	case !bySHA(r.spec):
		cache.find(r, "") // so that the client's EVALSHA finds it
	case cache.keeps(form):
		name, body = "evalsha", form.SHA
	}
	if !r.spec.Write {
		name += "_ro"
	}
	return rewritten([]byte(name), []byte(body), r.args[2:], guard.Encode()), true, nil
}

// keeps has the cache take a form as a script of its own, and reports whether it has.
func (c *scriptCache) keeps(form *script.Form) bool {
	c.mu.RLock()
	known := c.bySHA[form.SHA]
	c.mu.RUnlock()
	return known != nil || c.add(form.Body) != nil
}

// planScript plans a script or a function that one node runs.
func (s *session) planScript(r request, routes *router.Routes, at place) plan {
	verb := r.spec.Verb
	r, guarded, err := s.confine(r, routes)
	if err != nil {
		return settled(failure(err))
	}
	p := toNode(at, s.state.scripts.selfContained(r))
	if guarded {
		p.merge = func(results []wire.Result) []byte {
			reply, notes := s.state.restore(replyOf(results[0]), routes)
			s.logNotes(verb, notes)
			return reply
		}
	}
	return p
}

// restore returns the client's reply to a guarded script and its notes, and learns from any trip of its guard.
func (state *poolState) restore(reply []byte, routes *router.Routes) ([]byte, []script.Note) {
	reply, trip, notes := script.RestoreGuarded(reply)
	if trip != nil && len(trip.Script) == shaLength {
		state.reaches.tripped(trip, &routes.Pool.Placement)
	}
	return reply, notes
}
