package replication_test

import (
	"fmt"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

func TestSubscribersGetEachMessageOnceThroughFailovers(t *testing.T) {
	t.Parallel()
	c, _ := startCluster(t, "timeout: 5s")
	kinds := []struct{ subscribe, name, publish, channel string }{
		{"SUBSCRIBE", "news", "PUBLISH", "news"}, {"PSUBSCRIBE", "sp*", "PUBLISH", "sport"}, {"SSUBSCRIBE", "shard", "SPUBLISH", "shard"},
	}
	if testbed.OnRedis6(t) {
		kinds = kinds[:2] // it has no shard channels
	}
	const each = 10
	var subscribers []*testbed.Conn
	l := &load{t: t}
	defer l.stop()
	for k, kind := range kinds {
		for i := range each {
			s := c.Proxies[i%len(c.Proxies)].Dial(pool)
			s.Do(kind.subscribe, kind.name)
			subscribers = append(subscribers, s)
		}
		l.add(c.Proxies[k].Dial(pool), func(i int64) (string, string) {
			return testbed.RESP(kind.publish, kind.channel, fmt.Sprint(i)), fmt.Sprintf(":%d\r\n", each)
		})
	}
	for range 3 {
		l.await()
		c.MustCtl("failover", "a")
		c.Proxies[0].AwaitWhole()
	}
	l.await()
	if l.stop(); t.Failed() {
		return
	}
	for _, kind := range kinds {
		c.Proxies[0].Dial(pool).Do(kind.publish, kind.channel, "end")
	}
	for i, s := range subscribers {
		published := l.rounds[i/each].Load()
		for n := range published + 1 {
			want := fmt.Sprint(n)
			if n == published {
				want = "end"
			}
			if got := s.ReadRESP(); !strings.HasSuffix(got, testbed.Bulk(want)) {
				t.Fatalf("subscriber %d got %q in place of message %s", i, got, want)
			}
		}
	}
}
