package redis

import (
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/tidwall/redcon"

	"ringproxy/integration/testbed"
)

func without(templates []string, parts ...string) []string {
	return slices.DeleteFunc(slices.Clone(templates), func(template string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(template, part) })
	})
}

// The replies depend on the order of each key's commands, so this shows that
// redirects keep it, and that none runs a write twice.
func TestClusterRepliesAsALoneRedisWhileSlotsMigrate(t *testing.T) {
	c, lone := startRedisCluster(t, 3, splitSlots), testbed.StartRedis(t)
	for _, version := range []int{2, 3} {
		g := newGenerator(t, version)
		// A cluster has one database. A migration re-encodes values, fails a WATCH,
		// and can hide a key from a count or a flush.
		g.queueable = without(g.queueable, " DB ", "MOVE K 0", "MOVE K 1", "ENCODING", "DBSIZE", "FLUSH", "SCAN V0")
		g.outside, g.rare, g.watches = without(g.outside, "SELECT", "KEYS"), without(g.rare, "FLUSH"), false
		proxy, lone := c.client(version), greet(t, lone.Dial(), version)
		for round := range 15 {
			g.space = fmt.Sprintf(".%d.%d", version, round)
			for range 10 {
				compare(t, proxy, lone, g.batch())
			}
			keys, migrated := g.places(), make(chan error, 1)
			go func() { migrated <- c.gather(t.Context(), keys) }()
			for len(migrated) == 0 {
				compare(t, proxy, lone, g.batch())
			}
			testbed.Must(t, <-migrated)
		}
	}
	for _, kind := range []string{"MOVED", "ASK"} {
		if c.members[0].Stat("errorstat_"+kind)+c.members[1].Stat("errorstat_"+kind) == "" {
			t.Errorf("no node answered %s", kind)
		}
	}
}

func TestClusterWithASlotHalfMigrated(t *testing.T) {
	c, ctx := startRedisCluster(t, 4, splitSlots, "timeout: 3s"), t.Context()
	client, other, cacher, subscriber := c.client(2), c.client(2), c.client(3), c.client(2)
	popper, reader := c.client(2), c.client(2)
	tag := tagOn(0, "t")
	in := func(text string) string { return strings.ReplaceAll(text, "@", tag) }
	fill(client, 200)
	client.check(in("MSET @stays 1 @goes 2|XGROUP CREATE @stream g $ MKSTREAM"), "+OK|+OK")
	reader.send(in("XREADGROUP GROUP g me BLOCK 0 STREAMS @stream >"))
	awaitBlocked(t, c.members[0].Server, 1)
	if testbed.OnRedis6(t) {
		subscriber.check(in("SSUBSCRIBE @ s"), "-ERR unknown command…")
	} else {
		subscriber.check(in("SSUBSCRIBE @ s"), "*3|"+bulks("ssubscribe", tag)+"|:1|*3|"+bulks("ssubscribe", "s")+"|:2")
	}

	m := c.migration(tag, 0, 3) // to a member that has no slot yet
	testbed.Must(t, m.open(ctx))
	testbed.Must(t, m.carry(ctx, in("@goes")))
	testbed.Must(t, m.carry(ctx, in("@stream")))
	client.check(in("INCR @goes|INCR @stays|INCR @new|INCR @goes|GET @new"), ":3|:2|:1|:4|"+bulks("1"))
	client.check(in("MULTI|INCR @goes|INCR @goes|EXEC"), "+OK|+QUEUED|+QUEUED|*2|:5|:6")
	client.check(in("MULTI|INCR @goes|INCR n|EXEC"), "+OK|+QUEUED|+QUEUED|*2|:7|:1")
	client.check(in("EVAL return(redis.call('incr',KEYS[1])) 1 @goes"), ":8")
	client.check(in("DBSIZE|KEYS @g*"), ":205|*1|"+bulks(in("@goes")))
	equal(t, "keys scanned", len(scanAll(client, func(int) {})), 205)

	popper.send(in("BLPOP @queue 0"))
	client.check(in("RPUSH @queue x|XADD @stream 1-1 f v"), ":1|"+bulks("1-1"))
	popper.expect("*2|" + bulks(in("@queue"), "x"))
	entry := "*1|*2|" + bulks(in("@stream")) + "|*1|*2|" + bulks("1-1") + "|*2|" + bulks("f", "v")
	if !testbed.OnRedis6(t) { // which keeps the reader blocked until the whole slot has gone
		reader.expect(entry)
	}

	cacher.check(in("CLIENT TRACKING ON|GET @goes"), "+OK|"+bulks("8"))
	client.check(in("INCR @goes"), ":9")
	cacher.expect(invalidated(in("@goes")))

	client.check(in("INCR @new|PUBLISH @new hi|DECR @new"), ":2|:0|:1")

	// No node has both keys. A read is then made key by key, and a write gives up.
	other.send(in("MSET @stays 0 @goes 0"))
	client.check(in("MGET @stays @none @goes|INCR @stays"), "*3|"+bulks("2")+"|$-1|"+bulks("9")+"|:3")
	if testbed.OnRedis6(t) { // whose two nodes pass the write to and fro, so that it ends in either of two errors
		other.expect("-…")
	} else {
		other.expect("-TRYAGAIN…")
	}

	// These wait for the end of the migration, and what follows them waits too.
	refusals := func() string { return m.from.Stat("errorstat_TRYAGAIN") + m.to.Stat("errorstat_TRYAGAIN") }
	before := refusals()
	client.send(in("MSET @stays 10 @goes 20|INCR @stays|INCR @goes"))
	other.send(in("WATCH @new|MULTI|INCR @new|EXEC"))
	popper.send(in("BLPOP @queue 0"))
	testbed.Eventually(t, "a refusal", func() bool { return refusals() != before })
	testbed.Must(t, m.finish(ctx))
	client.expect("+OK|:11|:21")
	if testbed.OnRedis6(t) {
		reader.expect(entry)
	}
	other.expect("+OK|+OK|+QUEUED|*1|:2")
	awaitBlocked(t, m.to.Server, 1)
	client.check(in("RPUSH @queue y"), ":1")
	popper.expect("*2|" + bulks(in("@queue"), "y"))

	heard := func() {
		if testbed.OnRedis6(t) {
			client.check(in("SPUBLISH @ hi"), "-ERR unknown command…")
			return
		}
		testbed.Eventually(t, "a receiver", func() bool { return client.Do("SPUBLISH", tag, "hi") == ":1\r\n" })
		subscriber.expect("*3|" + bulks("smessage", tag, "hi"))
	}
	heard()
	testbed.Must(t, m.finish(ctx)) // said again, this changes no route but ends the slot's subscriptions
	heard()

	other.check(in("WATCH @new"), "+OK")
	back := c.migration(tag, 3, 1)
	testbed.Must(t, back.open(ctx))
	testbed.Must(t, back.finish(ctx))
	other.check(in("MULTI|INCR @new|EXEC|GET @new"), "+OK|+QUEUED|*-1|"+bulks("2"))
}

