package users

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// teams are two users with keys of their own, some with less, and one with everything.
var teams = roster{
	"web":    "~web:* ~{web}* &web:* &__key* +@all",
	"shop":   "~shop:* &shop:* +@all",
	"reader": "%R~web:* %W~drop:* +@all -@dangerous",
	"nobody": "~nobody:* ~none:* +@all",
	"root":   "~* &* +@all",
}

// TestRulesHoldOnEveryPath runs each check on a pool of each kind. Each begins with an empty pool.
func TestRulesHoldOnEveryPath(t *testing.T) {
	t.Parallel()
	args := []string{"--notify-keyspace-events", "K$E"}
	common := []string{patient, teams.setting(), `rules: [{prefix: "web:hot", near_cache: 1h}, {prefix: "web:slow", fill_guard: 1m}]`}
	seed := testbed.StartRedisCluster(t, 3, args...)[0].Addr
	proxy := testbed.StartProxy(t, testbed.Topology(
		testbed.Pool(t, "atomic", testbed.StartServers(t, testbed.Redis, 2, args...), append(common, "cross_node_multi: atomic")...),
		testbed.Pool(t, "split", testbed.StartServers(t, testbed.Redis, 2, args...), append(common, "cross_node_multi: split")...),
		testbed.PoolAt(testbed.FreeAddr(t), "cluster", router.RedisCluster, []string{seed}, append(common, "cross_node_multi: split")...),
	), "--data-dir", t.TempDir())

	for _, pool := range []string{"atomic", "split", "cluster"} {
		t.Run(pool, func(t *testing.T) {
			t.Parallel()
			for _, path := range []struct {
				name  string
				check func(site)
			}{
				{"logins", checkLogins}, {"plain", checkPlain}, {"shields", checkShields}, {"several keys", checkSeveralKeys},
				{"transactions", checkTransactions}, {"sort", checkSort}, {"flushes", checkFlushes}, {"listings", checkListings},
				{"random key", checkRandomKey}, {"channels", checkChannels}, {"notifications", checkNotifications},
				{"tracking", checkTracking}, {"monitor", checkMonitor}, {"clients", checkClients},
				{"descriptions", checkDescriptions}, {"log", checkLog},
			} {
				t.Run(path.name, func(t *testing.T) {
					s := site{proxy, t, pool}
					s.as("root").check("FLUSHALL|SET shop:secret hidden", "+OK|+OK")
					path.check(s)
					s.as("root").check("GET shop:secret", "hidden")
				})
			}
		})
	}
}

func checkLogins(s site) {
	c := s.dial()
	c.check("GET web:a|ACL WHOAMI|AUTH anything|AUTH web wrong|AUTH stranger "+passwordOf("web")+"|GET web:a",
		"-NOAUTH…|-NOAUTH…|-WRONGPASS…|-WRONGPASS…|-WRONGPASS…|-NOAUTH…")
	c.check("AUTH web "+passwordOf("web")+"|ACL WHOAMI|GET web:a|GET shop:secret", "+OK|web|$-1|"+noKey)
	c.check("AUTH shop "+passwordOf("web")+"|ACL WHOAMI", "-WRONGPASS…|web")
	c.check("HELLO 2 AUTH shop "+passwordOf("shop")+"|GET shop:secret|GET web:a", "*14…|hidden|"+noKey)
	c.check("MULTI|AUTH root "+passwordOf("root")+"|DISCARD|ACL WHOAMI", "+OK|-ERR Command not allowed…|+OK|shop")
	c.check("RESET|GET shop:secret", "+RESET|-NOAUTH…")

	// A connection keeps nothing that its new user could not have.
	c = s.as3("shop")
	c.check("SUBSCRIBE shop:news", ">3 subscribe shop:news :1")
	c.check("AUTH web "+passwordOf("web")+"|ACL WHOAMI|AUTH root "+passwordOf("root"), "-NOPERM that user may not have…|shop|+OK")
}

