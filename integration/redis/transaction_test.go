package redis

import (
	"fmt"
	"testing"
)

func TestPipelinedTransactions(t *testing.T) {
	c := startPool(t).client(2)
	c.check("MULTI|SET {t}a 1|INCR {t}a|EXEC", "+OK|+QUEUED|+QUEUED|*2|+OK|:2")
	c.check("MULTI|SET {t}b 1|GET|EXEC|EXISTS {t}b", "+OK|+QUEUED|-ERR wrong number…|-EXECABORT…|:0")
	c.check("MULTI|SET b 1|SHUTDOWN|EXEC|EXISTS b", "+OK|+QUEUED|-ERR unknown command…|-EXECABORT…|:0")
	c.check("MULTI|MULTI|WATCH a|PING|EXEC", "+OK|-ERR MULTI calls…|-ERR WATCH inside…|+QUEUED|*1|+PONG")
	c.check("MULTI|BLPOP none 0|EXEC", "+OK|+QUEUED|*1|*-1")
	c.check("MULTI|SET b 1|RESET|EXISTS b", "+OK|+QUEUED|+RESET|:0")
}

func TestTransactionAcrossNodes(t *testing.T) {
	p := startPool(t, "cross_node_multi: split")
	c, a, b := p.client(2), p.keyOn(0, "k"), p.keyOn(1, "k")
	c.check(fmt.Sprintf("MULTI|MSET %s 1 %s 2|INCR %[2]s|MGET %[2]s %[1]s|EXEC", a, b), "+OK|+QUEUED|+QUEUED|+QUEUED|*3|+OK|:3|*2|"+bulks("3", "1"))
	c.check(fmt.Sprintf("MULTI|DEL %s|RENAME %[1]s %s|EXEC", a, b), "+OK|+QUEUED|-CROSSSLOT…|-EXECABORT…")

	p.nodes[0].Do("CONFIG", "SET", "maxmemory", "1")
	c.check(fmt.Sprintf("MULTI|INCR %s|INCR %s|EXEC", a, b), "+OK|+QUEUED|+QUEUED|*2|-EXECABORT Transaction discarded because of: OOM…|:4")
	c.check(fmt.Sprintf("MULTI|INCR %s|EXEC", a), "+OK|+QUEUED|-EXECABORT Transaction discarded because of: OOM…")
}

func TestTransactionAcrossNodesRefused(t *testing.T) {
	p := startPool(t, "cross_node_multi: refuse")
	c, a, b := p.client(2), p.keyOn(0, "k"), p.keyOn(1, "k")
	c.check(fmt.Sprintf("MULTI|SET %s 1|SET %s 2|EXEC|EXISTS %[1]s %[2]s", a, b), "+OK|+QUEUED|+QUEUED|-CROSSSLOT…|:0")
	c.check("MULTI|SET {t}a 1|SET {t}b 2|EXEC", "+OK|+QUEUED|+QUEUED|*2|+OK|+OK")
}

func TestWatchNeedsOneNodeWhereTransactionsSplit(t *testing.T) {
	p := startPool(t, "cross_node_multi: split")
	c, a, b := p.client(2), p.keyOn(0, "k"), p.keyOn(1, "k")
	increment := "MULTI|INCR " + a + "|EXEC"
	c.check("WATCH "+a+" "+b+"|"+increment, "-CROSSSLOT…|+OK|+QUEUED|*-1")
	c.check("WATCH "+b+"|"+increment, "+OK|+OK|+QUEUED|-CROSSSLOT…")
}

func TestWatch(t *testing.T) {
	p := startPool(t)
	c, other, a, b := p.client(2), p.client(2), p.keyOn(0, "k"), p.keyOn(1, "k")
	increment := "MULTI|INCR " + a + "|EXEC"
	const failed = "+OK|+QUEUED|*-1"

	c.check("WATCH "+a, "+OK")
	other.check("SET "+a+" 5", "+OK")
	c.check(increment, failed)

	c.check("WATCH "+a+"|UNWATCH", "+OK|+OK")
	other.check("SET "+a+" 6", "+OK")
	c.check("WATCH "+a+"|"+increment, "+OK|+OK|+QUEUED|*1|:7")

	c.check("WATCH "+a+" "+b, "+OK")
	other.check("SET "+b+" 1", "+OK")
	c.check(increment, failed)

	c.check("WATCH "+a, "+OK")
	p.replace(0)
	c.check(increment, failed)
	c.check("WATCH "+a+"|"+increment, "+OK|+OK|+QUEUED|*1|:8")
}
