package redis

import (
	"crypto/sha1"
	"fmt"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// dependants are clients of one proxy with every kind of state that a change of
// server could lose, and a writer on another proxy.
type dependants struct {
	t                                                    *testing.T
	popper, reader, subscriber, watcher, cacher, scanner client
	writer                                               client
	tag, cursor, three                                   string
	scanned                                              map[string]bool
}

const (
	heldKeys     = 200
	storedScript = "return(7)"
)

func (d *dependants) in(text string) string { return strings.ReplaceAll(text, "@", d.tag) }

// startDependants puts their state on the server that has the key.
func startDependants(t *testing.T, near, far *testbed.Proxy, key string, server *testbed.Server) *dependants {
	dial := func(p *testbed.Proxy, version int) client { return greet(t, p.Dial("cache"), version) }
	d := &dependants{
		t: t, popper: dial(near, 2), reader: dial(near, 2), subscriber: dial(near, 3), watcher: dial(near, 2),
		cacher: dial(near, 3), scanner: dial(near, 2), writer: dial(far, 2), tag: "{" + key + "}", cursor: "0", scanned: map[string]bool{},
	}
	d.writer.check("FLUSHDB|SCRIPT LOAD "+storedScript, "+OK|$40|…")
	fill(d.writer, heldKeys)
	d.three = loadThree(d.writer)
	d.popper.send(d.in("BLPOP @queue 0"))
	d.reader.send(d.in("XREAD BLOCK 0 STREAMS @stream $"))
	awaitBlocked(t, server, 2)
	d.subscriber.check(d.in("SUBSCRIBE @c|PSUBSCRIBE *p|SSUBSCRIBE @s"), d.in(">3|$9|subscribe|$…|@c|:1|>3|$10|psubscribe|$2|*p|:2"))
	if testbed.OnRedis6(t) {
		d.subscriber.expect("-ERR unknown command…")
	} else {
		d.subscriber.expect(d.in(">3|$10|ssubscribe|$…|@s|:1"))
	}
	d.watcher.check(d.in("WATCH @n"), "+OK")
	d.cacher.check(d.in("CLIENT TRACKING ON|GET @cached"), "+OK|_")
	for range 3 {
		d.scan(d.scanner)
	}
	return d
}

func (d *dependants) scan(c client) {
	texts := textsOf(c.Do("SCAN", d.cursor, "MATCH", "k*"))
	d.cursor = texts[0]
	for _, key := range texts[1:] {
		d.scanned[key] = true
	}
}

// checkWaiters is for a change that the old server lives through.
func (d *dependants) checkWaiters() {
	d.t.Helper()
	d.writer.check(d.in("RPUSH @queue x|XADD @stream 1-1 f v"), ":1|"+bulks("1-1"))
	d.popper.expect("*2|" + bulks(d.in("@queue"), "x"))
	d.reader.expect("*1|*2|" + bulks(d.in("@stream")) + "|*1|*2|" + bulks("1-1") + "|*2|" + bulks("f", "v"))
}

func (d *dependants) checkOthers() {
	d.t.Helper()
	messages := [][]string{{"PUBLISH", "@c", "message"}, {"PUBLISH", "@p", "pmessage"}}
	if !testbed.OnRedis6(d.t) {
		messages = append(messages, []string{"SPUBLISH", "@s", "smessage"})
	}
	for _, message := range messages {
		testbed.Eventually(d.t, "a receiver", func() bool { return d.writer.Do(message[0], d.in(message[1]), "hi") == ":1\r\n" })
		texts := textsOf(d.subscriber.ReadRESP())
		equal(d.t, "the push", fmt.Sprint(texts[0], texts[len(texts)-2:]), fmt.Sprint(message[2], []string{d.in(message[1]), "hi"}))
	}
	d.watcher.check(d.in("MULTI|INCR @n|EXEC|WATCH @n|MULTI|INCR @n|EXEC"), "+OK|+QUEUED|*-1|+OK|+OK|+QUEUED|*1|:1")
	d.writer.check(d.in(fmt.Sprintf("EVALSHA %x 1 @|%s 1 @", sha1.Sum([]byte(storedScript)), d.three)), ":7|:3")

	// The cached value is withdrawn, and then again by the other proxy's write.
	awaitInvalidation := func() {
		if push := d.cacher.ReadRESP(); !strings.HasPrefix(push, ">2\r\n$10\r\ninvalidate") {
			d.t.Fatalf("got %q", push)
		}
	}
	awaitInvalidation()
	d.cacher.check(d.in("GET @cached"), "_")
	d.writer.check(d.in("SET @cached 1"), "+OK")
	awaitInvalidation()

	for step := 0; d.cursor != "0"; step++ {
		if d.scan([]client{d.scanner, d.writer}[step%2]); step > 1000 {
			d.t.Fatal("the scan does not end")
		}
	}
	equal(d.t, "keys scanned", len(d.scanned), heldKeys)
	for _, c := range []client{d.popper, d.reader, d.subscriber, d.watcher, d.cacher} {
		testbed.Must(d.t, c.Close())
	}
}

func TestClientsOfSeveralProxiesAcrossChanges(t *testing.T) {
	t.Parallel()
	a, b := testbed.StartGroup(t, testbed.Host{}, testbed.Host{}), testbed.StartGroup(t, testbed.Host{})
	proxies := testbed.StartCluster(t, testbed.Topology(testbed.GroupPool(t, "cache", []testbed.Group{a, b}, "timeout: 10s", "replication: sync")))
	near, far := proxies.Proxies[0], proxies.Proxies[1]
	near.AwaitWhole()
	before := near.KeysOn("cache", "a", 30)

	t.Log("a planned failover")
	d := startDependants(t, near, far, before[0], a[0])
	proxies.MustCtl("failover", "a")
	d.checkWaiters()
	d.checkOthers()

	t.Log("a primary that dies")
	near.AwaitWhole()
	d = startDependants(t, near, far, before[0], a[1])
	a[1].Kill()
	d.popper.expect("-ERR node…")
	d.reader.expect("-ERR node…")
	for _, c := range []client{d.writer, d.scanner} {
		testbed.Eventually(t, "the promotion", func() bool { return c.Do("SET", d.tag, "v") == ok })
	}
	d.checkOthers()

	t.Log("a node added")
	a[1].Start()
	near.AwaitWhole()
	added := testbed.StartRedis(t)
	planned := near.WriteFile("planned.yaml", testbed.Topology(testbed.Pool(t, "cache", []*testbed.Server{a[0], b[0], added})))
	_, moving, _ := strings.Cut("\n"+near.MustCtl(append([]string{"locate", "--config", planned}, before...)...), "\nc\t")
	d = startDependants(t, near, far, strings.Fields(moving)[0], a[0])
	proxies.MustCtl("add-node", "c", added.Addr, "--max-pause", "10s")
	d.checkWaiters()
	d.checkOthers()
	equal(t, "the new node has the keys", added.Do("EXISTS", d.in("@n")), ":1\r\n")

	// A proxy that never saw the script passes NOSCRIPT on, and a load cures it.
	added.Do("SCRIPT", "FLUSH")
	sha := fmt.Sprintf("%x", sha1.Sum([]byte(storedScript)))
	d.scanner.check(d.in("EVALSHA "+sha+" 1 @|SCRIPT LOAD "+storedScript+"|EVALSHA "+sha+" 1 @"), "-NOSCRIPT…|"+bulks(sha)+"|:7")
}

// BullMQ's scripts touch keys that they do not declare, and Celery pops from
// four keys with no hash tag.
func TestTogetherRule(t *testing.T) {
	p := startPool(t, `rules: [{prefix: "bull:", together: true}]`)
	c, worker := p.client(2), p.client(2)
	const touch = "for i = 1, 50 do redis.call('INCR', 'bull:q:' .. i) end return redis.call('GET', 'bull:q:50')"
	for round, change := range []func(){func() {}, func() { p.replace(0); p.replace(1); p.replace(2) }} {
		worker.send("BLMOVE bull:q:wait bull:q:active LEFT LEFT 0")
		change()
		c.Exchange(testbed.RESP("EVAL", touch, "3", "bull:q:a", "bull:q:b", "bull:q:c"), testbed.Bulk(fmt.Sprint(round+1)))
		c.check("GET bull:q:17|RPUSH bull:q:wait job", bulks(fmt.Sprint(round+1))+"|:1")
		worker.expect(bulks("job"))
	}
}
