package settings_test

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// neighbours are the pools "one" and "two", on databases 1 and 2 of the same servers. Neither has `databases`.
type neighbours struct {
	*testbed.Proxy
	servers []*testbed.Server
}

// as returns a client of a pool.
func (n neighbours) as(t *testing.T, pool string) *testbed.Conn {
	c := testbed.Dial(t, n.Addr(pool))
	converse(t, c, "AUTH "+pool, "OK")
	return c
}

func TestPoolsOnTheSameServersStayApart(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{"scripts allowed": nil, "scripts denied": {"--rename-command", "EVAL", ""}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			servers := testbed.Host{Flavour: testbed.Redis8}.StartServers(t, testbed.Redis, 2, append(args, "--notify-keyspace-events", "KEA")...)
			checks, mode := map[string]func(*testing.T, neighbours){"commands": checkCommandsApart}, "cross_node_multi: split"
			if args == nil {
				checks["scripts"], checks["libraries"], checks["watchers"], mode = checkScriptsApart, checkLibrariesApart, checkWatchersApart, "cross_node_multi: atomic"
			}
			n := neighbours{startStored(t,
				testbed.Pool(t, "one", servers, "database: 1", "password: one", "timeout: 20s", mode),
				testbed.Pool(t, "two", servers, "database: 2", "password: two", "timeout: 20s", mode)), servers}
			for name, check := range checks {
				t.Run(name, func(t *testing.T) {
					converse(t, n.as(t, "two"), "FLUSHALL", "OK", "SET theirs 1", "OK")
					check(t, n)
					converse(t, n.as(t, "two"), "KEYS *", "*1\r\n$6\r\ntheirs")
				})
			}
		})
	}
}

func checkCommandsApart(t *testing.T, n neighbours) {
	c := n.as(t, "one")
	converse(t, c, "SELECT 2", "another pool on the same servers has it", "SET k v", "OK", "MOVE k 2", outside, "COPY k k DB 2", outside,
		`COPY k k "db\x00" 2`, outside, "SWAPDB 1 2", "unknown command", "MULTI", "OK", "MOVE k 2", outside, "EXEC", "EXECABORT",
		"COPY k k DB 0", ":1", "COPY k k DB 15", ":1")
	if info := c.Do("INFO", "everything"); strings.Contains(info, "db2") || !strings.Contains(info, "db15:keys=1") {
		t.Errorf("INFO: %q", info)
	}
	refused(t, n.Ctl("purge", "--pool", "one", "--prefix", "the", "--database", "2", "--yes"), "another pool on the same servers has it")
	refused(t, n.Ctl("analyze", "--pool", "one", "--database", "2"), outside)
	converse(t, c, "FLUSHALL", "OK", "DBSIZE", ":0", "SELECT 0", "OK", "DBSIZE", ":0", "SELECT 15", "OK", "DBSIZE", ":0")
}

func checkScriptsApart(t *testing.T, n neighbours) {
	c := n.as(t, "one")
	converse(t, c, "SET k v", "OK", "MULTI", "OK", "FLUSHALL", "QUEUED", "SET after 1", "QUEUED", "EXEC", "*2\r\n+OK\r\n+OK", "KEYS *", "*1\r\n$5\r\nafter",
		`EVAL "return redis.call('SELECT', 2)" 0`, outside, `EVAL "return redis.call('SELECT', 3)" 0`, "OK",
		`EVAL "return redis.call('FLUSHALL')" 0`, "would reach beyond", `EVAL "return redis.call('FLUSHDB')" 0`, "OK", "SET k v", "OK")
	for _, version := range []string{"2", "3"} {
		info := c.Do("EVAL", "redis.setresp("+version+") return redis.call('INFO', 'everything')", "1", "{k}")
		if strings.Contains(info, "db2") || !strings.Contains(info, "db1:keys") {
			t.Errorf("INFO in a script: %q", info)
		}
	}
	other := n.as(t, "two")
	sha := strings.Fields(other.Do("SCRIPT", "LOAD", "return 7"))[1]
	converse(t, other, "EVALSHA "+sha+" 1 k", ":7")
	converse(t, c, "SCRIPT FLUSH", "OK", "MULTI", "OK", "SCRIPT FLUSH", "QUEUED", "DEL k", "QUEUED", "EXEC", "+OK\r\n:1", "EVALSHA "+sha+" 1 k", "NOSCRIPT")
	converse(t, other, "EVALSHA "+sha+" 1 k", ":7")
}

