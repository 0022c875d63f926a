package memcached

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
	"ringproxy/router/acl"
)

// A request is judged after its syntax and before anything is sent, by the key as the client
// named it. Each kind has the categories and needs of the Redis command that does the same.

// action is a set of the kinds of request that rules tell apart.
type action uint8

const (
	reading action = 1 << iota
	writing
	// counting changes a number and returns it.
	counting
	flushing
	// listing shows keys or their prefixes.
	listing
	// managing shows or resets what is not about keys.
	managing
)

var actionCategories = map[action]acl.Categories{
	reading:  acl.Category("read"),
	writing:  acl.Category("write"),
	counting: acl.Category("write"),
	flushing: acl.Category("write") | acl.Category("dangerous"),
	listing:  acl.Category("read") | acl.Category("dangerous"),
	managing: acl.Category("dangerous"),
}

func (a action) need() (need acl.Need) {
	if a&(reading|counting) != 0 {
		need |= acl.Read
	}
	if a&(writing|counting) != 0 {
		need |= acl.Write
	}
	return need
}

// rights are what a client may do.
type rights struct {
	// account is nil until the client has logged in.
	account *router.Account
	actions action
	allKeys bool
}

func rightsOf(account *router.Account) rights {
	r := rights{account: account, allKeys: account.Rules.AllKeys(acl.ReadWrite)}
	for a, categories := range actionCategories {
		if account.Rules.MayRun("", categories) {
			r.actions |= a
		}
	}
	if !account.Rules.AllKeys(acl.Write) {
		r.actions &^= flushing
	}
	return r
}

// Account is for wire.Accounted.
func (s *session) Account() *router.Account { return s.account }

// Revise is for wire.Reviser. A running Task has a copy of the rights.
func (s *session) Revise() (keep bool) {
	routes := s.env.Routes
	switch {
	case s.account == wire.Operator:
		return true
	case s.loggedIn:
		return s.become(routes.Account(s.account.Name))
	case s.account == nil || routes.Anonymous != nil:
		s.become(routes.Anonymous)
		return true
	}
	// A client that needed no password is not cut off by one, unless users come with it.
	return len(routes.Pool.Users) == 0 && s.become(routes.Account(router.DefaultUser))
}

// become gives the client an account's rights, and reports whether there is such an account.
func (s *session) become(account *router.Account) bool {
	if account != nil {
		s.rights = rightsOf(account)
	}
	return account != nil
}

func (r *rights) may(a action) bool { return r.actions&a == a }

func (s *session) mayUse(a action, key []byte) bool {
	return s.may(a) && (s.allKeys || s.hasKey(s.env.Routes.Pool, key, a.need()))
}

// hasKey takes a key in the form of a hashed one for every long key that it could stand for.
func (r *rights) hasKey(pool *router.Pool, key []byte, need acl.Need) bool {
	const hashedLength = router.HashedPrefix + len("#") + 2*sha256.Size
	if len(key) == hashedLength && key[router.HashedPrefix] == '#' && pool.HashLongKeys {
		return r.hasPrefix(key[:router.HashedPrefix], need)
	}
	return r.account.Rules.MayUseKey(key, need)
}

// hasPrefix reports whether one pattern grants a need on every key that starts so.
func (r *rights) hasPrefix(prefix []byte, need acl.Need) bool {
	patterns, all := r.account.Rules.Keys()
	return all || slices.ContainsFunc(patterns, func(p acl.KeyPattern) bool {
		_, steps := p.Parts()
		return p.Grants&need == need && len(steps) > 0 && steps[len(steps)-1].Star && p.Matches(prefix)
	})
}

const deniedWords = "access denied"

// denial says why an action was refused. It leaves out the key, which may hold a line end.
func (r *rights) denial(a action) error {
	what := "this key"
	if !r.may(a) {
		what = "this command"
	}
	return fmt.Errorf("%s: user %s may not use %s", deniedWords, r.account.Name, what)
}

// deny refuses a text command. With noreply the client is not told, as of any error.
func (s *session) deny(c *wire.Command, shape wire.Shape, a action) {
	s.answer(c, 0, s.deniedLine(a))
	c.Silent = shape&quiet != 0
}

func (r *rights) deniedLine(a action) string { return "CLIENT_ERROR " + r.denial(a).Error() + crlf }
