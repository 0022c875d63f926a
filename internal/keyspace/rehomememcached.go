package keyspace

import (
	"fmt"
	"slices"

	"ringproxy/internal/protocol"
)

func (m *memcached) Rehome(to Server, fence Fence, _ int, keys [][]byte) (result Rehomed, err error) {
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
				_, err = receiver.inspect(fence, nil)
			}
			if err != nil {
				return result, err
			}
			var p protocol.MetaPipeline
			var sent [][]byte
			for i, key := range run {
				if live(&items[i]) {
					receiver.addWrite(&p, key, &items[i], new(protocol.MetaReply))
					sent = append(sent, key)
				} else {
					result.Kept = append(result.Kept, key)
				}
			}
			replies, err := receiver.run(&p)
			if err != nil {
				return result, err
			}
			for i, key := range sent {
				if replies[i].Code == "HD" {
					result.Copied = append(result.Copied, key)
				} else if replies[i].Code == "NS" {
					result.Kept = append(result.Kept, key)
				}
			}
		}
	}
	return result, nil
}
