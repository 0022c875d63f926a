package keyspace

import (
	"fmt"
	"strconv"

	"ringproxy/internal/protocol"
	"ringproxy/router"
)

// detail is what to learn of an item, as flags of mg. The flag u leaves the
// item's place in the LRU, its fetched bit and its time of last use alone.
type detail string

const (
	casOnly    detail = " c u"
	sizeOnly   detail = " s f c u"
	allButData detail = " s t f c k u"
	wholeItem  detail = " v t f c k u"
)

// itemOverhead is what an item takes besides its key, its value and any flags.
const itemOverhead = 59

// itemSize returns the size by which a server chooses an item's slab class.
func itemSize(key []byte, item *protocol.MetaReply) int64 {
	size := itemOverhead + int64(len(key)) + item.Size
	if item.Flags != 0 {
		size += 4
	}
	return size
}

// take reads items. A key that mg cannot name is read as a client would, and
// comes without its TTL. The caller must overwrite or giveBack those that it Won.
func (m *memcached) take(keys [][]byte, want detail) ([]protocol.MetaReply, error) {
	c := newCommands(len(keys))
	for i, key := range keys {
		switch {
		case m.metaNames(key):
			c.line(i, "mg", key, string(want))
		case m.hasBinary():
			c.packet(i, protocol.Packet{Opcode: protocol.OpGet, Key: key})
		case protocol.PlainKey(key):
			c.line(i, "gets", key, "")
		default: // nothing can have stored it
		}
	}
	c.text.dropValues, c.binary.dropValues = want != wholeItem, want != wholeItem
	replies, err := m.run(&c, len(keys))
	for i := 0; i < len(replies) && err == nil; i++ {
		if replies[i].Failed() {
			_ = m.giveBack(keys, replies) // the refusal matters more
			err = m.unreadable(keys[i], &replies[i])
		}
	}
	return replies, err
}

func (m *memcached) unreadable(key []byte, refusal *protocol.MetaReply) error {
	return fmt.Errorf("server %s refuses to read key %s: %s", m.addr, Quote(key), refusal.Code)
}

// giveBack returns the right to refill a stale item, which memcached hands to
// the first mg whatever its flags. Invalidating the item again has the next
// client win. Before SinceChosenCAS that also gives it a new CAS value.
func (m *memcached) giveBack(keys [][]byte, items []protocol.MetaReply) error {
	var c commands
	for i := range items {
		if item := &items[i]; item.Won {
			flags := m.invalidation(item.CAS)
			if m.release >= protocol.SinceChosenCAS {
				flags += " E" + strconv.FormatUint(item.CAS, 10)
			}
			c.line(unwanted, "md", keys[i], flags)
		}
	}
	_, err := m.run(&c, 0) // an item that has changed meanwhile needs nothing
	return err
}

// invalidation returns the flags of an md that makes an item stale, if it is
// unchanged. A release that cannot check that may ask for one refill too many.
func (m *memcached) invalidation(cas uint64) string {
	if m.release < protocol.SinceMetaDeleteCAS {
		return " I"
	}
	return " I" + ifCAS(cas)
}

// look reads items, and leaves them as they were as far as memcached allows.
func (m *memcached) look(keys [][]byte, want detail) ([]protocol.MetaReply, error) {
	items, err := m.take(keys, want)
	if err == nil {
		err = m.giveBack(keys, items)
	}
	if err == nil && (want == allButData || want == wholeItem) {
		err = m.addTTLs(keys, items)
	}
	return items, err
}

