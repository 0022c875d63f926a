package redis

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// eventsUntilNow returns the channel and payload of each message that the nodes have
// sent. A change of subscriptions is confirmed only after those.
func eventsUntilNow(c client) (events [][2]string) {
	c.send("UNSUBSCRIBE nothing")
	for {
		texts := textsOf(c.ReadRESP())
		if texts[0] == "unsubscribe" {
			return events
		}
		events = append(events, [2]string(texts[len(texts)-2:]))
	}
}

func TestSubscribersDoNotSeeAMove(t *testing.T) {
	t.Parallel()
	const keys = 60
	servers := testbed.StartServers(t, testbed.Redis, 4, "--notify-keyspace-events", "KEA")
	proxies := testbed.StartCluster(t, testbed.Topology(testbed.Pool(t, "cache", servers[:2], "timeout: 20s")))
	dial := func(i, version int) client { return greet(t, proxies.Proxies[i].Dial("cache"), version) }
	writers := []client{dial(0, 2), dial(1, 2), dial(2, 2)}
	writers[0].Do("SETRANGE", "big", "2000000", "copied in pieces")
	subscribers := []client{dial(0, 2), dial(1, 3), dial(2, 3)}
	subscribers[0].Do("PSUBSCRIBE", "__keyspace@*__:*")
	subscribers[1].Do("PSUBSCRIBE", "*event@*")
	subscribers[2].check("SUBSCRIBE __keyevent@0__:incrby __keyevent@0__:del __keyevent@0__:restore __keyevent@0__:set",
		strings.TrimSuffix(strings.Repeat(">3|$9|subscribe|$…|__keyevent@0__:…|:…|", 4), "|"))

	for _, change := range [][]string{{"add-node", "c", servers[2].Addr}, {"replace-node", "a", servers[3].Addr}, {"remove-node", "b"}} {
		done := make(chan testbed.Result, 1)
		go func() { done <- proxies.Proxies[0].Ctl(append(change, "--yes", "--max-pause", "10s")...) }()
		written := map[string]int{}
		for round := 0; len(done) == 0; round++ {
			for i, w := range writers {
				key := fmt.Sprint((3*round+i)%keys*7919, ":key")
				w.send("INCR " + key)
				written[key]++
			}
			for _, w := range writers {
				w.expect(":…")
			}
		}
		if result := <-done; result.Code != 0 {
			t.Fatal(result)
		}
		for i, s := range subscribers {
			heard := map[string]int{}
			for _, event := range eventsUntilNow(s) {
				_, name, _ := strings.Cut(event[0], "__:")
				key := event[1]
				if i == 0 {
					name, key = key, name
				}
				if name != "incrby" {
					t.Fatalf("%s: subscriber %d heard %q", change[0], i, event)
				}
				heard[key]++
			}
			if !maps.Equal(heard, written) {
				t.Fatalf("%s: subscriber %d\n heard %v\nwanted %v", change[0], i, heard, written)
			}
		}
	}
}

