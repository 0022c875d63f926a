package redis

import (
	"context"
	"slices"
	"sync"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/router"
)

// hub turns the nodes' reports of changed keys into clients' invalidations.
// Every node broadcasts all its changes to it, whoever made them, so cached
// reads can stay on the shared links. Whenever it may have missed a report, it
// invalidates whatever that could have concerned.
type hub struct {
	unsifted
	mu      sync.Mutex
	mesh    *mesh // nil without members
	members map[*tracker]struct{}
	// broadcasts are the members in BCAST mode.
	broadcasts map[*tracker]struct{}
	readers    map[string]map[*tracker]struct{} // by key, in any database
	size       int
}

// trackedCost is about what the table takes for a key and one reader: the key as
// the allocator rounds it, its set of readers, and a slot in two maps.
func trackedCost(key string) int { return len(key) + len(key)/8 + 320 }

// serve makes t a member, and waits until the nodes are reporting.
func (h *hub) serve(ctx context.Context, t *tracker) error {
	h.mu.Lock()
	if h.mesh == nil {
		h.members, h.broadcasts = map[*tracker]struct{}{}, map[*tracker]struct{}{}
		h.readers = map[string]map[*tracker]struct{}{}
		h.mesh = newMesh(t.s.peer, resp.RESP3, h)
	}
	h.members[t], t.served = struct{}{}, true
	m := h.mesh
	h.mu.Unlock()

	err := m.tell(context.WithoutCancel(ctx), nil) // a client's leaving is no node's silence
	if t.broadcast {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.broadcasts[t] = struct{}{}
	}
	return err
}

// drop ends t's membership. Its keys pass to heir, a member, if there is one.
func (h *hub) drop(t, heir *tracker) {
	if !t.served {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for key := range t.keys {
		if heir != nil {
			h.link(heir, key)
		}
		h.unlink(t, key)
	}
	delete(h.members, t)
	delete(h.broadcasts, t)
	if len(h.members) == 0 {
		h.mesh.close()
		h.mesh, h.readers = nil, nil
	}
}

// remember invalidates arbitrary keys early once the table is past its allowance,
// as Redis does with its own.
func (h *hub) remember(t *tracker, keys [][]byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, key := range keys {
		if _, known := t.keys[string(key)]; !known {
			h.link(t, string(key))
		}
	}
	if limit := t.s.state.allowance.tracked(); h.size > limit {
		for key := range h.readers {
			if h.expire(key); h.size <= limit {
				break
			}
		}
	}
}

// link, unlink and expire need the lock.
func (h *hub) link(t *tracker, key string) {
	if h.readers[key] == nil {
		h.readers[key] = map[*tracker]struct{}{}
	}
	h.readers[key][t], t.keys[key] = struct{}{}, struct{}{}
	h.size += trackedCost(key)
}

func (h *hub) unlink(t *tracker, key string) {
	delete(t.keys, key)
	shrink(&t.keys, &t.peak)
	if delete(h.readers[key], t); len(h.readers[key]) == 0 {
		delete(h.readers, key)
	}
	h.size -= trackedCost(key)
}

func (h *hub) expire(key string) {
	for t := range h.readers[key] {
		h.unlink(t, key)
		t.invalidate([][]byte{[]byte(key)})
	}
}

func (*hub) greeting() []byte { return resp.Request("CLIENT", "TRACKING", "ON", "BCAST") }

func (h *hub) attend(string, *router.Routes) listener { return h }

// hear takes any server's word for a key. A proxy that has missed a switch learns
// of writes to a moved key only from a server that it does not take for the owner.
func (h *hub) hear(message [][]byte, _ []byte) {
	if string(resp.Text(message[0])) != "invalidate" {
		return
	}
	keys := resp.Elements(message[1])
	h.mu.Lock()
	defer h.mu.Unlock()
	if resp.IsNull(message[1]) { // a flush
		for t := range h.members {
			h.flush(t)
		}
		return
	}
	for i := range keys {
		keys[i] = resp.Text(keys[i])
		if h.readers[string(keys[i])] != nil {
			h.expire(string(keys[i]))
		}
	}
	for t := range h.broadcasts {
		rules := t.s.rules()
		covered := slices.DeleteFunc(slices.Clone(keys), func(key []byte) bool {
			return router.Reserved(key) || !t.covers(key) || !rules.MayUseKey(key, 0)
		})
		if len(covered) == 0 {
			continue
		}
		// A report does not say in which database its keys are, so they may not be the pool's.
		if routes, _ := t.s.peer.Routes(); routes.Pool.Confined() {
			covered = nil
		}
		t.invalidate(covered)
	}
}

// startOver has a tracker, which may be nil, drop all that it has cached.
func (h *hub) startOver(t *tracker) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, member := h.members[t]; member {
		h.flush(t)
	}
}

// flush needs the lock.
func (h *hub) flush(t *tracker) {
	for key := range t.keys {
		h.unlink(t, key)
	}
	t.invalidate(nil)
}

func (h *hub) missed(routes *router.Routes, addr string, still bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if addr == "" {
		for t := range h.members {
			if len(t.keys) > 0 {
				h.flush(t)
			}
		}
	}
	for key := range h.readers {
		if routes.Pool.Nodes[routes.Owner([]byte(key))].Addr == addr {
			h.expire(key)
		}
	}
	if !still {
		for t := range h.broadcasts {
			t.invalidate(nil)
		}
	}
}
