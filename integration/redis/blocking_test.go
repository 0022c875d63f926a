package redis

import (
	"fmt"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

func TestBlockedClientHarmsNobody(t *testing.T) {
	p := startPool(t, "timeout: 1s")
	waiter, other, q := p.client(2), p.client(2), p.keyOn(0, "q")
	waiter.send("BLPOP " + q + " 0|PING")
	awaitBlocked(t, p.nodes[0], 1)
	other.check("BLPOP {"+q+"}other 1.2", "*-1") // both outwait the pool's timeout
	other.check("RPUSH "+q+" x", ":1")
	waiter.expect("*2|" + bulks(q, "x") + "|+PONG")

	waiter.send("BLPOP " + q + " 0")
	awaitBlocked(t, p.nodes[0], 1)
	testbed.Must(t, waiter.Close())
	awaitBlocked(t, p.nodes[0], 0)
	other.check("RPUSH "+q+" x|LLEN "+q, ":1|:1")
}

func TestPopFromSeveralNodes(t *testing.T) {
	p := startPool(t, "cross_node_multi: split")
	waiter, other, a, b := p.client(3), p.client(2), p.keyOn(0, "q"), p.keyOn(1, "q")
	waiter.send(fmt.Sprintf("BRPOP %s %s 0", a, b))
	other.check("RPUSH "+b+" x", ":1")
	waiter.expect("*2|" + bulks(b, "x"))

	other.check(fmt.Sprintf("RPUSH %s y|RPUSH %s z", a, b), ":1|:1")
	waiter.check(fmt.Sprintf("BRPOP %s %s 0|LLEN %[2]s", b, a), "*2|"+bulks(b, "z")+"|:1")
	waiter.check(fmt.Sprintf("BLMOVE %s %s LEFT LEFT 0|XREAD BLOCK 0 STREAMS %[1]s %[2]s 0 0", a, b), "-CROSSSLOT…|-CROSSSLOT…")
}

func TestBlockingAcrossAMove(t *testing.T) {
	for name, denied := range map[string]bool{"unblocked": false, "where CLIENT UNBLOCK is denied": true} {
		t.Run(name, func(t *testing.T) {
			p := startPool(t)
			if denied {
				p.nodes[0].Do("ACL", "SETUSER", "default", "-client|unblock")
			}
			popper, reader, member, other := p.client(2), p.client(2), p.client(2), p.client(2)
			q, s := p.keyOn(0, "q"), p.keyOn(0, "s")
			other.check("XADD "+s+" 1-1 f old|XGROUP CREATE "+s+" g $", bulks("1-1")+"|+OK")
			popper.send("BLPOP " + q + " 0")
			reader.send("XREAD BLOCK 0 STREAMS " + s + " $")
			member.send("XREADGROUP GROUP g me BLOCK 0 STREAMS " + s + " >")
			awaitBlocked(t, p.nodes[0], 3)

			p.replace(0)
			other.check("RPUSH "+q+" x|XADD "+s+" 2-1 f new", ":1|"+bulks("2-1"))
			popper.expect("*2|" + bulks(q, "x"))
			entry := "*1|*2|" + bulks(s) + "|*1|*2|" + bulks("2-1") + "|*2|" + bulks("f", "new")
			reader.expect(entry)
			member.expect(entry)
		})
	}
}

func TestStoppingReleasesBlockedClients(t *testing.T) {
	p := startPool(t)
	waiter := p.client(2)
	waiter.send("BLPOP " + p.keyOn(0, "q") + " 0")
	awaitBlocked(t, p.nodes[0], 1)
	if code := p.Stop(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	waiter.expect("*-1")
}

func TestBlockedClientThatLeavesBehindALongPipelineTakesNothing(t *testing.T) {
	p := startPool(t)
	waiter, q := p.client(2), p.keyOn(0, "q")
	waiter.send("BLPOP " + q + " 0")
	awaitBlocked(t, p.nodes[0], 1)
	waiter.send("SET k " + strings.Repeat("v", 300<<10))
	testbed.Must(t, waiter.Close())
	awaitBlocked(t, p.nodes[0], 0)
	p.client(2).check("RPUSH "+q+" x|LLEN "+q, ":1|:1")
}

func TestBlockedCommandsCountTowardsTheTotalBuffer(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartServers(t, testbed.Redis, 1)
	topology := testbed.Topology(testbed.Pool(t, "cache", nodes, "timeout: 10s")) + "limits: {value_size: 1MiB, client_buffer: 2MiB, total_buffer: 5MiB}\n"
	p := &pool{testbed.StartProxy(t, topology, "--workers", "1"), t, nodes}
	const fit = 5
	request := testbed.RESP("BLPOP", strings.Repeat("q", 900<<10), "0")
	for i := range fit {
		p.client(2).Send(request)
		awaitBlocked(t, nodes[0], i+1)
	}
	_, _ = p.client(2).Write([]byte(request)) // it may be the one that is closed
	p.AwaitLog("raise limits.total_buffer")
	awaitBlocked(t, nodes[0], fit)
}
