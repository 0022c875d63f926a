package marker

import (
	"context"

	"ringproxy/internal/backend"
)

// memcached swaps with add and cas, which every release has.
type memcached struct{ *backend.Conn }

func (m memcached) read(ctx context.Context, key string) (reading, error) {
	item, err := m.Gets(ctx, key)
	if err != nil || !item.Found {
		return reading{}, err
	}
	epoch, err := Parse(string(item.Value))
	return reading{epoch: epoch, found: err == nil, cas: item.CAS}, err
}

func (m memcached) swap(ctx context.Context, key string, seen reading, epoch uint64) (bool, error) {
	if seen.found {
		return m.CompareAndSwap(ctx, key, Format(epoch), seen.cas)
	}
	return m.Add(ctx, key, Format(epoch))
}
