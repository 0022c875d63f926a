package redis

import (
	"fmt"
	"io"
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
