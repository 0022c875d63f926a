package nearcache

import (
	"encoding/binary"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"ringproxy/internal/store"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

const (
	stripes = 4096
	// maxVariants is how many different requests for one key are remembered.
	maxVariants = 8
	// A reply may take this share of the near cache at most.
	largestShare = 16
)

// Cache holds recent replies to lookups, for all workers. It lasts for one
// epoch. A nil one holds nothing.
//
// The item of a key is a run of variants: a request for the key and its reply.
type Cache struct {
	routes  *router.Routes // under which it was made
	mu      sync.Mutex
	items   *store.Store
	largest int
	stripes [stripes]stripe
}

// stripe is state that the keys with one hash share.
type stripe struct {
	// writes keeps a reply out that was on its way while its key was written.
	writes uint32
	// refreshed is when a reader was last sent on to the node ahead of time.
	refreshed time.Duration
}

// Next returns the cache for a pool's new routes: n if its replies still hold, a new
// one, or nil if no rule asks for one. budget is the proxy's memory budget.
func (n *Cache) Next(routes *router.Routes, budget int) *Cache {
	config := routes.Pool
	if !slices.ContainsFunc(config.Rules, func(r router.Rule) bool { return r.NearCache > 0 }) {
		return nil
	}
	if n != nil {
		before := n.routes.Pool
		if before.Epoch == config.Epoch && slices.Equal(before.Rules, config.Rules) && before.NearCacheWithin(budget) == config.NearCacheWithin(budget) &&
			before.NearCacheEviction == config.NearCacheEviction && n.routes.SamePlaces(config) {
			return n
		}
	}
	policy, err := store.NewPolicy(config.NearCacheEviction)
	if err != nil { // a later release's, which this one has to do without
		policy = store.NewLRU()
	}
	limit := config.NearCacheWithin(budget)
	return &Cache{routes: routes, items: store.New(int64(limit), policy, time.Now), largest: limit / largestShare}
}

func (n *Cache) stripe(key []byte) *stripe { return &n.stripes[xxhash.Sum64(key)%stripes] }

// Bytes returns the memory that the replies take.
func (n *Cache) Bytes() int {
	if n == nil {
		return 0
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return int(n.items.Stats().Bytes)
}

// variant is one request for a key, when it was sent, and its reply.
type variant struct {
	sent           time.Duration
	dialect        uint8
	request, reply []byte
}

func (v variant) appendTo(dst []byte) []byte {
	dst = append(binary.LittleEndian.AppendUint64(dst, uint64(v.sent)), v.dialect)
	dst = binary.LittleEndian.AppendUint32(dst, uint32(len(v.request)))
	dst = binary.LittleEndian.AppendUint32(dst, uint32(len(v.reply)))
	return append(append(dst, v.request...), v.reply...)
}

func cutVariant(item []byte) (v variant, rest []byte) {
	const header = 17
	middle := header + int(binary.LittleEndian.Uint32(item[9:]))
	end := middle + int(binary.LittleEndian.Uint32(item[13:]))
	return variant{time.Duration(binary.LittleEndian.Uint64(item)), item[8], item[header:middle], item[middle:end]}, item[end:]
}

func (v variant) answers(mode wire.ConnMode, request []byte) bool {
	return v.dialect == mode.Dialect && string(v.request) == string(request)
}

// get returns the reply to a request if one is younger than life, and nobody
// may change it. Otherwise it returns what put will need.
func (n *Cache) get(key []byte, mode wire.ConnMode, request []byte, life time.Duration, now time.Duration) (reply []byte, writes uint32) {
	stripe := n.stripe(key)
	n.mu.Lock()
	defer n.mu.Unlock()
	item, _ := n.items.Get(store.Key{Database: int(mode.Database), Name: string(key)})
	for rest := item.Value; len(rest) > 0; {
		var v variant
		if v, rest = cutVariant(rest); !v.answers(mode, request) || now-v.sent >= life {
			continue
		}
		// One reader renews a reply in the last quarter of its life, so that all
		// of a hot key's readers do not miss together.
		if quarter := life / 4; now-v.sent < life-quarter || now-stripe.refreshed < quarter {
			return v.reply, 0
		}
		stripe.refreshed = now
	}
	return nil, stripe.writes
}

// put remembers a reply, unless the key may have been written since get.
func (n *Cache) put(key []byte, mode wire.ConnMode, fresh variant, life time.Duration, writes uint32) {
	if len(fresh.request)+len(fresh.reply) > n.largest {
		return
	}
	name, stripe, value := store.Key{Database: int(mode.Database), Name: string(key)}, n.stripe(key), fresh.appendTo(nil)
	n.mu.Lock()
	defer n.mu.Unlock()
	if stripe.writes != writes {
		return
	}
	item, _ := n.items.Peek(name)
	for rest, kept := item.Value, 1; len(rest) > 0 && kept < maxVariants; {
		var v variant
		if v, rest = cutVariant(rest); fresh.sent-v.sent < life && !v.answers(mode, fresh.request) && len(value) < n.largest {
			value = v.appendTo(value)
			kept++
		}
	}
	_ = n.items.Set(name, store.Item{Value: value, Deadline: n.items.Now() + life.Milliseconds() + 1}) // it is under the limit
}

// forget drops those of the keys that the rules let it hold.
func (n *Cache) forget(keys [][]byte, database int) {
	for _, key := range keys {
		if n.routes.Rule(key).NearCache > 0 {
			n.mu.Lock()
			n.stripe(key).writes++
			n.items.Delete(store.Key{Database: database, Name: string(key)})
			n.mu.Unlock()
		}
	}
}

// Empty drops every reply, and keeps out those that are on their way.
func (n *Cache) Empty() {
	if n == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for i := range n.stripes {
		n.stripes[i].writes++
	}
	n.items.Flush(func(int) bool { return true })
}
