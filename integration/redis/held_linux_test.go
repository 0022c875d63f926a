package redis

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"

	"ringproxy/integration/testbed"
)

const (
	mib = 1 << 20
	// smallHost is the memory that the limits below are meant for.
	smallHost       = 256 * mib
	smallHostLimits = "limits: {total_buffer: 48MiB, client_buffer: 24MiB, value_size: 16MiB}\n"
)

// startSmallPool starts a proxy that must stay within smallHost.
func startSmallPool(t *testing.T, nodeArgs ...string) *pool {
	nodes := testbed.StartServers(t, testbed.Redis, 2, nodeArgs...)
	topology := testbed.Topology(testbed.Pool(t, "cache", nodes, "timeout: 25s")) + smallHostLimits
	proxy := testbed.Host{Env: []string{"GOMEMLIMIT=180MiB"}}.NewProxy(t, topology, "--workers", "2")
	proxy.WithoutRace()
	proxy.Start()
	t.Cleanup(func() {
		peak := proxy.PeakMemory()
		t.Logf("memory peaked at %d MiB", peak/mib)
		if peak > smallHost {
			t.Errorf("want at most %d MiB", smallHost/mib)
		}
	})
	return &pool{proxy, t, nodes}
}

func (p *pool) subscriber(version int, verb, name string) client {
	c := p.client(version)
	c.Do(verb, name)
	return c
}

// numbered returns size bytes that start and end with n.
func numbered(n, size int) string {
	mark := fmt.Sprintf("%08d", n)
	return mark + strings.Repeat("x", size-2*len(mark)) + mark
}

// readExactly is Expect for another goroutine, and takes little memory.
func readExactly(c io.Reader, pieces ...string) error {
	buffer := make([]byte, 64<<10)
	for _, want := range pieces {
		for want != "" {
			n, err := c.Read(buffer[:min(len(buffer), len(want))])
			if err != nil || string(buffer[:n]) != want[:n] {
				return fmt.Errorf("got %.60q and error %v, want %.60q", buffer[:n], err, want)
			}
			want = want[n:]
		}
	}
	return nil
}

// together calls f for each number below n at once, and ends the test if one fails.
func together(t *testing.T, n int, f func(i int) error) {
	t.Helper()
	failures := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { failures[i] = f(i) })
	}
	wg.Wait()
	if failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil }); len(failures) > 0 {
		t.Fatalf("%d of %d failed, the first with: %v", len(failures), n, failures[0])
	}
}

func TestAMessageForManySubscribersIsHeldOnce(t *testing.T) {
	const subscribers, messages = 200, 3
	p := startSmallPool(t)
	clients, heads := make([]client, subscribers), make([]string, subscribers)
	for i := range clients {
		version, kind, pattern := 2+i%2, []string{"*", ">"}[i%2], fmt.Sprintf("[c%d]", i)
		if i%4 < 2 {
			clients[i] = p.subscriber(version, "SUBSCRIBE", "c")
			heads[i] = kind + "3\r\n" + testbed.Bulk("message") + testbed.Bulk("c")
		} else {
			clients[i] = p.subscriber(version, "PSUBSCRIBE", pattern)
			heads[i] = kind + "4\r\n" + testbed.Bulk("pmessage") + testbed.Bulk(pattern) + testbed.Bulk("c")
		}
	}
	publisher := p.client(2)
	var payloads []string
	for n := range messages {
		publisher.Exchange(testbed.RESP("PUBLISH", "c", numbered(n, mib)), fmt.Sprintf(":%d\r\n", subscribers))
		payloads = append(payloads, testbed.Bulk(numbered(n, mib)))
	}
	p.awaitNodesFlushed()
	together(t, subscribers, func(i int) (err error) {
		for n := 0; n < messages && err == nil; n++ {
			err = readExactly(clients[i], heads[i], payloads[n])
		}
		return err
	})
}

// awaitNodesFlushed waits until the nodes have written all that they have for the proxy.
func (p *pool) awaitNodesFlushed() {
	p.t.Helper()
	for _, node := range p.nodes {
		testbed.Eventually(p.t, "a node to write its replies", func() bool {
			list := node.Do("CLIENT", "LIST")
			return strings.Count(list, " oll=0 ") == strings.Count(list, " oll=")
		})
	}
}

