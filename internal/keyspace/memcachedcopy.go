package keyspace

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"ringproxy/internal/protocol"
)

// longestRelativeTTL is where memcached starts to read a TTL as a Unix time.
const longestRelativeTTL = 30 * 24 * 60 * 60

// itemOverhead is the most that an item takes besides its key and value.
const itemOverhead = 63

// Sizes gives the size by which the server chooses an item's slab class.
func (m *memcached) Sizes(_ int, keys [][]byte) ([]int64, error) {
	heads, err := m.get(keys, " s")
	if err != nil {
		return nil, err
	}
	sizes := make([]int64, len(keys))
	for i, head := range heads {
		if head.Hit() {
			sizes[i] = itemOverhead + int64(len(keys[i])) + head.Size
		}
	}
	return sizes, nil
}

func (m *memcached) CopyTo(to Server, fence Fence, _ int, keys [][]byte) (result Copied, err error) {
	receiver, ok := to.(*memcached)
	if !ok {
		return result, fmt.Errorf("server %s is not a memcached", to.Addr())
	}
	for batch := range slices.Chunk(keys, batchKeys) {
		sizes, err := m.Sizes(0, batch)
		if err == nil {
			err = fence.admit(sizes)
		}
		if err != nil {
			return result, err
		}
		for _, run := range byWeight(batch, sizes) {
			items, err := m.get(run, " v t f")
			if err == nil {
				err = receiver.put(fence, run, items, &result)
			}
			if err != nil {
				return result, err
			}
		}
	}
	return result, nil
}

// live reports whether an item is a value worth copying. A copy of a stale
// item, or of the empty one that stands for a lease, would pass for fresh.
func live(r *protocol.MetaReply) bool {
	return r.Hit() && (r.TTL == -1 || r.TTL > 0) && !r.Stale && (!r.Leased || len(r.Value) > 0)
}

// age takes seconds off the time that items have left.
func age(items []protocol.MetaReply, seconds int64) {
	for i := range items {
		if item := &items[i]; item.TTL > 0 {
			item.TTL = max(item.TTL-seconds, 0)
		}
	}
}

// put stores the live items and deletes the other keys. It goes over a key
// again if that changed between its inspection and its write.
func (m *memcached) put(fence Fence, keys [][]byte, items []protocol.MetaReply, result *Copied) error {
	todo := make(map[string]*protocol.MetaReply, len(keys))
	for i, key := range keys {
		todo[string(key)] = &items[i]
	}
	read := time.Now()
	for range fenceTries {
		tokens, err := m.inspect(fence, keys)
		if err != nil {
			return err
		}
		// A server counts whole seconds, so a wait that is long enough to matter
		// is rounded up, lest an item that has expired come back.
		if waited := time.Since(read); waited > time.Second/2 {
			age(items, int64(waited/time.Second)+1)
			read = time.Now()
		}
		var p protocol.MetaPipeline
		var sent []conditional
		for i, key := range keys {
			if item := todo[string(key)]; item != nil && (live(item) || tokens[i].Hit()) {
				m.addWrite(&p, key, item, &tokens[i])
				sent = append(sent, conditional{key, item, tokens[i].Hit()})
			}
			delete(todo, string(key))
		}
		replies, err := m.run(&p)
		if err != nil {
			return err
		}
		keys = nil
		for i, w := range sent {
			switch code := replies[i].Code; {
			case code == "HD":
				result.Added += w.added()
				continue
			case strings.Contains(code, "too large"):
				result.Refused, w.item = append(result.Refused, w.key), &protocol.MetaReply{}
			case strings.Contains(code, "out of memory"):
				return lasting{fmt.Errorf("server %s has no memory for key %s", m.addr, Quote(w.key)), ErrFull}
			case replies[i].Failed():
				return fmt.Errorf("server %s refuses key %s: %s", m.addr, Quote(w.key), code)
			}
			keys, todo[string(w.key)] = append(keys, w.key), w.item
		}
		if len(keys) == 0 {
			return nil
		}
	}
	return fmt.Errorf("something else keeps writing key %s on server %s", Quote(keys[0]), m.addr)
}

// conditional is a write that was sent.
type conditional struct {
	key     []byte
	item    *protocol.MetaReply
	existed bool
}

func (w conditional) added() int64 {
	switch {
	case !w.existed:
		return 1
	case !live(w.item):
		return -1
	default:
		return 0
	}
}

// addWrite adds the command that turns a key into item, if it is still as seen.
func (m *memcached) addWrite(p *protocol.MetaPipeline, key []byte, item, seen *protocol.MetaReply) {
	condition := " ME"
	if seen.Hit() {
		condition = " C" + strconv.FormatUint(seen.CAS, 10)
	}
	if !live(item) {
		p.Add("md", key, condition)
		return
	}
	ttl := max(item.TTL, 0)
	if ttl > longestRelativeTTL {
		ttl += time.Now().Unix() + m.skew
	}
	p.Set(key, item.Value, " T"+strconv.FormatInt(ttl, 10)+" F"+strconv.FormatUint(item.Flags, 10)+condition)
}
