package redis

import (
	"fmt"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// replicatedPool has a replica for each of the nodes a and b, and none for c.
func replicatedPool(t *testing.T, flavour testbed.Flavour, settings []string, args ...string) (*pool, []testbed.Group) {
	args = append(args, "--repl-diskless-sync-delay", "0")
	start := func() *testbed.Server { return flavour.Start(t, args...) }
	groups := []testbed.Group{{start(), start()}, {start(), start()}, {start()}}
	proxy := testbed.StartProxy(t, testbed.Topology(testbed.GroupPool(t, "cache", groups, withTimeout(settings)...)), "--data-dir", t.TempDir())
	proxy.AwaitWhole()
	return &pool{proxy, t, []*testbed.Server{groups[0][0], groups[1][0], groups[2][0]}}, groups
}

func TestWaitCountsTheReplicasOfTheNodesWritten(t *testing.T) {
	t.Parallel()
	p, groups := replicatedPool(t, testbed.Redis8, []string{"replication: async"})
	a, b, lone := p.keyOn(0, "a"), p.keyOn(1, "b"), p.keyOn(2, "c")
	p.client(2).check("WAIT 1 10|SET "+a+" v|GET "+lone+"|WAIT 1 0|WAIT 2 50|WAIT 0 0", ":0|+OK|$-1|:1|:1|:1")
	p.client(2).check("SET "+a+" v|SET "+lone+" v|WAIT 1 50", "+OK|+OK|:0")
	p.client(2).check("SET "+a+" v|WAIT 1 0|MULTI|WAIT 9 0|WAIT x 0|DEL "+a+"|WAIT 1 0|EXEC",
		"+OK|:1|+OK|+QUEUED|+QUEUED|+QUEUED|+QUEUED|*4|:1|-ERR value is not an integer or out of range|:1|:0")
	p.client(2).check("WATCH "+a+"|SET "+a+" v|WAIT 1 0|WAITAOF 0 0 0|MULTI|EXEC", "+OK|+OK|:1|*2|:0|:0|+OK|*-1")

	// However a write reaches b, it counts only once b's replica has it.
	ways := []string{
		"SET B v", "MSET A v B v", "EVAL return(redis.call('set',KEYS[1],1)) 1 B", "WATCH B|MULTI|SET B v|EXEC",
		"RENAME A B", "BLPOP L 0",
	}
	list := p.keyOn(1, "l")
	p.client(2).check("RPUSH "+list+" x", ":1")
	groups[1][1].Freeze()
	var writers []client
	for _, way := range ways {
		c := p.client(2)
		c.send(strings.NewReplacer(" A", " "+a, " B", " "+b, " L", " "+list).Replace(way))
		for range strings.SplitSeq(way, "|") {
			c.ReadRESP()
		}
		equal(t, "WAIT after "+way, c.Do("WAIT", "1", "20"), ":0\r\n")
		c.send("WAIT 1 0")
		writers = append(writers, c)
	}
	awaitBlocked(t, p.nodes[1], len(ways))
	p.client(2).check("SET "+b+" v|GET "+b, "+OK|"+bulks("v"))
	testbed.Must(t, writers[0].Close())
	awaitBlocked(t, p.nodes[1], len(ways)-1)
	unblocked := p.client(2)
	id := strings.Trim(unblocked.Do("CLIENT", "ID"), ":\r\n")
	unblocked.check("SET "+b+" v|WAIT 1 0", "+OK")
	awaitBlocked(t, p.nodes[1], len(ways))
	p.client(2).check("CLIENT UNBLOCK "+id, ":1")
	unblocked.expect(":0")
	groups[1][1].Thaw()
	for _, c := range writers[1:] {
		c.expect(":1")
	}

	// A node that is down matters only to those who have written to it.
	c := p.client(2)
	p.nodes[2].Kill()
	c.check("SET "+a+" v|WAIT 1 0", "+OK|:1")
}

func TestWaitDoesNotVouchForAReplacedPrimary(t *testing.T) {
	t.Parallel()
	for mode, want := range map[string]string{"async": ":0|-UNBLOCKED…", "sync": ":1|:1"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			p, _ := replicatedPool(t, testbed.Redis7, []string{"replication: " + mode})
			key := p.keyOn(0, "k")
			c, waiting := p.client(2), p.client(2)
			c.check("SET "+key+" v", "+OK")
			waiting.check("SET "+p.keyOn(1, "k")+" v|WAIT 2 0", "+OK") // which must not hold up the change
			awaitBlocked(t, p.nodes[1], 1)
			p.MustCtl("failover", "a")
			c.check("WAIT 1 20000|WAIT 1 0", want)
			c.check("SET "+key+" v|WAIT 1 0", "+OK|:1")

			// After a move the key may be on any node, and some have no replica.
			p.MustCtl("add-node", "d", testbed.Redis7.Start(t).Addr, "--max-pause", "10s")
			c.check("WAIT 1 50", ":0")
			awaitBlocked(t, p.nodes[1], 1)
		})
	}
}

