package fillguard

import (
	"fmt"
	"net/netip"
	"strconv"
	"sync"

	"github.com/cespare/xxhash/v2"

	"ringproxy/ring"
	"ringproxy/router"
)

// claimName returns the reserved key that holds the claim on a key. Proxies of
// adjacent releases must agree on it. In a Redis Cluster it has the key's slot, so that
// no other node's trouble delays a reader.
func claimName(pool *router.Pool, key []byte, database int) string {
	name := fmt.Sprintf("%sfill:%d:%x", router.ReservedPrefix, database, xxhash.Sum64(key))
	if pool.Protocol == router.RedisCluster {
		return fmt.Sprintf("%s{%d}", name, slotTags()[ring.Slot(key)])
	}
	return name
}

// slotTags has, for each slot, the least positive number whose digits hash to it.
var slotTags = sync.OnceValue(func() (tags *[ring.SlotCount]int32) {
	tags = new([ring.SlotCount]int32)
	var digits []byte
	for n, missing := int32(1), ring.SlotCount; missing > 0; n++ {
		digits = strconv.AppendInt(digits[:0], int64(n), 10)
		if tag := &tags[ring.Slot(digits)]; *tag == 0 {
			*tag = n
			missing--
		}
	}
	return tags
})

// Claims are those that one proxy has made in one pool, and the crowds of its readers
// who have found a claim taken. All its workers share them. The zero value is empty.
type Claims struct {
	mu     sync.Mutex
	byName map[string]*claim
	counts map[uint64]int // by client
	crowds map[string]*crowd
	jams   map[netip.Addr]*jam
}

type claim struct {
	client    uint64
	stopTimer func()
	// resends and host are as route.Connection.Resends gives them for its client.
	resends bool
	host    netip.Addr
	// clearings counts those that it has been kept for.
	clearings int
}

// gaveMiss reports whether a client has had the miss of a key that is still being loaded.
func (c *Claims) gaveMiss(name string, client uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	held, crowd := c.byName[name], c.crowds[name]
	return held != nil && held.client == client || crowd != nil && crowd.passed[client]
}

// replace records a claim, which may be nil, in place of any other of that name.
// If only is set, it does nothing unless that is the other.
func (c *Claims) replace(name string, only, with *claim) (replaced bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.byName[name]
	if only != nil && old != only {
		return false
	}
	if old != nil {
		old.stopTimer()
		delete(c.byName, name)
		c.counts[old.client]--
		if c.counts[old.client] == 0 {
			delete(c.counts, old.client)
		}
	}
	if with != nil {
		if c.byName == nil {
			c.byName, c.counts = make(map[string]*claim), make(map[uint64]int)
		}
		c.byName[name] = with
		c.counts[with.client]++
	}
	return true
}
