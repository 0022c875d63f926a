package backend

import (
	"context"

	"ringproxy/internal/protocol"
)

// swapScript deletes first because Redis lets a script that has written go on
// writing past maxmemory.
const swapScript = `if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], ARGV[2])
return 1`

// Swap sets a key of the selected Redis database if it still has the old value,
// which is "" for none. Only on a full server does it need to run a script.
func (c *Conn) Swap(ctx context.Context, key, old, value string) (swapped bool, err error) {
	if _, err := c.Do(ctx, "WATCH", key); err != nil {
		return false, err
	}
	if now, err := c.Do(ctx, "GET", key); err != nil {
		return false, err
	} else if string(now.Text) != old {
		_, err := c.Do(ctx, "UNWATCH")
		return false, err
	}
	if _, err := c.Do(ctx, "MULTI"); err != nil {
		return false, err
	}
	var p protocol.Pipeline
	p.Add("SET", key, value)
	p.Add("EXEC")
	replies, err := c.Run(ctx, &p)
	if err != nil {
		return false, err
	}
	switch set, exec := replies[0], replies[1]; {
	case set.Says("OOM"), exec.Says("EXECABORT Transaction discarded because of: OOM"):
		reply, err := c.Do(ctx, "EVAL", swapScript, "1", key, old, value)
		return reply.Int == 1, err
	case set.Failed():
		return false, Check("SET", set)
	case exec.Failed():
		return false, Check("EXEC", exec)
	default:
		return !exec.Null() && !exec.Item(0).Failed(), Check("SET", exec.Item(0))
	}
}