func TestClusterFailover(t *testing.T) {
	c := startRedisCluster(t, 4, "timeout: 20s") // Redis 6.2.6 pauses the old primary's writes for 10 s
	seed, heir, key := c.members[0], c.members[3], tagOn(0, "n")
	heir.MustDo("CLUSTER", "REPLICATE", seed.ID)
	awaitReplica := func(primary, replica *member) {
		t.Helper()
		testbed.Eventually(t, "a replica that all know of", func() bool {
			return replica.Stat("master_link_status") == "up" && slices.Equal(c.Status().Node("cache", primary.Addr).Replicas, []string{replica.Addr}) &&
				!slices.ContainsFunc(c.members, func(m *member) bool { return !strings.Contains(m.Do("CLUSTER", "REPLICAS", primary.ID), replica.ID) })
		})
	}
	client, popper, subscriber := c.client(2), c.client(2), c.client(2)
	client.check("SET "+key+" 0", "+OK")
	awaitReplica(seed, heir)
	subscriber.check("SUBSCRIBE "+key, "*3|"+bulks("subscribe", key)+"|:1")
	popper.send("BLPOP " + key + "q 0")
	awaitBlocked(t, seed.Server, 1)

	// A planned failover costs no error, and loses or repeats no write.
	count := 0
	increment := func() {
		client.send(strings.Repeat("|INCR "+key, 50)[1:])
		for range 50 {
			count++
			client.expect(fmt.Sprint(":", count))
		}
	}
	heir.MustDo("CLUSTER", "FAILOVER")
	testbed.Eventually(t, "the failover", func() bool {
		increment()
		return seed.Stat("role") == "slave"
	})
	increment()
	client.check("RPUSH "+key+"q x", ":1")
	popper.expect("*2|" + bulks(key+"q", "x"))
	awaitReplica(heir, seed)
	testbed.Eventually(t, "a receiver", func() bool { return client.Do("PUBLISH", key, "first") == ":1\r\n" })
	subscriber.expect("*3|" + bulks("message", key, "first"))

	// The cluster finds a dead primary by itself.
	testbed.Eventually(t, "the replica to catch up", func() bool { return seed.Stat("master_repl_offset") == heir.Stat("master_repl_offset") })
	heir.Kill()
	client.check("GET "+key+"|SET "+tagOn(1, "k")+" v", "-ERR node "+heir.Addr+" is unavailable…|+OK")
	testbed.Eventually(t, "status to name the primary", func() bool { return strings.Contains(c.MustCtl("status"), "primary "+heir.Addr+" is down") })
	for _, m := range c.members[:3] {
		m.MustDo("CONFIG", "SET", "cluster-node-timeout", "1000")
	}
	testbed.Eventually(t, "the promotion", func() bool {
		client.check("GET "+tagOn(1, "k"), bulks("v")) // which waits out CLUSTERDOWN
		return client.Do("GET", key) == testbed.Bulk(fmt.Sprint(count))
	})
	c.awaitOwner(key, seed)
	for published := 0; ; published++ { // the subscriber may be between nodes
		subscriber.send("PING")
		if reply := subscriber.ReadRESP(); strings.Contains(reply, "second") {
			break
		} else if published > 10000 {
			t.Fatal("the subscriber hears nothing")
		}
		client.Do("PUBLISH", key, "second")
	}
}

