package config_test

import (
	"fmt"
	"strings"
	"testing"

	"ringproxy/internal/config"
)

// expectWarning checks that a file loads with that one warning, or with none if want is empty.
func expectWarning(t *testing.T, file, want string) {
	t.Helper()
	_, warnings, err := config.Parse("f", []byte(file))
	if got := warnings.Error(); err != nil || len(warnings) != min(len(want), 1) || !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
		t.Errorf("got %q, %v; want %q, for:\n%s", got, err, want, file)
	}
}

func TestRulesThatAreValidButHardlyMeantGetAWarning(t *testing.T) {
	const user = "    users: [{name: a, password: x, acl: %q}]"
	for rules, want := range map[string]string{
		"~* -@dangerous +@all":        `f:7: pool "cache": the acl of user "a": rule "-@dangerous" has no effect, since the later "+@all" undoes it`,
		"~* -FLUSHALL +@write":        `"-FLUSHALL" has no effect, since the later "+@write"`,
		"~* +@read +keys -@dangerous": `"+keys" has no effect, since the later "-@dangerous"`,
		"~* +get -config|set +config": `"-config|set" has no effect`,
		"~* -json.set allcommands":    `"-json.set" has no effect`,
		"~* +set nocommands +get":     `"+set" has no effect`,
		"~a resetkeys ~b +get":        `"~a" has no effect, since the later "resetkeys"`,
		"%R~a ~* +get":                `"%R~a" has no effect, since the later "~*"`,
		"&a resetchannels +publish":   `"&a" has no effect`,
		"~web:*,~shop:* +@all":        `rule "~web:*,~shop:*" is one pattern with a comma`,
		"~web:*, ~shop:* +@all":       "comma",
		"&a,&b +publish":              "comma",
		"~web:*":                      "allows no command",
		"&web:* -@dangerous":          "allows no command",
		"+@all -@dangerous":           "no key pattern",
		"+json.get":                   "",
		"~* &* +@all":                 "",
		"~* +@all -@dangerous +info":  "",
		"~* +get +@read":              "",
		"~* -keys +@all -@dangerous":  "",
		"~* +json.get -@write":        "",
		"~* resetchannels -@all +get": "",
		`~a\,b +get`:                  "",
		"+ping +info +dbsize +@admin": "",
		"&news +@pubsub +@connection": "",
		"-@all":                       "",
	} {
		expectWarning(t, minimal+fmt.Sprintf(user, rules), want)
	}
	for rules, want := range map[string]string{"~* -@dangerous +@all": "undoes it", "+@read": "no key pattern", "+@dangerous": ""} {
		expectWarning(t, edit("redis", "memcached")+fmt.Sprintf(user, rules), want)
	}
}

func TestAUserWithThePoolsPasswordGetsAWarning(t *testing.T) {
	const pool = minimal + "    password: %q\n    users: [{name: a, password: %q, acl: '~a +get'}]"
	expectWarning(t, fmt.Sprintf(pool, "hunter2", "hunter2"), `f:8: pool "cache": user "a" has the same password as the pool`)
	expectWarning(t, fmt.Sprintf(pool, "${A}", "${A}"), "the same password")
	expectWarning(t, fmt.Sprintf(pool, "${A}", "${B}"), "")
	if _, warnings, _ := config.Parse("f", fmt.Appendf(nil, pool, "********", "********")); strings.Contains(warnings.Error(), "same") {
		t.Errorf("two masks were taken for one password: %v", warnings)
	}
}
