package script

import (
	"slices"
	"strings"
	"testing"

	"ringproxy/router/acl"
)

func TestTokensAreLuas(t *testing.T) {
	for code, want := range map[string]string{
		"a --[==\nb --]==]":         "a b",
		"a --\rb":                   "a b",
		"a --[=[ ]] ]=]b":           "a b",
		"--[[ ]=]]a":                "a",
		"'\\x41\\0659\\\r\n\\q\\0'": `"x41A9\010q\000"`,
		"[==[\r\n\"\n\r]]]==]":      `"\034\010]]"`,
		"0x1e+5 010 1e+5 1..a":      "0.5 + 5 10 0.5 0.5",
		"a...b..c[=":                "a ... b .. c [ =",
	} {
		tokens, err := tokenize(code)
		if got := strings.TrimSpace(spell(tokens)); err != nil || got != want {
			t.Errorf("%q: got %s, %v; want %s", code, got, err, want)
		}
	}
	for _, code := range []string{"'a\nb'", `'\256'`, `'a\`, "[[ [[ ]]", "--[[", "a ~ b", "\x1bLua", "é"} {
		if _, err := tokenize(code); err == nil {
			t.Errorf("%q was read", code)
		}
	}
}

// FuzzTokenize checks that the spelling which the parser gets has the same names, symbols and strings.
func FuzzTokenize(f *testing.F) {
	for _, code := range append([]string{"a --[==\nb --]==] '\\\r\n' [=[\n]=] 0x1e+5"}, proved...) {
		f.Add(code)
	}
	f.Fuzz(func(t *testing.T, code string) {
		tokens, err := tokenize(code)
		if err != nil {
			return
		}
		again, err := tokenize(spell(tokens))
		same := func(a, b token) bool { return a.kind == b.kind && (a.kind == numberToken || a.text == b.text) }
		if err != nil || !slices.EqualFunc(tokens, again, same) {
			t.Errorf("it is spelt %q: %v", spell(tokens), err)
		}
	})
}

func TestOnlyAHarmlessScriptIsSparedItsSeal(t *testing.T) {
	rules, err := acl.Parse("~a* %R~b* +@all -del")
	if err != nil {
		t.Fatal(err)
	}
	const get = " return redis.call('get', KEYS[1])"
	for _, tt := range []struct {
		text, key    string
		tame, within bool
	}{
		{get, "a", true, true},
		{"redis.log(redis.LOG_DEBUG, string.format('%d', math.floor(1)))" + get, "a", true, true},
		{"local function f() return f end" + get, "a", true, true},
		{get, "b", true, false},
		{"redis.call('del', KEYS[1])", "a", true, false},
		{"redis.call('get', ARGV[1])", "a", true, false},
		{"redis.call('keys', '*')", "a", true, false},
		{"redis.call('publish', 'c', 1)", "a", false, false},
		{"redis.call('spublish', KEYS[1], 1)", "a", false, false},
		{"redis.call('slowlog', 'get')", "a", false, false},
		{"redis.call('flushdb')", "a", false, false},
		{"redis.call('select\\0', 1)", "a", false, false},
		{"redis.call('copy', KEYS[1], KEYS[1])", "a", false, false},
		{"redis.acl_check_cmd('get', 'x')" + get, "a", false, false},
		{"local s = string" + get, "a", false, false},
		{"getmetatable('')" + get, "a", false, false},
		{"string.f = 1", "a", false, false},
		{"type = 1", "a", false, false},
		{"newproxy()", "a", false, false},
		{"local print = function() return print end" + get, "a", false, false},
		{"#!js\n" + get, "a", false, false},
	} {
		source := Read(tt.text)
		if tame, within := source.Tame(), source.Within(rules, [][]byte{[]byte(tt.key)}); tame != tt.tame || within != tt.within {
			t.Errorf("%s on %s: tame %t, within the rules %t", tt.text, tt.key, tame, within)
		}
	}
}
