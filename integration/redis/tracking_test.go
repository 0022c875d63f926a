package redis

import (
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

func invalidated(key string) string { return ">2|" + bulks("invalidate") + "|*1|" + bulks(key) }

const allInvalidated = ">2|$10|invalidate|_"

func TestTrackingModes(t *testing.T) {
	p := startPool(t)
	// Keys of one node, written there directly, as another proxy would.
	a, b, node := p.keyOn(0, "a"), p.keyOn(0, "b"), p.nodes[0]
	p.client(2).check("RENAME "+a+" "+p.keyOn(1, "c"), "-ERR no such key") // a pool's first lock invalidates everything
	for _, tt := range []struct{ name, send, replies string }{
		{"default", "CLIENT TRACKING ON|GET " + b, "+OK|_"},
		{"opt in", "CLIENT TRACKING ON OPTIN|CLIENT CACHING YES|GET " + b + "|GET " + a, "+OK|+OK|_|_"},
		{"opt out", "CLIENT TRACKING ON OPTOUT|CLIENT CACHING NO|GET " + a + "|GET " + b, "+OK|+OK|_|_"},
		{"transaction", "CLIENT TRACKING ON OPTIN|CLIENT CACHING YES|MULTI|GET x|GET " + b + "|EXEC|GET " + a, "+OK|+OK|+OK|+QUEUED|+QUEUED|*2|_|_|_"},
		{"broadcast", "CLIENT TRACKING ON BCAST PREFIX b", "+OK"},
	} {
		t.Log(tt.name)
		c := p.client(3)
		c.check(tt.send, tt.replies)
		node.Do("SET", a, "1")
		node.Do("SET", b, "1")
		c.expect(invalidated(b))
		node.Do("FLUSHALL")
		c.expect(allInvalidated)
		c.check("CLIENT TRACKING OFF", "+OK")
	}
	testbed.Eventually(t, "the end of tracking on the node", func() bool { return node.Stat("tracking_clients") == "0" })
}

func TestTrackingWithRedirect(t *testing.T) {
	p := startPool(t)
	listener, c := p.client(2), p.client(2)
	id := strings.Trim(listener.Do("CLIENT", "ID"), ":\r\n")
	listener.check("SUBSCRIBE __redis__:invalidate", "*3|"+bulks("subscribe", "__redis__:invalidate")+"|:1")
	c.check("CLIENT TRACKING ON REDIRECT 99999|CLIENT TRACKING ON REDIRECT "+id, "-ERR The client ID…|+OK")
	c.check("CLIENT GETREDIR|GET k|SET k 1", ":"+id+"|$-1|+OK")
	listener.expect("*3|" + bulks("message", "__redis__:invalidate") + "|*1|" + bulks("k"))
}

func TestTrackingSurvivesChanges(t *testing.T) {
	p := startPool(t)
	c, key := p.client(3), p.keyOn(0, "k")
	c.check("CLIENT TRACKING ON|GET "+key, "+OK|_")
	p.replace(0)
	c.expect(allInvalidated)

	// Reading again may draw more invalidations until the new node reports.
	testbed.Eventually(t, "tracking on the new node", func() bool { return p.nodes[0].Stat("tracking_clients") == "1" })
	c.check("GET "+key, "_")
	p.nodes[0].Kill()
	if push := c.ReadRESP(); !strings.HasPrefix(push, ">2\r\n$10\r\ninvalidate") {
		t.Errorf("got %q", push)
	}
}

func TestAClientThatHasQuitIsGoneThoughItKeepsItsSocket(t *testing.T) {
	p := startPool(t)
	c := p.client(3)
	for _, tt := range []struct{ begin, end, reply string }{
		{"SUBSCRIBE c", "QUIT\r\n", "+OK"},
		{"WATCH w", "QUIT\r\n", "+OK"},
		{"PING", "*x\r\n", "-ERR Protocol error…"},
	} {
		target := p.client(2)
		id := strings.Trim(target.Do("CLIENT", "ID"), ":\r\n")
		target.Do(strings.Fields(tt.begin)...)
		c.check("CLIENT TRACKING ON REDIRECT "+id+"|GET k"+id, "+OK|_")
		target.Send(tt.end)
		target.expect(tt.reply)
		c.check("CLIENT LIST ID "+id+"|PUBSUB NUMSUB c", "=4|txt:|*2|"+bulks("c")+"|:0")
		p.client(2).check("SET k"+id+" v", "+OK")
		c.expect(">2|" + bulks("tracking-redir-broken") + "|:" + id)
	}
}