func checkPlain(s site) {
	s.as("web").check("SET web:a 1|GET shop:secret|GET web:a|SET shop:secret x|INCR web:a|DEL shop:secret|EXISTS shop:secret",
		"+OK|"+noKey+"|1|"+noKey+"|:2|"+noKey+"|"+noKey)
	c := s.as("reader")
	c.check("GET web:a|SET web:a 3|GETDEL web:a|SET drop:a 1|GET drop:a|SET drop:a 2 GET|STRLEN drop:a|INFO",
		"2|"+noKey+"|"+noKey+"|+OK|"+noKey+"|"+noKey+"|:1|"+noCommand)
	c.check("SET drop:a 2 GET\x00", noKey) // which Redis reads as GET
	c.check("BITFIELD web:a GET u8 0|BITFIELD web:a GET u8 0 SET u8 0 1", "*1 :50|"+noKey)
	c.Exchange("GET shop:secret\r\n", noKey+"\r\n")
}

// checkShields asks for what the proxy could answer without a node.
func checkShields(s site) {
	web, shop := s.as("web"), s.as("shop")
	web.check("SET web:hot 1", "+OK")
	for range 3 {
		web.check("GET web:hot", "1")
		shop.check("GET web:hot|MGET web:hot", noKey+"|"+noKey)
	}
	// A denied read takes no claim, and does not wait for the value that another client loads.
	shop.check("GET web:slow", noKey)
	web.check("GET web:slow", "$-1")
	shop.check("GET web:slow", noKey)
	web.check("SET web:slow 1", "+OK")
	// Nor does a user who could never fill the key.
	s.as("reader").check("GET web:slower", "$-1")
	web.check("GET web:slower", "$-1")
}

func checkSeveralKeys(s site) {
	c := s.as("web")
	c.check("MSET web:a 1 web:b 2 web:c 3 web:d 4|MGET web:a web:d", "+OK|*2 1 4")
	for _, command := range []string{
		"MGET web:a web:b shop:secret", "MSET web:a 9 shop:secret 9", "DEL web:a web:b web:c shop:secret", "RENAME web:a shop:secret",
		"COPY shop:secret web:copy", "ZUNIONSTORE web:z 2 web:y shop:secret", "OBJECT ENCODING shop:secret", "MEMORY USAGE shop:secret",
		"DUMP shop:secret", "GEORADIUS web:g 1 1 1 m STORE web:s STORE shop:secret", "BLPOP web:list shop:list 0",
		"BLMOVE web:list shop:list LEFT LEFT 0", "XREAD BLOCK 0 STREAMS web:x shop:x $ $", "WATCH web:a shop:secret",
	} {
		c.check(command, noKey)
	}
	c.check("MGET web:a web:b web:c web:copy", "*4 1 2 3 $-1")
}

func checkTransactions(s site) {
	c := s.as("web")
	c.check("MULTI|SET web:a 1|GET shop:secret|EXEC|GET web:a", "+OK|+QUEUED|"+noKey+"|-EXECABORT…|$-1")
	c.check("MULTI|SET web:a 1|SET web:b 2|SET web:c 3|EXEC", "+OK|+QUEUED|+QUEUED|+QUEUED|*3 +OK +OK +OK")
	// A node that knew the option would read the stream.
	c.check("MULTI|XREAD LATER 1 STREAMS shop:x 0|EXEC", "+OK|-ERR syntax error|-EXECABORT…")
	c.check("WATCH web:a|AUTH shop "+passwordOf("shop")+"|MULTI|EXEC", "+OK|+OK|+OK|-EXECABORT Transaction discarded because of: NOPERM…")
}

