package keyspace

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"ringproxy/internal/protocol"
)

// transact runs one transaction behind the fence, and returns its replies. A
// command refused before it ran is returned as a *refusal. compose adds the
// commands only after every wait, so that a time to live in them is current.
func (r *Redis) transact(fence Fence, database int, compose func(*protocol.Pipeline)) (replies []protocol.Reply, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	err = retryFenced(func() error {
		if _, err := r.passFence(fence); err != nil {
			return err
		}
		var whole protocol.Pipeline
		whole.Add("MULTI")
		compose(&whole)
		commands := whole.Len() - 1
		whole.Add("EXEC")
		queued, err := r.runLocked(database, &whole)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(queued, protocol.Reply.Failed); i >= 0 {
			return r.refusal("a write", queued[i])
		}
		exec := queued[len(queued)-1]
		if exec.Null() {
			return fmt.Errorf("server %s: %w", r.addr, ErrRecheck)
		}
		if replies = exec.Items; len(replies) != commands {
			return fmt.Errorf("server %s gave %d replies to %d commands", r.addr, len(replies), commands)
		}
		return nil
	})
	return replies, err
}

// expiry is the deadline of a key, or of one field of a hash.
type expiry struct {
	key, field []byte
	ofField    bool
	ttl        reading
}

// reading is a positive PTTL and when it was read. As a time.Duration it could
// overflow.
type reading struct {
	milliseconds int64
	at           time.Time
}

// left returns the milliseconds that remain, or 0.
func (r reading) left(now time.Time) int64 {
	return max(r.milliseconds-now.Sub(r.at).Milliseconds(), 0)
}

// write is transact for commands that must all succeed, and then expiries.
func (r *Redis) write(fence Fence, database int, p *protocol.Pipeline, expiries ...expiry) ([]protocol.Reply, error) {
	replies, err := r.transact(fence, database, func(whole *protocol.Pipeline) {
		whole.Append(p)
		for _, e := range expiries {
			if left := decimal(e.ttl.left(time.Now())); e.ofField {
				whole.AddBytes("HPEXPIRE", e.key, left, []byte("FIELDS"), []byte("1"), e.field)
			} else {
				whole.AddBytes("PEXPIRE", e.key, left) // 0 deletes it
			}
		}
	})
	if i := slices.IndexFunc(replies, protocol.Reply.Failed); err == nil && i >= 0 {
		err = r.refusal("a write", replies[i])
	}
	return replies, err
}

// passFence watches the marker, and returns it if the fence accepts it.
func (r *Redis) passFence(fence Fence) ([]byte, error) {
	var p protocol.Pipeline
	p.Add("UNWATCH")
	p.Add("WATCH", fence.Key)
	p.Add("GET", fence.Key)
	replies, err := r.runLocked(r.home, &p)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(replies, protocol.Reply.Failed); i >= 0 {
		return nil, r.refusal("to watch the epoch marker", replies[i])
	}
	if err := fence.Check(r.addr, replies[2].Text); err != nil {
		return nil, fmt.Errorf("server %s: %w", r.addr, err)
	}
	return replies[2].Text, nil
}

// Delete implements Server.
func (r *Redis) Delete(fence Fence, database int, keys [][]byte) (deleted int64, err error) {
	if len(keys) == 0 {
		r.mu.Lock()
		defer r.mu.Unlock()
		return 0, retryFenced(func() error {
			_, err := r.passFence(fence)
			return err
		})
	}
	for run := range slices.Chunk(keys, 2*batchKeys) {
		var p protocol.Pipeline
		p.AddBytes("UNLINK", run[0], run[1:]...)
		replies, err := r.write(fence, database, &p)
		if refused, ok := errors.AsType[*refusal](err); ok && refused.answer.Says("OOM") {
			replies, err = r.deleteWhileFull(fence, database, run)
		}
		if err != nil {
			return deleted, err
		}
		deleted += replies[0].Int
	}
	return deleted, nil
}

const fencedUnlink = `if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return false end
redis.call('SELECT', ARGV[2])
return redis.call('UNLINK', unpack(KEYS, 2))`

// deleteWhileFull deletes by script, because a server that is at its memory
// limit and may not evict refuses every command inside MULTI.
func (r *Redis) deleteWhileFull(fence Fence, database int, keys [][]byte) (replies []protocol.Reply, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	err = retryFenced(func() error {
		marker, err := r.passFence(fence)
		if err != nil {
			return err
		}
		var p protocol.Pipeline
		p.AddBytes("EVAL", []byte(fencedUnlink), slices.Concat(
			[][]byte{decimal(int64(1 + len(keys))), []byte(fence.Key)}, keys, [][]byte{marker, decimal(int64(database))})...)
		switch replies, err = r.runLocked(r.home, &p); {
		case err != nil:
			return err
		case replies[0].Failed():
			return r.refusal("to delete keys", replies[0])
		case replies[0].Null():
			return fmt.Errorf("server %s: %w", r.addr, ErrRecheck)
		}
		return nil
	})
	return replies, err
}
