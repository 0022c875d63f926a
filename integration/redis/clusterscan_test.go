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

// Newer servers have the slot in their cursors, so keys of one tag make those large.
func TestClusterScanCursorsFitADouble(t *testing.T) {
	c := startRedisCluster(t, 3)
	client := c.client(2)
	for member := range 3 {
		client.Do("SET", "k"+tagOn(member, "s"), "v")
	}
	if texts := textsOf(client.Do("SCAN", "0")); len(texts) != 1+3 || texts[0] != "0" {
		t.Errorf("a small cluster gives %q", texts)
	}
	client.Do("EVAL", "for i = 1, 2000 do redis.call('SET', KEYS[1] .. i, 1) end", "1", "k"+tagOn(2, "s"))
	it := &iteration{command: "SCAN", cursor: "0", elements: map[string]bool{}}
	for step := 0; step == 0 || it.cursor != "0" && step < 100; step++ {
		it.step(client)
	}
	equal(t, "keys scanned", len(it.elements), 2003)
}
