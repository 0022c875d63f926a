package config_test

import (
	"net/netip"
	"strings"
	"testing"

	"ringproxy/internal/config"
	"ringproxy/router"
)

// expectProblem checks that a file has one error, which does not show the password hunter2.
func expectProblem(t *testing.T, file, want string) {
	t.Helper()
	_, _, err := config.Parse("f", []byte(file))
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v; want %s, for:\n%s", err, want, file)
	}
}

func TestUsersAndBalancersSurviveAnExport(t *testing.T) {
	running := parse(t, minimal+`    proxy_protocol: [10.0.0.0/24, 192.0.2.7, "2001:db8::/32"]
    users:
      - {name: web, password: hunter2, acl: "~web:* &web:* +@all -@dangerous", rate: 20000}
      - {name: reports, password: "${REPORTS}", acl: "~* +@read"}
`)
	equal(t, running.Pools[0].Users[0], router.User{Name: "web", Password: "hunter2", ACL: "~web:* &web:* +@all -@dangerous", Rate: 20000})
	equal(t, running.Pools[0].ProxyProtocol[1], netip.MustParsePrefix("192.0.2.7/32"))
	config.InheritUnstated(&running, router.Topology{})
	file, err := config.Export(running)
	if err != nil || strings.Contains(string(file), "hunter") {
		t.Fatalf("error %v, file:\n%s", err, file)
	}
	next := parse(t, string(file))
	equal(t, config.Inherit(&next, running), nil)
	equal(t, next, running)
	if config.Inherit(new(parse(t, strings.Replace(string(file), "name: web", "name: shop", 1))), running) == nil {
		t.Error("a renamed user took the mask as its password")
	}
	running.Cluster = "old"
	if config.CheckFormat(next, running) == nil {
		t.Error("a cluster whose older proxies would drop the users took them")
	}
}

func TestMistakesInUsersAndBalancers(t *testing.T) {
	for setting, want := range map[string]string{
		`users: []`:                                                 "users is empty",
		`users: [{name: a, acl: "~*"}]`:                             `user "a" has no password`,
		`users: [{name: a, password: hunter2}]`:                     `f:7: pool "cache": the acl of user "a": it is missing`,
		`users: [{name: a b, password: x, acl: "~*"}]`:              "with no spaces",
		`users: [{name: default, password: hunter2, acl: "~*"}]`:    "has the pool's password",
		`users: [&a {name: a, password: x, acl: "~*"}, *a]`:         `two users are named "a"`,
		`users: [{name: a, password: x, acl: "~* +@all -flushal"}]`: `did you mean "flushall"?`,
		`users: [{name: a, password: x, acl: "~* >hunter2"}]`:       "about passwords",
		`users: [{name: a, password: x, acl: "~*", rate: 0}]`:       "use a whole number from 1",
		`proxy_protocol: true`:                                      "list the addresses or networks",
		`proxy_protocol: [lb.example.com]`:                          "list the addresses or networks",
		`proxy_protocol: [10.0.0.5/24]`:                             "or 10.0.0.0/24 for its whole network",
	} {
		expectProblem(t, minimal+"    "+setting, want)
	}
	memcached := edit("protocol: redis", "protocol: memcached")
	for _, rule := range []string{"+get", "-flush_all", "-@dangerus", "+@keyspace", "-stats|reset"} {
		expectProblem(t, memcached+`    users: [{name: a, password: x, acl: "~* `+rule+`"}]`, `rule "`+rule+`": only these categories apply on memcached: @all, @read`)
	}
	expectProblem(t, memcached+`    users: [{name: a, password: x, acl: "~* &a +@all"}]`, "memcached has no channels")
}

func TestAnUnquotedACLNeverLosesItsFirstRule(t *testing.T) {
	const user = minimal + "    users:\n    - name: a\n      password: x\n      acl: "
	for _, rules := range []string{"&web:* ~web:* +@all", "&web ~web:* +@all", "&web", "&* ~* +@all", "&web.* ~* +@all", "%R~* +@read", "!!str &web ~* +@all"} {
		expectProblem(t, user+rules, "in quotes")
	}
	shared := parse(t, user+`&rules "&web ~* +@all"`+"\n    - {name: b, password: y, acl: *rules}")
	equal(t, shared.Pools[0].Users[1].ACL, "&web ~* +@all")
}

func TestNoPartOfAPasswordIsShownAsAKey(t *testing.T) {
	for _, password := range []string{
		"password: x,hunter2", "password: x, hunter2", "password: x,hunter2:y", "password: x,hunter2: y", "password: x,hunter2,hunter2",
		"Password: ,hunter2: y", "pasword: x,hunter2: y", "password hunter2", "password=hunter2", "password hunter2:y", "hunter2",
	} {
		for _, file := range []string{
			minimal + `    users: [{name: a, acl: "~* +@all", ` + password + "}]",
			"pools: {a: {protocol: redis, listen: ':1', nodes: [b:1], backend_" + password + "}}",
			"a: {listen: ':1', redis: true, servers: [b:1:1], " + strings.Replace(password, "password", "redis_auth", 1) + "}",
		} {
			if _, _, err := config.Parse("f", []byte(file)); err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "in quotes") {
				t.Errorf("got %v, for:\n%s", err, file)
			}
		}
	}
	expectProblem(t, minimal+`    users: [{name: a, password: "x", acll: "~*"}]`, `unknown key "acll"; did you mean "acl"?`)
	expectProblem(t, minimal+`    users: [{name: a, password: x, acll: "~*"}]`, `did you mean "acl"?`)
	expectProblem(t, minimal+`    users: [{name: a, password: x, acl: "~*", acl: "~*"}]`, `"acl" is already set`)
}

func TestAPasswordThatSeemsToNameAVariableIsRefused(t *testing.T) {
	for _, password := range []string{
		"$REDIS_PASSWORD", "$hunter2", "$(cat /run/hunter2)", "{{ .hunter2 }}", "%REDIS_PASSWORD%",
		"${hunter2", "file:/run/hunter2", "env:REDIS_PASSWORD", "hunter2${SUFFIX}", "{$hunter2}",
	} {
		for _, setting := range []string{"password: '@'", "backend_password: '@'", "users: [{name: a, acl: '~*', password: '@'}]"} {
			expectProblem(t, minimal+"    "+strings.Replace(setting, "@", password, 1), "write the whole value as ${NAME} or ${file:PATH}")
		}
	}
	expectProblem(t, minimal+"    backend_user: ${USER}\n    backend_password: x", "only passwords can name a variable")
	for _, password := range []string{"pa$$word", "$2a$10$abc", "$a!b", "100%sure%", "${NAME}", "${file:/run/a}"} {
		equal(t, parse(t, minimal+"    password: '"+password+"'").Pools[0].Password, password)
	}

	stored := parse(t, minimal)
	stored.Pools[0].Password = "$ecret"
	equal(t, config.Check(stored), nil)
}