func TestClusterAtRest(t *testing.T) {
	c := startRedisCluster(t, 3, splitSlots)
	client, a, b, far := c.client(2), tagOn(0, "a"), tagOn(0, "b"), tagOn(2, "c")

	t.Log("keys of one node but two slots")
	client.check(fmt.Sprintf("MSET %s 1 %s 2 %s 3|MGET %[3]s none %[2]s %[1]s", a, b, far), "+OK|*4|"+bulks("3")+"|$-1|"+bulks("2", "1"))
	client.check(fmt.Sprintf("MULTI|INCR %s|MGET %[1]s %s|EXEC", a, b), "+OK|+QUEUED|+QUEUED|*2|:2|*2|"+bulks("2", "2"))
	client.check(fmt.Sprintf("RENAME %s %s|WATCH %[1]s %[2]s|UNWATCH", a, b), "-CROSSSLOT…|-CROSSSLOT…|+OK")
	client.check(fmt.Sprintf("RPUSH %sq x|BRPOP %sq %[1]sq 0", b, a), ":1|*2|"+bulks(b+"q", "x"))
	client.check("SELECT 0|SELECT 1|CLUSTER SLOTS|MULTI|FLUSHDB|EXEC", "+OK|-ERR…|-ERR This instance has cluster support disabled|+OK|-ERR Command not allowed…|-EXECABORT…")
	client.Exchange(testbed.RESP("EVAL", "redis.call('incr', KEYS[1]); return {err='TRYAGAIN later'}", "1", a), "-TRYAGAIN later\r\n")
	client.check("GET "+a+"|FLUSHALL|DBSIZE", bulks("3")+"|+OK|:0")
	fill(client, 20000)
	client.check("DBSIZE|FLUSHDB", ":20000|+OK")

	t.Log("each message comes once, though every node has it")
	subscriber := c.client(2)
	subscriber.check("PSUBSCRIBE *", "*3|"+bulks("psubscribe", "*")+"|:1")
	for _, channel := range []string{a, far, tagOn(1, "c"), a} {
		client.check("PUBLISH "+channel+" hi", ":1")
		subscriber.expect("*4|" + bulks("pmessage", "*", channel, "hi"))
	}
	for _, key := range []string{a, far} {
		client.check("RPUSH "+key+" x", ":1")
		subscriber.expect("*4|" + bulks("pmessage", "*", "__keyspace@0__:"+key, "rpush"))
	}

	t.Log("proxyctl")
	c.awaitOwner(far, c.members[2])
	status := strings.Join(strings.Fields(c.MustCtl("status")), " ")
	row := regexp.MustCompile(regexp.QuoteMeta(c.members[2].Addr) + ` primary 5460 [^:]* up`) // its memory is in between
	if !row.MatchString(status) || !strings.Contains(status, "No problems") {
		t.Errorf("status says: %s", status)
	}
	spare := testbed.FreeAddr(t)
	for _, change := range []string{"add-node d " + spare, "remove-node a --yes", "replace-node a --yes " + spare, "set-distribution ring --yes", "failover a", "remap --add d"} {
		if result := c.Ctl(strings.Fields(change)...); result.Code != 1 || !strings.Contains(result.Stderr, "manages its own nodes") {
			t.Error(result)
		}
	}
	if result := c.Ctl("locate", "--config", c.Config, "k"); !strings.Contains(result.Stderr, "leave out --config") {
		t.Error(result)
	}
	reseeded := strings.Replace(c.MustCtl("export"), c.members[0].Addr, c.members[1].Addr, 1)
	c.MustCtl("apply", c.WriteFile("reseeded.yaml", reseeded))
	equal(t, "the topology", c.MustCtl("export"), reseeded)
	client.check("LLEN "+far, ":1")

	t.Log("a slot that no node serves")
	slot := strings.Trim(c.members[0].Do("CLUSTER", "KEYSLOT", b), ":\r\n")
	c.members[0].MustDo("CLUSTER", "DELSLOTS", slot)
	client.send("SET " + b + " 1|INCR " + b)
	testbed.Eventually(t, "a refusal", func() bool { return c.members[0].Stat("errorstat_CLUSTERDOWN") != "" })
	c.members[0].MustDo("CLUSTER", "ADDSLOTS", slot)
	client.expect("+OK|:2")
}

