package settings_test

import (
	"crypto/sha1"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"ringproxy/integration/testbed"
)

const outside = "is not among the pool's databases"

// lodge gives a server another program's key, in database 5, and returns a check
// that this is still all that the database holds.
func lodge(t *testing.T, s *testbed.Server) (intact func()) {
	converse(t, s.Dial(), "SELECT 5", "OK", "SET theirs 1", "OK")
	return func() {
		t.Helper()
		converse(t, s.Dial(), "SELECT 5", "OK", "KEYS *", "*1\r\n$6\r\ntheirs")
	}
}

func TestClientsStayWithinTheDatabases(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{"scripts allowed": nil, "scripts denied": {"--rename-command", "EVAL", ""}} {
		t.Run(name, func(t *testing.T) {
			servers := testbed.StartServers(t, testbed.Redis, 2, args...)
			defer lodge(t, servers[0])()
			defer lodge(t, servers[1])()
			p := startStored(t, testbed.Pool(t, pool, servers, "databases: [0, 1]"))
			c := p.Dial(pool)
			converse(t, c, "SELECT 5", outside, "SET k v", "OK", "MOVE k 5", outside,
				"COPY k k DB 5", outside, "COPY k k DB 1 REPLACE db 5", outside, `COPY k k "DB\x00" 5`, outside, "SWAPDB 0 5", "unknown command",
				"MULTI", "OK", "MOVE k 5", outside, "EXEC", "EXECABORT",
				"MULTI", "OK", "SELECT 5", "not allowed", "EXEC", "EXECABORT",
				"COPY k k DB 1", ":1", "SELECT 1", "OK", "GET k", "v")
			if info := c.Do("INFO", "keyspace"); strings.Contains(info, "db5") || !strings.Contains(info, "db1:keys=1") {
				t.Errorf("INFO keyspace: %q", info)
			}
			refused(t, p.Ctl("purge", "--prefix", "the", "--database", "5", "--yes"), outside)
			refused(t, p.Ctl("analyze", "--database", "5"), outside)
			converse(t, c, "FLUSHALL LATER", "syntax", "FLUSHALL ASYNC", "OK", "DBSIZE", ":0", "SELECT 0", "OK", "DBSIZE", ":0")
		})
	}
}

func TestFlushAllInATransaction(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	defer lodge(t, server)()
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, []*testbed.Server{server}, "databases: [0, 1, 99]")))
	converse(t, p.Dial(pool), "SET k v", "OK", "SELECT 1", "OK", "SET k v", "OK",
		"MULTI", "OK", "FLUSHALL", "QUEUED", "SET after 1", "QUEUED", "EXEC", "*2\r\n+OK\r\n+OK",
		"KEYS *", "*1\r\n$5\r\nafter", "SELECT 0", "OK", "DBSIZE", ":0")
}

func TestScriptsStayWithinTheDatabases(t *testing.T) {
	t.Parallel()
	for _, flavour := range testbed.Flavours {
		t.Run(string(flavour), func(t *testing.T) {
			server := flavour.Start(t)
			defer lodge(t, server)()
			p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, []*testbed.Server{server}, "databases: [0, 1]")))
			c := p.Dial(pool)
			converse(t, c, "SET k v", "OK")
			for _, tt := range []struct{ script, want string }{
				{"return redis.call('GET', KEYS[1])", "$1\r\nv"},
				{"redis.call('select', 5) return redis.call('DEL', 'theirs')", outside},
				{"local run = redis.call; return run(unpack(ARGV))", outside},
				{"return redis.pcall('MOVE', KEYS[1], '5').err", outside},
				{"return redis.call('co' .. 'py', KEYS[1], 'x', 'DB', 1, 'db', 5)", outside},
				{"#!lua\nreturn redis.call('FLUSHALL')", "FLUSHALL would reach"},
				{`return redis.call("SWAPDB", 0, 5)`, "a script may not call it"},
				{"redis.call('COPY', KEYS[1], 'db', 'DB', 1, 'REPLACE') redis.call('SELECT', 1) return redis.call('GET', 'db')", "$1\r\nv"},
				{"local call = redis.call\nreturn redis.status_reply(call('GET', KEYS[1]))", "+v"},
				{"local call = redis.call\nreturn call('LPOP', KEYS[1])", "WRONGTYPE"},
				{"local call = redis.call\n\nreturn nil + 1", "user_script:3"},
			} {
				sha := fmt.Sprintf("%x", sha1.Sum([]byte(tt.script)))
				server.Do("SCRIPT", "LOAD", tt.script) // as before the pool had the setting
				converse(t, c, "SCRIPT EXISTS "+sha, ":0", "EVALSHA "+sha+" 1 k SELECT 5", "NOSCRIPT")
				testbed.ExpectTextOf(t, tt.script, c.Do("EVAL", tt.script, "1", "k", "SELECT", "5"), tt.want)
				converse(t, c, "EVALSHA "+sha+" 1 k SELECT 5", tt.want, "MULTI", "OK", "EVALSHA "+sha+" 1 k SELECT 5", "QUEUED", "EXEC", tt.want)
			}
			if flavour == testbed.Valkey {
				testbed.ExpectTextOf(t, "Valkey's own name", c.Do("EVAL", "return server.call('SELECT', 5)", "0"), outside)
			}
			const library = "#!lua name=l\nredis.register_function('f', function(k, args) return redis.call(unpack(args)) end)"
			testbed.ExpectTextOf(t, "library", c.Do("FUNCTION", "LOAD", library), "$1\r\nl")
			converse(t, c, "FCALL f 0 SELECT 5", outside, "FCALL f 1 k COPY k k DB 5", outside, "FCALL f 1 k COPY k copy", ":1")
		})
	}
}