func TestSubscribersThatStopReadingAreDroppedAlone(t *testing.T) {
	for _, tt := range []struct {
		name string
		// Of the stalled subscribers, so many may stay, as they fit total_buffer.
		stalled, fit, channels int
		size, batch            int
	}{
		{"large messages", 5, 0, 1, mib, 1},
		{"large messages on a channel each", 8, 4, 8, mib, 1},
		{"small messages", 8, 4, 1, 500, 500},
	} {
		t.Run(tt.name, func(t *testing.T) {
			p := startSmallPool(t, "--client-output-buffer-limit", "pubsub 0 0 0")
			for i := range tt.stalled {
				p.subscriber(2, "SUBSCRIBE", fmt.Sprint("c", i%tt.channels))
			}
			reader, publisher := p.subscriber(2, "PSUBSCRIBE", "c*"), p.client(2)
			for round, left := 0, tt.stalled; left > tt.fit; round++ {
				if round*tt.batch*tt.size > smallHost {
					t.Fatalf("%d subscribers that never read are still there", left)
				}
				channel := fmt.Sprint("c", round%tt.channels)
				var requests, messages strings.Builder
				for n := range tt.batch {
					payload := numbered(round*tt.batch+n, tt.size)
					requests.WriteString(testbed.RESP("PUBLISH", channel, payload))
					messages.WriteString(testbed.RESP("pmessage", "c*", channel, payload))
				}
				publisher.Send(requests.String())
				reader.Expect(messages.String())
				for range tt.batch {
					publisher.ExpectLine(":")
				}
				left = strings.Count(publisher.Do("CLIENT", "LIST", "TYPE", "pubsub"), "flags=P") - 1
			}
		})
	}
}

func TestANodeThatStallsWithinAMessageHoldsUpNoOther(t *testing.T) {
	const subscribers = 8
	p := startSmallPool(t)
	nodes := p.nodes
	var clients []client
	for range subscribers {
		clients = append(clients, p.subscriber(2, "SUBSCRIBE", "c"))
	}
	// While the proxy is frozen, the node can write only the start of each message.
	stalled, passing := numbered(0, 15*mib), numbered(1, mib)
	p.Freeze()
	nodes[0].Do("PUBLISH", "c", stalled)
	nodes[0].Do("PING")
	nodes[0].Freeze()
	p.Thaw()
	expect := func(payload string) {
		message := testbed.RESP("message", "c", payload)
		together(t, subscribers, func(i int) error { return readExactly(clients[i], message) })
	}
	nodes[1].Do("PUBLISH", "c", passing)
	expect(passing)
	nodes[0].Thaw()
	expect(stalled)
}

func TestAReplyForManyBlockedClientsIsHeldOnce(t *testing.T) {
	const readers = 24
	p := startSmallPool(t)
	key := p.keyOn(0, "stream")
	var clients []client
	for range readers {
		c := p.client(2)
		c.send("XREAD BLOCK 0 STREAMS " + key + " 0|PING")
		clients = append(clients, c)
	}
	awaitBlocked(t, p.nodes[0], readers)
	value := numbered(0, 8*mib)
	p.client(2).Do("XADD", key, "1-1", "f", value)
	p.awaitNodesFlushed()
	want := "*1\r\n*2\r\n" + testbed.Bulk(key) + "*1\r\n*2\r\n" + testbed.Bulk("1-1") + testbed.RESP("f", value) + "+PONG\r\n"
	together(t, readers, func(i int) error { return readExactly(clients[i], want) })
}

func TestBlockedClientsThatDoNotReadTheirRepliesAreDropped(t *testing.T) {
	const clients = 20
	p := startSmallPool(t)
	key := p.keyOn(0, "list")
	for range clients {
		p.client(2).send("BLPOP " + key + " 0")
	}
	awaitBlocked(t, p.nodes[0], clients)
	push := []string{"RPUSH", key}
	for n := range clients {
		push = append(push, numbered(n, 8*mib))
	}
	p.nodes[0].Do(push...)
	p.awaitNodesFlushed()
	p.AwaitLog("raise limits.total_buffer")
	p.client(2).check("PING", "+PONG")
}

