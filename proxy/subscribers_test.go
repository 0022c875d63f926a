package proxy_test

import (
	"fmt"
	"testing"

	"ringproxy/integration/testbed"
)

func TestAChangeOfPrimaryIsDrainedOnceSubscribersHaveFollowed(t *testing.T) {
	t.Parallel()
	r, heir, _ := newSyncRig(t, testbed.Redis7)
	old, node := r.servers[0], &r.pool.Nodes[0]
	subscribers := make([]*testbed.Conn, 30)
	for i := range subscribers {
		subscribers[i] = r.dial()
		subscribers[i].Do("SUBSCRIBE", "c")
	}
	publisher, everyone := heir.Dial(), fmt.Sprintf(":%d\r\n", len(subscribers))
	r.dial().Exchange("PUBLISH c before\r\n", everyone)
	heir.Do("REPLICAOF", "NO", "ONE")
	node.Addr, node.Replicas, node.InSync = heir.Addr, []string{old.Addr}, nil
	r.apply()
	r.drain()
	publisher.Exchange("PUBLISH c after\r\n", everyone)
	old.Do("PUBLISH", "c", "a copy")
	publisher.Exchange("PUBLISH c last\r\n", everyone)
	for _, s := range subscribers {
		s.Expect(testbed.RESP("message", "c", "before") + testbed.RESP("message", "c", "after") + testbed.RESP("message", "c", "last"))
	}
}
