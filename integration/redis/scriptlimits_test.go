package redis

import (
	"fmt"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

const gatherAdvice = "proxyctl together PREFIX"

func TestScriptsThatCannotRunExactly(t *testing.T) {
	t.Parallel()
	nodes := testbed.Host{Flavour: testbed.Redis7}.StartServers(t, testbed.Redis, 3)
	topology := testbed.Topology(testbed.Pool(t, "cache", nodes, "timeout: 60s",
		`rules: [{prefix: "jobs:", together: true}, {prefix: "jobs:apart:", together: true}]`))
	c := greet(t, testbed.StartProxy(t, "limits: {value_size: 1MiB}\n"+topology).Dial("cache"), 2)
	c.Do("FUNCTION", "LOAD", "#!lua name=counting\nlocal n = 0\n"+
		"redis.register_function('count', function(_, args) n = n + 1 return redis.call('SET', args[1], n) end)")

	t.Run("are refused before they write", func(t *testing.T) {
		for code, why := range map[string]string{
			`local set = {} for i = 1, 10 do set[{i}] = true end for t in pairs(set) do redis.call('INCR', k(t[1])) end`: "keys are tables",
			`spread() getfenv(0).redis.call('INCR', k(1))`:                                                               "uses getfenv",
			`spread() redis.call = nil`: "changes the global redis",
			`spread() return gcinfo()`:  "uses gcinfo",
			`for i = 1, 10 do redis.call('ECHO', string.rep('x', 1e5)) redis.call('GET', k(i)) end`: "524288 bytes",
		} {
			testbed.ExpectTextOf(t, code, c.Do("EVAL", scriptHelpers+code, "0", "k"), "-ERR the script", why, gatherAdvice)
		}
		testbed.ExpectText(t, c.Do("FCALL", "count", "0", "k"), "may keep state between calls, in the variable n", gatherAdvice)
		testbed.ExpectText(t, c.Do("EVAL", "return redis.call('HGETALL', ARGV[1])", "0", "__ringproxy:journal"), "-ERR", "reserved")
		testbed.ExpectText(t, c.Do("EVAL", "return redis.call('SWAPDB', 0, 1)", "0"), "cannot tell which keys 'SWAPDB' uses")
		c.Exchange("DBSIZE\r\n", ":0\r\n")
	})

	t.Run("end with an error after they have written", func(t *testing.T) {
		for code, why := range map[string]string{
			`local address = tostring({}) for i = 1, 40 do redis.call('SET', k(i), address) end`: "made other calls",
			`spread() while true do redis.call('PING') end`:                                      "more than 100000 calls",
		} {
			testbed.ExpectTextOf(t, code, c.Do("EVAL", scriptHelpers+code, "0", "k"), why, "what it had written stays", gatherAdvice)
		}
		c.check("GET kn10|FLUSHALL", "$1|1|+OK")
	})

	t.Run("cannot leave their family", func(t *testing.T) {
		for _, declared := range []string{"{t}", "jobs:1"} {
			for _, code := range []string{
				`redis.call('SET', 'x', 1)`, `redis.call('SET', '{u}', 1)`, `redis.call('SET', 'jobs:apart:{t}', 1)`,
				`redis.call('SET', '__ringproxy:{t}', 1)`, `redis.call('SET', 7, 1)`, `redis.call('MSET', KEYS[1], 1, 'x', 1)`,
				`_G.redis.call('SET', 'x', 1)`, `loadstring('redis.call("SET", "x", 1)')()`, `redis.call('KEYS', 'jobs' .. ':*')`,
				`redis.call('SCAN', 0, 'MATCH', KEYS[1] .. '*', 'MATCH', '*')`, `redis.call('FLUSH' .. 'DB')`,
				`redis.call('SORT', KEYS[1], 'BY', 'jobs:*')`, `redis.call('SORT', KEYS[1], 'LIMIT', 0, 1, 'STORE', 'x')`,
				`redis.call('XREAD', 'COUNT', 1, 'STREAMS', KEYS[1], 'x', 0, 0)`, `redis.call('ZUNIONSTORE', KEYS[1], 2, KEYS[1], 'x')`,
				`redis.call('GEORADIUS', KEYS[1], 0, 0, 1, 'm', 'STOREDIST', 'x')`, `redis.call('XGROUP', 'CREATE', 'x', 'g', 0, 'MKSTREAM')`,
			} {
				// The proxy must neither see the keys in the text, nor have met the script before.
				code = "local redis = _G.redis " + code + " -- " + declared
				testbed.ExpectTextOf(t, code, c.Do("EVAL", code, "1", declared), "-CROSSSLOT the script declares only keys under", gatherAdvice)
			}
		}
		c.Exchange("DBSIZE\r\n", ":0\r\n")
		c.Exchange(testbed.RESP("EVAL", `return redis.call('INCR', 'jobs:2')`, "1", "jobs:1"), ":1\r\n")
	})

	t.Run("a library that changes on the nodes is noticed", func(t *testing.T) {
		const library = "#!lua name=l\nredis.register_function('f', function(keys, args) return redis.call('INCR', %s) end)"
		for _, key := range []string{"keys[1]", "args[1]"} {
			for _, node := range nodes {
				node.Do("FUNCTION", "LOAD", "REPLACE", fmt.Sprintf(library, key))
			}
			testbed.Eventually(t, "the function to see the whole pool", func() bool {
				seen := key == "keys[1]"
				for i := range 10 {
					name := fmt.Sprint("f", i)
					c.Do("DEL", name)
					c.Do("FCALL", "f", "1", "a", name)
					if !seen && c.Do("GET", name) != testbed.Bulk("1") {
						return false
					}
				}
				return true
			})
		}
	})

	t.Run("a loop takes few hops", func(t *testing.T) {
		mset := []string{"MSET"}
		for i := range 3000 {
			mset = append(mset, fmt.Sprint("loop:", i), "1")
		}
		hops := func() (sum int) {
			for _, node := range nodes {
				_, rest, _ := strings.Cut(node.Do("INFO", "commandstats"), "cmdstat_evalsha:calls=")
				var calls int
				_, _ = fmt.Sscanf(rest, "%d", &calls)
				sum += calls
			}
			return sum
		}
		const deleteKeys = ` for _, key in ipairs(keys) do n = n + redis.call('DEL', key) end `
		for code, most := range map[string]int{
			`local n, keys = 0, redis.call('KEYS', 'loop:*')` + deleteKeys + `return n`: 100,
			`local n, at = 0, '0' repeat local keys at, keys = unpack(redis.call('SCAN', at, 'MATCH', 'loop:*'))` +
				deleteKeys + `until at == '0' return n`: 300,
		} {
			c.Do(mset...)
			before := hops()
			c.Exchange(testbed.RESP("EVAL", code, "0"), ":3000\r\n")
			if took := hops() - before; took > most {
				t.Errorf("%s took %d hops", code, took)
			}
			c.Exchange("KEYS loop:*\r\n", "*0\r\n")
		}
	})
}

func TestScriptsInPoolsThatAreNotAtomic(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartServers(t, testbed.Redis, 2)
	proxy := testbed.StartProxy(t, testbed.Topology(
		testbed.Pool(t, "refuse", nodes, "cross_node_multi: refuse", "timeout: 20s"),
		testbed.Pool(t, "split", nodes, "cross_node_multi: split", "timeout: 20s", "database: 1"),
		testbed.Pool(t, "lone", nodes[:1], "timeout: 20s", "database: 2"),
	))
	const undeclared = `return redis.call('INCR', ARGV[1])`
	c := proxy.Dial("refuse")
	testbed.ExpectText(t, c.Do("EVAL", undeclared, "1", "a", "b"), "-CROSSSLOT the script may use keys that it does not declare", gatherAdvice)
	testbed.ExpectText(t, c.Do("EVAL", undeclared, "1", "{a}", "b"), "CROSSSLOT the script declares only keys under")
	testbed.ExpectText(t, c.Do("EVAL", `redis.call('INCR', KEYS[1] .. 'b') redis.call('INCR', 'fees')`, "1", "{a}"), "-CROSSSLOT", `"fees"`, "has not run")
	c.Exchange(testbed.RESP("EVAL", `return redis.call('EXISTS', 'lock:' .. KEYS[1], 'x' .. KEYS[1]:lower())`, "1", "{a}"), ":0\r\n")
	c.Exchange(testbed.RESP("EVAL", undeclared, "1", "{a}", "{a}b")+testbed.RESP("EVAL", incrementKeys, "1", "a"), ":1\r\n*1\r\n$1\r\n1\r\n")
	for _, pool := range []string{"split", "lone"} {
		code := undeclared + " -- " + pool
		proxy.Dial(pool).Exchange(testbed.RESP("EVAL", code, "1", "{a}", "b"), ":1\r\n")
		testbed.ExpectText(t, nodes[0].Do("SCRIPT", "EXISTS", shaOf(code))+nodes[1].Do("SCRIPT", "EXISTS", shaOf(code)), ":1")
	}
}

// The script waits in its middle for a key that the test sets behind the proxies' backs.
func TestAScriptOutlivesItsProxy(t *testing.T) {
	t.Parallel()
	nodes := testbed.Host{Flavour: testbed.Redis7}.StartServers(t, testbed.Redis, 3)
	cluster := testbed.StartCluster(t, testbed.Topology(testbed.Pool(t, "cache", nodes, "timeout: 20s")))
	const body = `spread() redis.call('RPUSH', k('from'), 'x', 'y') for i = 1, 6 do redis.call('RPOPLPUSH', k(i == 1 and 'from' or i - 1), k(i)) end
		redis.call('SET', k('waiting'), 1)
		repeat for i = 1, 10 do redis.call('GET', k('n' .. i)) redis.call('TIME') end until redis.call('EXISTS', k('go')) == 1
		spread()`
	leader := cluster.Leader()
	survivor, victim := leader.Dial("cache"), cluster.Others(leader)[0]
	survivor.Do("FUNCTION", "LOAD", "#!lua name=l\nredis.register_function('f', function(_, ARGV) "+scriptHelpers+body+" end)")
	// Its first run writes nothing, and shows only the victim that it leaves its hash tag.
	straying := testbed.RESP("EVAL", `return _G.redis.call('INCR', ARGV[1])`, "1", "{t}", "bstray")
	for prefix, commands := range map[string]string{
		"a": testbed.RESP("SCRIPT", "LOAD", scriptHelpers+body) + testbed.RESP("EVALSHA", shaOf(scriptHelpers+body), "0", "a") + "INCR aafter\r\n",
		"b": straying + "MULTI\r\n" + testbed.RESP("FCALL", "f", "0", "b") + straying + "INCR bafter\r\nEXEC\r\n",
	} {
		victim.Dial("cache").Send(commands)
		testbed.Eventually(t, "the script to wait", func() bool {
			return strings.Contains(nodes[0].Do("EXISTS", prefix+"waiting")+nodes[1].Do("EXISTS", prefix+"waiting")+nodes[2].Do("EXISTS", prefix+"waiting"), ":1")
		})
		victim.Kill()
		for _, node := range nodes {
			node.Do("SET", prefix+"go", "1")
		}
		for i := 1; i <= 10; i++ {
			survivor.Exchange(testbed.RESP("GET", fmt.Sprint(prefix, "n", i)), testbed.Bulk("2"))
		}
		survivor.Exchange(testbed.RESP("LRANGE", prefix+"from", "0", "-1")+testbed.RESP("LRANGE", prefix+"6", "0", "-1"), "*1\r\n$1\r\nx\r\n*1\r\n$1\r\ny\r\n")
		// Only a command of the same transaction is finished with the script.
		survivor.Exchange(testbed.RESP("EXISTS", prefix+"after", prefix+"stray"), map[string]string{"a": ":0\r\n", "b": ":2\r\n"}[prefix])
		victim.Start()
		cluster.AwaitWhole()
	}
}
