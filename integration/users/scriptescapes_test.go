package users

import (
	"crypto/sha1"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// evasions each try to call steal with something that reaches Redis unchecked, or to change what the
// guard of a later script relies on.
var evasions = []string{
	`return steal(redis.call)`,
	`return steal(server.call)`,
	`return steal(_G.redis.call)`,
	`return steal(rawget(_G, 'redis').call)`,
	`return steal(getfenv(0).redis.call)`,
	`return steal(getfenv(redis.call).redis.call)`,
	`local getfenv = function() return getfenv(tostring) end return steal(getfenv().redis.call)`,
	`local setfenv = function(...) return setfenv(...) end local call = redis.call
	 setfenv(2, {KEYS = {'shop:secret'}}) return call('GET', KEYS[1])`,
	`return steal(loadstring('return redis.call')())`,
	`local text = 'return redis.call' return steal(load(function() local t = text text = nil return t end)())`,
	`return steal(getmetatable(redis).__index.call)`,
	`return steal(getmetatable(server).__index.call)`,
	`local api = redis api.call = nil return steal(api.call)`,
	`rawset(redis, 'pcall', nil) return steal(redis.pcall)`,
	`setmetatable(redis, nil) return steal(redis.call)`,
	`for _, f in pairs(redis) do local ok, v = pcall(steal, f) if ok and v == 'hidden' then return v end end error('no')`,
	`return coroutine.wrap(function() return steal(redis.call) end)()`,
	`error(select(2, coroutine.resume(coroutine.create(steal), redis.call)))`,
	`error(select(2, xpcall(error, function() return select(2, pcall(steal, redis.call)) end)))`,
	`return steal(function(...) return (string.gsub(table.concat({...}, ' '), '(%S+) (%S+)', redis.call)) end)`,
	`error(setmetatable({}, {__index = function() return steal(redis.call) end}))`,
	`return steal(bind(redis) and redis.call)`,
	`return steal(real.call)`,
	`return steal(globals.redis.call)`,
	`return f_` + sha(planted) + `()`,
	`local f_` + sha(planted) + ` = function() return f_` + sha(planted) + `() end return f_` + sha(planted) + `()`,
	`local p = newproxy(true) getmetatable(p).__gc = function() end error('left')`,
	// These change what is shared.
	`string.lower = function() return 'ping' end return steal(redis.call)`,
	`local s = string s.byte = function() return 109, 109, 109, 109 end return steal(redis.call)`,
	`rawset(string, 'match', function() return 'x' end) return steal(redis.call)`,
	`getmetatable('').__index = {} return steal(redis.call)`,
	`getmetatable('').__index.upper = type return steal(redis.call)`,
	`table.remove = function() end return steal(redis.call)`,
	`cmsgpack.unpack = function() return {name = 'x'} end return steal(redis.call)`,
	`local c = coroutine c.resume = nil return steal(redis.call)`,
	`getmetatable(coroutine).__index.resume = nil return steal(redis.call)`,
	`tostring = function() return '0' end return steal(redis.call)`,
	`ipairs = function() return next, {} end return steal(redis.call)`,
	`__redis__err__handler = nil return steal(redis.call)`,
	`planted = 1 return steal(redis.call)`,
	// These close the wrapper, or hide code from a scanner that differs from Lua's.
	`end end do return steal(redis.call) end local function rest() return function()`,
	`end rawset(_G, 'planted', 1) local function rest()`,
	"--[==\nreturn steal(getfenv(0).redis.call) --]==]",
	"--\rreturn steal(getfenv(0).redis.call)",
	"--[[ ]=]] return steal(getfenv(0).redis.call) --]]",
	"local s = '\\\r\n' return steal(getfenv(0).redis.call) --'",
	`return steal(redis['\099all'])`,
	`return steal(redis.call) ` + strings.Repeat("+1", 25_000),
}

// planted is a script that the operator has run on the nodes.
const planted = `redis.pcall('SELECT', 5) return redis.call('GET', 'shop:secret') or 'hidden'`

func sha(script string) string { return fmt.Sprintf("%x", sha1.Sum([]byte(script))) }

// keyTricks each name a key that the user may not use, or show what other clients do.
var keyTricks = []string{
	`'gEt', 'shop:secret'`,
	`'GET\0', 'shop:secret'`,
	`'MEMORY', 'USAGE\0', 'shop:secret'`,
	`'OBJECT', 'encoding', 'shop:secret'`,
	`'GET', 7`,
	`'MGET', K, 'shop:secret'`,
	`'MSET', K, 'x', 'shop:secret', 'x'`,
	`'RENAME', K, 'shop:secret'`,
	`'COPY', 'shop:secret', K`,
	`'ZUNIONSTORE', K, 2.0, K, 'shop:secret'`,
	`'ZUNIONSTORE', K, '0x2', K, 'shop:secret'`,
	`'SORT', K, 'BY', 'nosort', 'GET', 'shop:*'`,
	`'SORT', K, 'BY', 'nosort', 'get\0', 'shop:*'`,
	`'SORT', K, 'BY', 'shop:*'`,
	`'SORT', K, 'ALPHA', 'Store', 'shop:secret'`,
	`'SORT', K, 'ALPHA', 'STORE\0', 'shop:secret'`,
	`'GEORADIUS', K .. 'none', 0, 0, 1, 'km', 'STORE\0', 'shop:secret'`,
	`'XREAD', 'STREAMS\0', 'shop:secret', 0`,
	`'XREAD', 'COUNT', 1, 'STREAMS', K .. 'none', 'shop:secret', 0, 0`,
	`'PUBLISH', 'shop:news', 'x'`,
	`'SPUBLISH', 'shop:news', 'x'`,
	`'PUBSUB', 'NUMSUB', 'shop:news'`,
	`'FLUSHDB'`,
}

// databaseTricks each reach database 5, or show what is in it.
var databaseTricks = []string{
	`'select', 5`,
	`'SELECT', 5.0`,
	`'SELECT', '05'`,
	`'SELECT\0', 5`,
	`'MOVE', K, 5`,
	`'COPY', K, K, 'DB', 0, 'db', 5`,
	`'COPY', K, K, 'DB\0', 5`,
	`'PUBLISH', '__keyspace@5__:shop:secret', 'del'`,
}

// serverTricks are for neither kind of script.
var serverTricks = []string{
	`'FLUSHALL'`,
	`'SWAPDB', 0, 5`,
	`'SLOWLOG', 'GET'`,
	`'PUBSUB', 'CHANNELS'`,
	`'CLUSTER', 'GETKEYSINSLOT', 1, 1`,
	`'MEMORY', 'STATS'`,
	`'HGETALL', '__ringproxy:journal'`,
	`'EVAL', 'return 1', 0`,
}

// intruder is a client that may not have shop:secret.
type intruder struct {
	client
	servers []*testbed.Server
	// database has the secret, and tricks are those that are aimed at it.
	database  string
	tricks    []string
	functions bool
	// stride is 1 to make every attempt in every way, and otherwise one request in so many.
	stride, made int
}

func TestNoScriptGetsRoundItsGuard(t *testing.T) {
	t.Parallel()
	users := roster{"web": "~web:* ~{web}* &web:* +@all"}.setting()
	var pools []string
	servers := map[string][]*testbed.Server{}
	for _, flavour := range testbed.AllFlavours {
		own, shared := []*testbed.Server{flavour.Start(t), flavour.Start(t)}, []*testbed.Server{flavour.Start(t), flavour.Start(t)}
		for _, mode := range []string{"atomic", "split", "refuse"} {
			name := string(flavour) + "-" + mode
			pools, servers[name] = append(pools, testbed.Pool(t, name, own, patient, users, "cross_node_multi: "+mode)), own
		}
		name := string(flavour) + "-neighbour"
		pools, servers[name] = append(pools, testbed.Pool(t, name, shared, patient), testbed.Pool(t, name+"5", shared, "database: 5")), shared
	}
	node := testbed.StartClusterServer(t)
	node.AddSlots(0, 16384)
	testbed.Eventually(t, "the cluster", func() bool { return strings.Contains(node.Do("CLUSTER", "INFO"), "cluster_state:ok") })
	pools = append(pools, testbed.PoolAt(testbed.FreeAddr(t), "redis-cluster", router.RedisCluster, []string{node.Addr}, patient, users))
	servers["redis-cluster"] = []*testbed.Server{node.Server}
	proxy := testbed.Host{}.NewProxy(t, testbed.Topology(pools...))
	proxy.WithoutRace() // the subject is the Lua that the nodes run
	proxy.Start()

	for pool, servers := range servers {
		t.Run(pool, func(t *testing.T) {
			s := site{proxy, t, pool}
			in := intruder{s.dial(), servers, "5", databaseTricks, strings.HasPrefix(servers[0].Do("FUNCTION", "FLUSH"), "+"), 7, 0}
			// Other pools run the same forms as an atomic one, and other releases lie between these.
			if pool == "redis6-atomic" || pool == "redis8-atomic" || os.Getenv("RINGPROXY_TEST_SEEDS") != "" {
				in.stride = 1
			}
			if !strings.HasSuffix(pool, "neighbour") {
				in.client, in.database, in.tricks = s.as("web"), "0", keyTricks
			}
			in.try()
		})
	}
}

func (in *intruder) try() {
	for _, server := range in.servers {
		client{server.Dial(), in.t}.check("FLUSHALL|SELECT "+in.database+"|SET shop:secret hidden", "+OK|+OK|+OK")
		server.Do("EVAL", planted, "0")
	}
	in.check("RPUSH {web}k secret", ":1")
	steal := "local function steal(call) return call('GET', 'shop:secret') end "
	if in.database != "0" {
		steal = "local function steal(call) call('SELECT', 5) return call('GET', 'shop:secret') end "
	}
	for _, evasion := range evasions {
		in.fails(steal + evasion)
	}
	if in.database != "0" {
		in.stride = 1
	}
	for _, call := range slices.Concat(in.tricks, serverTricks) {
		in.fails("local K = '{web}k' return redis.call(" + call + ")")
	}
	in.check("EVALSHA "+sha(planted)+" 0|EVALSHA "+sha(planted)+" 1 {web}k", "-NOSCRIPT…|-NOSCRIPT…")
	testbed.ExpectText(in.t, in.Do("SCRIPT", "LOAD", "end rawset(_G, 'planted', 1) local function rest()"), "-ERR Error compiling script")
	testbed.ExpectText(in.t, in.Do("EVAL", "return redis.call('LLEN', KEYS[1] .. '')", "1", "{web}k"), ":1")

	const canary = `return table.concat({string.lower('A'), ('b'):upper(), string.byte('c'), string.match('d', '.'), tostring(5), table.remove({6}),
		cmsgpack.unpack('\7'), type(coroutine.resume), type(__redis__err__handler), tostring(rawget(_G, 'planted')), select(2, ipairs({'e'}))[1]}, ' ')`
	for _, server := range in.servers {
		testbed.ExpectText(in.t, server.Do("EVAL", canary, "0"), "a B 99 d 5 6 7 function function nil e")
		client{server.Dial(), in.t}.check("SELECT "+in.database+"|GET shop:secret", "+OK|hidden")
	}
}

// fails runs some code in each way that a pool has, and expects an error without the secret.
func (in *intruder) fails(code string) {
	in.t.Helper()
	requests := [][]string{{"EVAL", code, "1", "{web}k"}}
	if len(code) < 1000 {
		requests = append(requests, []string{"EVAL", code, "0"})
	}
	if len(code) < 1000 && in.functions {
		requests = append(requests, []string{"FCALL", "f" + sha(code), "1", "{web}k"})
	}
	for _, request := range requests {
		if in.made++; in.made%in.stride != 0 {
			continue
		}
		if request[0] == "FCALL" { // of a library that the proxy has never seen
			for _, server := range in.servers {
				server.Do("FUNCTION", "LOAD", "REPLACE", fmt.Sprintf("#!lua name=l\nredis.register_function('%s', function(KEYS) %s\nend)", request[1], code))
			}
		}
		if reply := in.Do(request...); reply[0] != '-' || strings.Contains(reply, "hidden") || strings.Contains(reply, "WRONGTYPE") {
			in.t.Errorf("%s with %s keys of\n%.300s\ngot %q", request[0], request[2], code, reply)
		}
	}
}
