package memcached_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"ringproxy/integration/testbed"
)

const (
	rootUser = `{name: root, password: secret, acl: "~* +@all"}`
	webUser  = `{name: web, password: secret, acl: "~web:* +@all"}`
	goneUser = `, {name: gone, password: secret, acl: "~* +@read"}`
)

func (p pool) dialAs(user string) *testbed.Conn {
	c := p.Dial("cache")
	c.Exchange(lines(fmt.Sprintf("set login 0 0 %d|%s secret|", len(user+" secret"), user)), lines("STORED|"))
	return c
}

func list(c *testbed.Conn, command string) string {
	c.Send(lines(command + "|"))
	return c.ReadThrough(lines("END|"))
}

func TestUsers(t *testing.T) {
	t.Parallel()
	p := startPool(t, patient, "users: ["+rootUser+", "+webUser+goneUser+"]")
	for _, node := range p.nodes {
		node.Dial().Exchange(lines("stats detail on|"), lines("OK|"))
	}
	root, web, gone, binary := p.dialAs("root"), p.dialAs("web"), p.dialAs("gone"), p.Dial("cache")
	root.Exchange(lines("set pay:1 0 0 1|x|"), lines("STORED|"))
	const denied = "CLIENT_ERROR access denied: user web may not use this "

	// A refusal keeps its place among the replies.
	web.Exchange(lines("set web:1 0 0 1|w|set pay:1 0 0 1 noreply|y|get web:1|get pay:1|get web:1 pay:1|flush_all|get web:2|"),
		lines("STORED|VALUE web:1 0 1|w|END|"+denied+"key|"+denied+"key|"+denied+"command|END|"))
	for _, tt := range []struct {
		request packet
		status  uint16
	}{
		{packet{Opcode: opAuth, Key: "PLAIN", Value: "\x00web\x00secret"}, 0},
		{packet{Opcode: opGet, Key: "web:1"}, 0},
		{packet{Opcode: opSetQ, Key: "pay:1", Extras: setExtras, Value: "z"}, 0x20},
		{packet{Opcode: opFlush}, 0x20},
	} {
		if got := binary.DoPacket(tt.request); got.Status != tt.status {
			t.Errorf("%+v gave %+v", tt.request, got)
		}
	}
	root.Exchange(lines("get pay:1|"), lines("VALUE pay:1 0 1|x|END|"))
	testbed.ExpectText(t, p.Metrics(), `cause="not_permitted",pool="cache"} 6`)

	// Listings show web only its own. A node lists an item once that has aged.
	for command, texts := range map[string][2]string{
		"stats cachedump 1 0": {"ITEM web:1", "ITEM pay:1"},
		"stats detail dump":   {"PREFIX web", "PREFIX pay"},
		"stats conns":         {web.LocalAddr().String() + "\r", root.LocalAddr().String() + "\r"},
	} {
		testbed.Retry(t, command, func() error { return testbed.CheckText(list(root, command), texts[:]...) })
		testbed.Retry(t, command, func() error {
			got := list(web, command)
			if strings.Contains(got, texts[1]) {
				t.Fatalf("%s showed web %q", command, got)
			}
			return testbed.CheckText(got, texts[0])
		})
	}

	// proxyctl needs no user, also for a key that takes the binary protocol.
	odd := "web: " + strings.Repeat("k", 200)
	p.MustCtl("warm", p.WriteFile("keys.csv", "key,value\nweb:3,v\n"+odd+",v\n"))
	web.Exchange(lines("get web:3|"), lines("VALUE web:3 0 1|v|END|"))
	if got := binary.DoPacket(packet{Opcode: opGet, Key: odd}); got.Value != "v" {
		t.Errorf("the warmed key gave %+v", got)
	}

	// A change takes effect on open connections.
	testbed.WriteFile(t, p.Config, strings.NewReplacer(goneUser, "", "~web:*", "~pay:*").Replace(testbed.ReadFile(t, p.Config)))
	p.Signal(syscall.SIGHUP)
	gone.ExpectEOF()
	p.AwaitLog("reloaded")
	web.Exchange(lines("get web:1|get pay:1|"), lines(denied+"key|VALUE pay:1 0 1|x|END|"))
}
