package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"ringproxy/router"
	"ringproxy/router/acl"
)

// The bounds of a pool's `users`.
const (
	maxUsers    = 1024
	maxUserName = 128
)

func userFields(u *router.User) []field {
	return []field{literalField("name", &u.Name), passwordField("password", &u.Password), text("acl", &u.ACL), number("rate", &u.Rate, 1)}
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
		if err := checkACL(u.ACL, p.Protocol); err != nil {
			in.fail(at.key("acl"), "the acl of user %s: %v", name, err)
		}
	}
}

func checkACL(text string, protocol router.Protocol) error {
	if text == "" {
		return errors.New(`it is missing; say what the user may do, such as "~web:* +@all -@dangerous"`)
	}
	rules, err := acl.Parse(text)
	if unknown, ok := errors.AsType[*acl.UnknownError](err); ok {
		if like := closest(unknown.Name, unknown.Known); like != "" {
			return fmt.Errorf("%w; did you mean %s?", err, quote(like))
		}
	}
	if err != nil || protocol != router.Memcached {
		return err
	}
	if channels, _ := rules.Channels(); len(channels) > 0 {
		return fmt.Errorf("rule %s: memcached has no channels; remove it", quote("&"+channels[0].String()))
	}
	commands, _ := rules.Commands()
	for _, rule := range commands {
		if rule.Category&(acl.Category("read")|acl.Category("write")|acl.Category("dangerous")) == 0 {
			return fmt.Errorf("rule %s: on memcached, use only @all, @read, @write and @dangerous", quote(rule.String()))
		}
	}
	return nil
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