func checkSort(s site) {
	c := s.as("web")
	c.check("RPUSH {web}list secret|SORT {web}list ALPHA STORE {web}sorted|SORT {web}list BY nosort", ":1|:1|*1 secret")
	c.check("SORT {web}list BY nosort GET shop:*|SORT_RO {web}list BY shop:*", "-ERR GET option of SORT denied…|-ERR BY option of SORT denied…")
	c.check("SORT {web}list ALPHA STORE shop:secret|SORT {web}list ALPHA STORE\x00 shop:secret", noKey+"|"+noKey)
	c.check("MULTI|SORT {web}list BY nosort GET shop:*|EXEC", "+OK|-ERR GET option of SORT denied…|-EXECABORT…")
}

func checkFlushes(s site) {
	s.as("web").check("FLUSHALL|FLUSHDB ASYNC|MULTI|FLUSHDB|EXEC", "-NOPERM FLUSHALL erases every key…|-NOPERM FLUSHDB…|+OK|-NOPERM…|-EXECABORT…")
}

// fill writes many keys of shop's, and returns a few that it has written of web's.
func fill(s site) (own []string) {
	own = testbed.KeyNames("web:", 5)
	command := "MSET " + strings.Join(slices.Concat(own, testbed.KeyNames("shop:", 3000)), " 1 ") + " 1"
	s.as("root").check(command, "+OK")
	slices.Sort(own)
	return own
}

// names returns the words of a brief reply that are no counts or numbers, in order.
func names(reply string) []string {
	words := slices.DeleteFunc(strings.Fields(reply), func(word string) bool { return strings.ContainsAny(word[:1], "*:+0123456789") })
	slices.Sort(words)
	return words
}

func checkListings(s site) {
	own := fill(s)
	expect := func(what string, got []string) {
		s.t.Helper()
		if slices.Sort(got); !slices.Equal(got, own) {
			s.t.Errorf("%s shows %.200q, want %q", what, strings.Join(got, " "), own)
		}
	}
	for _, c := range []client{s.as("web"), s.as3("web")} {
		expect("KEYS", names(c.ask("KEYS *")))
		c.check("KEYS shop:*", "*0")
		var scanned []string
		for cursor := "0"; ; {
			reply := c.ask("SCAN " + cursor + " COUNT 500")
			if scanned, cursor = append(scanned, names(reply)...), strings.Fields(reply)[1]; cursor == "0" {
				break
			}
		}
		expect("SCAN", scanned)
		if s.pool == "cluster" { // where no transaction may list keys
			continue
		}
		for _, listing := range []string{"KEYS *", "SCAN 0 COUNT 100000"} {
			c.check("MULTI|INCR "+own[0]+"|INCR "+own[1]+"|INCR "+own[2]+"|"+listing, "+OK|+QUEUED|+QUEUED|+QUEUED|+QUEUED")
			expect(listing+" in a transaction", names(c.ask("EXEC")))
		}
	}
	if all := names(s.as("root").ask("KEYS *")); len(all) != 3006 {
		s.t.Errorf("a user with every key is shown %d", len(all))
	}
}

func checkRandomKey(s site) {
	own, c := fill(s), s.as("web")
	for range 3 {
		if key := c.ask("RANDOMKEY"); !slices.Contains(own, key) {
			s.t.Errorf("got %q, want one of %q", key, own)
		}
	}
	c.check("MULTI|RANDOMKEY|DISCARD", "+OK|-ERR Command not allowed…|+OK")
	s.as("nobody").check("RANDOMKEY", "$-1")
	if key := s.as("reader").ask("RANDOMKEY"); !slices.Contains(own, key) {
		s.t.Errorf("got %q, want one of %q", key, own)
	}
}

