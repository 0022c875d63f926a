package redis

import (
	"crypto/sha1"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// scriptRig is a default pool of three nodes, and a lone server of the same kind.
type scriptRig struct {
	*testbed.Proxy
	nodes []*testbed.Server
	lone  *testbed.Server
}

func startScriptRig(t *testing.T, flavour testbed.Flavour, settings ...string) *scriptRig {
	nodes := testbed.Host{Flavour: flavour}.StartServers(t, testbed.Redis, 3)
	topology := testbed.Topology(testbed.Pool(t, "cache", nodes, withTimeout(settings)...))
	return &scriptRig{testbed.StartProxy(t, topology, "--data-dir", t.TempDir()), nodes, flavour.Start(t)}
}

// pair is a client of the pool and one of the lone server.
type pair struct {
	t           *testing.T
	proxy, lone client
}

func (r *scriptRig) pair(t *testing.T, version int) pair {
	return pair{t, greet(t, r.Dial("cache"), version), greet(t, r.lone.Dial(), version)}
}

// same returns the reply to a command, which must be that of the lone server.
func (p pair) same(args ...string) string {
	p.t.Helper()
	got, want := p.proxy.Do(args...), p.lone.Do(args...)
	if got != want {
		p.t.Errorf("%.600q\n got %.400q\nwant %.400q", args, got, want)
	}
	return got
}

// sameData compares the first two databases key by key, and empties them.
func (p pair) sameData() {
	p.t.Helper()
	for _, database := range []string{"1", "0"} {
		p.same("SELECT", database)
		keys := slices.Sorted(slices.Values(textsOf(p.lone.Do("KEYS", "*"))))
		if got := slices.Sorted(slices.Values(textsOf(p.proxy.Do("KEYS", "*")))); !slices.Equal(got, keys) {
			p.t.Errorf("database %s has %.400q, want %.400q", database, fmt.Sprint(got), fmt.Sprint(keys))
		}
		var looks [][]string
		for _, key := range keys {
			looks = append(looks, []string{"EVAL", describeKey, "1", key})
		}
		compare(p.t, p.proxy, p.lone, looks)
	}
	p.same("FLUSHALL")
}

const describeKey = `local k = KEYS[1] local kind = redis.call('TYPE', k).ok
local values = kind == 'string' and {redis.call('GET', k)} or kind == 'list' and redis.call('LRANGE', k, 0, -1) or
	kind == 'zset' and redis.call('ZRANGE', k, 0, -1, 'WITHSCORES') or kind == 'stream' and {redis.call('XLEN', k)} or
	kind == 'set' and redis.call('SMEMBERS', k) or redis.call('HGETALL', k)
if kind == 'set' or kind == 'hash' then table.sort(values) end
return {kind, values, redis.call('TTL', k) >= 0}`

// In a case, k(i) names one of many keys, which the script does not declare. spread
// increments ten, and so visits every node.
const scriptHelpers = `local function k(i) return ARGV[1] .. i end local function spread() for i = 1, 10 do redis.call('INCR', k('n' .. i)) end end `

type scriptCase struct{ name, code string }

// familyCases give a lone server's replies both when they are replayed and under a guard.
var familyCases = []scriptCase{
	{"writes to an undeclared key", `return redis.call('set', k(0), 'x')`},
	{"each write happens once", `spread() spread() return redis.call('MGET', k('n1'), k('n2'), k('n3'), k('n4'), k('none'))`},
	{"tags are invalidated", `for i = 1, 12 do redis.call('SET', k(i), i) redis.call('SADD', k('tag'), k(i)) end
		local items = redis.call('SMEMBERS', k('tag')) return {redis.call('DEL', unpack(items)), redis.call('UNLINK', k('tag'))}`},
	{"every kind of reply", `spread() return {1, 'a', false, true, 1.9, {ok = 'fine'}, {err = 'E x'}, {{}}, {double = 1.5}, {map = {a = 1}}, nil, 2}`},
	{"nil", `spread()`},
	{"false", `spread() return false`},
	{"an error reply", `spread() return redis.error_reply('MY own')`},
	{"a reply that looks like a refusal", `spread() return {err = 'NOSCRIPT not really'}`},
	{"its own arguments", `spread() return {#ARGV, ARGV[#ARGV], table.remove(ARGV), #ARGV}`},
	{"changes a result", `redis.call('RPUSH', k(1), 'b', 'a') local list = redis.call('LRANGE', k(1), 0, -1)
		list[#list + 1] = 'c' spread() return list`},
	{"a failed call", "spread()\nredis.call('LPOP', k('n1'))\nspread()"},
	{"a failed call in a tail call", "spread()\nlocal call = redis.call\nlocal function f()\nreturn call('LPOP', k('n1'))\nend\nreturn f()"},
	{"a failed call that is returned", "spread()\r\n\r\nreturn redis.call('LPOP', k('n1'))"},
	{"a failed call that spans nodes", "spread()\nredis.call('SUNIONSTORE', k('n1'), k('n2'), k('n3'), k('n4'), k('n5'))"},
	{"a failed pcall", "local r = redis.pcall('INCR', k(1), 'more') spread()\nreturn {r, redis.pcall('nope'), redis.pcall('GET', {}), redis.pcall()}"},
	{"a failed pcall that spans nodes", `spread() local r = redis.pcall('SUNION', k('n1'), k('n2'), k('n3'), k('n4')) spread() return r`},
	{"an unknown command", "spread()\n\nredis.call('nope', k(1))"},
	{"a command that no script may call", "spread()\nredis.call('EVAL', 'return 1', 1, k(1))"},
	{"too few arguments", "spread()\nredis.call('RENAME', k(1))"},
	{"a fault of its own", "spread()\nlocal t\nreturn t.x"},
	{"error", "spread()\nerror('mine')"},
	{"error at the caller", "local function f() error('mine', 2) end\nspread()\nf()"},
	{"an unknown global", "spread()\nreturn nope"},
	{"a wrong argument to pairs", "spread()\nfor _ in pairs(nil) do end"},
	{"the name that only Valkey has", "spread()\nreturn {pcall(function() return server.call('GET', k('n1')) end)}"},
	{"a caught error is raised again", "spread()\nlocal _, e = pcall(redis.call, 'LPOP', k('n1'))\nerror(e)"},
	{"pcall does not catch a change of node", `local failed = 0 while not pcall(spread) do failed = failed + 1 end return failed`},
	{"nor does xpcall", `return {xpcall(spread, function() redis.call('INCR', k('caught')) end)}`},
	{"nor does a coroutine", `local c = coroutine.create(function() spread() coroutine.yield(1) spread() end)
		local _, n = coroutine.resume(c) while not coroutine.resume(c) do end coroutine.wrap(spread)() return n`},
	{"through _G", `for i = 1, 10 do _G.redis.call('INCR', k(i)) rawget(_G, 're' .. 'dis').call('INCR', k(i)) end return _G._G.redis.call('GET', k(1))`},
	{"through loadstring", `local f = loadstring('return redis.call("INCR", ...)') for i = 1, 10 do f(k(i)) end
		return {f(k(1)), select(2, loadstring('return ('))}`},
	{"through load", `local left = {'.call("INCR", ...)', '_G.loadstring("return redis")()'}
		local f = load(function() return table.remove(left) end) for i = 1, 10 do f(k(i)) end`},
	{"a name that the proxy cannot parse", "local goto = 1 spread()\nredis.call('LPOP', k('n1'))"},
	{"another database", `spread() redis.call('SELECT', 1) spread() spread() redis.call('MOVE', k('n1'), 0) redis.call('DEL', k('n2'), k('n3'), k('n4'))
		redis.call('COPY', k('n5'), k('copy'), 'DB', 0) return {redis.pcall('SELECT', 99), redis.call('GET', k('n6'))}`},
	{"SORT names other keys", `for i = 1, 8 do redis.call('SADD', k('ids'), i) redis.call('SET', k('w' .. i), -i) end
		return {redis.call('SORT', k('ids'), 'BY', k('w*'), 'GET', k('w*')), redis.call('SORT', k('ids'), 'BY', 'none', 'GET', k('w*'))}`},
	{"numbers as the server prints them", `redis.call('MSET', k(1), 0.1, k(2), 1e18, k(3), 1 / 3, k(4), 1e8, k(5), -7)
		return redis.call('MGET', k(1), k(2), k(3), k(4), k(5))`},
	{"random numbers stay the same", `local n = math.random(1e9) for i = 1, 10 do redis.call('SET', k(i), n) end
		local same = redis.call('GET', k(1)) == redis.call('GET', k(10)) for i = 1, 10 do redis.call('DEL', k(i)) end
		math.randomseed(7) spread() return {same, math.random(1e9)}`},
	{"also after replicate_commands", `redis.replicate_commands() local n = math.random(1e9)
		for i = 1, 10 do redis.call('SET', k(i), n) redis.call('DEL', k(i)) end`},
	{"the time stays the same", `local now = redis.call('TIME')[2] for i = 1, 10 do redis.call('SET', k(i), now) end
		local same = redis.call('GET', k(1)) == now for i = 1, 10 do redis.call('DEL', k(i)) end return same`},
	{"a random pop happens once", `redis.call('SADD', k(1), 'a', 'b', 'c') local popped = redis.call('SPOP', k(1)) spread() return redis.call('SADD', k(1), popped)`},
	{"RESP3", `redis.setresp(3) redis.call('HSET', k(1), 'a', 1) redis.call('ZADD', k(2), 1.5, 'm') redis.call('SADD', k(3), 'x') spread()
		return {redis.call('HGETALL', k(1)), redis.call('ZSCORE', k(2), 'm'), redis.call('SUNION', k(3), k(4), k(5), k(6)),
			redis.call('GET', k(9)) == nil, redis.call('MGET', k('n1'), k(7), k(8), k('n2'))[4], redis.call('ZUNION', 4, k(2), k(4), k(5), k(6), 'WITHSCORES'), false}`},
	{"keys are listed by a pattern", `spread() local keys = redis.call('KEYS', k('n?')) table.sort(keys) return keys`},
	{"elements move", `redis.call('RPUSH', k(0), 'a', 'b') for i = 0, 7 do redis.call('RPOPLPUSH', k(i), k(i + 1)) end
		for i = 8, 14 do redis.call('RENAME', k(i), k(i + 1)) end return redis.call('LRANGE', k(15), 0, -1)`},
	{"a blocking pop", `redis.call('RPUSH', k(5), 'a') return redis.pcall('BLPOP', k(1), k(2), k(3), k(4), k(5), 0)`},
	{"streams", `for i = 1, 4 do redis.call('XADD', k(i), '1-1', 'f', i) end redis.call('XGROUP', 'CREATE', k(1), 'g', 0)
		return redis.call('XREAD', 'COUNT', 1, 'STREAMS', k(1), k(2), k(3), k(4), 0, 0, 0, 0)`},
	{"a loop of reads and writes", `for i = 1, 150 do redis.call('RPUSH', k('queue'), i) redis.call('HSET', k(i), 'n', i % 3) end
		local sum = 0
		while true do
			local id = redis.call('LPOP', k('queue'))
			if not id then return sum end
			if redis.call('HGET', k(id), 'n') == '0' then sum = sum + redis.call('DEL', k(id), k(id + 1000))
			else sum = sum + redis.call('HINCRBY', k(id), 'n', 5) end
			local entry = redis.call('XADD', k('events'), 'MAXLEN', '~', 1000, '*', 'id', id)
			redis.call('PUBLISH', 'events', id)
			if id == '140' then sum = sum + #redis.call('XRANGE', k('events'), entry, entry) end
		end`},
	{"a loop that fails midway", "redis.call('LPUSH', k(120), 'x') for i = 1, 200 do\nredis.call('INCR', k(i)) end"},
}

// wholePoolCases cannot run under a guard.
var wholePoolCases = []scriptCase{
	{"a number as a key", `for i = 1, 10 do redis.call('SET', i / 10, i) end return redis.call('GET', 0.3)`},
	{"KEYS and DBSIZE see every node", `spread() return {#redis.call('KEYS', '*'), redis.call('DBSIZE'), #redis.call('RANDOMKEY') > 0}`},
	{"SCAN sees every node", `spread() local cursor, n = '0', 0
		repeat local page = redis.call('SCAN', cursor) cursor, n = page[1], n + #page[2] until cursor == '0' return n`},
	{"FLUSHDB empties every node", `spread() redis.call('FLUSHDB') redis.call('INCR', k('n1')) return redis.call('DBSIZE')`},
	{"a script that does not compile", "spread()\nreturn ("},
	{"one that only Lua finds fault with", "spread()\nbreak"},
}

// The flavours take turns at a case, unless they are known to differ in it.
var (
	flavoursDiffer = regexp.MustCompile(`failed call$|pcall$|^error$|every kind|Valkey|numbers|replicate|time|RESP3|blocking|compile`)
	everyFlavour   = flag.Bool("every-flavour", false, "run each case of the scripts on every flavour")
)

func TestScriptsGiveTheRepliesOfALoneRedis(t *testing.T) {
	t.Parallel()
	for f, flavour := range testbed.AllFlavours {
		t.Run(string(flavour), func(t *testing.T) {
			t.Parallel()
			rig := startScriptRig(t, flavour)
			turn := func(i int) bool { return *everyFlavour || i%len(testbed.AllFlavours) == f }
			for i, c := range slices.Concat(familyCases, wholePoolCases) {
				if !turn(i) && !flavoursDiffer.MatchString(c.name) {
					continue
				}
				t.Run(c.name, func(t *testing.T) {
					code, p := scriptHelpers+c.code, rig.pair(t, 2+(i/len(testbed.AllFlavours)+f)%2)
					if p.same("EVAL", code, "0", "k", "last"); i < len(familyCases) {
						p.same("EVALSHA", shaOf(code), "1", "{g}", "{g}k", "last")
					}
					p.sameData()
				})
			}
			if turn(2) {
				t.Run("transactions", func(t *testing.T) { checkScriptsInTransactions(rig.pair(t, 2)) })
			}
			t.Run("leaving the family", func(t *testing.T) { checkLeavingTheFamily(rig.pair(t, 2+f%2)) })
			t.Run("expiry", func(t *testing.T) { checkExpiry(rig.pair(t, 2)) })
			t.Run("a full node", func(t *testing.T) { checkFullNode(t, rig, flavour) })
			if flavour != testbed.Redis6 {
				t.Run("flags", func(t *testing.T) { checkFlags(rig.pair(t, 2), turn) })
				t.Run("functions", func(t *testing.T) { checkFunctions(rig.pair(t, 3)) })
			} else {
				p := rig.pair(t, 2)
				p.same("EVAL_RO", "return redis.call('GET', ARGV[1])", "0", "k")
				p.proxy.Exchange(testbed.RESP("EVAL_RO", "return redis.call('GET', ARGV[1])", "1", "{g}", "{g}"), "-ERR unknown command `eval_ro`\r\n")
			}
		})
	}
}

func shaOf(code string) string { return fmt.Sprintf("%x", sha1.Sum([]byte(code))) }

const incrementKeys = `for _, key in ipairs(KEYS) do redis.call('INCR', key) end return redis.call('MGET', unpack(KEYS))`

var sixKeys = strings.Fields("6 a b c d e f")

func checkScriptsInTransactions(p pair) {
	roaming, failing := scriptHelpers+`spread() return redis.call('GET', 'a') -- first sent here`, scriptHelpers+"spread()\nredis.call('LPOP', 'a')"
	for _, commands := range [][][]string{
		{{"SET", "a", "5"}, append([]string{"EVAL", incrementKeys}, sixKeys...), {"INCR", "b"}, {"EVAL", failing, "0", "k"}, {"MGET", "a", "b", "kn1"}},
		{{"EVALSHA", shaOf(roaming), "0", "k"}, {"SCRIPT", "LOAD", roaming}, {"EVALSHA", shaOf(roaming), "0", "k"}, {"INCR", "kn1"}},
		{{"EVAL", failing, "1", "{g}", "{g}k"}, {"EVAL", "return redis.call('GET', ARGV[1])", "0", "kn2"}},
		{{"EVALSHA", shaOf(roaming), "0", "k"}, {"SCRIPT", "FLUSH"}, {"EVALSHA", shaOf(roaming), "0", "k"}},
	} {
		p.same("MULTI")
		for _, command := range commands {
			p.same(command...)
		}
		p.same("EXEC")
	}
	p.same(append([]string{"EVALSHA", shaOf(incrementKeys)}, sixKeys...)...)
	p.same(append([]string{"EVAL", incrementKeys}, sixKeys...)...)
	p.same("EVAL", roaming, "2", "a")
	p.sameData()
}

// checkLeavingTheFamily runs scripts that declare only a hash tag, and use a key without it.
func checkLeavingTheFamily(p pair) {
	const debit = `redis.call('DECR', KEYS[1]) `
	for _, code := range []string{
		`return redis.call('INCR', 'fees:total')`,
		`local prefix = 'fees:' return redis.call('INCR', prefix .. ARGV[1])`,
		`return redis.call('INCR', 'fees:' .. string.upper(ARGV[1]))`,
		`local function credit(key) return redis.call('INCR', key) end return credit(ARGV[2] and KEYS[1] or '{u}')`,
	} {
		p.same("EVAL", debit+code, "1", "{t}", "x")
	}
	// Only a run shows these keys. The second run is a replay.
	const unwritten, written = "it has written nothing, and a retry will work", "what it had written stays"
	for code, want := range map[string]string{
		`redis.call('INCR', ARGV[1]) ` + debit:                              unwritten,
		`redis.pcall('INCR', ARGV[1]) ` + debit:                             unwritten,
		`while not pcall(redis.call, 'INCR', ARGV[1]) do end ` + debit:      unwritten,
		`redis.call('KEYS', ARGV[1] .. 'none*') ` + debit:                   unwritten,
		`redis.call('SET', KEYS[1], 0) redis.call('INCR', ARGV[1])`:         written,
		`redis.call('SET', KEYS[1], 0) return redis.pcall('INCR', ARGV[1])`: written,
	} {
		got := p.proxy.Do("EVAL", code, "1", "{t}", "x")
		if testbed.ExpectTextOf(p.t, code, got, want); !strings.HasPrefix(got, "-") || strings.Contains(got, "__ringproxy") {
			p.t.Errorf("%s: got %q", code, got)
		}
		p.same("EVAL", code, "1", "{t}", "x")
		p.same("GET", "{t}")
	}
	p.sameData()
}

// checkExpiry has a key run out between hops, each of which takes a while.
func checkExpiry(p pair) {
	const dawdle = scriptHelpers + `local function dawdle() for i = 1, 10 do redis.call('GET', k(i)) for _ = 1, 30000 do end end end `
	for _, code := range []string{
		`redis.call('SET', k(0), 1, 'PX', 2) dawdle() return {redis.call('INCR', k(0)), redis.call('PTTL', k(0)) >= 0}`,
		`redis.call('SET', k(0), 1, 'PX', 2) dawdle() return redis.call('MGET', k(0), k(1), k(2), k(3))`,
	} {
		p.same("EVAL", dawdle+code, "0", "k")
		testbed.Eventually(p.t, "the key to expire", func() bool { return p.proxy.Do("EXISTS", "k0")+p.lone.Do("EXISTS", "k0") == ":0\r\n:0\r\n" })
	}
	// Before its first write, a script that finds a key gone starts over.
	p.proxy.Do("SET", "k0", "1", "PX", "5")
	p.proxy.Exchange(testbed.RESP("EVAL", dawdle+`local before = redis.call('GET', k(0)) dawdle() return before == redis.call('GET', k(0))`, "0", "k"), ":1\r\n")
}

// checkFullNode fills two nodes in turn, of which one is not the first to be written. A script then fails before its first write, or not at all.
func checkFullNode(t *testing.T, rig *scriptRig, flavour testbed.Flavour) {
	p := rig.pair(t, 2)
	for _, node := range rig.nodes[:2] {
		for _, server := range []*testbed.Server{node, rig.lone} {
			server.Do("CONFIG", "SET", "maxmemory", "1")
		}
		testbed.ExpectText(t, p.same("EVAL", scriptHelpers+"\nspread()", "0", "k"), "OOM")
		testbed.ExpectText(t, p.same("EVAL", scriptHelpers+"redis.call('PUBLISH', 'c', 1) for i = 1, 6 do redis.call('GET', k(i)) end\nspread()", "0", "k"), "OOM")
		p.same("EVAL", scriptHelpers+`redis.call('DEL', k(0)) spread() return redis.call('MSET', k(1), 1, k(2), 2, k(3), 3, k(4), 4)`, "0", "k")
		p.same("EVAL", scriptHelpers+`return redis.call('DEL', k(1), k(2), k(3), k(4))`, "0", "k")
		if flavour != testbed.Redis6 {
			p.same("EVAL", "#!lua\n"+scriptHelpers+"redis.call('DEL', k(0))", "0", "k")
			p.same("EVAL", "#!lua flags=allow-oom\n"+scriptHelpers+"spread()", "0", "k")
		}
		for _, server := range []*testbed.Server{node, rig.lone} {
			server.Do("CONFIG", "SET", "maxmemory", "0")
		}
		p.sameData()
	}
}

func checkFlags(p pair, turn func(i int) bool) {
	// This much crashes Redis 6.2.6 by itself.
	p.same("EVAL", `local many = {} for i = 1, 7999 do many[i] = 1 end return redis.call('SADD', 'many', unpack(many))`, "0")
	p.same("EVAL", scriptHelpers+"spread()", "0", "k")
	for i, first := range []string{"#!nope\n", "", "#!lua\n", "#!lua flags=no-writes\n", "#!lua flags=nope\n"} {
		if !turn(max(i%4, 1)) {
			continue
		}
		for _, code := range []string{
			`return {redis.call('GET', k('n1')), redis.call('MGET', k('n2'), k('n3'), k('n4')), redis.call('GET', k('n5'))}`,
			"redis.call('GET', k('n1'))\nspread()", "\nredis.call('DEL', k('n1'), k('n2'), k('n3'))", "redis.call('PUBLISH', k(1), 'x')",
		} {
			for _, name := range []string{"EVAL", "EVAL_RO"} {
				p.same(name, first+scriptHelpers+code, "0", "k")
				p.same(name, first+scriptHelpers+code, "1", "{g}", "{g}")
			}
		}
	}
	p.sameData()
}

const roamingLibrary = `#!lua name=roaming
local names = {'a', 'b', 'c', 'd', 'e', 'f'}
local function spread(prefix) for _, name in ipairs(names) do redis.call('INCRBY', prefix .. name, %d) end end
redis.register_function('Spread', function(_, args) spread(args[1]) return redis.call('GET', args[1] .. 'a') end)
redis.register_function('declared', function(keys) for i = 1, #keys do redis.call('INCR', keys[i]) end return #keys end)
redis.register_function('fails', function(_, args) spread(args[1])
	return redis.call('LPOP', args[1] .. 'a') end)
redis.register_function('raises', function(_, args) spread(args[1]) error('mine') end)
redis.register_function{function_name = 'reads', flags = {'no-writes'}, callback = function(_, args)
	return {redis.call('GET', args[1] .. 'b'), redis.call('GET', args[1] .. 'c'), redis.pcall('DEL', args[1] .. 'a', args[1] .. 'b')} end}`

func checkFunctions(p pair) {
	p.same("FCALL", "spread", "0", "k")
	for step := range 2 {
		p.same("FUNCTION", "LOAD", "REPLACE", fmt.Sprintf(roamingLibrary, step+1))
		for _, name := range []string{"spread", "fails", "raises", "reads", "nope"} {
			for _, command := range []string{"FCALL", "FCALL_RO"} {
				p.same(command, name, "0", "k")
				p.same(command, name, "1", "{g}", "{g}")
			}
		}
		p.same(append([]string{"FCALL", "declared"}, sixKeys...)...)
		p.same(append([]string{"FCALL", "nope"}, sixKeys...)...)
	}
	for _, command := range [][]string{
		{"MULTI"}, {"FCALL", "spread", "0", "k"}, {"FUNCTION", "LOAD", "REPLACE", fmt.Sprintf(roamingLibrary, 100)}, {"FCALL", "spread", "0", "k"},
		{"EXEC"}, {"FCALL", "spread", "0", "k"}, {"FUNCTION", "DELETE", "roaming"}, {"FCALL", "spread", "0", "k"},
	} {
		p.same(command...)
	}
	p.sameData()
}