func TestNarrowingAsksAndReachesOpenConnections(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	p := startStored(t, testbed.Pool(t, pool, []*testbed.Server{server}, "databases: [0, 1, 2]"))
	idle, queuing, moving, blocked, scripting := p.Dial(pool), p.Dial(pool), p.Dial(pool), p.Dial(pool), p.Dial(pool)
	const script = `EVAL "return redis.call('SELECT', 2)" 0`
	converse(t, idle, "SELECT 2", "OK", "SET k v", "OK")
	converse(t, queuing, "SELECT 2", "OK", "MULTI", "OK", "DEL k", "QUEUED")
	converse(t, moving, "SET m v", "OK", "MULTI", "OK", "MOVE m 2", "QUEUED")
	converse(t, scripting, script, "OK")
	converse(t, blocked, "SELECT 2", "OK")
	blocked.Send("BLPOP list 0\r\n")
	testbed.Eventually(t, "the client to block", func() bool { return server.Stat("blocked_clients") == "1" })

	file := edited(t, p, "[0, 1, 2]", "[0, 1]")
	refused(t, p.Ctl("apply", file), "keys in database 2 stay on the servers, out of the pool's reach")
	p.MustCtl("apply", file, "--yes")
	testbed.ExpectTextOf(t, "export", p.MustCtl("export"), "databases: [0, 1]\n")
	testbed.ExpectTextOf(t, "BLPOP", blocked.ReadRESP(), outside)
	converse(t, queuing, "EXEC", outside)
	converse(t, moving, "EXEC", outside)
	converse(t, scripting, script, outside)
	converse(t, idle, "GET k", outside, "MGET k l", outside, "FLUSHDB", outside, "SCAN 0", outside, "WATCH k", outside,
		"PING", "PONG", "PUBLISH c m", ":0", "SELECT 0", "OK", "GET m", "v")
	converse(t, server.Dial(), "SELECT 2", "OK", "KEYS *", "*1\r\n$1\r\nk")
}

func TestReloadTakesUpDatabases(t *testing.T) {
	t.Parallel()
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, testbed.StartServers(t, testbed.Redis, 1), "databases: [0]")))
	c := p.Dial(pool)
	converse(t, c, "SELECT 1", outside)
	testbed.Must(t, os.Rename(edited(t, p, "[0]", "[0, 1]"), p.Config))
	p.Signal(syscall.SIGHUP)
	testbed.Eventually(t, "the reload", func() bool { return c.Do("SELECT", "1") == "+OK\r\n" })
}

func TestNewPrimaryIsCountedByTheDatabasesAndANewReplicaWhole(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 3)
	p := startStored(t, testbed.Pool(t, pool, servers[:1], "databases: [0, 1]"))
	primary, replica := servers[1], servers[2]
	defer lodge(t, primary)()
	lodge(t, replica)
	converse(t, primary.Dial(), "SELECT 1", "OK", "SET old 1", "OK")
	refused(t, p.Ctl("add-node", "b", primary.Addr), "it has 1 key (database 1: 1);")
	refused(t, p.Ctl("add-node", "b", primary.Addr, "--flush", "--replica", replica.Addr), "server "+replica.Addr+": erase 1 key (database 5: 1)")
}

func TestReturnOfAnEjectedNodeKeepsToTheDatabases(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2, testbed.AOF...)
	p := startStored(t, testbed.Pool(t, pool, servers, "databases: [0, 5]", "on_failure: rehash", "retry_timeout: 100ms"))
	key := p.KeysOn(pool, "b", 1)[0]
	defer lodge(t, servers[1])()
	servers[1].Kill()
	testbed.Eventually(t, "the ejection", func() bool { return p.Status().Node(pool, "b").Ejected })
	converse(t, p.Dial(pool), "SELECT 5", "OK", "SET "+key+" v", "OK")
	p.MustCtl("apply", edited(t, p, "[0, 5]", "[0]"), "--yes")
	servers[1].Start()
	p.AwaitLog("node is back")
	p.AwaitWhole()
}