func TestAnInvalidationForManyClientsIsHeldOnce(t *testing.T) {
	const trackers = 24
	p := startSmallPool(t)
	var clients []client
	for range trackers {
		c := p.client(3)
		c.check("CLIENT TRACKING ON BCAST", "+OK")
		clients = append(clients, c)
	}
	key := numbered(0, 8*mib)
	p.client(2).Do("SET", key, "v")
	want := ">2\r\n" + testbed.Bulk("invalidate") + testbed.RESP(key)
	for _, c := range clients {
		testbed.Must(t, readExactly(c, want))
	}
}

// writeTransaction sends MULTI, so many values of 1 MiB, and EXEC.
func writeTransaction(c io.Writer, values int, key func(int) string) error {
	_, err := io.WriteString(c, testbed.RESP("MULTI"))
	for n := 0; n < values && err == nil; n++ {
		_, err = io.WriteString(c, testbed.RESP("SET", key(n), numbered(n, mib)))
	}
	if err == nil {
		_, err = io.WriteString(c, testbed.RESP("EXEC"))
	}
	return err
}

func manyKeys(n int) string { return fmt.Sprint("k", n) }

func (c client) commit(values int, key func(int) string) {
	c.t.Helper()
	testbed.Must(c.t, writeTransaction(c, values, key))
	c.Expect(ok + strings.Repeat("+QUEUED\r\n", values) + fmt.Sprintf("*%d\r\n", values) + strings.Repeat(ok, values))
	c.Exchange(testbed.RESP("GET", key(values-1)), testbed.Bulk(numbered(values-1, mib)))
}

func TestATransactionMayPassTheClientBuffer(t *testing.T) {
	nodes := testbed.StartServers(t, testbed.Redis, 2)
	proxy := testbed.Host{}.NewProxy(t, testbed.Topology(testbed.Pool(t, "cache", nodes, "timeout: 25s")))
	proxy.WithoutRace()
	proxy.Start()
	(&pool{proxy, t, nodes}).client(2).commit(150, manyKeys)
}

func TestATransactionWithoutRoomGetsAnError(t *testing.T) {
	const tooMany, fit = 60, 30
	p := startSmallPool(t)
	c := p.client(2)
	testbed.Must(t, writeTransaction(c, tooMany, manyKeys))
	var replies strings.Builder
	for range 1 + tooMany {
		replies.WriteString(c.ReadRESP())
	}
	if got := replies.String(); strings.Count(got, "-ERR the transaction is too large for the proxy's total_buffer") != 1 {
		t.Fatalf("got %q", got)
	}
	c.expect("-EXECABORT…")
	c.check("EXISTS k0", ":0")

	// Each way of ending a transaction gives its room back.
	c.commit(fit, manyKeys)
	c.commit(fit, func(int) string { return "one" })
	c.check("WATCH {t}", "+OK")
	c.commit(fit, func(n int) string { return fmt.Sprint("{t}", n) })
	queue := func(c client) {
		c.Send(testbed.RESP("MULTI") + strings.Repeat(testbed.RESP("SET", "k", numbered(0, mib)), fit))
		c.Expect(ok + strings.Repeat("+QUEUED\r\n", fit))
	}
	for _, ending := range []string{"DISCARD", "RESET", "NOSUCH"} {
		other := p.client(2)
		queue(other)
		c.check("MULTI|INCR small|DEL small k0|EXEC", "+OK|+QUEUED|+QUEUED|*2|:1|:…")
		other.Do(ending)
	}
	leaver := p.client(2)
	queue(leaver)
	clients := strings.Count(c.Do("CLIENT", "LIST"), "id=")
	leaver.Close()
	testbed.Eventually(t, "a client to leave", func() bool { return strings.Count(c.Do("CLIENT", "LIST"), "id=") < clients })
	queue(c)
}

