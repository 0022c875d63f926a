package redis

import (
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

func TestWhatClientsSendOnConnecting(t *testing.T) {
	p := startPool(t)
	c := p.client(2)
	c.check("HELLO 4|CLIENT SETINFO lib-name x|CLIENT MAINT_NOTIFICATIONS ON|CLIENT SETNAME a|SELECT 0|PING", "-NOPROTO…|+OK|-ERR…|+OK|+OK|+PONG")
	c.check("CLUSTER SLOTS|CLUSTER INFO|CONFIG GET appendonly|TIME", "-ERR This instance has cluster support disabled|-ERR This instance has cluster support disabled|*2|$10|appendonly|$2|no|*2|$10|…|$…|…")
	c.Exchange("PING\r\n\r\n"+testbed.RESP("ECHO", "\x00\xff\r\n"), "+PONG\r\n"+testbed.Bulk("\x00\xff\r\n"))
	wants := map[string]string{"COMMAND DOCS get": "summary", "COMMAND INFO get": "readonly", "INFO server": "redis_version:"}
	if testbed.OnRedis6(t) {
		wants["COMMAND DOCS get"] = "-ERR Unknown subcommand"
	}
	for request, want := range wants {
		if reply := c.Do(strings.Fields(request)...); !strings.Contains(reply, want) {
			t.Errorf("%s: %q", request, reply)
		}
	}

	// RESET undoes all of a connection's state, which no other client ever had.
	three := p.client(3)
	three.check("SELECT 1|SET k one|CLIENT SETNAME b|GET none", "+OK|+OK|+OK|_")
	c.check("GET k|CLIENT GETNAME", "$-1|"+bulks("a"))
	three.check("RESET|GET k|CLIENT GETNAME|SELECT 1|GET k", "+RESET|$-1|$-1|+OK|"+bulks("one"))
}

func TestCommandsThatWouldHarmANodeAreRefused(t *testing.T) {
	p := startPool(t)
	c := p.client(2)
	refused := "CONFIG REWRITE|REPLICAOF NO ONE|SLAVEOF NO ONE|FAILOVER|SHUTDOWN|DEBUG SLEEP 0|SWAPDB 0 1|" +
		"MIGRATE 127.0.0.1 " + testbed.Port(p.nodes[1].Addr) + " k 0 1|SYNC|PSYNC ? -1|SAVE|BGSAVE|ACL SETUSER default off|" +
		"MODULE UNLOAD x|CLIENT PAUSE 1|SCRIPT DEBUG YES"
	for request := range strings.SplitSeq(refused, "|") {
		c.check(request+"|PING", "-ERR unknown command…|+PONG")
	}
}
