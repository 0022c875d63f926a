package redis

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
)

// buildTally compiles the tests' module with the compiler that cgo uses, and returns its path.
func buildTally(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "tally.so")
	source, err := filepath.Abs("testdata/tally.c")
	testbed.Must(t, err)
	compiler := strings.Fields(testbed.Host{}.Exec(t, "go", "env", "CC").Must(t))
	testbed.Host{}.Exec(t, append(compiler, "-std=c11", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o", path, source)...).Must(t)
	return path
}

// twoKeys returns what puts a key of node a for @a, and one of node b for @b.
func twoKeys(proxy *testbed.Proxy, pool string) func(string) string {
	return strings.NewReplacer("@a", proxy.KeysOn(pool, "a", 1)[0], "@b", proxy.KeysOn(pool, "b", 1)[0]).Replace
}

func (c client) eval(code, args, want string) {
	c.t.Helper()
	c.Send(testbed.RESP(append([]string{"EVAL", code}, strings.Fields(args)...)...))
	c.expect(want)
}

// awaitReply repeats a command until its reply has a text.
func (c client) awaitReply(command, text string) {
	c.t.Helper()
	testbed.Retry(c.t, text, func() error {
		if reply := c.Do(strings.Fields(command)...); !strings.Contains(reply, text) {
			return fmt.Errorf("%s gives %q", command, reply)
		}
		return nil
	})
}

func callsOf(command string, servers ...*testbed.Server) (sum int) {
	for _, s := range servers {
		_, rest, _ := strings.Cut(s.Do("INFO", "commandstats"), "cmdstat_"+command+":calls=")
		var calls int
		_, _ = fmt.Sscanf(rest, "%d", &calls)
		sum += calls
	}
	return sum
}

func TestAModulesCommandsAreLearnt(t *testing.T) {
	t.Parallel()
	module := buildTally(t)
	for _, flavour := range testbed.AllFlavours {
		t.Run(string(flavour), func(t *testing.T) {
			t.Parallel()
			nodes := testbed.Host{Flavour: flavour}.StartServers(t, testbed.Redis, 2, "--loadmodule", module)
			// Each pool learns by itself, so each has a first use.
			var pools []string
			for i, name := range []string{"cache", "multi", "function"} {
				pools = append(pools, testbed.Pool(t, name, nodes, "timeout: 20s", fmt.Sprint("database: ", i), `rules: [{prefix: "hot", near_cache: 1h}]`))
			}
			// A pool with neighbours would guard every script that calls a module.
			alone := testbed.Host{Flavour: flavour}.StartServers(t, testbed.Redis, 2, "--loadmodule", module)
			pools = append(pools, testbed.Pool(t, "script", alone, "timeout: 20s"))
			proxy := testbed.StartProxy(t, testbed.Topology(pools...), "--data-dir", t.TempDir())
			dial := func(pool string) client { return client{proxy.Dial(pool), t} }
			c, in, modern := dial("cache"), twoKeys(proxy, "cache"), flavour != testbed.Redis6

			c.check(in("SET hot 1|T.ADD @a 1|t.add @b 20|GET hot|T.GET @b|T.GET"), "+OK|:1|:20|"+bulks("1")+"|:20|-ERR wrong number of arguments for 't.get' command")
			client{nodes[1].Dial(), t}.check(in("T.GET @a|T.GET @b"), ":0|:20")
			c.check("GET hot|T.SET hot 2|GET hot", bulks("1")+"|:1|"+bulks("2"))
			c.check("T.ADD __ringproxy:x 1|T.SUM {x} __ringproxy:{x}", "-ERR keys that start with…|-ERR keys that start with…")
			dial("multi").check(in("MULTI|T.ADD @a 1|T.ADD @b 2|T.GET @a|EXEC"), "+OK|+QUEUED|+QUEUED|+QUEUED|*3|:1|:2|:1")

			t.Log("several keys")
			c.check(in("T.SUM @a @a|T.SUM @a @b|JSON.MGET @b none @a $"), ":2|-CROSSSLOT…|*3|:20|:0|:1")
			c.check(in("MULTI|T.ADD @a 1|T.SUM @a @b|EXEC|T.GET @a"), "+OK|+QUEUED|+QUEUED|-EXECABORT Transaction discarded because of: CROSSSLOT…|:1")
			c.check(in("RENAME @b {@a}x|T.GET {@a}x|RENAME {@a}x @b"), "+OK|:20|+OK")

			// Each call gets the same from a client, from a script under a guard, and from a replayed one.
			calls := map[string]string{"T.GET @b": ":20", "T.SUM @b @b": ":40", "JSON.MGET @b @b $": "*2|:20|:20"}
			refusals := map[string]string{
				"T.ALL": "it has no keys", "T.ADMIN @b": "it is for administrators", "T.HIDDEN @b": "the nodes do not say", "FT.SEARCH @b": "it needs the data of every node",
			}
			if modern {
				calls["T.COUNTED x 2 @b y @b z"], calls["T.FROM x from @b @b y z"], calls["T.LAST of x OF @b"], calls["T.BOX ADD @b 0"] = ":40", ":40", ":20", ":20"
				refusals["T.SHARD @b"], refusals["T.SOME @b"], refusals["T.WAIT @b"] = "what it is routed by", "the nodes do not say", "it may block"
				refusals["T.BOX ALL"], refusals["T.FROM @b"], refusals["T.COUNTED x 0"] = "it has no keys", "this request has no key", "this request has no key"
			}
			const anyCall = "return redis.call(unpack(ARGV))"
			for call, want := range calls {
				c.check(in(call), want)
				c.eval(anyCall, in("1 {@b} "+strings.ReplaceAll(call, "@b", "{@b}none")), strings.NewReplacer("20", "0", "40", "0").Replace(want))
				c.eval(anyCall, in("1 @a "+call), want)
			}
			for call, why := range refusals {
				testbed.ExpectText(t, c.Do(strings.Fields(in(call))...), "-ERR unknown command", "since "+why)
				testbed.ExpectText(t, c.Do(append([]string{"EVAL", anyCall, "0"}, strings.Fields(in(call))...)...), "cannot tell which keys")
			}
			testbed.ExpectText(t, c.Do("EVAL", anyCall+" -- guarded", "1", "{x}", "T.SUM", "{x}", "y"), "CROSSSLOT", "the key 'y'")
			testbed.ExpectText(t, c.Do("EVAL", anyCall, "0", "T.SUM", in("@a"), in("@b")), "CROSSSLOT")
			c.eval(anyCall, in("0 JSON.MGET @b @a $"), "*2|:20|:1")

			t.Log("a script that uses only its keys runs as it is")
			const proved = "return redis.call('T.ADD', KEYS[1], 3)"
			dial("script").eval(proved, in("1 @b"), ":3")
			client{alone[1].Dial(), t}.check("SCRIPT EXISTS "+shaOf(proved), "*1|:1")
			if modern {
				dial("function").Do("FUNCTION", "LOAD", "#!lua name=l\nredis.register_function('f', function(_, a) return redis.call('T.ADD', a[1], 1) + redis.call('T.ADD', a[2], 2) end)")
				dial("function").check(in("FCALL f 0 @a @b|T.GET @b"), ":3|:2")
				testbed.ExpectText(t, c.Do("EVAL_RO", anyCall, "1", in("@a"), "T.UNFLAGGED", in("@b"), "1"), "Write commands are not allowed")
			}

			if flavour == testbed.Valkey {
				c.check("SET k v|DELIFEQ k other|DELIFEQ k v|EXISTS k|COMMANDLOG LEN slow|CLUSTERSCAN 0", "+OK|:0|:1|:0|-ERR unknown command…|-ERR unknown command…")
			}
			c.check("CLIENT CAPA redirect|CLIENT MAINT_NOTIFICATIONS on",
				"-ERR unknown subcommand 'CAPA'. Try CLIENT HELP.|-ERR unknown subcommand 'MAINT_NOTIFICATIONS'. Try CLIENT HELP.")
		})
	}
}

func TestLearningFollowsTheNodes(t *testing.T) {
	t.Parallel()
	module := buildTally(t)
	nodes := testbed.Host{Flavour: testbed.Redis7}.StartServers(t, testbed.Redis, 2, "--enable-module-command", "yes")
	for _, node := range nodes {
		client{node.Dial(), t}.check("ACL SETUSER denied on >p ~* +@all -command|ACL SETUSER narrow on >p ~* +@all -command", "+OK|+OK")
		node.Do("ACL", "SETUSER", "narrow", "+command|info")
	}
	proxy := testbed.StartProxy(t, testbed.Topology(
		testbed.Pool(t, "cache", nodes, "timeout: 20s"),
		testbed.Pool(t, "denied", nodes, "timeout: 20s", "database: 1", "backend_user: denied", "backend_password: p"),
		testbed.Pool(t, "narrow", nodes, "timeout: 20s", "database: 2", "backend_user: narrow", "backend_password: p"),
		testbed.Pool(t, "frozen", nodes, "timeout: 1h", "database: 3"),
		testbed.Pool(t, "down", nodes, "timeout: 20s", "database: 4", "password: secret"),
	))
	dial := func(pool string) client { return client{proxy.Dial(pool), t} }
	c, a, b, in := dial("cache"), client{nodes[0].Dial(), t}, client{nodes[1].Dial(), t}, twoKeys(proxy, "cache")

	t.Log("made-up names")
	dial("down").check("NOPE", "-ERR unknown command…")
	if asked := callsOf("command", nodes...); asked != 0 {
		t.Errorf("a client with no password had the nodes asked %d times", asked)
	}
	start := time.Now()
	for i := range 500 {
		c.check(fmt.Sprint("NOPE", i, " k|OBJECT NOPE", i), "-ERR unknown command 'NOPE…|-ERR unknown subcommand…")
	}
	if asked, seconds := callsOf("command", nodes[0]), int(time.Since(start).Seconds()); asked < 1 || asked > 1+seconds {
		t.Errorf("a node was asked %d times in %d s", asked, seconds)
	}

	t.Log("a module that comes to one node, and goes")
	a.check("MODULE LOAD "+module+" bare", "+OK")
	c.awaitReply(in("T.SET @a 1"), ":1")
	c.check(in("T.SET @b 1|PING"), "-ERR unknown command 'T.SET', with args…|+PONG")
	a.check("MODULE UNLOAD tally", "+OK")
	c.check(in("T.SET @a 1"), "-ERR unknown command 'T.SET', with args…")

	t.Log("nodes that disagree, and an ACL")
	a.check("MODULE LOAD "+module, "+OK")
	b.check("MODULE LOAD "+module+" shifted", "+OK")
	c.awaitReply(in("T.GET @a"), "nodes a and b do not agree")
	c.check(in("T.ADD @b 1"), ":1")
	testbed.ExpectText(t, dial("denied").Do("T.ADD", "k", "1"), "-ERR unknown command 'T.ADD'", "COMMAND on node a: NOPERM")
	dial("narrow").check("T.ADD k 1", ":1")

	t.Log("nodes that are frozen, or down")
	nodes[1].Freeze()
	dial("frozen").check(in("T.ADD @a 1"), ":1")
	nodes[0].Kill()
	nodes[1].Kill()
	down := dial("down")
	down.check("AUTH secret|T.ADD k 1", "+OK|-ERR ringproxy has yet to learn 'T.ADD'…")
	nodes[0].Args = append(nodes[0].Args, "--loadmodule", module)
	nodes[0].Start()
	down.awaitReply(in("T.ADD @a 0"), ":0")
}

func TestAModulesKeysMoveWithTheWritesMadeMeanwhile(t *testing.T) {
	t.Parallel()
	module, hooks := buildTally(t), testbed.NewMoveHooks(t)
	nodes := testbed.StartServers(t, testbed.Redis, 3, "--loadmodule", module)
	proxy := hooks.Attach(testbed.Host{}).StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", nodes[:2], "timeout: 20s")), "--data-dir", t.TempDir())
	c, keys := client{proxy.Dial("cache"), t}, proxy.KeysOn("cache", "b", 4)
	in := strings.NewReplacer("@a", proxy.KeysOn("cache", "a", 1)[0], "@0", keys[0], "@1", keys[1], "@2", keys[2], "@3", keys[3]).Replace
	c.check(in("T.ADD @0 1|T.ADD @1 1|T.ADD @2 1|T.ADD @3 1"), ":1|:1|:1|:1")

	lacking := testbed.StartRedis(t)
	if result := proxy.Ctl("replace-node", "b", lacking.Addr, "--yes"); result.Code != 1 ||
		!slices.ContainsFunc(keys, func(key string) bool { return strings.Contains(result.String(), key) }) {
		t.Errorf("a move to a server without the module: %s", result)
	}
	c.check(in("T.SUM @0 @1 @2 @3"), ":4")

	hooks.PauseAt("catch-up")
	moved := make(chan testbed.Result)
	go func() { moved <- proxy.Ctl("replace-node", "b", nodes[2].Addr, "--yes", "--max-pause", "10s") }()
	hooks.AwaitPause("catch-up", []*testbed.Proxy{proxy})
	c.check(in("T.ADD @0 1|T.UNFLAGGED @1 1|MULTI|T.ADD @a 1|T.ADD @2 1|EXEC"), ":2|:2|+OK|+QUEUED|+QUEUED|*2|:1|:2")
	c.eval("return redis.call('T.ADD', ARGV[1], 1)", in("0 @3"), ":2")
	hooks.Resume("catch-up")
	(<-moved).Must(t)
	for _, reader := range []client{c, {nodes[2].Dial(), t}} {
		reader.check(in("T.GET @0|T.GET @1|T.GET @2|T.GET @3"), ":2|:2|:2|:2")
	}

	t.Log("a script's loop of reads takes few hops")
	before := callsOf("evalsha", nodes...)
	c.eval("local n = 0 for i = 1, 1000 do n = n + redis.call('T.GET', i * 7919 .. ':key') end return n + redis.call('T.GET', '0:key')", "0", ":9")
	if hops := callsOf("evalsha", nodes...) - before; hops > 100 {
		t.Errorf("it took %d hops", hops)
	}
}

func TestOnlyALearntReadGoesToAReplica(t *testing.T) {
	t.Parallel()
	group := testbed.Group(testbed.StartServers(t, testbed.Redis, 2, "--loadmodule", buildTally(t)))
	proxy := testbed.StartProxy(t, testbed.Topology(testbed.GroupPool(t, "cache", []testbed.Group{group}, "timeout: 20s", "read_from: replicas")), "--data-dir", t.TempDir())
	proxy.AwaitWhole()
	c := client{proxy.Dial("cache"), t}
	testbed.Eventually(t, "a read on the replica", func() bool {
		c.check("T.GET k", ":0")
		return callsOf("t.get", group[1]) > 0
	})
	c.check("T.UNFLAGGED k 1|T.UNFLAGGED k 1|T.ADD k 1", ":1|:2|:3")
	client{group[0].Dial(), t}.check("T.GET k", ":3")
}

func TestAModuleInARedisCluster(t *testing.T) {
	t.Parallel()
	members := testbed.StartRedisCluster(t, 3, "--loadmodule", buildTally(t))
	c := client{testbed.StartProxy(t, clusterTopology(t, members[0].Addr, "timeout: 20s")).Dial("cache"), t}
	in := strings.NewReplacer("@a", tagOn(0, "k"), "@b", tagOn(2, "k")).Replace
	c.check(in("T.ADD @b 2|T.ADD @a 1|T.SUM @b @bx|T.SUM @a @b"), ":2|:1|:2|-CROSSSLOT…")
	client{members[2].Dial(), t}.check(in("T.GET @b"), ":2")
}

func TestAnotherProxyFinishesATransactionOfLearntCommands(t *testing.T) {
	t.Parallel()
	nodes := testbed.Host{Flavour: testbed.Redis7}.StartServers(t, testbed.Redis, 2, "--loadmodule", buildTally(t))
	cluster := testbed.StartCluster(t, testbed.Topology(testbed.Pool(t, "cache", nodes, "timeout: 20s")))
	leader := cluster.Leader()
	victim, in := cluster.Others(leader)[0], twoKeys(leader, "cache")
	c, a, b := client{victim.Dial("cache"), t}, client{nodes[0].Dial(), t}, client{nodes[1].Dial(), t}

	t.Log("a step that is left, of a command that the leader has not learnt")
	c.check(in("SET {@a}x old|MULTI|GET @a|GET @b|EXEC"), "+OK|+OK|+QUEUED|+QUEUED|*2|$-1|$-1") // which sets the fence
	awaitTidyJournals(t, nodes...)
	b.check("CLIENT PAUSE 60000 WRITE", "+OK")
	c.send(in("MULTI|T.SET {@a}x new|T.SET {@b}x " + strings.Repeat("larger", 20) + "|EXEC"))
	awaitEntry(t, nodes[0], "/pending")
	a.check("CLIENT PAUSE 60000 WRITE", "+OK")
	b.check("CLIENT UNPAUSE", "+OK")
	awaitEntry(t, nodes[1], "/mark")
	victim.Kill()
	resumeWrites(nodes...)
	client{leader.Dial("cache"), t}.check(in("GET {@a}x"), bulks("new"))
	victim.Start()
	cluster.AwaitWhole()

	// The script waits in its middle for a count that the test raises behind the proxies' backs.
	t.Log("a transaction that is left, when the nodes no longer describe their commands")
	c = client{victim.Dial("cache"), t}
	c.check("MULTI", "+OK")
	c.eval(`redis.call('T.ADD', ARGV[1], 1) redis.call('T.ADD', ARGV[2], 1)
		repeat redis.call('T.GET', ARGV[1]) redis.call('TIME') until redis.call('T.GET', ARGV[2]) > 1
		redis.call('T.ADD', ARGV[1], 10)`, in("0 @a @b"), "+QUEUED")
	c.eval("redis.call('T.ADD', KEYS[1], 100)", in("1 @a"), "+QUEUED")
	c.check(in("T.BOX ADD @a 1000|T.ADD @b 1000|EXEC"), "+QUEUED|+QUEUED")
	b.awaitReply(in("T.GET @b"), ":1")
	victim.Kill()
	a.check("ACL SETUSER default -command", "+OK")
	b.check(in("ACL SETUSER default -command|T.ADD @b 1"), "+OK|:2")
	a.awaitReply(in("T.GET @a"), ":1111")
	b.awaitReply(in("T.GET @b"), ":1002")
	awaitTidyJournals(t, nodes...)
	a.check(in("T.GET @a"), ":1111")
}
