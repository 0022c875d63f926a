package failover_test

import (
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func TestFullServerIsStillStamped(t *testing.T) {
	t.Parallel()
	group := startGroups(t, 1, 1)[0]
	client := startAlone(t, []testbed.Group{group}).Dial(pool)
	fill(client, "k")
	group[0].Do("CONFIG", "SET", "maxmemory", "1")
	group[0].Do("DEL", router.StampKey)
	persist(t, group[0].Dial(), ":1\r\n", "EXISTS", router.StampKey)
}

func TestStampIsNotCountedAndOutlastsAFlush(t *testing.T) {
	t.Parallel()
	group := startGroups(t, 1, 1)[0]
	p := startAlone(t, []testbed.Group{group})
	client, primary := p.Dial(pool), group[0].Dial()
	fill(client, "k")
	persist(t, primary, ":1\r\n", "EXISTS", router.StampKey)
	client.Exchange(testbed.RESP("DBSIZE"), all)
	if info := client.Do("INFO", "keyspace"); !strings.Contains(info, "db0:keys=300,") {
		t.Errorf("INFO says %q", info)
	}

	client.Exchange(testbed.RESP("FLUSHALL"), ok)
	p.Freeze() // so that it cannot write the stamp again
	primary.Exchange(testbed.RESP("EXISTS", router.StampKey), ":1\r\n")
	p.Thaw()
	persist(t, client, ":0\r\n", "DBSIZE")
}
