package fillguard

import (
	"fmt"
	"sync"

	"github.com/cespare/xxhash/v2"

	"ringproxy/router"
)

// claimName returns the reserved key that holds the claim on a key. Proxies of
// adjacent releases must agree on it.
func claimName(key []byte, database int) string {
	return fmt.Sprintf("%sfill:%d:%x", router.ReservedPrefix, database, xxhash.Sum64(key))
}

// Claims are those that one proxy has made in one pool. All its workers share them.
// The zero value is empty.
type Claims struct {
	mu     sync.Mutex
	byName map[string]*claim
	counts map[uint64]int // by client
}

type claim struct {
	client    uint64
	stopTimer func()
}

func (c *Claims) heldBy(client uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts[client] > 0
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
