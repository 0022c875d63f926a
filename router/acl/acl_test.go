package acl_test

import (
	"reflect"
	"strings"
	"testing"

	"ringproxy/router/acl"
)

func parse(t *testing.T, text string) *acl.Rules {
	t.Helper()
	rules, err := acl.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func TestTheLastRuleThatNamesACommandDecides(t *testing.T) {
	for _, tt := range []struct {
		rules, command string
		want           bool
	}{
		{"", "get", false},
		{"+@READ", "get", true},
		{"+@read", "set", false},
		{"+@all -@dangerous", "flushall", false},
		{"+@all -@dangerous +KEYS", "keys", true},
		{"+keys -@dangerous", "keys", false},
		{"-get +@all", "get", true},
		{"+config", "config|get", true},
		{"+config -config|set", "config|set", false},
		{"+config|get -config", "config|get", false},
		{"+@slow", "client|id", true},
		{"+@all", "json.get", true},
		{"+@read", "json.get", false},
		{"+json.get", "json.get", true},
	} {
		if got := parse(t, tt.rules).MayRun(tt.command, acl.CategoriesOf(tt.command)); got != tt.want {
			t.Errorf("%q allows %s: %t", tt.rules, tt.command, got)
		}
	}
}

func TestToWriteAKeyTakesAPatternAndACommand(t *testing.T) {
	for rules, want := range map[string]bool{
		"~k +@all": true, "%W~k +hset": true, "~* +@read": false, "~* +@all -@write": false, "%R~* +@all": false, "~other +@all": false,
	} {
		if got := parse(t, rules).MayWrite([]byte("k")); got != want {
			t.Errorf("%q may write k: %t", rules, got)
		}
	}
}

func TestOnePatternMustMatchAKeyAndGrantAllThatIsNeeded(t *testing.T) {
	for _, tt := range []struct {
		rules, key string
		need       acl.Need
		want       bool
	}{
		{"~web:*", "web:", acl.ReadWrite, true},
		{"~web:*", "Web:1", acl.Read, false},
		{"~web", "web:1", acl.Read, false},
		{"%R~a*", "a", acl.Write, false},
		{"%W~a*", "a", 0, true},
		{"%R~a* %W~a*", "a", acl.ReadWrite, true},
		{"%R~a* %W~*a", "a", acl.ReadWrite, false},
		{"~*", "", acl.Read, true},
		{"%R~*", "", acl.Read, false},
		{"~* resetkeys", "a", 0, false},
		{"~*:*:end", "a:b:end:c:end", 0, true},
		{"~a?c", "ac", 0, false},
		{"~[a-c][^x]", "by", 0, true},
		{"~[c-a][^x]", "bx", 0, false},
		{`~a\*`, "ab", 0, false},
		{`~a\*[\]]`, "a*]", 0, true},
		{"~" + strings.Repeat("*a", 30) + "b", strings.Repeat("a", 10_000), 0, false},
	} {
		if got := parse(t, tt.rules).MayUseKey([]byte(tt.key), tt.need); got != tt.want {
			t.Errorf("%q allows %.20q for need %d: %t", tt.rules, tt.key, tt.need, got)
		}
	}
}

func TestAChannelPatternMustBeSpeltAsTheRuleIs(t *testing.T) {
	rules := parse(t, "&news:*")
	if !rules.MayUseChannel([]byte("news:1")) || !rules.MayUseChannelPattern([]byte("news:*")) || rules.MayUseChannelPattern([]byte("news:1*")) {
		t.Error("want news:1 and the pattern news:*, and not the pattern news:1*")
	}
	if parse(t, "~* +@all").MayUseChannel([]byte("a")) {
		t.Error("a channel is allowed with no rule for it")
	}
}

func TestRulesThatWouldNotBeEnforcedAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"+@all (~a* +get)":                "selectors are not enforced",
		"+select|0":                       "first argument is not enforced",
		"~* >hunter2":                     "about passwords",
		"on ~*":                           "on while it is listed",
		"-flushal":                        "no such command",
		"-config|sett":                    "no such command",
		"-@dangerus":                      "no such command or category",
		"web:*":                           "start a key pattern with ~",
		"~* ~a":                           "already allows every key",
		"%X~a":                            "write %R~PATTERN",
		"~a[b":                            "never closed",
		"+json.get,+json.set":             "no such command",
		strings.Repeat("+get ", 1025):     "the limit is 1024",
		"~" + strings.Repeat("a", 16<<10): "the limit is 16384",
	} {
		if _, err := acl.Parse(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.40q gives %v; want %s", text, err, want)
		}
	}
}

// Whatever parses must be described by a text that parses to the same rules.
func FuzzParse(f *testing.F) {
	f.Add("~web:* %R~[a-z]?\\* %rw~* &web:* +@all -@dangerous +config|get", "web:1")
	f.Add("allkeys allchannels nocommands +json.get", "")
	f.Fuzz(func(t *testing.T, text, key string) {
		rules, err := acl.Parse(text)
		if err != nil || len(text) > 1000 {
			return
		}
		again := parse(t, rules.String())
		if !reflect.DeepEqual(rules, again) || rules.MayUseKey([]byte(key), acl.Read) != again.MayUseKey([]byte(key), acl.Read) {
			t.Errorf("%q is described as %q", text, rules)
		}
	})
}