func checkChannels(s site) {
	web, shop, listener := s.as("web"), s.as3("shop"), s.as3("web")
	shop.check("SUBSCRIBE shop:news|SSUBSCRIBE shop:shard", ">3 subscribe shop:news :1|>3 ssubscribe shop:shard :1")
	listener.check("SUBSCRIBE web:news|SUBSCRIBE web:more shop:news|PSUBSCRIBE *|PSUBSCRIBE web:n*|SSUBSCRIBE shop:shard|PSUBSCRIBE web:*",
		">3 subscribe web:news :1|"+strings.Repeat(noChannel+"|", 4)+">3 psubscribe web:* :2")
	web.check("PUBLISH shop:news x|SPUBLISH shop:shard x|PUBSUB NUMSUB shop:news|PUBSUB SHARDNUMSUB shop:shard", strings.Repeat(noChannel+"|", 3)+noChannel)
	web.check("SPUBLISH {web}key x", noChannel) // which it may use as a key

	s.as("root").check("SUBSCRIBE __keyspace@0__:shop:secret", "*3 subscribe…")
	web.check("PUBSUB CHANNELS|PUBSUB SHARDCHANNELS|PUBSUB NUMSUB web:news", "*1 web:news|*0|*2 web:news :1")
	web.check("MULTI|PUBSUB CHANNELS|EXEC", "+OK|+QUEUED|*1 *1 web:news")
	web.check("PUBLISH web:news hello", ":…")
	listener.expect(">3 message web:news hello")
	shop.check("PING", "+PONG")
}

func checkNotifications(s site) {
	listener := s.as("web")
	listener.check("PSUBSCRIBE __key*", "*3 psubscribe __key* :1")
	// The tag puts both on one node, whose messages keep their order.
	s.as("root").check("SET shop:{web} 1|SET {web}a 1", "+OK|+OK")
	listener.expect("*4 pmessage __key* __keyspace@0__:{web}a set|*4 pmessage __key* __keyevent@0__:set {web}a")
}

func checkTracking(s site) {
	web, root := s.as3("web"), s.as("root")
	web.check("CLIENT TRACKING ON BCAST", "+OK")
	root.check("SET shop:{web} 1", "+OK")
	root.check("SET {web}a 1", "+OK")
	for {
		// The start of tracking may drop everything.
		if got := brief(web.ReadRESP()); got == ">2 invalidate *1 {web}a" {
			break
		} else if got != ">2 invalidate _" {
			s.t.Fatalf("got %q", got)
		}
	}

	idOf := func(c client) string { return strings.TrimPrefix(c.ask("CLIENT ID"), ":") }
	target, source := s.as3("web"), s.as3("web")
	s.as("shop").check("CLIENT TRACKING ON REDIRECT "+idOf(target), "-NOPERM…")
	source.check("CLIENT TRACKING ON REDIRECT "+idOf(target)+"|GET web:t", "+OK|_")
	target.check("AUTH shop "+passwordOf("shop"), "+OK")
	root.check("SET web:t 1", "+OK")
	source.expect(">2 tracking-redir-broken…")
	target.check("PING", "+PONG")
}

func checkMonitor(s site) {
	root, web, monitor := s.as("root"), s.as("web"), s.as("web")
	monitor.check("MONITOR", "+OK")
	root.check("SET shop:a hidden|MSET web:a 1 shop:a hidden|ECHO hidden|PUBLISH shop:news hidden|KEYS shop:hidden*|SET web:a shown",
		"+OK|+OK|hidden|:…|*0|+OK")
	root.check("MULTI|SET shop:a hidden|SET web:b shown|EXEC", "+OK|+QUEUED|+QUEUED|*2…")
	root.Exchange(testbed.RESP("EVAL", "return 1", "1", "web:a", "hidden"), ":1\r\n")
	root.check("SORT {web}list BY {web}hidden*|PUBLISH web:news shown", "…|:…")
	web.check("GET shop:hidden|ECHO own", noKey+"|own")
	for _, want := range []string{`"SET" "web:a" "shown"`, `"SET" "web:b" "shown"`, `"PUBLISH" "web:news" "shown"`, `"ECHO" "own"`} {
		if line := monitor.ReadRESP(); !strings.HasSuffix(line, "] "+want+"\r\n") {
			s.t.Fatalf("got %q, want %s", line, want)
		}
	}
	monitor.check("RESET", "+RESET")
}

