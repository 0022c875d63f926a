package script

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/vmihailenco/msgpack/v5"
)

var proved = []string{
	`return 1`,
	`return KEYS`,
	"#!lua flags=no-writes\nreturn redis.call('GET', KEYS[1])",
	`if redis.call("get", KEYS[1]) == ARGV[1] then return redis.pcall("del", KEYS[1]) end`,
	`local key, call = KEYS[2], redis.call call('set', key, unpack(ARGV)) return server.call('time')`,
	`local redis = redis return pcall(redis.call, 'incr', KEYS[#KEYS])`,
	`for _, key in ipairs(KEYS) do redis.call('del', key) end`,
	`local a, b = unpack(KEYS) redis.call('rpoplpush', a, b) redis.call('del', unpack(KEYS, 2))`,
	`redis.call('get', ARGV[1] == 'x' and KEYS[1] or KEYS[2])`,
	`local function drop(key, n) if n > 0 then drop(key, n - 1) end redis.call('lpop', key) end drop(KEYS[1], 3)`,
	`redis.call('mset', KEYS[1], 'a', KEYS[2], 'b') redis.call('zunionstore', KEYS[1], 2, KEYS[2], KEYS[3], 'WEIGHTS', 1, 2)`,
	`redis.call('xgroup', 'create', KEYS[1], 'g', 0) redis.call('publish', ARGV[1], 'x') redis.log(redis.LOG_NOTICE, 'x')`,
}

var unproved = []string{
	`redis.call('set', ARGV[1], 'x')`,
	`redis.call('get', 'literal')`,
	`redis.call('get', KEYS[1] .. ':more')`,
	`redis.call(ARGV[1], KEYS[1])`,
	`redis.call(unpack(ARGV))`,
	`redis.call('get', unpack(ARGV))`,
	`redis.call('del', KEYS[1], unpack(ARGV))`,
	`redis.call('mset', KEYS[1], unpack(ARGV))`,
	`redis.call('rename', KEYS[1], ...)`,
	`redis.call('blpop', KEYS[1], ARGV[1], unpack(KEYS))`,
	`redis.call('zunionstore', KEYS[1], 2, KEYS[2], ARGV[1])`,
	`redis.call('zunionstore', KEYS[1], ARGV[1], KEYS[2], 'WEIGHTS', 1)`,
	`redis.call('sort', KEYS[1], 'by', 'w*')`,
	`redis.call('object', ARGV[1], KEYS[1])`,
	`redis.call('select', 1) redis.call('get', KEYS[1])`,
	`redis.call('move', KEYS[1], 1)`,
	`redis.call('keys', '*')`,
	`redis.call('nope', KEYS[1])`,
	`redis.call('get', KEYS[1] or 'x')`,
	`KEYS[1] = 'x' redis.call('get', KEYS[1])`,
	`table.insert(KEYS, 1, 'x') redis.call('get', KEYS[1])`,
	`local k = KEYS k[1] = 'x' redis.call('get', KEYS[1])`,
	`local _, k = ipairs(KEYS) k[1] = 'x' redis.call('get', KEYS[1])`,
	`local function f() return KEYS end f()[1] = 'x' redis.call('get', KEYS[1])`,
	`local KEYS = ARGV redis.call('get', KEYS[1])`,
	`local unpack = function() return 'x' end redis.call('del', unpack(KEYS))`,
	`unpack = function() return 'x' end redis.call('del', unpack(KEYS))`,
	`local ipairs = function() return next, ARGV end for _, key in ipairs(KEYS) do redis.call('del', key) end`,
	`for key in pairs(KEYS) do redis.call('del', key) end`,
	`local key = KEYS[1] for i = 1, 2 do redis.call('get', key) key = 'x' end`,
	`local key = KEYS[1] repeat local key = 'x' until redis.call('get', key)`,
	`local key = 'x' do local key = KEYS[1] end redis.call('get', key)`,
	`local function f(key) redis.call('get', key) end f(KEYS[1]) f('x')`,
	`local function f(key) redis.call('get', key) end f(KEYS[1]) pcall(f, 'x')`,
	`local function f(_, key) redis.call('get', key) end f(unpack(ARGV))`,
	`local t = {} function t:f(key) redis.call('get', key) end t:f('x')`,
	`local redis = function() return redis.call('get', 'x') end redis()`,
	`local loadstring = function(s) return loadstring(s) end loadstring(ARGV[1])()`,
	`local call = redis.call local other = {call} other[1]('get', 'x')`,
	`local call = redis.call string.gsub('get x', '(%a+) (%a+)', call)`,
	`xpcall(redis.call, print)`,
	`redis['ca' .. 'll']('get', 'x')`,
	`redis:call('get', KEYS[1])`,
	`for _, f in pairs(redis) do f('get', 'x') end`,
	`_G.redis.call('get', 'x')`,
	`loadstring(ARGV[1])()`,
	`getfenv().redis.call('get', 'x')`,
	`return (`,
	"return " + strings.Repeat("- ", 2*mostDepth) + "1",
	strings.Repeat("do end ", mostTokens),
}

func TestProofs(t *testing.T) {
	for want, scripts := range map[bool][]string{true: proved, false: unproved} {
		for _, text := range scripts {
			if got := Read(text).Facts("").Proved; got != want {
				t.Errorf("%.200s\nproved: %t", text, got)
			}
		}
	}
}

