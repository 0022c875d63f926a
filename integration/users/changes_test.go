package users

import (
	"fmt"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

func TestAUserCanBeRemovedDuringAMove(t *testing.T) {
	t.Parallel()
	nodes, listen := testbed.StartServers(t, testbed.Redis, 2), testbed.FreeAddr(t)
	file := func(users roster) string {
		return testbed.Topology(testbed.PoolAt(listen, "teams", testbed.Redis, testbed.Addrs(nodes[:1]), patient, users.setting()))
	}
	proxy := testbed.StartProxy(t, file(roster{"root": teams["root"], "web": teams["web"]}), "--data-dir", t.TempDir())
	s, keys := site{proxy, t, "teams"}, testbed.KeyNames("web:", 200)
	root, leaver := s.as("root"), s.as("web")
	root.check("MSET "+strings.Join(keys, " v ")+" v", "+OK")
	testbed.ExpectText(t, proxy.MustCtl("export"), "web")
	moved := make(chan testbed.Result, 1)
	go func() { moved <- proxy.Ctl("add-node", "new", nodes[1].Addr, "--rate", "50") }()
	testbed.Eventually(t, "the copy to begin", func() bool { return nodes[1].Do("KEYS", "web:*") != "*0\r\n" })
	nodes[1].Do("CLIENT", "PAUSE", "60000", "WRITE") // so that the move cannot end

	testbed.ExpectText(t, proxy.MustCtl("apply", "--yes", proxy.WriteFile("after.yaml", file(roster{"root": teams["root"]}))), "a move is under way, and goes on")
	leaver.ExpectEOF()
	nodes[1].Do("CLIENT", "UNPAUSE")
	testbed.ExpectText(t, (<-moved).String(), "exit code 0")
	root.check("EXISTS "+strings.Join(keys, " "), ":200")
	s.dial().check("AUTH web "+passwordOf("web"), "-WRONGPASS…")
}

// TestAChangeOfUsersReachesOpenConnections makes one change to several pools.
func TestAChangeOfUsersReachesOpenConnections(t *testing.T) {
	t.Parallel()
	const wide, narrow = "~a* ~b* &a* &b* +@all", "~a* &a* +@all -monitor -incr"
	before := roster{"root": "~* &* +@all", "gone": wide, "cut": wide, "rekeyed": wide, "raised": narrow}
	after := roster{"root": before["root"], "cut": narrow, "rekeyed": wide, "raised": wide}
	nodes := testbed.StartServers(t, testbed.Redis, 2)
	var files [2][]string
	for database, pool := range []struct{ name, before, after string }{
		{"teams", before.setting(), strings.Replace(after.setting(), passwordOf("rekeyed"), "renewed", 1)},
		{"gains-users", "", after.setting() + "\n    password: new"},
		{"gains-password", "", "password: new"},
		{"limits-default", "", roster{"default": narrow}.setting()},
	} {
		listen := testbed.FreeAddr(t)
		for i, setting := range []string{pool.before, pool.after} {
			files[i] = append(files[i], testbed.PoolAt(listen, pool.name, testbed.Redis, testbed.Addrs(nodes),
				patient, fmt.Sprint("database: ", database), "cross_node_multi: atomic", setting))
		}
	}
	proxy := testbed.StartProxy(t, testbed.Topology(files[0]...), "--data-dir", t.TempDir())
	s := site{proxy, t, "teams"}
	prepared := func(c client, commands, replies string) client {
		t.Helper()
		c.check(commands, replies)
		return c
	}
	anonymous := func(pool string) client { return prepared(site{proxy, t, pool}.dial(), "GET b", "$-1") }
	blocked := func(user, command string) client {
		c := s.as(user)
		c.send(command)
		return c
	}

	root, idle, raised, rekeyed := s.as("root"), prepared(s.as("cut"), "SET b 1|INCR a", "+OK|:1"), s.as("raised"), s.as("rekeyed")
	closing := map[string]client{
		"a removed user's idle client":    s.as("gone"),
		"a removed user's blocked client": blocked("gone", "BLPOP a:gone 0"),
		"a subscriber to a lost channel":  prepared(s.as("cut"), "SUBSCRIBE a|SUBSCRIBE b", "*3…|*3…"),
		"a subscriber to a lost pattern":  prepared(s.as("cut"), "PSUBSCRIBE b*", "*3…"),
		"a subscriber to a lost shard":    prepared(s.as("cut"), "SSUBSCRIBE b", "*3…"),
		"a client that never logged in":   anonymous("gains-users"),
		"one that needed no password to":  prepared(anonymous("gains-users"), "AUTH default any", "+OK"),
	}
	early, limited := anonymous("gains-password"), anonymous("limits-default")
	subscriber := prepared(s.as("cut"), "SUBSCRIBE a", "*3…")
	queued := prepared(s.as("cut"), "MULTI|SET a 2|SET b 2", "+OK|+QUEUED|+QUEUED")
	stillQueued := prepared(s.as("cut"), "MULTI|SET a:tx 1", "+OK|+QUEUED")
	tracking := prepared(s.as3("cut"), "CLIENT TRACKING ON|GET b", "+OK|1")
	// Keys on both nodes make a command wait in the proxy.
	lost, kept := blocked("cut", "BLPOP b:list 0"), blocked("cut", "BLPOP a:list 0")
	lostInLine := blocked("cut", "BLPOP "+strings.Join(testbed.KeyNames("b:", 16), " ")+" 0")
	testbed.Eventually(t, "four blocked clients", func() bool { return strings.Contains(root.ask("INFO clients"), "blocked_clients:4 ") })
	monitor := prepared(s.as("cut"), "MONITOR", "+OK")

	proxy.MustCtl("apply", "--yes", proxy.WriteFile("after.yaml", testbed.Topology(files[1]...)))

	for what, c := range closing {
		t.Log(what)
		c.ExpectEOF()
	}
	monitor.ExpectEOF()
	idle.check("GET b|INCR a|GET a", noKey+"|"+noCommand+"|1")
	raised.check("GET b", "1")
	queued.check("EXEC|GET a", "-EXECABORT Transaction discarded because of: NOPERM…|1")
	stillQueued.check("EXEC", "*1 +OK")
	tracking.expect(">2 invalidate _")
	lost.expect(noKey)
	lostInLine.expect(noKey)
	root.check("RPUSH a:list x|RPUSH b:list x|RPUSH a:gone x|PUBLISH a hello|LLEN b:list|LLEN a:gone", ":1|:1|:1|:…|:1|:1")
	kept.expect("*2 a:list x")
	subscriber.expect("*3 message a hello")

	t.Log("a new password is asked only of new logins")
	rekeyed.check("GET b", "1")
	s.dial().check("AUTH rekeyed "+passwordOf("rekeyed")+"|AUTH rekeyed renewed", "-WRONGPASS…|+OK")
	early.check("GET b|RESET|GET b", "$-1|+RESET|-NOAUTH…")
	limited.check("GET a|GET b", "$-1|"+noKey)
}