func checkClients(s site) {
	root, victim := s.as("root"), s.as("nobody")
	testbed.ExpectText(s.t, victim.ask("CLIENT INFO"), " user=nobody ")
	testbed.ExpectText(s.t, root.ask("CLIENT LIST"), " user=nobody ", " user=root ")
	s.as("reader").check("CLIENT LIST|CLIENT KILL USER root|CLIENT UNBLOCK 1", noCommand+"|"+noCommand+"|"+noCommand)
	root.check("CLIENT KILL USER stranger|CLIENT KILL USER nobody", "-ERR No such user 'stranger'|:…")
	victim.ExpectEOF()
}

func checkDescriptions(s site) {
	root := s.as("root")
	root.check("ACL USERS|ACL GETUSER stranger", "*5 nobody reader root shop web|$-1")
	const reader = " flags *1 on passwords *0 commands +@all -@dangerous keys %R~web:* %W~drop:* channels  selectors *0"
	root.check("ACL GETUSER reader", "*12"+reader)
	s.as3("root").check("ACL GETUSER reader", "%6"+strings.Replace(reader, "*1", "~1", 1))
	list := root.ask("ACL LIST")
	testbed.ExpectText(s.t, list, "user shop on ~shop:* resetchannels &shop:* +@all", "user root on ~* &* +@all")
	if strings.Contains(list, "secret-of") || strings.Contains(list, "#") {
		s.t.Errorf("a password or its hash is in %q", list)
	}
	root.check("ACL CAT hyperloglog|ACL CAT nope|ACL CAT|ACL HELP", "*5 pfadd pfcount pfdebug pfmerge pfselftest|-ERR Unknown category 'nope'|*22 keyspace…|*17…")
	testbed.ExpectText(s.t, root.ask("ACL SETUSER web ~*"), "-ERR", "topology file")
	s.as("reader").check("ACL WHOAMI|ACL LIST|ACL LOG", "reader|"+noCommand+"|"+noCommand)
}

func checkLog(s site) {
	root, web, reader := s.as("root"), s.as("web"), s.as("reader")
	root.check("ACL LOG RESET|CONFIG RESETSTAT|ACL LOG", "+OK|+OK|*0")
	reader.check("GET shop:secret|INFO|GET shop:secret|MULTI|PUBLISH news x|DISCARD", noKey+"|"+noCommand+"|"+noKey+"|+OK|"+noChannel+"|+OK")
	s.dial().check("AUTH "+passwordOf("web")+" web", "-WRONGPASS…") // in the wrong order
	entry := func(count int, reason, context, object, user string) string {
		return fmt.Sprintf("count :%d reason %s context %s object %s username %s age-seconds ", count, reason, context, object, user)
	}
	entries := strings.Split(root.ask("ACL LOG"), "*20 ")[1:]
	wanted := []string{
		entry(1, "auth", "toplevel", "AUTH", "(unknown)"), entry(1, "channel", "multi", "news", "reader"),
		entry(2, "key", "toplevel", "shop:secret", "reader"), entry(1, "command", "toplevel", "info", "reader"),
	}
	if !slices.EqualFunc(entries, wanted, strings.HasPrefix) {
		s.t.Fatalf("got %q, want %q", entries, wanted)
	}
	testbed.ExpectText(s.t, entries[2], "addr="+reader.LocalAddr().String(), "cmd=get user=reader", "entry-id", "timestamp-last-updated")
	s.as3("root").check("ACL LOG 1", "*1 %10 "+wanted[0]+",…")
	testbed.ExpectText(s.t, root.ask("INFO stats"),
		"acl_access_denied_auth:1 ", "acl_access_denied_cmd:1 ", "acl_access_denied_key:2 ", "acl_access_denied_channel:1 ")
	testbed.ExpectText(s.t, s.Metrics(), `cause="not_permitted"`)

	// Another user's keys and channels are neither shown to a limited user nor forgotten by it.
	web.check("ACL LOG|ACL LOG RESET", "*2 …|+OK")
	root.check("ACL LOG", "*2 *20 "+wanted[1]+"…")
}