func TestOtherFacts(t *testing.T) {
	for text, want := range map[string]Facts{
		`return redis.call('get', ARGV[1])`:      {ReadOnly: true, IgnoresListeners: true},
		`return redis.call('pfcount', ARGV[1])`:  {IgnoresListeners: true},
		`return redis.call('publish', 'a', 'b')`: {Proved: true},
		`redis.call('flushall')`:                 {SpansKeyspace: true, IgnoresListeners: true},
		`redis.call(ARGV[1])`:                    {},
	} {
		if got := Read(text).Facts(""); got != want {
			t.Errorf("%s: got %+v", text, got)
		}
	}
}

func TestEachFunctionHasItsOwnProof(t *testing.T) {
	library := ReadLibrary(`#!lua name=l
local function held(keys) return redis.call('get', keys[1]) end
redis.register_function('held', held)
redis.register_function{function_name = 'named', callback = function(k) return redis.call('get', k[1]) end, flags = {'no-writes'}}
redis.register_function('roams', function(_, args) return redis.call('get', args[1]) end)`)
	for name, want := range map[string]bool{"held": true, "named": true, "roams": false, "unlisted": false} {
		if got := library.Facts(name).Proved; got != want {
			t.Errorf("%s is proved: %t", name, got)
		}
	}
	shared := ReadLibrary(`local function f(keys) return redis.call('get', keys[1]) end
redis.register_function('f', f) redis.register_function('g', function(_, args) return f(args) end)`)
	if shared.Facts("g").Proved {
		t.Error("a callback that other code calls was taken to get only declared keys")
	}
}

func TestStateBetweenCalls(t *testing.T) {
	for _, tt := range []struct {
		top, body string
		keeps     bool
	}{
		{`local n = 5`, `local t = {} t[1] = n`, false},
		{`local names = {'a', b = 1}`, `local t = {} for _, name in ipairs(names) do table.insert(t, name) end`, false},
		{`local M = {} function M.f() end`, `local t = {} t[1] = M.f()`, false},
		{`local nested = {{1}}`, `return nested[1][1]`, false},
		{``, `local n = 0 local function add() n = n + 1 end add()`, false},
		{`local n = 0`, `n = n + 1`, true},
		{`local seen = {}`, `seen[1] = true`, true},
		{`local seen = {}`, `table.insert(seen, 1)`, true},
		{`local seen = {}`, `local t = table t.insert(seen, 1)`, true},
		{`local nested = {{}}`, `local inner = nested[1] inner[1] = true`, true},
		{`local t = {} t.inner = {}`, `t.inner[1] = true`, true},
		{`local function counter() local n = 0 return function() n = n + 1 end end local count = counter()`, `count()`, true},
	} {
		library := ReadLibrary(fmt.Sprintf("%s redis.register_function('f', function() %s end)", tt.top, tt.body))
		if got := library.Unguardable; strings.Contains(got, "state") != tt.keeps {
			t.Errorf("%s, then %s: %q", tt.top, tt.body, got)
		}
	}
}

func TestOnlyALoneCallToRedisStopsBeingATailCall(t *testing.T) {
	const text = "local c = redis.call\r\nif 1 then return c('a') elseif 2 then return f(c('b')) end\n\r" +
		"if 'return c()' then return redis.call('c'):find('x') end return redis.pcall('d', (1));"
	want := strings.NewReplacer("return c('a')", "return nil or  c('a')", "return redis.pcall", "return nil or  redis.pcall").Replace(text)
	if got := Read(text).withoutTailCalls(); got != want {
		t.Errorf("got %q", got)
	}
}

// FuzzRead also checks that no proof survives a call on a key that is not declared.
func FuzzRead(f *testing.F) {
	for _, text := range append(proved, unproved[:len(unproved)-2]...) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, source := range []*Source{Read(text), ReadLibrary(text)} {
			source.Guarded(false)
			source.Guarded(true)
			for _, key := range source.SpeltKeys("") {
				key.Spell(nil, [][]byte{nil})
			}
			if kept := source.withoutTailCalls(); strings.ReplaceAll(kept, " nil or ", "") != strings.ReplaceAll(source.code, " nil or ", "") &&
				!strings.Contains(text, "nil or") {
				t.Errorf("the code became %q", kept)
			}
		}
		if Read("redis.call('get', 'x');" + text).Facts("").Proved {
			t.Error("it was proved")
		}
	})
}

// FuzzLog checks that whatever reply is logged, the log stays an array of two values for each call.
func FuzzLog(f *testing.F) {
	for _, reply := range []string{
		"+OK\r\n", "-ERR x\r\n", ":-1\r\n", "$1\r\na\r\n", "$-1\r\n", "*2\r\n_\r\n#t\r\n", "%1\r\n$1\r\na\r\n,inf\r\n", "~1\r\n$0\r\n\r\n", "(12\r\n",
	} {
		f.Add([]byte(reply))
	}
	f.Add(encode(Report{Status: Stopped, Args: []string{"GET", "a"}, Foreseen: []Foreseen{{Args: []string{"GET", "a"}}}}))
	f.Add([]byte(reportMark + ":61:62:63;k61\r\n:1\r\n"))
	f.Add([]byte("-" + errorMark + "w\x01name\x01@user_script:2\x01ERR x\x01 script: on @user_script:9.\r\n"))
	f.Fuzz(func(t *testing.T, in []byte) {
		var log Log
		for _, modern := range []bool{false, true} {
			_ = log.AddReply("print", in, modern)
		}
		entries := bytes.NewReader(log.Entries())
		if err := msgpack.NewDecoder(entries).Skip(); err != nil || entries.Len() != 0 {
			t.Errorf("the log %q cannot be read: %v", log.Data, err)
		}
		_, _ = ReadReport(in)
		_, _, _ = ReadHop(in)
		EffectOf(in)
		RestoreGuarded(in)
	})
}