func TestWaitDoesNotVouchForAnHeirThatHasRestarted(t *testing.T) {
	t.Parallel()
	for _, change := range []string{"failover", "add-node"} {
		t.Run(change, func(t *testing.T) {
			t.Parallel()
			start := func() *testbed.Server { return testbed.Redis7.Start(t, "--repl-diskless-sync-delay", "0") }
			group := testbed.Group{start(), start()}
			topology := testbed.Topology(testbed.GroupPool(t, "cache", []testbed.Group{group}, withTimeout(nil)...))
			p := &pool{Proxy: testbed.StartProxy(t, topology, "--data-dir", t.TempDir()), t: t}
			p.AwaitWhole()
			early, late := p.client(2), p.client(2)
			early.check("SET k v", "+OK")
			late.check("SET k v", "+OK")
			if change == "failover" {
				p.MustCtl("failover", "a")
			} else {
				group = testbed.Group{start(), start()}
				p.MustCtl("add-node", "b", group[0].Addr, "--replica", group[1].Addr, "--max-pause", "10s")
			}
			p.AwaitWhole()
			early.check("WAIT 1 0", ":1")

			for _, s := range group {
				s.Kill()
			}
			for _, s := range group {
				s.Restart()
			}
			testbed.Eventually(t, "the node's return", func() bool { return p.client(2).Do("DBSIZE")[0] == ':' })
			early.check("WAIT 1 0", "-UNBLOCKED…")
			late.check("WAIT 1 0", "-UNBLOCKED…")
		})
	}
}

func TestWaitAOF(t *testing.T) {
	t.Parallel()
	p, groups := replicatedPool(t, testbed.Valkey, []string{"replication: async"}, "--appendonly", "yes", "--appendfsync", "always")
	a, lone := p.keyOn(0, "a"), p.keyOn(2, "c")
	c := p.client(3)
	c.check("SET "+a+" v|WAITAOF 1 1 0|MULTI|WAITAOF 1 2 0|EXEC", "+OK|*2|:1|:1|+OK|+QUEUED|*1|*2|:1|:1")
	groups[0][1].Freeze()
	c.check("SET "+a+" v|WAITAOF 1 0 0|WAITAOF 1 1 20", "+OK|*2|:1|:0|*2|:1|:0")
	groups[0][1].Thaw()
	c.check("WAITAOF 1 1 0", "*2|:1|:1")

	// With no replica to feed, only a write of its own gives a connection an offset.
	c = p.client(2)
	p.nodes[2].Do("CONFIG", "SET", "appendfsync", "no")
	c.check("SET "+lone+" v|WAITAOF 1 0 20|SET "+lone+" v", "+OK|*2|:0|:0|+OK")
	p.nodes[2].Restart()
	testbed.Eventually(t, "the node's return", func() bool { return c.Do("EXISTS", lone)[0] == ':' })
	c.check("WAITAOF 1 0 20000|SET "+lone+" v|WAITAOF 1 0 0", "*2|:0|:0|+OK|*2|:1|:0")
}

func TestWaitIsRefusedAsByTheServer(t *testing.T) {
	t.Parallel()
	for _, flavour := range testbed.AllFlavours {
		server := flavour.Start(t)
		proxy := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", []*testbed.Server{server}, "timeout: 10s")))
		ours, theirs := proxy.Dial("cache"), server.Dial()
		commands := []string{"SET k v", "WAIT 0 0", "WAIT -1 0", "WAIT 1 1", "WAIT 01 0", "WAIT 1 -1", "WAIT 1 1.5", "WAITAOF 0 0 0", "WAITAOF 1 0 0"}
		if flavour == testbed.Redis8 {
			commands = append(commands, "WAIT 1", "WAIT 1 9223372036854775807", "WAITAOF 2 0 0", "WAITAOF x 0 0", "WAITAOF 0 -1 0", "WAITAOF 0 x 0", "WAITAOF 0 0 -1")
		}
		for _, command := range commands {
			words := strings.Fields(command)
			equal(t, fmt.Sprint(flavour, " ", command), ours.Do(words...), theirs.Do(words...))
		}
	}
}

func TestWaitInARedisCluster(t *testing.T) {
	c := startRedisCluster(t, 4)
	client := c.client(2)
	c.members[0].MustDo("CONFIG", "SET", "repl-diskless-sync-delay", "0")
	client.check("SET "+tagOn(0, "k")+" v", "+OK")

	// The pool loses a primary, which had none of the client's writes.
	c.members[3].MustDo("CLUSTER", "REPLICATE", c.members[0].ID)
	testbed.Eventually(t, "a pool of three primaries", func() bool { return len(c.Status().Pools[0].Nodes) == 3 })
	client.check("WAIT 1 0", ":1")
	client.check("SET "+tagOn(0, "k")+" v|WAIT 1 0|SET "+tagOn(1, "k")+" v|WAIT 1 20", "+OK|:1|+OK|:0")
}
