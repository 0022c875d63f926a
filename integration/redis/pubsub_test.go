package redis

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

func TestSubscriptionsMatchALoneRedis(t *testing.T) {
	p, lone := startPool(t), testbed.StartRedis(t)
	// Each step is sent by the subscriber, or with ! by the publisher, and gives
	// the subscriber so many replies.
	type step struct {
		send    string
		replies int
	}
	steps := []step{
		{"UNSUBSCRIBE", 1}, {"SUBSCRIBE a b a|PSUBSCRIBE c*", 4}, {"SSUBSCRIBE s", 1}, {"PING|PING x|GET k", 3},
		{"!PUBLISH a 1", 1}, {"!PUBLISH c1 2", 1}, {"!PUBLISH c2 3", 1}, {"!SPUBLISH s 4", 1}, {"!PUBLISH s 5", 0},
		{"!EVAL return(redis.call('publish','b','6')) 1 k", 1}, {"!PUBSUB NUMSUB a x", 0}, {"!PUBSUB NUMPAT", 0},
		{"UNSUBSCRIBE a x", 2}, {"!PUBLISH a 7", 0}, {"UNSUBSCRIBE|PUNSUBSCRIBE", 2}, {"SUNSUBSCRIBE", 1}, {"GET k", 1},
		{"SUBSCRIBE z|RESET|GET k", 3},
	}
	if testbed.OnRedis6(t) { // which has no shard channels
		steps = slices.DeleteFunc(steps, func(s step) bool {
			return slices.Contains([]string{"SSUBSCRIBE s", "!SPUBLISH s 4", "SUNSUBSCRIBE"}, s.send)
		})
	}
	for _, version := range []int{2, 3} {
		var transcripts [2]string
		for i, addr := range []string{p.Addr("cache"), lone.Addr} {
			subscriber, publisher := greet(t, testbed.Dial(t, addr), version), greet(t, testbed.Dial(t, addr), version)
			for _, step := range steps {
				if command, published := strings.CutPrefix(step.send, "!"); published {
					transcripts[i] += publisher.Do(strings.Fields(command)...)
				} else {
					subscriber.send(command)
				}
				for range step.replies {
					transcripts[i] += subscriber.ReadRESP()
				}
			}
		}
		if !sameReply(t, transcripts[0], transcripts[1]) {
			t.Errorf("RESP%d\n got %q\nwant %q", version, transcripts[0], transcripts[1])
		}
	}
}

func TestSubscriptionsCarryOn(t *testing.T) {
	p := startPool(t)
	subscriber, publisher, channel := p.client(2), p.client(2), p.keyOn(0, "c")
	subscriber.check("SUBSCRIBE "+channel, "*3|"+bulks("subscribe", channel)+"|:1")
	for name, disturb := range map[string]func(){"move": func() { p.replace(0) }, "restart": func() { p.nodes[0].Restart() }} {
		disturb()
		testbed.Eventually(t, "a receiver", func() bool { return publisher.Do("PUBLISH", channel, name) == ":1\r\n" })
		subscriber.expect("*3|" + bulks("message", channel, name))
	}

	p.nodes[1].Kill()
	subscriber.check("SUBSCRIBE more", "*3|"+bulks("subscribe", "more")+"|:2")
	testbed.Must(t, subscriber.Close())
	testbed.Eventually(t, "no receiver", func() bool { return publisher.Do("PUBLISH", channel, "x") == ":0\r\n" })
}

func TestSlowSubscriberHarmsNobody(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartServers(t, testbed.Redis, 2)
	topology := testbed.Topology(testbed.Pool(t, "cache", nodes, "timeout: 10s")) + "limits: {client_buffer: 2MiB, value_size: 1MiB}\n"
	p := &pool{testbed.StartProxy(t, topology), t, nodes}
	slow, quick, publisher := p.client(2), p.client(2), p.client(2)
	slow.check("SUBSCRIBE c", "*3|"+bulks("subscribe", "c")+"|:1")
	quick.check("SUBSCRIBE c", "*3|"+bulks("subscribe", "c")+"|:1")
	message := strings.Repeat("x", 256<<10)
	testbed.Eventually(t, "the slow subscriber's end", func() bool {
		receivers := publisher.Do("PUBLISH", "c", message)
		quick.Expect(fmt.Sprint("*3\r\n", testbed.Bulk("message"), testbed.Bulk("c"), testbed.Bulk(message)))
		return receivers == ":1\r\n"
	})
	_, _ = io.Copy(io.Discard, slow) // returns because the proxy has closed it
	publisher.check("PING", "+PONG")
}

// Publishers still reach a full node, so its messages would be lost unnoticed.
func TestSubscribingFailsIfANodeTakesNoMoreConnections(t *testing.T) {
	p := startPool(t)
	subscriber, channel, admin := p.client(2), p.keyOn(0, "c"), p.nodes[0].Dial()
	admin.Exchange(testbed.RESP("CONFIG", "SET", "maxclients", "1"), ok)
	subscriber.check("SUBSCRIBE "+channel+"|PING", "-ERR…|+PONG")
	admin.Exchange(testbed.RESP("CONFIG", "SET", "maxclients", "100"), ok)
	subscriber.check("SUBSCRIBE "+channel, "*3|"+bulks("subscribe", channel)+"|:1")
	admin.Exchange(testbed.RESP("PUBLISH", channel, "m"), ":1\r\n")
	subscriber.expect("*3|" + bulks("message", channel, "m"))
}

