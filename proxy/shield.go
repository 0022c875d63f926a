package proxy

import (
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// lookup is a read of one key that has a near cache or a fill guard. It stands
// between the link and the request, whose part it is.
type lookup struct {
	request *request
	key     []byte
	rule    *router.Rule
	// For the near cache, if there is one.
	frame  []byte
	sent   instant
	writes uint32
}

// shielded reports whether the rule of some key concerns a command, and whether
// one has a fill guard.
func (v *workerTable) shielded(command *wire.Command) (shielded, guarded bool) {
	if len(v.routes.Pool.Rules) == 0 || !command.Lookup || command.Write || command.Pinned {
		return false, false
	}
	for _, key := range command.Keys {
		rule := v.routes.Rule(key)
		shielded, guarded = shielded || shields(rule), guarded || rule.FillGuard > 0
	}
	return shielded, guarded
}

func shields(rule *router.Rule) bool { return rule.NearCache > 0 || rule.FillGuard > 0 }

// shield answers a part that has one key from the near cache, and returns nil.
// Failing that, it returns the recipient for the part's exchange.
func (r *request) shield(part int32, key, frame []byte) recipient {
	v, c := r.table, r.client
	rule := v.routes.Rule(key)
	if !shields(rule) {
		return r
	}
	l := lookup{request: r, key: key, rule: rule}
	// A client's own write, still on its way, has yet to empty the cache.
	if rule.NearCache > 0 && c.writing == 0 {
		var cached []byte
		if cached, l.writes = v.near.get(key, r.command.Mode, frame, rule.NearCache, c.worker.now); cached != nil {
			c.home.counts.NearHits++
			r.replied(part, reply{bytes: cached})
			return nil
		}
		l.frame, l.sent = c.worker.buffers.Copy(frame), c.worker.now
	}
	return new(l)
}

func (l *lookup) replied(part int32, outcome reply) {
	r := l.request
	mode := r.command.Mode
	if l.frame != nil && outcome.found && r.table.pool.protocol.Repeatable(outcome.bytes) {
		r.table.near.put(l.key, mode, variant{l.sent, mode.Dialect, l.frame, outcome.bytes}, l.rule.NearCache, l.writes)
	}
	r.client.worker.buffers.Put(l.frame)
	if l.rule.FillGuard > 0 {
		r.guardSaw(l.key, outcome.missing)
	}
	r.replied(part, outcome)
}

// wrote tells the near cache and the fill guard of a write's outcome.
func (s *workerPool) wrote(keys [][]byte, database int) {
	current := s.pool.current.Load()
	current.near.forget(current.routes, keys, database)
	for _, key := range keys {
		if s.env.Routes.Rule(key).FillGuard > 0 {
			s.endClaim(claimKey(key, database), key)
		}
	}
}
