package marker

import (
	"context"
	"errors"

	"ringproxy/internal/backend"
	"ringproxy/internal/protocol"
)

// redis swaps with WATCH and MULTI, which need no permission to run scripts.
type redis struct{ *backend.Conn }

func (r redis) read(ctx context.Context, key string) (reading, error) {
	reply, err := r.Do(ctx, "GET", key)
	if err != nil || reply.Null() {
		return reading{}, err
	}
	epoch, err := Parse(string(reply.Text))
	return reading{epoch: epoch, found: err == nil}, err
}

// swap sends one command at a time, since after a refused WATCH or MULTI the
// SET would be unconditional.
func (r redis) swap(ctx context.Context, key string, seen reading, epoch uint64) (bool, error) {
	if _, err := r.Do(ctx, "WATCH", key); err != nil {
		return false, err
	}
	if now, err := r.read(ctx, key); err != nil {
		return false, err
	} else if now != seen {
		_, err = r.Do(ctx, "UNWATCH")
		return false, err
	}
	if _, err := r.Do(ctx, "MULTI"); err != nil {
		return false, err
	}
	_, err := r.Do(ctx, "SET", key, Format(epoch))
	if refusal, ok := errors.AsType[*backend.Refusal](err); ok && refusal.Code == "OOM" {
		return r.swapWhenFull(ctx, key, seen, epoch)
	} else if err != nil {
		return false, err
	}
	results, err := r.Do(ctx, "EXEC")
	switch set := results.Item(0); {
	case err != nil || results.Null():
		return false, err
	case set.Kind != protocol.Status:
		return false, &backend.Refusal{Command: "SET", Code: protocol.Code(set.Text)}
	}
	return true, nil
}

// swapScript deletes first because Redis lets a script that has written go on
// writing past maxmemory.
const swapScript = `if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], ARGV[2])
return 1`

// swapWhenFull finishes a swap whose SET a full server has refused.
func (r redis) swapWhenFull(ctx context.Context, key string, seen reading, epoch uint64) (bool, error) {
	if _, err := r.Do(ctx, "DISCARD"); err != nil {
		return false, err
	}
	old := ""
	if seen.found {
		old = Format(seen.epoch)
	}
	reply, err := r.Do(ctx, "EVAL", swapScript, "1", key, old, Format(epoch))
	if err == nil && reply.Kind != protocol.Integer {
		err = errors.New("the server's reply to EVAL is not a number")
	}
	return reply.Int == 1, err
}
