package keyspace

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"ringproxy/internal/protocol"
)

// longestRelativeTTL is where memcached starts to read a TTL as a Unix time.
const longestRelativeTTL = 30 * 24 * 60 * 60

// CheckGiver fails with ErrUnsupported if a move that copies a server's keys
// could lose some unnoticed. CopyTo fails in the same way.
func CheckGiver(server Server) error {
	if m, ok := server.(*memcached); ok && m.release < protocol.SinceHashWalk {
		return lasting{fmt.Errorf("server %s is memcached %v, which may leave keys that are in use out of a listing, so they cannot be copied safely; "+
			"that needs %v or later. Pass --cold to go on without its keys", m.addr, m.release, protocol.SinceHashWalk), ErrUnsupported}
	}
	return nil
}

func (m *memcached) CopyTo(to Server, fence Fence, _ int, keys [][]byte) (result Copied, err error) {
	receiver, ok := to.(*memcached)
	if !ok {
		return result, fmt.Errorf("server %s is not a memcached", to.Addr())
	}
	if err := CheckGiver(m); err != nil {
		return result, err
	}
	err = m.readRuns(fence, keys, func(run [][]byte, items []protocol.MetaReply) error {
		return receiver.receive(fence, run, items, &result)
	})
	return result, err
}

// readRuns passes write the items that the fence admits, a few megabytes at a time.
func (m *memcached) readRuns(fence Fence, keys [][]byte, write func(run [][]byte, items []protocol.MetaReply) error) error {
	for batch := range slices.Chunk(keys, batchKeys) {
		sizes, err := m.weigh(batch)
		if err == nil {
			err = fence.admit(sizes)
		}
		if err != nil {
			return err
		}
		for _, run := range byWeight(batch, sizes) {
			items, err := m.look(run, wholeItem)
			if err == nil {
				err = write(run, items)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// weigh is Sizes for keys that are about to be read. It knows every size, and
// counts a value that extstore has put on disk.
func (m *memcached) weigh(keys [][]byte) ([]int64, error) {
	heads, err := m.look(keys, sizeOnly)
	if err != nil {
		return nil, err
	}
	sizes := make([]int64, len(keys))
	for i := range heads {
		if heads[i].Hit() {
			sizes[i] = itemSize(keys[i], &heads[i])
		}
	}
	return sizes, nil
}

// receive is put that also keeps stale items stale, or else leaves them out.
func (m *memcached) receive(fence Fence, keys [][]byte, items []protocol.MetaReply, result *Copied) error {
	var stale [][]byte
	for i := range items {
		switch {
		case !items[i].Stale:
		case m.metaNames(keys[i]):
			stale = append(stale, keys[i])
		default:
			items[i] = protocol.MetaReply{}
			result.Skipped++
		}
	}
	if err := m.put(fence, keys, items, result); err != nil || len(stale) == 0 {
		return err
	}
	tokens, err := m.inspect(fence, stale)
	if err != nil {
		return err
	}
	var c commands
	for i, key := range stale {
		if tokens[i].Hit() {
			c.line(i, "md", key, m.invalidation(tokens[i].CAS))
		}
	}
	replies, err := m.run(&c, len(stale))
	for i := 0; i < len(stale) && err == nil; i++ {
		if replies[i].Failed() {
			err = fmt.Errorf("server %s refuses to mark key %s as stale: %s", m.addr, Quote(stale[i]), replies[i].Code)
		} else if replies[i].Code == "EX" {
			err = m.contested(stale[i])
		}
	}
	return err
}

func (m *memcached) contested(key []byte) error {
	return fmt.Errorf("something else keeps writing key %s on server %s", Quote(key), m.addr)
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
		c := newCommands(len(keys))
		sent := make([]conditional, 0, len(keys))
		for i, key := range keys {
			if item := todo[string(key)]; item != nil && (live(item) || tokens[i].Hit()) {
				if err := m.addWrite(&c, len(sent), key, item, &tokens[i]); err != nil {
					return err
				}
				sent = append(sent, conditional{key, item, tokens[i].Hit()})
			}
			delete(todo, string(key))
		}
		replies, err := m.run(&c, len(sent))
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
	return m.contested(keys[0])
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
func (m *memcached) addWrite(c *commands, slot int, key []byte, item, seen *protocol.MetaReply) error {
	if !live(item) {
		m.addDelete(c, slot, key, seen.CAS)
		return nil
	}
	s := storage{key: key, value: item.Value, flags: item.Flags, expiry: max(item.TTL, 0), ifAbsent: !seen.Hit(), cas: seen.CAS}
	if s.expiry > longestRelativeTTL {
		s.expiry = min(s.expiry+m.now(), latestExpiry)
	}
	switch plain := protocol.PlainKey(key); {
	case item.Base64 && m.takesBase64(key):
		c.store(slot, inBase64, s)
	case plain && m.release >= protocol.SinceMetaSet:
		c.store(slot, inMeta, s)
	case plain:
		c.store(slot, inText, s)
	case m.hasBinary():
		c.store(slot, inBinary, s)
	case m.takesBase64(key):
		c.store(slot, inBase64, s)
	default:
		return lasting{fmt.Errorf("server %s cannot store key %s, which needs the binary protocol; start it without -Y or -B ascii", m.addr, Quote(key)), ErrUnsupported}
	}
	return nil
}

func (m *memcached) addDelete(c *commands, slot int, key []byte, cas uint64) {
	switch {
	case m.metaNames(key) && m.release >= protocol.SinceMetaDeleteCAS:
		c.line(slot, "md", key, ifCAS(cas))
	case m.hasBinary():
		c.packet(slot, protocol.Packet{Opcode: protocol.OpDelete, Key: key, CAS: cas})
	// No delete takes a condition here. So an expired item replaces this one, and
	// a read makes the server free it.
	case protocol.PlainKey(key):
		c.store(slot, inText, storage{key: key, expiry: -1, cas: cas})
		c.line(unwanted, "gets", key, "")
	default:
		c.store(slot, inBase64, storage{key: key, expiry: -1, cas: cas})
		c.line(unwanted, "me", key, "")
	}
}
