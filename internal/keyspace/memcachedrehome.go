package keyspace

import (
	"fmt"

	"ringproxy/internal/protocol"
)

// Rehome works on any release, since no client uses a stray, and so no listing
// keeps missing one.
func (m *memcached) Rehome(to Server, fence Fence, _ int, keys [][]byte) (result Rehomed, err error) {
	receiver, ok := to.(*memcached)
	if !ok {
		return result, fmt.Errorf("server %s is not a memcached", to.Addr())
	}
	err = m.readRuns(fence, keys, func(run [][]byte, items []protocol.MetaReply) error {
		return receiver.adopt(fence, run, items, &result)
	})
	return result, err
}

// adopt stores the items whose keys the server lacks. A stale one counts as
// kept, since clients would see it as fresh until it was marked.
func (m *memcached) adopt(fence Fence, keys [][]byte, items []protocol.MetaReply, result *Rehomed) error {
	// An ms that is refused as too large deletes the old value, even in add mode.
	sizes, err := m.Sizes(0, keys)
	if err == nil {
		_, err = m.inspect(fence, nil)
	}
	var c commands
	for i := 0; i < len(keys) && err == nil; i++ {
		// Without the binary protocol, an old release cannot say whether it has a key.
		present := sizes[i] > 0 || sizes[i] == UnknownSize && m.hasBinary()
		if present || !live(&items[i]) || items[i].Stale {
			result.Kept = append(result.Kept, keys[i])
		} else {
			err = m.addWrite(&c, i, keys[i], &items[i], new(protocol.MetaReply))
		}
	}
	if err != nil {
		return err
	}
	replies, err := m.run(&c, len(keys))
	for i, key := range keys {
		switch replies[i].Code {
		case "HD":
			result.Copied = append(result.Copied, key)
		case "NS":
			result.Kept = append(result.Kept, key)
		}
	}
	return err
}
