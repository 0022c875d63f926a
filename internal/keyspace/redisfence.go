package keyspace

import (
	"errors"
	"fmt"
	"slices"

	"ringproxy/internal/protocol"
)

// transact runs one transaction behind the fence, and returns its replies. A
// command refused before it ran is returned as a *refusal, and the replies are
// then those to the queueing. compose adds the commands only after every wait,
// so that a time to live in them is current.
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
		r.room.written.Add(int64(len(whole.Bytes())))
		if i := slices.IndexFunc(queued, protocol.Reply.Failed); i >= 0 {
			replies = queued[1 : 1+commands]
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

// write is transact for commands that must all succeed.
func (r *Redis) write(fence Fence, database int, p *protocol.Pipeline) ([]protocol.Reply, error) {
	replies, err := r.transact(fence, database, func(whole *protocol.Pipeline) { whole.Append(p) })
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
	replies, err := r.runTouching(true, r.home, &p) // so that the marker is the last to be evicted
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
	for len(keys) > 0 {
		budget, err := r.budget()
		if err != nil {
			return deleted, err
		}
		run := takeRun(&keys, min(budget, smallestRequestLimit/2), 2*batchKeys, argumentWeight)
		var p protocol.Pipeline
		p.AddBytes("UNLINK", run[0], run[1:]...)
		replies, err := r.write(fence, database, &p)
		if errors.Is(err, ErrFull) {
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
// limit and may not evict refuses every command inside MULTI, up to Redis 7.2.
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
		case replies[0].Unavailable():
			return lasting{r.refusal("the script that deletes keys while it is out of memory", replies[0]), ErrFull}
		case replies[0].Failed():
			return r.refusal("to delete keys", replies[0])
		case replies[0].Null():
			return fmt.Errorf("server %s: %w", r.addr, ErrRecheck)
		}
		return nil
	})
	return replies, err
}
