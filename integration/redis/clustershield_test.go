package redis

import (
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

func TestClusterWithANearCacheAndAFillGuard(t *testing.T) {
	c, ctx := startRedisCluster(t, 3, splitSlots, `rules: [{prefix: "hot", near_cache: 1h}, {prefix: "load", fill_guard: 1h}]`), t.Context()
	client, other := c.client(2), c.client(2)
	hot, far, guarded := "hot"+tagOn(0, "h"), "hot"+tagOn(1, "h"), "load"+tagOn(0, "g")
	in := strings.NewReplacer("@hot", hot, "@far", far, "@guarded", guarded).Replace

	t.Log("the near cache")
	client.check(in("MSET @hot 1 @far 1"), "+OK")
	client.check(in("GET @hot|MGET @far @hot"), bulks("1")+"|*2|"+bulks("1", "1"))
	c.members[0].MustDo("SET", hot, "behind the proxy")
	other.check(in("GET @hot|MGET @far @hot"), bulks("1")+"|*2|"+bulks("1", "1"))
	m := c.migration(hot, 0, 2)
	testbed.Must(t, m.open(ctx))
	testbed.Must(t, m.carry(ctx, hot))
	other.check(in("SET @hot 2"), "+OK") // which is redirected
	client.check(in("GET @hot"), bulks("2"))
	client.check(in("MULTI|INCR @hot|INCR @far|EXEC"), "+OK|+QUEUED|+QUEUED|*2|:3|:2")
	other.check(in("GET @hot|MGET @far"), bulks("3")+"|*1|"+bulks("2"))

	t.Log("the fill guard, in a slot that is migrating")
	testbed.Must(t, c.migration(guarded, 0, 2).open(ctx))
	client.check(in("GET @guarded"), "$-1")
	other.send(in("GET @guarded"))
	testbed.Eventually(t, "the reader to wait", func() bool { return strings.Contains(c.Metrics(), `ringproxy_fill_guard_waits_total{pool="cache"} 1`) })
	client.check("KEYS __*", "*0") // the claim is hidden
	client.check(in("SET @guarded v"), "+OK")
	other.expect(bulks("v"))
	client.check(in("DEL @guarded"), ":1")
	other.check(in("GET @guarded"), "$-1")
}