func TestRunsOfSubscriptionsMatchALoneRedis(t *testing.T) {
	p, lone := startPool(t), testbed.StartRedis(t)
	verbs := []string{"SUBSCRIBE", "UNSUBSCRIBE", "PSUBSCRIBE", "PUNSUBSCRIBE", "SSUBSCRIBE", "SUNSUBSCRIBE"}
	if testbed.OnRedis6(t) {
		verbs = verbs[:4]
	}
	for _, server := range append(p.nodes, lone) {
		server.Do("ACL", "SETUSER", "default", "resetchannels", "&a", "&b", "&c", "&__ringproxy:*")
	}
	random := rand.New(rand.NewPCG(1, 2))
	subscribers, others := []client{p.client(2), greet(t, lone.Dial(), 2)}, []client{p.client(2), greet(t, lone.Dial(), 2)}
	for round := range 60 {
		var commands []string
		for range 1 + random.IntN(12) {
			verb := verbs[random.IntN(len(verbs))]
			switch name := string(rune('a' + random.IntN(3))); random.IntN(12) {
			case 0: // Redis leaves all in no particular order, so this leaves one at most
				commands = append(commands, "UNSUBSCRIBE a b", verb+" c", "UNSUBSCRIBE")
			case 1:
				commands = append(commands, []string{"SUBSCRIBE", "SUBSCRIBE denied"}[round%2])
			default:
				commands = append(commands, verb+" "+name+" "+string(rune('a'+random.IntN(3))))
			}
		}
		var transcripts [2]string
		for i, c := range subscribers {
			c.send(strings.Join(commands, "|") + "|PING end")
			for !strings.HasSuffix(transcripts[i], "end\r\n") {
				transcripts[i] += c.ReadRESP()
			}
			transcripts[i] += others[i].Do("PUBSUB", "NUMSUB", "a", "b", "c") + others[i].Do("PUBSUB", "NUMPAT")
		}
		if !sameReply(t, transcripts[0], transcripts[1]) {
			t.Fatalf("%q\n got %q\nwant %q", commands, transcripts[0], transcripts[1])
		}
	}
}

func TestARunOfSubscriptionsIsOneOrderToEachNode(t *testing.T) {
	p := startPool(t)
	c := p.client(2)
	c.check("SUBSCRIBE first", "*3|"+bulks("subscribe", "first")+"|:1")
	p.nodes[0].Do("CONFIG", "RESETSTAT")
	var inline string
	for i := range 50 {
		inline += fmt.Sprintf("SUBSCRIBE c%d\r\nUNSUBSCRIBE none\r\n", i)
	}
	c.Send(inline)
	for range 100 {
		c.ReadRESP()
	}
	if stat := p.nodes[0].Do("INFO", "commandstats"); !strings.Contains(stat, "cmdstat_subscribe:calls=1,") || strings.Contains(stat, "cmdstat_unsubscribe") {
		t.Errorf("the node has had %s", stat)
	}
}

// A frozen node keeps the subscription from being confirmed, so the message is certain to come first.
func TestAMessageThatCountedASubscriberReachesIt(t *testing.T) {
	p := startPool(t)
	subscriber, publisher, channel := p.client(2), p.client(2), p.keyOn(0, "c")
	p.nodes[1].Freeze()
	subscriber.send(strings.Repeat("UNSUBSCRIBE old|", 100) + "SUBSCRIBE " + channel)
	testbed.Eventually(t, "a receiver", func() bool { return publisher.Do("PUBLISH", channel, "m") == ":1\r\n" })
	p.nodes[1].Thaw()
	for range 100 {
		subscriber.expect("*3|" + bulks("unsubscribe", "old") + "|:0")
	}
	subscriber.expect("*3|" + bulks("subscribe", channel) + "|:1|*3|" + bulks("message", channel, "m"))
}

// The reply to the PING shows that the proxy has read the write. The change may keep a
// message back for only so long, which a busy machine can pass now and then.
func TestPublishFollowsTheSubscriptionsReadBeforeIt(t *testing.T) {
	const rounds = 10
	p := startPool(t)
	publisher := p.client(2)
	for _, tt := range []struct{ before, change, publish, want string }{
		{"PING", "SUBSCRIBE %s", "PUBLISH %s m", ":1\r\n"},
		{"PING", "PSUBSCRIBE %s*", "MULTI|PUBLISH %s m|EXEC", "*1\r\n:1\r\n"},
		{"PSUBSCRIBE %s*", "PUNSUBSCRIBE", "PUBLISH %s m", ":0\r\n"},
		{"PING", "SSUBSCRIBE %s", "SPUBLISH %s m", ":1\r\n"},
	} {
		if tt.change[:2] == "SS" && testbed.OnRedis6(t) { // which has no shard channels
			continue
		}
		inOrder := 0
		for round := range rounds {
			fill := strings.NewReplacer("%s", fmt.Sprintf("%.2s%d", tt.change, round)).Replace
			subscriber := p.client(2)
			subscriber.Do(strings.Fields(fill(tt.before))...)
			subscriber.send(fill("PING|" + tt.change))
			subscriber.ReadRESP()
			publisher.send(fill(tt.publish))
			var reply string
			for range strings.SplitSeq(tt.publish, "|") {
				reply = publisher.ReadRESP()
			}
			if reply == tt.want {
				inOrder++
			}
		}
		if inOrder < rounds-2 {
			t.Errorf("%s came after %s in %d rounds of %d", tt.publish, tt.change, inOrder, rounds)
		}
	}
}
