package redis

import (
	"context"
	"sync"
	"time"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/journal"
	"ringproxy/proxy/internal/wire"
)

// litterDelay is how long the entries of a job that has ended stay in the journals, so
// that one request removes those of many.
const litterDelay = 10 * time.Millisecond

// litterBin gathers those entries for one pool.
type litterBin struct {
	mu      sync.Mutex
	litter  []txn.Litter
	running bool
}

func (b *litterBin) add(pool wire.Pool, l txn.Litter) {
	if len(l.Nodes) == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.litter = append(b.litter, l); !b.running {
		b.running = true
		go b.empty(pool)
	}
}

// empty runs until no more comes. What it fails to remove, the leader finds later.
func (b *litterBin) empty(pool wire.Pool) {
	for {
		time.Sleep(litterDelay)
		b.mu.Lock()
		litter := b.litter
		b.litter, b.running = nil, litter != nil
		b.mu.Unlock()
		if litter == nil {
			return
		}
		if permit, err := pool.Admit(context.Background(), journal.Finishing); err == nil {
			store := journal.Open(pool, permit)
			_ = txn.Clear(store, litter...)
			_ = store.Close()
		}
	}
}
