package marker

import (
	"context"

	"ringproxy/internal/backend"
)

type redis struct{ *backend.Conn }

func (r redis) read(ctx context.Context, key string) (reading, error) {
	reply, err := r.Do(ctx, "GET", key)
	if err != nil || reply.Null() {
		return reading{}, err
	}
	epoch, err := Parse(string(reply.Text))
	return reading{epoch: epoch, found: err == nil}, err
}

func (r redis) swap(ctx context.Context, key string, seen reading, epoch uint64) (bool, error) {
	old := ""
	if seen.found {
		old = Format(seen.epoch)
	}
	return r.Swap(ctx, key, old, Format(epoch))
}
