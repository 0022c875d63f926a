package users

import (
	"fmt"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

var scripters = roster{
	"web":    "~web:* ~{web}* &web:* +@all -@dangerous +keys",
	"viewer": "%R~web:* %R~{web}* +@all",
	"noset":  "~* &* +@all -set",
	"root":   "~* &* +@all",
}

// eval runs a script with the words that follow it, and expects a reply.
func (c client) eval(script, rest, want string) {
	c.t.Helper()
	c.Send(testbed.RESP(append([]string{"EVAL", script}, strings.Fields(rest)...)...))
	c.expect(want)
}

const (
	callArguments = "return redis.call(unpack(ARGV))"
	keyInScript   = "-ERR ACL failure in script: No permissions to access a key…"
)

func TestScriptsOfRestrictedUsers(t *testing.T) {
	t.Parallel()
	nodes := map[string][]*testbed.Server{}
	var pools []string
	for _, mode := range []string{"atomic", "split"} {
		nodes[mode] = testbed.Host{Flavour: testbed.Redis8}.StartServers(t, testbed.Redis, 2)
		pools = append(pools, testbed.Pool(t, mode, nodes[mode], patient, scripters.setting(), "cross_node_multi: "+mode))
	}
	proxy := testbed.StartProxy(t, testbed.Topology(pools...))
	for pool := range nodes {
		for name, check := range map[string]func(site){
			"ordinary": checkOrdinaryScripts, "denials": checkDeniedCalls, "listings": checkListingCalls, "functions": checkFunctions, "flushes": checkFlushLog,
		} {
			t.Run(pool+"/"+name, func(t *testing.T) {
				for _, node := range nodes[pool] {
					node.Do("FLUSHALL")
				}
				check(site{proxy, t, pool})
			})
		}
	}
	t.Run("a proved script runs as it is", func(t *testing.T) {
		const unlock = "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end return 0"
		c := site{proxy, t, "atomic"}.as("web")
		c.check("SET web:lock me", "+OK")
		c.eval(unlock, "1 web:lock me", ":1")
		exists := func(node int) string { return nodes["atomic"][node].Do("SCRIPT", "EXISTS", sha(unlock)) }
		testbed.ExpectText(t, exists(0)+exists(1), ":1")
	})
	t.Run("a loop across nodes", func(t *testing.T) {
		c := site{proxy, t, "atomic"}.as("web")
		c.eval("for i = 1, 200 do redis.call('SET', (i == 150 and 'shop:' or 'web:') .. i, i) end", "0", keyInScript)
		site{proxy, t, "atomic"}.as("root").check("EXISTS web:1 web:149|EXISTS shop:150 web:151", ":2|:0")
	})
}

func checkOrdinaryScripts(s site) {
	c := s.as("web")
	const limiter = `local Window = {} Window.__index = Window
		local floor, json, call = math.floor, cjson, redis.call
		function Window:count() return call('ZCARD', self.key) end
		local window = setmetatable({key = KEYS[1] .. ':window'}, Window)
		assert(getmetatable(window) == Window and redis.LOG_DEBUG and redis.sha1hex(''))
		call('ZADD', window.key, floor(call('TIME')[1]), ARGV[1]) call('PEXPIRE', window.key, 60000) call('PUBLISH', 'web:limits', ('x'):rep(2))
		return json.encode({window:count(), redis.acl_check_cmd('GET', 'web:a'), redis.acl_check_cmd('GET', 'shop:a')})`
	c.eval(limiter, "1 {web}rate a", "[1,true,false]")
	c.check("EVALSHA "+sha(limiter)+" 1 {web}rate b|SCRIPT EXISTS "+sha(limiter), "[2,true,false]|*1 :1")
	c.check("MULTI|EVALSHA "+sha(limiter)+" 1 {web}rate c|INCR web:n|EXEC", "+OK|+QUEUED|+QUEUED|*2 [3,true,false] :1")
	c.eval("return 1", "2 web:a", "-ERR Number of keys can't be greater than number of args")
	// A script that another user has loaded runs with its caller's rights.
	s.as("root").eval(callArguments, "0 SET shop:a 1", "+OK")
	c.check("EVALSHA "+sha(callArguments)+" 0 GET shop:a", keyInScript)
}

func checkDeniedCalls(s site) {
	root, viewer := s.as("root"), s.as("viewer")
	root.check("ACL LOG RESET|SET {web}a 1", "+OK|+OK")
	s.as("noset").eval("return redis.call('SET', KEYS[1], 2)", "1 {web}a", "-ERR ACL failure in script: User noset has no permissions to run the 'set' command…")
	testbed.ExpectText(s.t, root.ask("ACL LOG 1"), "count :1 reason command context lua object set username noset")
	testbed.ExpectText(s.t, viewer.Do("EVAL_RO", "return redis.call('GET', KEYS[1])", "1", "{web}a"), "$1\r\n1")
	viewer.eval(callArguments, "0 DEL {web}a", keyInScript)

	// A denial is logged though the script hides it, in a guard, a replay and a transaction.
	const hides = "redis.pcall('PUBLISH', 'shop:news', 1) pcall(redis.call, 'GET', ARGV[1]) return 'fine'"
	c := s.as("web")
	c.eval(hides, "1 {web}a shop:a", "fine")
	c.eval(hides, "0 shop:a", "fine")
	c.check("MULTI|EVALSHA "+sha(hides)+" 1 {web}a shop:a|EXEC", "+OK|+QUEUED|*1 fine")
	testbed.ExpectText(s.t, root.ask("ACL LOG 2"),
		"count :3 reason key context lua object shop:a username web", "count :3 reason channel context lua object shop:news username web")
	root.check("GET {web}a", "1")
}

func checkListingCalls(s site) {
	root, c := s.as("root"), s.as("web")
	// In a split pool, a script without keys sees only the node that it runs on.
	root.eval("for i = 1, 20 do redis.call('SET', 'shop:' .. i, 1) end return redis.call('SET', 'web:a', 1)", "0", "+OK")
	c.eval(callArguments, "0 KEYS *", "*1 web:a")
	c.eval("local all, cursor = {}, '0' repeat local page = redis.call('SCAN', cursor) cursor = page[1] "+
		"for _, key in ipairs(page[2]) do all[#all + 1] = key end until cursor == '0' return all", "0", "*1 web:a")
	c.eval("for _ = 1, 5 do local key = redis.call('RANDOMKEY') if key and key ~= 'web:a' then return key end end return 0", "0", ":0")
}

func checkFunctions(s site) {
	root, c := s.as("root"), s.as("web")
	const library = "#!lua name=l\nredis.register_function('run', function(_, args) return redis.call(unpack(args)) end)"
	const refused = "-NOPERM other users would run a changed library"
	testbed.ExpectText(s.t, c.Do("FUNCTION", "LOAD", library), refused)
	testbed.ExpectText(s.t, root.Do("FUNCTION", "LOAD", library), "$1\r\nl")
	testbed.ExpectText(s.t, c.Do("FUNCTION", "LOAD", "REPLACE", library), "$1\r\nl")
	testbed.ExpectText(s.t, c.Do("FUNCTION", "LOAD", "REPLACE", library+" -- changed"), refused)
	dump := strings.SplitN(root.Do("FUNCTION", "DUMP"), "\r\n", 2)[1]
	testbed.ExpectText(s.t, c.Do("FUNCTION", "RESTORE", strings.TrimSuffix(dump, "\r\n"), "REPLACE"), refused)
	c.check("FUNCTION DELETE l|FUNCTION FLUSH|MULTI|FUNCTION FLUSH|EXEC", refused+"…|"+refused+"…|+OK|+QUEUED|-EXECABORT…")
	c.check("FCALL run 1 {web}a INCR {web}a|FCALL run 0 GET shop:a|FCALL run 1 {web}a GET shop:a|FCALL_RO run 1 {web}a GET {web}a|FCALL none 0",
		":1|"+keyInScript+"|"+keyInScript+"|-ERR Can not execute a script with write flag…|-ERR Function not found")
	root.check("FCALL run 1 {web}a GET {web}a|FUNCTION DELETE l", "1|+OK")
}

func checkFlushLog(s site) {
	root := s.as("root")
	root.check("CLIENT SETNAME janitor|FLUSHALL async|FLUSHDB later|MULTI|FLUSHDB|EXEC|FUNCTION FLUSH", "+OK|+OK|-ERR syntax error|+OK|+QUEUED|*1 +OK|+OK")
	if s.pool == "atomic" {
		root.check("WATCH k|SET k v|MULTI|FLUSHALL SYNC|EXEC", "+OK|+OK|+OK|+QUEUED|*-1")
	}
	root.eval("return redis.call('flushall')", "0", "+OK")
	s.as("noset").eval(callArguments, "0 flushdb", "+OK")
	inScript := map[string]string{"atomic": "FLUSHALL in a script", "split": "a script that may call FLUSHALL"}[s.pool]
	want := fmt.Sprintf(`root janitor "FLUSHALL ASYNC"|root janitor "FLUSHDB in MULTI"|root janitor "FUNCTION FLUSH"|root janitor %q|noset "" "FLUSHDB in a script"`, inScript)
	var logged []string
	testbed.Eventually(s.t, "the last flush to be logged", func() bool {
		logged = nil
		for line := range strings.Lines(s.Log()) {
			if _, fields, found := strings.Cut(line, `flushes the pool" pool=`+s.pool+" client=127.0.0.1:"); found {
				_, fields, _ = strings.Cut(strings.TrimSpace(fields), " user=")
				logged = append(logged, strings.NewReplacer("name=", "", "command=", "").Replace(fields))
			}
		}
		return len(logged) > 0 && strings.HasPrefix(logged[len(logged)-1], "noset")
	})
	if got := strings.Join(logged, "|"); got != want {
		s.t.Errorf("the log has\n%s\nwant\n%s", got, want)
	}
}

// The script waits in its middle for a key that the test sets behind the proxy's back.
func TestAScriptIsFinishedWithItsUsersRights(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartServers(t, testbed.Redis, 2)
	proxy := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", nodes, patient, scripters.setting())), "--data-dir", t.TempDir())
	s := site{proxy, t, "cache"}
	s.as("web").Send(testbed.RESP("EVAL", `redis.call('SET', 'web:waiting', 1)
		repeat for i = 1, 10 do redis.call('GET', 'web:' .. i) redis.call('TIME') end until redis.call('EXISTS', 'web:go') == 1
		redis.call('SET', 'web:outcome', redis.pcall('SET', 'shop:a', 1).err or 'allowed')`, "0"))
	testbed.Eventually(t, "the script to wait", func() bool {
		return strings.Contains(nodes[0].Do("EXISTS", "web:waiting")+nodes[1].Do("EXISTS", "web:waiting"), ":1")
	})
	proxy.Kill()
	for _, node := range nodes {
		node.Do("SET", "web:go", "1")
	}
	proxy.Start()
	root := s.as("root")
	testbed.Eventually(t, "the script to be finished", func() bool { return root.ask("EXISTS web:outcome") == ":1" })
	root.check("GET web:outcome|EXISTS shop:a", "ERR ACL failure in script: No permissions to access a key|:0")
}
