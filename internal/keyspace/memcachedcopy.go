package keyspace

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// longestRelativeTTL is where memcached starts to read a TTL as a Unix time.
const longestRelativeTTL = 30 * 24 * 60 * 60

func (m *memcached) CopyTo(to Server, fence Fence, _ int, keys [][]byte) (result Copied, err error) {
	receiver, ok := to.(*memcached)
	if !ok {
		return result, fmt.Errorf("server %s is not a memcached", to.Addr())
	}
	for batch := range slices.Chunk(keys, batchKeys) {
		heads, err := m.get(batch, " s")
		if err != nil {
			return result, err
		}
		sizes := make([]int64, len(batch))
		for i := range heads {
			sizes[i] = heads[i].size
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
func (r *metaReply) live() bool {
	return r.hit() && (r.ttl == -1 || r.ttl > 0) && !r.stale && (!r.leased || len(r.value) > 0)
}

// age takes seconds off the time that items have left.
func age(items []metaReply, seconds int64) {
	for i := range items {
		if item := &items[i]; item.ttl > 0 {
			item.ttl = max(item.ttl-seconds, 0)
		}
	}
}

// put stores the live items and deletes the other keys. It goes over a key
// again if that changed between its inspection and its write.
func (m *memcached) put(fence Fence, keys [][]byte, items []metaReply, result *Copied) error {
	todo := make(map[string]*metaReply, len(keys))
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
		var p metaPipeline
		var sent []conditional
		for i, key := range keys {
			if item := todo[string(key)]; item != nil && (item.live() || tokens[i].hit()) {
				m.addWrite(&p, key, item, &tokens[i])
				sent = append(sent, conditional{key, item, tokens[i].hit()})
			}
			delete(todo, string(key))
		}
		replies, err := m.run(&p)
		if err != nil {
			return err
		}
		keys = nil
		for i, w := range sent {
			switch code := replies[i].code; {
			case code == "HD":
				result.Added += w.added()
				continue
			case strings.Contains(code, "too large"):
				result.Refused, w.item = append(result.Refused, w.key), &metaReply{}
			case replies[i].failed():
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
	item    *metaReply
	existed bool
}

func (w conditional) added() int64 {
	switch {
	case !w.existed:
		return 1
	case !w.item.live():
		return -1
	default:
		return 0
	}
}

// addWrite adds the command that turns a key into item, if it is still as seen.
func (m *memcached) addWrite(p *metaPipeline, key []byte, item, seen *metaReply) {
	condition := " ME"
	if seen.hit() {
		condition = " C" + strconv.FormatUint(seen.cas, 10)
	}
	if !item.live() {
		p.add("md", key, condition)
		return
	}
	ttl := max(item.ttl, 0)
	if ttl > longestRelativeTTL {
		ttl += time.Now().Unix() + m.skew
	}
	p.set(key, item.value, " T"+strconv.FormatInt(ttl, 10)+" F"+strconv.FormatUint(item.flags, 10)+condition)
}
