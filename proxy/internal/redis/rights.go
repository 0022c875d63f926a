package redis

// Every request is judged by its client's rights before anything is done for it. What a client
// holds for longer, such as a subscription, is judged again whenever those change: see login.go.
// visibility.go keeps other users' keys out of what a client is shown.

import (
	"maps"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
	"ringproxy/router/acl"
)

// rights are an account with what most requests need to know of it. They never change.
type rights struct {
	*router.Account
	unrestricted bool
	// runs says by verb which commands of the table are allowed.
	runs []bool
}

func newRights(account *router.Account) *rights {
	r := &rights{Account: account, unrestricted: account.Rules.Unrestricted()}
	if r.unrestricted {
		return r
	}
	for spec := range command.All() {
		r.runs = append(r.runs, make([]bool, max(int(spec.Verb)+1-len(r.runs), 0))...)
		r.runs[spec.Verb] = spec.MayRun(account.Rules)
	}
	return r
}

var operatorRights = newRights(wire.Operator)

// rightsOf returns the rights of one of the present accounts, or nil for nil.
func (k *codec) rightsOf(account *router.Account) *rights {
	if account == wire.Operator {
		return operatorRights
	} else if account == nil || k.rights[account] != nil {
		return k.rights[account]
	}
	if k.rights == nil {
		k.rights = map[*router.Account]*rights{}
	}
	maps.DeleteFunc(k.rights, func(a *router.Account, _ *rights) bool { return k.env.Routes.Account(a.Name) != a })
	k.rights[account] = newRights(account)
	return k.rights[account]
}

// allowSimple is a quick test of a request for a Simple command. Judge allows all that it does.
func (r *rights) allowSimple(spec *command.Spec, key []byte) bool {
	return r.unrestricted || r.mayRun(spec) && spec.AllowsSimple(r.Rules, key)
}

func (r *rights) mayRun(spec *command.Spec) bool {
	if spec.Learnt != nil {
		return spec.MayRun(r.Rules)
	}
	return r.runs[spec.Verb]
}

// nothing is the rules of a client that is locked out.
var nothing = new(acl.Rules)

// rules returns what the client may do now. Any goroutine may call it.
func (s *session) rules() *acl.Rules {
	if r := s.rights.Load(); r != nil {
		return r.Rules
	}
	return nothing
}

// userName is router.DefaultUser until the client has logged in, as in Redis. Any goroutine may call it.
func (s *session) userName() string {
	switch r := s.rights.Load(); r {
	case nil:
		return router.DefaultUser
	case operatorRights:
		return "(ringproxy)" // one word, as CLIENT LIST needs
	default:
		return r.Name
	}
}

// Account is for wire.Accounted. Any goroutine may call it.
func (s *session) Account() *router.Account {
	if r := s.rights.Load(); r != nil {
		return r.Account
	}
	return nil
}

// Locked reports whether the client has yet to log in.
func (s *session) Locked() bool { return s.rights.Load() == nil }

// authorize returns the error for a request that the client may not make, and records that.
func (s *session) authorize(r request) error {
	rights := s.rights.Load()
	if rights.unrestricted {
		return nil
	}
	if d := r.spec.Judge(rights.Rules, r.args); d != nil {
		return s.deny(r.spec, d, s.context())
	} else if r.spec.Name == "exec" && s.tx != nil {
		return s.authorizeAgain(r.spec, rights)
	}
	return nil
}

// deny records a denial in ACL LOG, and returns the client's error. spec is the command that
// the client sent. It is for the worker or the task that has the session.
func (s *session) deny(spec *command.Spec, d *command.Denial, where denialContext) error {
	s.record(spec, d, where, s.userName())
	switch {
	case d.Reply != "":
		return replyError(d.Reply)
	case d.Reason == command.DeniedCommand:
		return errorf("NOPERM User %s has no permissions to run the '%s' command", s.userName(), d.Object)
	}
	return errorf("NOPERM No permissions to access a %s", d.Reason)
}

// authorizeAgain judges a transaction at its EXEC, since the rights may have changed. Redis
// would run the commands that are still allowed, and so half of a transaction.
func (s *session) authorizeAgain(exec *command.Spec, rights *rights) error {
	for _, key := range s.watch.allKeys() {
		if !rights.Rules.MayUseKey(key, 0) {
			return s.deny(exec, &command.Denial{Reason: command.DeniedKey, Object: string(clip(key, maxLabel))}, inMulti)
		}
	}
	if s.tx.judgedBy == rights {
		return nil
	}
	for _, r := range s.tx.queue {
		if d := r.spec.Judge(rights.Rules, r.args); d != nil {
			return s.deny(exec, d, inMulti)
		}
	}
	return nil
}

// authorize judges a blocking command under the routes with which it goes on. Those
// may be newer than its worker's.
func (w *waiter) authorize(routes *router.Routes) error {
	account := w.s.accountUnder(routes)
	if account == nil {
		w.s.peer.Hangup() // as the worker is about to
		return errNoAuth
	} else if d := w.spec.Judge(account.Rules, w.args); d != nil {
		return w.s.deny(w.spec, d, atTopLevel)
	}
	return nil
}
