package redis

import (
	"regexp"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

func (c client) id() string { return strings.Trim(c.Do("CLIENT", "ID"), ":\r\n") }

// fieldsOf returns the fields of the line that a reply to CLIENT LIST or CLIENT INFO has.
func fieldsOf(reply string) map[string]string {
	fields := map[string]string{}
	for field := range strings.FieldsSeq(reply) {
		if name, value, ok := strings.Cut(field, "="); ok {
			fields[name] = value
		}
	}
	return fields
}

// awaitListed waits until CLIENT LIST shows a client with the fields, given as in its line.
func (c client) awaitListed(id, want string) {
	c.t.Helper()
	testbed.Retry(c.t, "the client's line", func() error {
		wanted := strings.Fields(want)
		for i := range wanted {
			wanted[i] = " " + wanted[i] + " "
		}
		return testbed.CheckText(c.Do("CLIENT", "LIST", "ID", id), wanted...)
	})
}

func TestClientsAreListedKilledAndUnblocked(t *testing.T) {
	p := startPool(t)
	admin := p.client(2)

	// These are the fields that redis-py converts, and fails without.
	fields := fieldsOf(admin.Do("CLIENT", "INFO"))
	for name := range strings.FieldsSeq("id age idle db sub psub ssub multi qbuf qbuf-free obl oll omem argv-mem tot-mem fd redir resp") {
		if !regexp.MustCompile(`^-?\d+$`).MatchString(fields[name]) {
			t.Errorf("CLIENT INFO has %s=%q", name, fields[name])
		}
	}
	if fields["laddr"] != p.Addr("cache") || fields["cmd"] != "client|info" || fields["flags"] != "N" {
		t.Errorf("CLIENT INFO: %v", fields)
	}

	busy, listener := p.client(2), p.client(2)
	busyID, listenerID := busy.id(), listener.id()
	busy.check("CLIENT SETNAME busy|SELECT 1|WATCH w|MULTI|SET a 1|GET a", "+OK|+OK|+OK|+OK|+QUEUED|+QUEUED")
	admin.awaitListed(busyID, "name=busy flags=x db=1 multi=2 watch=1 cmd=get")
	listener.check("SUBSCRIBE a|PSUBSCRIBE b*", "*3|"+bulks("subscribe", "a")+"|:1|*3|"+bulks("psubscribe", "b*")+"|:2")
	admin.awaitListed(listenerID, "flags=P sub=1 psub=1 cmd=psubscribe")

	admin.check("CLIENT KILL ID 0|CLIENT KILL TYPE x|CLIENT KILL USER x|CLIENT KILL ID 1 x|CLIENT KILL 127.0.0.1:1|CLIENT KILL MAXAGE 1000|CLIENT KILL TYPE replica",
		"-ERR client-id…|-ERR Unknown client type 'x'|-ERR No such user 'x'|-ERR syntax error|-ERR No such client|:0|:0")
	admin.check("CLIENT KILL TYPE pubsub|CLIENT KILL NAME busy ID "+listenerID+"|CLIENT KILL NAME busy", ":1|:0|:1")
	listener.ExpectEOF()
	busy.ExpectEOF()

	// A wait on a node, and one in the proxy for keys on two nodes. Neither takes an element later.
	waiter, one, other := p.client(2), p.keyOn(0, "list"), p.keyOn(1, "list")
	waiterID := waiter.id()
	for _, wait := range []string{"BLPOP " + one + " 0", "BLPOP " + one + " " + other + " 0", "XREAD BLOCK 0 STREAMS s $"} {
		for reason, reply := range map[string]string{"": "*-1", "ERROR": "-UNBLOCKED client unblocked via CLIENT UNBLOCK"} {
			waiter.send(wait)
			admin.awaitListed(waiterID, "flags=b")
			admin.check("CLIENT UNBLOCK "+waiterID+" "+reason+"|CLIENT UNBLOCK "+waiterID, ":1|:0")
			waiter.expect(reply)
			admin.check("RPUSH "+one+" x|LPOP "+one, ":1|"+bulks("x"))
		}
	}
	waiter.send("BLPOP " + one + " 0")
	admin.awaitListed(waiterID, "flags=b")
	admin.check("RPUSH "+one+" x", ":1")
	waiter.expect("*2|" + bulks(one, "x"))

	// Within a transaction across nodes, no node is asked whether it would run them.
	for _, node := range p.nodes {
		node.Do("ACL", "SETUSER", "default", "-slowlog")
	}
	admin.check("MULTI|SET "+one+" 1|SET "+other+" 1|SLOWLOG RESET|CLIENT KILL NAME nobody|EXEC", "+OK|+QUEUED|+QUEUED|+QUEUED|+QUEUED|*4|+OK|+OK|+OK|:0")

	admin.check("CLIENT KILL "+fields["addr"]+"|PING", "+OK")
	admin.ExpectEOF()
	if reply := p.nodes[0].Do("PING"); reply != "+PONG\r\n" {
		t.Errorf("a node's own client got %q", reply)
	}
}

func TestClientReplySilencesEveryKindOfReply(t *testing.T) {
	p := startPool(t)
	a, b := p.keyOn(0, "k"), p.keyOn(1, "k")
	large := strings.Repeat("v", 9<<20) // which would be streamed
	p.client(2).Do("SET", "large", large)
	p.client(2).Do("RPUSH", "list", large[:100<<10])
	everyKind := "SET " + a + " 1|INCR " + a + "|MGET " + a + " " + b + "|GET large|MGET large large|BLPOP list 0|DBSIZE|PING|NOSUCH|LPOP " + a +
		"|MULTI|INCR " + a + "|INCR " + b + "|EXEC|EVAL return(1) 0|GET __ringproxy:x"
	for _, version := range []int{2, 3} {
		c := p.client(version)
		if version == 3 {
			c.check("CLIENT TRACKING ON OPTIN|RPUSH list x", "+OK|:1")
		}
		c.check("CLIENT REPLY OFF|"+everyKind+"|CLIENT REPLY SKIP|PING|CLIENT REPLY ON|GET "+a, "+OK|"+bulks("3"))
		c.check("CLIENT REPLY SKIP|INCR "+a+"|INCR "+a+"|CLIENT REPLY SKIP|CLIENT REPLY ON|CLIENT REPLY NO", ":5|+OK|-ERR syntax error")
		c.check("CLIENT REPLY OFF|RESET|CLIENT REPLY SKIP|RESET|PING", "+RESET|+PONG")
	}

	c := p.client(2)
	c.check("CLIENT REPLY OFF|SUBSCRIBE news", "*3|"+bulks("subscribe", "news")+"|:1")
	p.client(2).check("PUBLISH news hello", ":1")
	c.expect("*3|" + bulks("message", "news", "hello"))
}

func TestMonitorShowsWhatRedisShows(t *testing.T) {
	p := startPool(t)
	lone := testbed.StartRedis(t)
	lines := func(dial func() *testbed.Conn) (shown []string) {
		monitor, c := client{dial(), t}, client{dial(), t}
		addr := fieldsOf(c.Do("CLIENT", "INFO"))["addr"]
		monitor.check("MONITOR", "+OK")
		c.Send(testbed.RESP("SET", "a key", "\x00\xff\r\n\t\"\\é"))
		c.check("GET a|MGET a b c|NOSUCH|SELECT 2|MULTI|INCR a|INCR b|EXEC|MULTI|INCR c|DISCARD|SLOWLOG RESET|ECHO end",
			"+OK|$-1|*3|$-1|$-1|$-1|-ERR…|+OK|+OK|+QUEUED|+QUEUED|*2|:1|:1|+OK|+QUEUED|+OK|+OK|"+bulks("end"))
		for len(shown) == 0 || !strings.Contains(shown[len(shown)-1], "ECHO") {
			line := regexp.MustCompile(`^\+\d+\.\d{6} `).ReplaceAllString(monitor.ReadLine(), "")
			if !strings.Contains(line, "SLOWLOG") { // which some releases show
				shown = append(shown, strings.Replace(line, addr, "client", 1))
			}
		}
		c.Do("AUTH", "user", "secret")
		c.Do("HELLO", "2", "AUTH", "user", "secret")
		c.Do("CONFIG", "SET", "requirepass", "secret", "x")
		c.Do("ECHO", "end")
		for line := ""; !strings.Contains(line, "ECHO"); {
			if line = monitor.ReadLine(); strings.Contains(line, "secret") {
				t.Errorf("a password was shown: %s", line)
			}
		}
		monitor.check("RESET", "+RESET")
		c.check("PING", "+PONG")
		monitor.check("PING", "+PONG")
		return shown
	}
	got, want := lines(func() *testbed.Conn { return p.Dial("cache") }), lines(lone.Dial)
	if strings.Join(got, "") != strings.Join(want, "") {
		t.Errorf("the pool showed\n%s\nand Redis\n%s", strings.Join(got, ""), strings.Join(want, ""))
	}
}