// addTTLs completes the items that mg cannot name, whose deadlines only a
// listing tells. Those of proxies are taken to have none.
func (m *memcached) addTTLs(keys [][]byte, items []protocol.MetaReply) error {
	unlisted := map[string][]int{}
	for i, key := range keys {
		if m.metaNames(key) {
			continue
		}
		switch entry, listed := m.listed.use(key); {
		case !items[i].Hit():
		case router.Reserved(key):
			items[i].TTL = -1
		case listed:
			items[i].TTL = entry.ttl(m.now())
		default:
			unlisted[string(key)] = append(unlisted[string(key)], i)
		}
	}
	if len(unlisted) == 0 {
		return nil
	}
	// An item that this misses has gone since it was read, and keeps a TTL of 0.
	return m.crawl(m.ctx, func(entry dumpEntry) error {
		key, err := entry.key()
		for _, i := range unlisted[string(key)] {
			items[i].TTL = entry.ttl(m.now())
		}
		return err
	})
}

// Sizes asks with me, which is no read of the item. Of a key that me cannot
// name, it knows the size only while the key is in a listing's latest batch.
// Otherwise a delete whose condition cannot hold shows whether the key exists.
func (m *memcached) Sizes(_ int, keys [][]byte) ([]int64, error) {
	var c commands
	sizes := make([]int64, len(keys))
	for i, key := range keys {
		if m.metaNames(key) {
			c.line(i, "me", key, "")
			continue
		}
		switch entry, listed := m.listed.peek(key); {
		case listed:
			sizes[i] = entry.size
		case m.hasBinary():
			c.packet(i, protocol.Packet{Opcode: protocol.OpDelete, Key: key, CAS: impossibleToken})
		case protocol.PlainKey(key):
			sizes[i] = UnknownSize
		}
	}
	replies, err := m.run(&c, len(keys))
	for i := 0; i < len(keys) && err == nil; i++ {
		switch reply := &replies[i]; {
		case reply.Failed():
			err = m.unreadable(keys[i], reply)
		case reply.Code == "ME":
			sizes[i] = reply.Size
		case reply.Code == "EX":
			sizes[i] = UnknownSize
		}
	}
	return sizes, err
}

func (m *memcached) describe(_ int, keys [][]byte) (items []router.Item, err error) {
	var asked [][]byte
	for _, key := range keys {
		// Without mg, reading the size would count as a use of the item.
		if entry, listed := m.listed.peek(key); listed && entry.size != UnknownSize {
			items = append(items, router.Item{Key: key, Type: String, Size: entry.size - itemOverhead})
		} else {
			asked = append(asked, key)
		}
	}
	heads, err := m.look(asked, sizeOnly)
	for i := 0; i < len(asked) && err == nil; i++ {
		if heads[i].Hit() && !heads[i].Stale {
			items = append(items, router.Item{Key: asked[i], Type: String, Size: int64(len(asked[i])) + heads[i].Size})
		}
	}
	return items, err
}

// fetch leaves out stale items, since an Item would pass for fresh.
func (m *memcached) fetch(_ int, items []router.Item) (found []router.Item, err error) {
	groups := map[detail][]router.Item{}
	for _, item := range items {
		switch entry, listed := m.listed.peek(item.Key); {
		case !item.Withheld:
			groups[wholeItem] = append(groups[wholeItem], item)
		case listed:
			item.TTL = 1000 * max(entry.ttl(m.now()), 0)
			found = append(found, item)
		default:
			groups[allButData] = append(groups[allButData], item)
		}
	}
	for _, want := range []detail{wholeItem, allButData} {
		group := groups[want]
		keys := make([][]byte, len(group))
		for i := range group {
			keys[i] = group[i].Key
		}
		replies, err := m.look(keys, want)
		if err != nil {
			return nil, err
		}
		for i, item := range group {
			if r := &replies[i]; live(r) && !r.Stale {
				item.Value, item.Size = r.Value, int64(len(item.Key))+r.Size
				item.TTL, item.Flags, item.Base64 = 1000*max(r.TTL, 0), uint32(r.Flags), r.Base64
				found = append(found, item)
			}
		}
	}
	return found, nil
}

// live reports whether an item is a value, unlike the empty one that stands
// for a lease.
func live(r *protocol.MetaReply) bool {
	placeholder := r.Leased && !r.Stale && r.Size == 0 && r.Flags == 0
	return r.Hit() && (r.TTL == -1 || r.TTL > 0) && !placeholder
}