func checkLibrariesApart(t *testing.T, n neighbours) {
	one, two := n.as(t, "one"), n.as(t, "two")
	library := func(name string, result int) string {
		return fmt.Sprintf(`"#!lua name=%s\nredis.register_function('%[1]s', function() return %d end)"`, name, result)
	}
	const notOurs = "not this pool's alone"
	converse(t, two, "FUNCTION LOAD "+library("f", 1), "f", "FUNCTION LOAD REPLACE "+library("f", 2), "f", "FCALL f 0", ":2")
	forged := strings.TrimSuffix(library("g", 3), `"`) + `\n-- ringproxy: loaded for database 2"`
	converse(t, one, "FCALL f 0", "Function not found", "FUNCTION LOAD REPLACE "+library("f", 3), notOurs, "FUNCTION DELETE f", notOurs,
		"FUNCTION FLUSH", "other clients", "FUNCTION RESTORE x FLUSH", "other clients", "FUNCTION LOAD "+forged, "g", "FCALL g 0", ":3")
	converse(t, two, "FCALL f 0", ":2", "FCALL g 0", "Function not found")
	// Two pools may load the very same library, which neither can then change.
	converse(t, one, "FUNCTION DELETE g", "OK", "FUNCTION DELETE g", "Library not found", "FUNCTION LOAD REPLACE "+library("f", 2), "f", "FCALL f 0", ":2")
	converse(t, two, "FCALL f 0", ":2", "FUNCTION DELETE f", notOurs)
	// So it is with one that was loaded directly.
	for _, server := range n.servers {
		converse(t, server.Dial(), "FUNCTION LOAD "+library("h", 4), "h")
	}
	converse(t, one, "FCALL h 0", ":4", "FUNCTION LOAD REPLACE "+library("h", 4), "h", "FUNCTION LOAD REPLACE "+library("h", 5), notOurs)
	converse(t, two, "FCALL h 0", ":4")
}

func checkWatchersApart(t *testing.T, n neighbours) {
	subscriber, tracker, monitor, one, two := n.as(t, "one"), n.as(t, "one"), n.as(t, "one"), n.as(t, "one"), n.as(t, "two")
	converse(t, n.as(t, "two"), "SUBSCRIBE __keyspace@2__:theirs", "subscribe")
	converse(t, one, "PUBSUB CHANNELS", "*0", "PUBSUB NUMSUB __keyspace@2__:theirs", outside, "PUBLISH __keyspace@2__:theirs del", outside)
	converse(t, subscriber, "PSUBSCRIBE __key*", "psubscribe", "SUBSCRIBE __keyevent@2__:set", "subscribe")
	converse(t, tracker, "HELLO 3", "proto", "CLIENT TRACKING ON BCAST", "OK")
	converse(t, monitor, "MONITOR", "OK")
	converse(t, two, "SET theirs 2", "OK")
	tracker.Expect(">2\r\n$10\r\ninvalidate\r\n_\r\n")
	converse(t, one, "SET {theirs}not 1", "OK") // on the same node, so that it comes later
	testbed.ExpectText(t, subscriber.ReadRESP(), "__keyspace@1__:{theirs}not")
	testbed.ExpectText(t, monitor.ReadRESP(), `"{theirs}not"`)
}

func TestPoolsStayApartUnderTwoAddressesOfAServer(t *testing.T) {
	t.Parallel()
	server, far := testbed.StartRedis(t), testbed.StartRedis(t)
	_, port, _ := net.SplitHostPort(server.Addr)
	at := func(name, addr, database string) string {
		return testbed.PoolAt(testbed.FreeAddr(t), name, router.Redis, []string{addr}, "database: "+database)
	}
	p := testbed.StartProxy(t, testbed.Topology(at("plain", server.Addr, "1"), at("named", "LocalHost:"+port, "2"),
		at("relayed", testbed.StartRelay(t, server.Addr).Addr, "3"), at("alone", far.Addr, "4")))
	converse(t, p.Dial("plain"), "SELECT 2", outside, "SELECT 4", "OK")
	c := p.Dial("relayed")
	testbed.Eventually(t, "the servers to be compared", func() bool { return strings.Contains(c.Do("SELECT", "1"), outside) })
	converse(t, p.Dial("named"), "SELECT 3", outside)
	converse(t, p.Dial("alone"), "SELECT 1", "OK", `EVAL "return _G.redis.call('FLUSHALL')" 0`, "OK", "FUNCTION FLUSH", "OK")
}
