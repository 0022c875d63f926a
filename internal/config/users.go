package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"ringproxy/internal/secret"
	"ringproxy/router"
	"ringproxy/router/acl"
)

// The bounds of a pool's `users`.
const (
	maxUsers    = 1024
	maxUserName = 128
)

func userFields(u *router.User) []field {
	return []field{literalField("name", &u.Name), passwordField("password", &u.Password), aclField(&u.ACL), number("rate", &u.Rate, 1)}
}

// aclField refuses an anchor before unquoted rules, since it cannot be told from a rule on channels.
func aclField(p *string) field {
	f := text("acl", p)
	read := f.read
	f.read = func(v value) {
		if v.node.Anchor != "" && isUnquoted(v.node) {
			v.fail("acl starts with &, which YAML reads as an anchor; put the rules in quotes")
		} else {
			read(v)
		}
	}
	return f
}

func readUsers(v value) (users []router.User) {
	before := len(v.reader.errors)
	for _, item := range v.items() {
		var u router.User
		item.read(userFields(&u)...)
		u.ACL = strings.TrimSpace(u.ACL)
		users = append(users, u)
	}
	if users == nil && len(v.reader.errors) == before {
		v.fail("users is empty; list at least one, or remove it")
	}
	return users
}

func exportUser(u router.User) *yaml.Node {
	return newMapping(yaml.FlowStyle).changed(userFields(&u), userFields(&router.User{})).Node
}

func (in *inspector) users(at path, p *router.Pool) {
	if len(p.Users) > maxUsers {
		in.fail(at, "there are %d users; the limit is %d", len(p.Users), maxUsers)
		return
	}
	names := map[string]bool{}
	for i, u := range p.Users {
		at, name := at.item(i), quote(u.Name)
		switch {
		case !isWord(u.Name, maxUserName):
			in.fail(at.key("name"), "a user needs a name of 1 to %d bytes, with no spaces", maxUserName)
			continue
		case names[u.Name]:
			in.fail(at.key("name"), "two users are named %s; remove or rename one", name)
		case u.Name == router.DefaultUser && u.Password != "":
			in.fail(at.key("password"), "user %s has the pool's password; move this one there, beside users", name)
		case u.Name != router.DefaultUser && u.Password == "":
			in.fail(at, "user %s has no password; add one", name)
		case u.Name == router.DefaultUser && p.Password == "" && len(p.Users) > 1:
			in.warn(at, "the pool has no password, so a client that does not log in has the rights of user %s", name)
		}
		names[u.Name] = true
		if u.Rate < 0 {
			in.fail(at.key("rate"), "user %s has a negative rate; give requests a second, or remove it", name)
		}
		in.password(at.key("password"), "the password of user "+name, u.Password)
		if u.Name != router.DefaultUser && u.Password == p.Password && u.Password != "" && u.Password != secret.Mask {
			in.warn(at.key("password"), "user %s has the same password as the pool, so it can escape its rules by logging in as %s; give it another", name, router.DefaultUser)
		}
		rules, err := parseACL(u.ACL, p.Protocol)
		if err != nil {
			in.fail(at.key("acl"), "the acl of user %s: %v", name, err)
			continue
		}
		for _, slip := range aclSlips(u.ACL, rules, p.Protocol) {
			in.warn(at.key("acl"), "the acl of user %s: %s", name, slip)
		}
	}
}

const memcachedCategories = "only these categories apply on memcached: @all, @read, @write and @dangerous"

func parseACL(text string, protocol router.Protocol) (*acl.Rules, error) {
	if text == "" {
		return nil, errors.New(`it is missing; say what the user may do, such as "~web:* +@all -@dangerous"`)
	}
	rules, err := acl.Parse(text)
	if unknown, ok := errors.AsType[*acl.UnknownError](err); ok {
		if protocol == router.Memcached {
			return nil, errors.New(strings.TrimSuffix(err.Error(), unknown.Error()) + memcachedCategories)
		} else if like := closest(unknown.Name, unknown.Known); like != "" {
			return nil, fmt.Errorf("%w; did you mean %s?", err, quote(like))
		}
	}
	if err != nil || protocol != router.Memcached {
		return rules, err
	}
	if channels, _ := rules.Channels(); len(channels) > 0 {
		return nil, fmt.Errorf("rule %s: memcached has no channels; remove it", quote("&"+channels[0].String()))
	}
	commands, _ := rules.Commands()
	for _, rule := range commands {
		if rule.Category&(acl.Category("read")|acl.Category("write")|acl.Category("dangerous")) == 0 {
			return nil, fmt.Errorf("rule %s: %s", quote(rule.String()), memcachedCategories)
		}
	}
	return rules, nil
}

// unmaskUsers gives each user whose password is masked that of the running user of the same name.
func unmaskUsers(users, running []router.User) (ok bool) {
	for i := range users {
		var password string
		if at := slices.IndexFunc(running, func(u router.User) bool { return u.Name == users[i].Name }); at >= 0 {
			password = running[at].Password
		}
		if !unmask(&users[i].Password, password) {
			return false
		}
	}
	return true
}
