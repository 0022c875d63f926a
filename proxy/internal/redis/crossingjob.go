package redis

import (
	"slices"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/across"
	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// job is a command, or a transaction, that must take effect at one moment.
type job struct {
	queue []request
	// multi says that the reply is EXEC's.
	multi   bool
	watched *watch
	// found has the first few keys that its last attempt used beyond those it names.
	found [][]byte
}

// way is how one request of a job runs under locks.
type way uint8

const (
	// inShare joins its neighbours in one MULTI on each node.
	inShare way = iota
	// byPlan is a command whose keys are on several nodes.
	byPlan
	// byReplay is a script that may use several nodes.
	byReplay
)

// outline is what a job needs under one set of routes.
type outline struct {
	routes *router.Routes
	ways   []way
	// writes says of each request whether it may write.
	writes []bool
	// keys are those that the requests name. roams says that they may use others.
	keys  [][]byte
	roams bool
	// everyNode says that some request has no key to choose its node, and wholePool that
	// it changes or lists what any key may be part of.
	everyNode, wholePool bool
	// torn says that some request has keys on several nodes, and can run only on one.
	torn bool
}

func (s *session) outline(j *job, routes *router.Routes) *outline {
	o := &outline{routes: routes, ways: make([]way, len(j.queue)), writes: make([]bool, len(j.queue))}
	for i, r := range j.queue {
		o.writes[i] = r.spec.Write
		switch r.spec.Route {
		case command.Keyed, command.Split, command.Script, command.Blocking:
			keys, loose := r.appendPlaces(nil, routes)
			if r.callee != nil && r.callee.code == nil {
				keys = keys[:1] // one node refuses it
			}
			o.keys = append(o.keys, keys...)
			if runsScript(r.spec) {
				if needs := s.needsOf(r, routes); needs.replay {
					o.ways[i], o.writes[i], o.roams = byReplay, needs.writes, o.roams || needs.undeclared
				}
			} else if r.spec.Route != command.Split && (loose != nil || !onOneNode(routes, keys)) {
				o.ways[i], o.roams = byPlan, o.roams || loose != nil
				o.torn = o.torn || !across.Spans(r.spec)
			}
		case command.EveryNode:
			o.everyNode, o.wholePool = true, o.wholePool || r.spec.Write || j.multi && readsKeyspace(r.spec)
		case command.AnyNode, command.Report:
			o.everyNode = true
		}
	}
	return o
}

// needsLocks reports whether the job could be seen, or left, half done without them.
func (s *session) needsLocks(j *job, routes *router.Routes) bool {
	if !routes.Atomic() {
		return false
	}
	o := s.outline(j, routes)
	keys := slices.Concat(o.keys, j.watched.allKeys())
	switch {
	case slices.ContainsFunc(o.ways, func(w way) bool { return w != inShare }):
		return true
	case o.wholePool:
		// A flush need only keep out of other requests' way, and the first lock waits for it.
		return j.multi || !isFlush(j.queue[0].spec) || routes.Pool.LockRound != 0
	case len(keys) == 0:
		return false
	}
	return o.everyNode || !onOneNode(routes, keys)
}

func isFlush(spec *command.Spec) bool { return spec.Name == "flushdb" || spec.Name == "flushall" }

// lastWriter returns the place of the last request that may write, or -1.
func (o *outline) lastWriter() int {
	i := len(o.writes) - 1
	for i >= 0 && !o.writes[i] {
		i--
	}
	return i
}

// writesTwice reports whether a transaction's writes cannot all be planned before the first.
func (o *outline) writesTwice() bool {
	first := slices.Index(o.writes, true)
	return first >= 0 && first < o.lastWriter() &&
		slices.ContainsFunc(o.ways[first:o.lastWriter()+1], func(w way) bool { return w != inShare })
}

// access returns what the job must be admitted for.
func (o *outline) access(s *session, j *job) wire.Access {
	a := s.accessOf(j.queue...)
	a.Keys, a.Write = append(a.Keys, j.watched.allKeys()...), o.lastWriter() >= 0
	a.All, a.Role = a.All || o.roams, wire.Locking
	return a
}

// scope returns what the job must lock before it starts.
func (o *outline) scope(j *job) txn.Scope {
	scope := scopeOf(o.routes, slices.Concat(o.keys, j.watched.allKeys()))
	if o.wholePool {
		scope = txn.Scope{All: true}
	}
	// Nothing can be rolled back, so whatever may write and then need more keys must be
	// able to wait for them.
	scope.Token = o.roams && o.lastWriter() >= 0 && (j.multi || o.ways[0] == byReplay)
	return scope
}

func scopeOf(routes *router.Routes, keys [][]byte) txn.Scope {
	names := make([]uint64, 0, len(keys))
	for _, key := range keys {
		names = routes.AppendLockNames(names, key)
	}
	return txn.NewScope(names)
}
