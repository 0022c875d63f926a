package redis

// This file decides which user a client is, and what becomes of the client when that changes.

import (
	"slices"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
	"ringproxy/router/acl"
)

const (
	errWrongPassword replyError = "WRONGPASS invalid username-password pair or user is disabled."
	errNoPassword    replyError = "ERR AUTH <password> called without any password configured for the default user. " +
		"Are you sure your configuration is correct?"
	errHoldsTooMuch replyError = "NOPERM that user may not have this connection's subscriptions, MONITOR or tracking; send RESET first"
)

// unknownUser stands in ACL LOG for a name that is no user's, and so may be a password.
const unknownUser = "(unknown)"

// loginAttempt is a login whose password has been checked.
type loginAttempt struct {
	// account is nil if the name is no user's.
	account *router.Account
	verdict wire.Verdict
}

// checkLogin checks the password, if any, of the request in the codec. It reports false if
// that must wait, and so comes before anything is changed or noted.
func (s *session) checkLogin(spec *command.Spec) bool {
	k := s.codec
	k.login = loginAttempt{}
	if s.tx != nil || s.listening() { // where it is refused
		return true
	}
	var login [][]byte
	switch args := k.args[1:]; {
	case spec.Name == "hello":
		if o, err := s.helloOptions(args); err == nil {
			login = o.login
		}
	case len(args) == 2:
		login = args
	case len(args) == 1 && k.env.Routes.Anonymous == nil:
		login = [][]byte{[]byte(router.DefaultUser), args[0]}
	}
	if login == nil {
		return true
	}
	k.login.account = k.env.Routes.Account(string(login[0]))
	k.login.verdict = s.peer.CheckPassword(k.login.account, login[1])
	return k.login.verdict != wire.Later
}

// auth is AUTH.
func (s *session) auth(r request) error {
	switch {
	case len(r.args) > 3:
		return errSyntax
	case len(r.args) == 2 && s.codec.env.Routes.Anonymous != nil:
		return errNoPassword
	}
	return s.logIn(r.spec)
}

// logIn acts on what checkLogin has found. If it fails, the client stays who it was.
func (s *session) logIn(spec *command.Spec) error {
	account := s.codec.login.account
	switch {
	case s.codec.login.verdict != wire.Right:
		user := unknownUser
		if account != nil {
			user = account.Name
		}
		s.record(spec, &command.Denial{Reason: command.DeniedLogin, Object: "AUTH"}, atTopLevel, user)
		return errWrongPassword
	case s.peer.Internal():
	case !s.mayKeepHoldings(account.Rules):
		return errHoldsTooMuch
	default:
		s.loggedIn = account.Password != ""
		s.become(account)
	}
	return nil
}

// logOut makes the client what a new one is.
func (s *session) logOut() {
	account := s.codec.env.Routes.Anonymous
	if s.peer.Internal() {
		account = wire.Operator
	}
	s.loggedIn = false
	s.rights.Store(s.codec.rightsOf(account))
}

// become gives the client an account. One that caches values is told to drop them, since it
// will not hear of changes to the keys that it has lost.
func (s *session) become(account *router.Account) {
	rights := s.codec.rightsOf(account)
	before := s.rights.Swap(rights)
	if before == nil || rights == nil || before.ACL == rights.ACL || rights.unrestricted {
		return
	}
	s.mu.Lock()
	t := s.tracker
	s.mu.Unlock()
	s.state.tracking.startOver(t)
}

// accountUnder returns the client's account under some routes, or nil.
func (s *session) accountUnder(routes *router.Routes) *router.Account {
	held := s.Account()
	switch {
	case held == wire.Operator:
		return held
	case held == nil, !s.loggedIn && len(routes.Pool.Users) > 0:
		return routes.Anonymous
	default: // so a pool can gain a password without cutting its clients off, as Redis can
		return routes.Account(held.Name)
	}
}

// Revise is for wire.Reviser.
func (s *session) Revise() (keep bool) {
	before, account := s.Account(), s.accountUnder(s.codec.env.Routes)
	if account == before {
		return true
	}
	s.become(account)
	return account != nil && s.mayKeepHoldings(account.Rules)
}

var (
	monitorCommand  = command.Lookup([]byte("monitor"))
	trackingCommand = command.Lookup([]byte("client")).Subcommand([]byte("tracking"))
)

// mayKeepHoldings reports whether some rules allow all that goes on sending to the client
// unasked. A task may have the session meanwhile.
func (s *session) mayKeepHoldings(rules *acl.Rules) bool {
	s.mu.Lock()
	monitoring, tracking, sub := s.monitoring, s.tracker != nil, s.subscriber
	s.mu.Unlock()
	return (!monitoring || monitorCommand.MayRun(rules)) && (!tracking || trackingCommand.MayRun(rules)) && sub.allowedBy(rules)
}

// allowedBy reports whether some rules allow every subscription. Any goroutine may call it, also on nil.
func (sub *subscriber) allowedBy(rules *acl.Rules) bool {
	if sub == nil {
		return true
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	for t, names := range sub.names {
		for name := range names {
			if !maySubscribe(rules, topic(t), name) {
				return false
			}
		}
	}
	return true
}

// mayAdd is for names that have just been listed. Either it sees a change of the rights, or
// Revise sees the names.
func (sub *subscriber) mayAdd(added [len(topics)][]string) bool {
	rules := sub.s.rules()
	for t, names := range added {
		if slices.ContainsFunc(names, func(name string) bool { return !maySubscribe(rules, topic(t), name) }) {
			return false
		}
	}
	return true
}

func maySubscribe(rules *acl.Rules, t topic, name string) bool {
	verb := []byte(topics[t].subscribe)
	return rules.Unrestricted() || command.Lookup(verb).Judge(rules, [][]byte{verb, []byte(name)}) == nil
}
