package plan

import (
	"slices"
	"strings"

	"ringproxy/router"
	"ringproxy/router/acl"
)

// accounts returns who can log in to a pool that config.Check has accepted.
func accounts(pool *router.Pool) []*router.Account {
	list, _ := pool.Accounts()
	return list
}

func accountNamed(list []*router.Account, name string) *router.Account {
	if i := slices.IndexFunc(list, func(a *router.Account) bool { return a.Name == name }); i >= 0 {
		return list[i]
	}
	return nil
}

// guarded reports whether every client of a pool must show a password or a certificate,
// or else has limited rights.
func guarded(pool *router.Pool) bool {
	anyone := accountNamed(accounts(pool), router.DefaultUser)
	return anyone == nil || anyone.Password != "" || !anyone.Rules.Unrestricted() || pool.TLS != nil && pool.TLS.CA != ""
}

func (l *riskList) logins(from, to *router.Pool) {
	if from.Password == to.Password && slices.Equal(from.Users, to.Users) {
		return
	}
	before, after := accounts(from), accounts(to)
	for _, old := range before {
		switch {
		case accountNamed(after, old.Name) != nil:
		case old.Password == "":
			l.disrupts("they must log in as one of the users")
		default:
			l.disrupts("user %s can no longer log in", old.Name)
		}
	}
	for _, account := range after {
		switch old := accountNamed(before, account.Name); {
		case old != nil:
			l.account(old, account)
		case account.Password == "":
			l.opens("anyone can connect with no password, and has the rights %q", account.ACL)
		default:
			l.opens("user %s is new, and has the rights %q", account.Name, account.ACL)
		}
	}
}

func (l *riskList) account(from, to *router.Account) {
	switch {
	case from.Password == to.Password:
	case to.Password == "":
		l.opens("password is dropped, so anyone can connect")
	case from.Password == "":
		l.disrupts("they must give the password")
	default:
		l.disrupts("the password of user %s changes", to.Name)
	}
	if gained := beyond(to.Rules, from.Rules); gained != "" {
		l.opens("user %s gains %s", to.Name, gained)
	}
	if lost := beyond(from.Rules, to.Rules); lost != "" {
		l.disrupts("user %s loses %s", to.Name, lost)
	}
	if bound(to.Rate) < bound(from.Rate) {
		l.disrupts("user %s is held to %d requests a second", to.Name, to.Rate)
	} else if to.Rate == 0 && from.Rate > 0 {
		l.opens("user %s is no longer held to a rate", to.Name)
	}
}

// beyond names the kinds of rights that rules may grant and others do not, or is "".
func beyond(rules, others *acl.Rules) string {
	var kinds []string
	if commandsBeyond(rules, others) {
		kinds = append(kinds, "commands")
	}
	if keysBeyond(rules, others) {
		kinds = append(kinds, "keys")
	}
	if channelsBeyond(rules, others) {
		kinds = append(kinds, "channels")
	}
	return strings.Join(kinds, " and ")
}

func commandsBeyond(rules, others *acl.Rules) bool {
	const unlisted = "a command of some module"
	names := append(slices.Clone(acl.CommandNames()), unlisted)
	for _, r := range []*acl.Rules{rules, others} {
		named, _ := r.Commands()
		for _, rule := range named {
			if rule.Name != "" {
				names = append(names, rule.Name)
			}
		}
	}
	return slices.ContainsFunc(names, func(name string) bool {
		categories := acl.CategoriesOf(name)
		return rules.MayRun(name, categories) && !others.MayRun(name, categories)
	})
}

func keysBeyond(rules, others *acl.Rules) bool {
	patterns, all := rules.Keys()
	known, allKnown := others.Keys()
	return !allKnown && (all || slices.ContainsFunc(patterns, func(p acl.KeyPattern) bool {
		return !slices.ContainsFunc(known, func(k acl.KeyPattern) bool { return k.Grants&p.Grants == p.Grants && covers(k.Pattern, p.Pattern) })
	}))
}

func channelsBeyond(rules, others *acl.Rules) bool {
	patterns, all := rules.Channels()
	_, allKnown := others.Channels()
	// PSUBSCRIBE needs the very pattern, so a wider one does not stand for it.
	return !allKnown && (all || slices.ContainsFunc(patterns, func(p acl.Pattern) bool { return !others.MayUseChannelPattern([]byte(p.String())) }))
}

// covers reports whether wide is sure to match all that narrow does: it is the same
// pattern, or a start of narrow's literal text followed by a star.
func covers(wide, narrow acl.Pattern) bool {
	prefix, steps := wide.Parts()
	start, _ := narrow.Parts()
	return wide.String() == narrow.String() || len(steps) == 1 && steps[0].Star && strings.HasPrefix(start, prefix)
}