func TestSubkeyEventsComeOnlyFromTheOwner(t *testing.T) {
	t.Parallel()
	flags := []string{"--notify-keyspace-events", "STIVh"}
	nodes := []*testbed.Server{testbed.Redis8.Start(t, flags...), testbed.Redis8.Start(t, flags...)}
	p := &pool{testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", nodes, "timeout: 10s"))), t, nodes}
	subscriber, key := p.client(3), p.keyOn(0, "3:a|b")
	subscriber.Do("PSUBSCRIBE", "__subkey*")
	for _, node := range nodes {
		node.Do("HSET", key, "f|1:", "v")
		node.Do("HSET", "__ringproxy:big", "f", "v")
	}
	var kinds []string
	for _, event := range eventsUntilNow(subscriber) {
		kind, _, _ := strings.Cut(event[0], "@")
		kinds = append(kinds, kind)
	}
	slices.Sort(kinds)
	equal(t, "the channels", fmt.Sprint(kinds), "[__subkeyevent __subkeyspace __subkeyspaceevent __subkeyspaceitem]")
}

// iteration is a scan in progress.
type iteration struct {
	// command has the words before the cursor.
	command  string
	inMulti  bool
	cursor   string
	elements map[string]bool
}

func (it *iteration) step(c client) {
	c.t.Helper()
	command := it.command + " " + it.cursor + " COUNT 40"
	if it.inMulti {
		c.check("MULTI|"+command, "+OK|+QUEUED")
		command = "EXEC"
	}
	reply := c.Do(strings.Fields(command)...)
	texts := textsOf(reply)
	if len(texts) == 0 {
		c.t.Fatalf("%s: %q", command, reply)
	} else if _, err := strconv.ParseUint(texts[0], 10, 53); err != nil {
		c.t.Fatal(err)
	}
	it.cursor = texts[0]
	for _, text := range texts[1:] {
		if strings.HasPrefix(text, "k") {
			it.elements[text] = true
		}
	}
}

func TestScansMissNothingWhenTheirKeyChangesServer(t *testing.T) {
	t.Parallel()
	const size = 600
	group := testbed.StartGroup(t, testbed.Host{}, testbed.Host{})
	proxies := testbed.StartCluster(t, testbed.Topology(testbed.GroupPool(t, "cache", []testbed.Group{group}, "timeout: 20s", "read_from: replicas")))
	var clients []client
	for _, p := range proxies.Proxies {
		p.AwaitWhole()
		clients = append(clients, greet(t, p.Dial("cache"), 2+len(clients)%2))
	}
	clients[0].Do("EVAL", `for i = 1, ARGV[1] do
		redis.call('SET', 'k' .. i, 1) redis.call('SADD', 'set', 'k' .. i) redis.call('HSET', 'hash', 'k' .. i, 1) redis.call('ZADD', 'zset', 1, 'k' .. i)
	end`, "0", fmt.Sprint(size))
	for _, change := range [][]string{{"status"}, {"failover", "a"}, {"replace-node", "a", testbed.StartRedis(t).Addr, "--yes", "--max-pause", "10s"}} {
		iterations := []*iteration{{command: "SCAN"}, {command: "SSCAN set"}, {command: "HSCAN hash"}, {command: "ZSCAN zset"}, {command: "SSCAN set", inMulti: true}}
		for _, it := range iterations {
			it.cursor, it.elements = "0", map[string]bool{}
			for step := range 6 {
				it.step(clients[step%len(clients)])
			}
		}
		proxies.MustCtl(change...)
		for _, it := range iterations {
			for step := 0; it.cursor != "0" && step < size; step++ {
				it.step(clients[step%len(clients)])
			}
			if it.cursor != "0" || len(it.elements) != size {
				t.Errorf("%s across %s: saw %d of %d, and the cursor is %s", it.command, change[0], len(it.elements), size, it.cursor)
			}
		}
	}
}

// A proxy of an older release passes cursors on as they are, in both directions.
func TestCursorsAlsoWorkWithoutTheProxy(t *testing.T) {
	t.Parallel()
	const size = 600
	for _, flavour := range testbed.AllFlavours {
		server := flavour.Start(t)
		proxy := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", []*testbed.Server{server}, "timeout: 10s")))
		clients := []client{greet(t, proxy.Dial("cache"), 2), greet(t, server.Dial(), 2)}
		server.Do("EVAL", "for i = 1, ARGV[1] do redis.call('SADD', 'set', 'k' .. i) end", "0", fmt.Sprint(size))
		it := &iteration{command: "SSCAN set", cursor: "0", elements: map[string]bool{}}
		for step := 0; step == 0 || it.cursor != "0" && step < size; step++ {
			it.step(clients[step%2])
		}
		if it.cursor != "0" || len(it.elements) != size {
			t.Errorf("%s: saw %d of %d, and the cursor is %s", flavour, len(it.elements), size, it.cursor)
		}
	}
}
