package redis

// A script runs on the nodes with backend_user's rights, in any database. So where its client
// may do less than that, it is sealed: it runs only if it is known to stay within the client's
// rights and the pool's databases, or else in a form that checks each call.

import (
	"sync"
	"time"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/script"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
	"ringproxy/router/acl"
)

// seal is what a client's scripts are held to. The zero value is nothing.
type seal struct {
	// pool is nil unless it is confined to some databases, and limits unless the user is restricted.
	pool   *router.Pool
	limits *script.Limits
}

func (b seal) applies() bool { return b != seal{} }

// sealUnder returns the seal for the client's rights as they are now.
func (s *session) sealUnder(routes *router.Routes) (b seal) {
	if routes.Pool.Confined() {
		b.pool = routes.Pool
	}
	if r := s.rights.Load(); r == nil {
		b.limits = noRights()
	} else if !r.unrestricted {
		b.limits = s.state.scripts.limits.of(r.Account)
	}
	return b
}

// checksCalls reports whether the proxy must know all that the client's scripts and functions may call.
func (s *session) checksCalls(routes *router.Routes) bool {
	return placesScripts(routes) || s.sealUnder(routes).applies()
}

var noRights = sync.OnceValue(func() *script.Limits { return script.NewLimits(router.DefaultUser, nothing) })

// limitsCache has the limits of the users that have run scripts, by name.
type limitsCache struct {
	mu     sync.RWMutex
	byUser map[string]*script.Limits
}

func (c *limitsCache) of(account *router.Account) *script.Limits {
	c.mu.RLock()
	limits := c.byUser[account.Name]
	c.mu.RUnlock()
	if limits != nil && limits.Rules == account.Rules {
		return limits
	}
	limits = script.NewLimits(account.Name, account.Rules)
	c.mu.Lock()
	defer c.mu.Unlock()
	const mostUsers = 4096 // past that, most are gone from the pool
	if c.byUser == nil || len(c.byUser) >= mostUsers {
		c.byUser = map[string]*script.Limits{}
	}
	c.byUser[account.Name] = limits
	return limits
}

// refusal returns why a callee that has code may not run, if it may not.
func (b seal) refusal(r request) error {
	if b.pool != nil && callsFunction(r.spec) && !ownersOf(r.callee.text).letCall(b.pool) {
		return unknownFunction.failure
	} else if !b.applies() {
		return nil
	}
	return b.refuseUnsealable(r.callee.Source)
}

func (b seal) refuseUnsealable(source *script.Source) error {
	to := "the pool's databases"
	if b.limits != nil {
		to = "the user's rights"
	}
	switch {
	case source.Unread != nil:
		return errorf("ERR Error compiling script: %v; ringproxy must read it to hold it to %s", source.Unread, to)
	case source.Unsealable != "":
		return errorf("NOPERM the script %s, so its calls cannot be held to %s, and it has not run", source.Unsealable, to)
	}
	return nil
}

// spares reports whether a request can run as it is. A function never can, since its library
// may have been replaced since it was read.
func (b seal) spares(r request) bool {
	switch {
	case !b.applies():
		return true
	case callsFunction(r.spec):
		return false
	case b.limits == nil:
		return r.callee.Tame()
	}
	var few [8][]byte
	return r.callee.Within(b.limits.Rules, r.spec.AppendKeys(few[:0], r.args))
}

// subject returns what a form of r's callee is to run.
func (b seal) subject(r request) script.Subject {
	c := r.callee
	subject := script.Subject{Name: c.name, Function: callsFunction(r.spec), Learnt: c.LearntRows()}
	if b.pool != nil {
		subject.Databases, subject.Foreign = b.pool.Databases, b.pool.Foreign()
	}
	if b.limits != nil {
		subject.Limit(c.Source, b.limits)
	}
	return subject
}

// logNotes logs what a sealed script has done for a request with that verb. Any goroutine may call it.
func (s *session) logNotes(verb wire.Verb, notes []script.Note) {
	if s.peer == nil { // the request is being recovered
		return
	}
	for _, note := range notes {
		if note.Denied == "" {
			s.logFlush(note.Object + " in a script")
		} else {
			s.recordInScript(verb, note.Denied, note.Object)
		}
	}
}

// recordedUser is a restricted client in a recordedJob, whose scripts are finished with the same rights.
type recordedUser struct{ Name, ACL string }

func (s *session) recordUser() *recordedUser {
	if r := s.rights.Load(); r != nil && r.unrestricted {
		return nil
	}
	return &recordedUser{s.userName(), s.rules().String()}
}

// rights is also for nil.
func (u *recordedUser) rights() (*rights, error) {
	if u == nil {
		return operatorRights, nil
	}
	rules, err := acl.Parse(u.ACL)
	if err != nil {
		return nil, err
	}
	return newRights(&router.Account{User: router.User{Name: u.Name, ACL: u.ACL}, Rules: rules}), nil
}

// recordInScript is record for a script's call. It reads nothing that only the session's holder may.
func (s *session) recordInScript(verb wire.Verb, reason command.Reason, object string) {
	client := s.listed(wire.ClientFacts{Addr: s.peer.Addr(), Descriptor: -1, Verb: verb}, sessionSummary{queued: -1, redirect: -1})
	s.state.denials.add(denialKind{reason, inLua, object, client.user}, &client, time.Now())
}
