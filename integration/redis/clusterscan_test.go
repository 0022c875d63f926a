package redis

import (
	"fmt"
	"testing"

	"ringproxy/integration/testbed"
)

func TestClusterScanOfAKeyThatMigratesMissesNothing(t *testing.T) {
	const size = 600
	c := startRedisCluster(t, 3)
	client, key := c.client(2), tagOn(0, "set")
	client.Do("EVAL", "for i = 1, ARGV[1] do redis.call('SADD', KEYS[1], 'k' .. i) end", "1", key, fmt.Sprint(size))
	it := &iteration{command: "SSCAN " + key, cursor: "0", elements: map[string]bool{}}
	for range 6 {
		it.step(client)
	}
	m := c.migration(key, 0, 2) // which stays open, so that each call is redirected
	testbed.Must(t, m.open(t.Context()))
	testbed.Must(t, m.carry(t.Context(), key))
	for step := 0; it.cursor != "0" && step < size; step++ {
		it.step(client)
	}
	equal(t, "members scanned", len(it.elements), size)
}