func TestATransactionCountsWhileItRuns(t *testing.T) {
	const values = 30
	p := startSmallPool(t)
	first, second := p.client(2), p.client(2)
	sha := textsOf(second.Do("SCRIPT", "LOAD", "return 1 --"+numbered(0, mib)))[0]
	first.Send(testbed.RESP("MULTI") + strings.Repeat(testbed.RESP("SET", p.keyOn(0, "k"), numbered(0, mib)), values))
	first.Expect(ok + strings.Repeat("+QUEUED\r\n", values))
	other := p.keyOn(1, "k")
	first.check("SET "+p.keyOn(1, "locked")+" ran", "+QUEUED")
	second.check("RENAME "+other+" "+p.keyOn(0, "k"), "-ERR no such key")         // which sets the fence
	equal(t, "the pause", p.nodes[0].Do("CLIENT", "PAUSE", "25000", "WRITE"), ok) // it still tells its limits
	first.send("EXEC")
	awaitEntry(t, p.nodes[1], "/pending")

	// Each EVALSHA counts as its script, which is what a node is sent.
	const calls = 10
	scripts, queued := "MULTI|"+strings.Repeat("EVALSHA "+sha+" 1 "+other+"|", calls)+"EXEC", "+OK|"+strings.Repeat("+QUEUED|", calls)
	second.check(scripts, queued+"-EXECABORT Transaction discarded because of: the transaction is too large…")
	p.nodes[0].Do("CLIENT", "UNPAUSE")
	first.Expect(fmt.Sprintf("*%d\r\n", values+1) + strings.Repeat(ok, values+1))
	second.check(scripts, queued+fmt.Sprint("*", calls)+strings.Repeat("|:1", calls))
}

func TestManyLargeTransactionsFitASmallHost(t *testing.T) {
	const clients = 12
	p := startSmallPool(t)
	var conns []client
	for range clients {
		conns = append(conns, p.client(2))
	}
	request := []byte(testbed.RESP("SET", "k", numbered(0, 100_000)))
	together(t, clients, func(i int) error {
		_, err := io.WriteString(conns[i], testbed.RESP("MULTI"))
		for n := 0; n < 300 && err == nil; n++ {
			_, err = conns[i].Write(request)
		}
		return err
	})
	p.client(2).check("PING", "+PONG")
}

func TestTrackedKeysAndScriptsFitASmallHost(t *testing.T) {
	const keys, batch, scripts = 30_000, 1000, 10
	p := startSmallPool(t)
	c := p.client(3)
	c.check("CLIENT TRACKING ON", "+OK")
	invalidated := 0
	for first := 0; first < keys; first += batch {
		request := []string{"EXISTS"}
		for n := range batch {
			request = append(request, numbered(first+n, 500))
		}
		for reply := c.Do(request...); reply != ":0\r\n"; reply = c.ReadRESP() {
			invalidated++
		}
	}
	if kept := (keys - invalidated) * 500; kept > 12*mib {
		t.Errorf("the proxy tracks %d MiB of keys", kept/mib)
	}

	// Once the nodes have forgotten the scripts, those that exist are the proxy's.
	loader, exists := p.client(2), []string{"SCRIPT", "EXISTS"}
	for n := range scripts {
		exists = append(exists, textsOf(loader.Do("SCRIPT", "LOAD", "return 1 --"+numbered(n, mib)))...)
	}
	p.nodes[0].Do("SCRIPT", "FLUSH")
	if kept := strings.Count(loader.Do(exists...), ":1"); kept == 0 || kept > 6 {
		t.Errorf("the proxy remembers %d scripts of 1 MiB", kept)
	}
}

func TestManyListingsOfKeysFitASmallHost(t *testing.T) {
	const clients, keys, size = 16, 100, 100_000
	p := startSmallPool(t)
	c := p.client(2)
	for n := range keys {
		c.Do("SET", numbered(n, size), "")
	}
	for _, request := range []string{"KEYS *", "SCAN 0 COUNT 100000"} {
		c.send(request)
		want := c.ReadRESP()
		var conns []client
		for range clients {
			conns = append(conns, p.client(2))
			conns[len(conns)-1].send(request)
		}
		together(t, clients, func(i int) error { return readExactly(conns[i], want) })
	}
	for n := range 2 * keys {
		c.Do("SET", numbered(keys+n, size), "")
	}
	c.check("KEYS *|PING", "-ERR reply is too large…|+PONG")
}
