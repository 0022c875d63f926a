package move

import (
	"context"
	"maps"
	"sync"
)

// turns lets one move at a time fill a server that has a limit. Moves of pools that
// share servers would otherwise each count on the same free memory.
type turns struct {
	mu      sync.Mutex
	holders map[string]*copier // by a server's identity
}

// take gives a copier all its limited receivers until its attempt ends, or else
// names the pool whose move has one.
func (t *turns) take(c *copier) (waitingFor string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	wanted := map[string]*copier{}
	for _, addr := range c.receivers {
		if holder := t.holders[c.identities[addr]]; holder != nil && holder.ctx.Err() == nil {
			return "the move of pool " + holder.pool.Name
		}
		if c.rooms[addr].memory.Limit > 0 {
			wanted[c.identities[addr]] = c
		}
	}
	if t.holders == nil {
		t.holders = map[string]*copier{}
	}
	maps.Copy(t.holders, wanted)
	context.AfterFunc(c.ctx, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		maps.DeleteFunc(t.holders, func(_ string, holder *copier) bool { return holder == c })
	})
	return ""
}
