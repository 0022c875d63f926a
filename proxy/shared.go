package proxy

import (
	"bytes"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
)

const (
	// worthSharing is the size from which one copy for all clients costs less than
	// a copy for each.
	worthSharing = 2 << 10
	// mostMailed is how many pushed bytes may await the workers before the private
	// connections stop being read.
	mostMailed = 1 << 20
	// sharedSteps says how often shared bytes are checked against total_buffer:
	// whenever one part in so many of it has been added.
	sharedSteps = 32
	// fewShared is the part of total_buffer up to which shared bytes close no client.
	fewShared = 8
)

// sharedStore keeps one copy of equal bytes, however many clients they wait for.
// Each subscriber has its own connection to a node, so only their content shows
// that two messages are the same. It is safe for concurrent use.
type sharedStore struct {
	mu     sync.Mutex
	byHash map[uint64]*sharedBytes

	size      atomic.Int64 // of all that it holds
	unchecked atomic.Int64 // bytes added since total_buffer was last checked
	mailed    atomic.Int64 // bytes pushed that no worker has taken
	// shedding lets one goroutine at a time close clients.
	shedding sync.Mutex
}

// sharedBytes never change, and last until each holder has called Return.
type sharedBytes struct {
	store   *sharedStore
	bytes   []byte
	hash    uint64
	holders int // guarded by store.mu
}

// share returns the store's copy of p, or nil if p is too small to share.
func (s *sharedStore) share(p []byte) *sharedBytes {
	if len(p) < worthSharing {
		return nil
	}
	hash := xxhash.Sum64(p)
	if known := s.join(hash, p, nil); known != nil {
		return known
	}
	return s.join(hash, p, &sharedBytes{store: s, bytes: bytes.Clone(p), hash: hash, holders: 1})
}

// join adds a holder to the bytes that equal p. If there are none, it returns
// fresh, which unless it is nil then belongs to the store. Bytes are compared
// without the lock, for which workers wait.
func (s *sharedStore) join(hash uint64, p []byte, fresh *sharedBytes) *sharedBytes {
	s.mu.Lock()
	known := s.byHash[hash]
	if known != nil {
		known.holders++
	} else if fresh != nil {
		if s.byHash == nil {
			s.byHash = map[uint64]*sharedBytes{}
		}
		s.byHash[hash] = fresh
	}
	s.mu.Unlock()
	if known != nil {
		if bytes.Equal(known.bytes, p) {
			return known
		}
		known.Return()
	}
	if fresh != nil {
		s.size.Add(int64(cap(fresh.bytes)))
		s.unchecked.Add(int64(cap(fresh.bytes)))
	}
	return fresh
}

// Bytes is for netio.
func (b *sharedBytes) Bytes() []byte { return b.bytes }

// Return ends one holder's use of the bytes.
func (b *sharedBytes) Return() {
	s := b.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if b.holders--; b.holders > 0 {
		return
	}
	s.size.Add(int64(-cap(b.bytes)))
	if s.byHash[b.hash] == b {
		delete(s.byHash, b.hash)
	}
}

func (b *sharedBytes) len() int {
	if b == nil {
		return 0
	}
	return len(b.bytes)
}

// makeRoom returns when the workers have caught up with what was pushed, and the
// clients are within total_buffer with the shared bytes counted in. It waits for
// the workers, so they must not call it.
func (p *Proxy) makeRoom() {
	s := &p.shared
	if s.mailed.Load() > mostMailed {
		for _, w := range p.workers {
			w.call(func() {})
		}
	}
	if s.unchecked.Load() < p.totalBuffer.Load()/sharedSteps {
		return
	}
	s.shedding.Lock()
	defer s.shedding.Unlock()
	p.shedForShared()
	s.unchecked.Store(0)
}

// overfull reports whether the shared bytes take the clients past total_buffer. While
// they are few, it is for the workers to keep that limit.
func (p *Proxy) overfull() bool {
	shared, limit := p.shared.size.Load(), p.totalBuffer.Load()
	return shared > limit/fewShared && shared+p.buffered.Load()-p.orphaned.Load()-p.overdraft.bytes.Load() > limit
}

// watchShared is for a worker whose clients may have grown beside shared bytes to
// which nothing is being added.
func (p *Proxy) watchShared() {
	if p.overfull() && p.shared.shedding.TryLock() {
		go func() {
			defer p.shared.shedding.Unlock()
			p.shedForShared()
		}()
	}
}

// shedForShared closes the clients that hold most, until the rest fit. It looks at
// those of all workers, since shared bytes are freed only with their last holder.
func (p *Proxy) shedForShared() {
	if !p.overfull() {
		return
	}
	type holder struct {
		client *client
		bytes  int
	}
	var holders []holder
	for _, w := range p.workers {
		w.call(func() {
			for c := range w.clients {
				if n := c.accounted + c.sharedOutput() + int(c.pushes.held.Load()); n > 0 {
					holders = append(holders, holder{c, n})
				}
			}
			w.report()
		})
	}
	slices.SortFunc(holders, func(a, b holder) int { return b.bytes - a.bytes })
	limit := int(p.totalBuffer.Load())
	for i, h := range holders {
		// Once the rest would fit, the excess is what closed clients have yet to let go.
		if !p.overfull() || h.bytes*(len(holders)-i) <= limit {
			return
		}
		c := h.client
		c.worker.call(func() {
			if !c.closed() {
				c.expel("total_buffer", limit)
				c.worker.report()
			}
		})
	}
}