func TestClusterSeeds(t *testing.T) {
	t.Parallel()
	plain, m := testbed.StartRedis(t), testbed.StartClusterServer(t)
	m.AddSlots(0, 16384)
	testbed.Eventually(t, "the cluster to form", func() bool { return m.Do("SET", "k", "v") == ok })
	m.MustDo("CONFIG", "SET", "requirepass", "secret")

	topology := clusterTopology(t, plain.Addr, "timeout: 500ms")
	p := &pool{Proxy: testbed.StartProxy(t, topology), t: t}
	client := p.client(2)
	client.check("SET k v|DBSIZE|PING", "-ERR unavailable: no seed has told…|-ERR unavailable: no seed has told…|+PONG")
	equal(t, "keys on the wrong server", plain.Do("DBSIZE"), ":0\r\n")
	testbed.Eventually(t, "status to say why", func() bool { return strings.Contains(p.MustCtl("status"), "cluster support disabled") })

	// A dead seed does no harm beside a live one, which does not know its own address.
	seeds := fmt.Sprintf("%q}\n      - %q", testbed.FreeAddr(t), m.Addr)
	topology = strings.Replace(topology, fmt.Sprintf("%q}", plain.Addr), seeds, 1) + "    backend_password: secret\n"
	testbed.Must(t, os.WriteFile(p.Config, []byte(topology), 0o600))
	p.Signal(syscall.SIGHUP)
	testbed.Eventually(t, "the key", func() bool { return client.Do("GET", "k") == testbed.Bulk("v") })
}

// A real cluster cannot be made to change its mind between two commands.
func TestClusterNodeThatMisbehaves(t *testing.T) {
	t.Parallel()
	addr, stranger := testbed.FreeAddr(t), testbed.StartRedis(t)
	listener, err := net.Listen("tcp", addr)
	testbed.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	var firsts atomic.Int32
	answer := func(conn redcon.Conn, command redcon.Command) {
		switch string(command.Args[len(command.Args)-1]) {
		case "SLOTS":
			conn.WriteRaw([]byte("*1\r\n*3\r\n:0\r\n:16383\r\n*2\r\n$0\r\n\r\n:" + testbed.Port(addr) + "\r\n"))
		case "first":
			firsts.Add(1)
			conn.WriteError("CLUSTERDOWN The cluster is down")
		case "astray":
			conn.WriteError("MOVED 1 " + stranger.Addr)
		default:
			conn.WriteString("OK")
		}
	}
	go func() { _ = redcon.Serve(listener, answer, nil, nil) }() // until the listener is closed

	p := &pool{Proxy: testbed.StartProxy(t, clusterTopology(t, addr)), t: t}
	client := p.client(2)
	testbed.Eventually(t, "the slots", func() bool { return client.Do("SET", "k", "v") == ok })
	client.check("SET k first|SET k second", "-ERR unavailable: the Redis Cluster turned the command away…|+OK")
	equal(t, "tries of the overtaken write", firsts.Load(), 1)
	client.check("SET k astray", "-ERR unavailable: the Redis Cluster did not settle…")
	equal(t, "keys on a server outside the cluster", stranger.Do("DBSIZE"), ":0\r\n")
}
