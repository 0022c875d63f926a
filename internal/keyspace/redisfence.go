package keyspace

import (
	"errors"
	"fmt"
	"slices"
)

// transact runs a pipeline as one transaction behind the fence, and returns
// its replies. A command refused before it ran is returned as a *refusal.
func (r *Redis) transact(fence Fence, database int, p *pipeline) (replies []reply, err error) {
	var whole pipeline
	whole.addWords("MULTI")
	whole.frames, whole.count = append(whole.frames, p.frames...), 1+p.count
	whole.addWords("EXEC")

	r.mu.Lock()
	defer r.mu.Unlock()
	err = retryFenced(func() error {
		if _, err := r.passFence(fence); err != nil {
			return err
		}
		queued, err := r.runLocked(database, &whole)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(queued, reply.failed); i >= 0 {
			return r.refusal("a write", queued[i])
		}
		exec := queued[len(queued)-1]
		if exec.null() {
			return fmt.Errorf("server %s: %w", r.addr, ErrRecheck)
		}
		if replies = exec.items; len(replies) != p.count {
			return fmt.Errorf("server %s gave %d replies to %d commands", r.addr, len(replies), p.count)
		}
		return nil
	})
	return replies, err
}

// write is transact for commands that must all succeed.
func (r *Redis) write(fence Fence, database int, p *pipeline) ([]reply, error) {
	replies, err := r.transact(fence, database, p)
	if i := slices.IndexFunc(replies, reply.failed); err == nil && i >= 0 {
		err = r.refusal("a write", replies[i])
	}
	return replies, err
}

// passFence watches the marker, and returns it if the fence accepts it.
func (r *Redis) passFence(fence Fence) ([]byte, error) {
	var p pipeline
	p.addWords("UNWATCH")
	p.addWords("WATCH", fence.Key)
	p.addWords("GET", fence.Key)
	replies, err := r.runLocked(r.home, &p)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(replies, reply.failed); i >= 0 {
		return nil, r.refusal("to watch the epoch marker", replies[i])
	}
	if err := fence.Check(r.addr, replies[2].text); err != nil {
		return nil, fmt.Errorf("server %s: %w", r.addr, err)
	}
	return replies[2].text, nil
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
		var p pipeline
		p.add("UNLINK", run[0], run[1:]...)
		replies, err := r.write(fence, database, &p)
		if refused, ok := errors.AsType[*refusal](err); ok && refused.answer.says("OOM") {
			replies, err = r.deleteWhileFull(fence, database, run)
		}
		if err != nil {
			return deleted, err
		}
		deleted += replies[0].n
	}
	return deleted, nil
}

const fencedUnlink = `if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return false end
redis.call('SELECT', ARGV[2])
return redis.call('UNLINK', unpack(KEYS, 2))`

// deleteWhileFull deletes by script, because a server that is at its memory
// limit and may not evict refuses every command inside MULTI.
func (r *Redis) deleteWhileFull(fence Fence, database int, keys [][]byte) (replies []reply, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	err = retryFenced(func() error {
		marker, err := r.passFence(fence)
		if err != nil {
			return err
		}
		var p pipeline
		p.add("EVAL", []byte(fencedUnlink), slices.Concat(
			[][]byte{decimal(int64(1 + len(keys))), []byte(fence.Key)}, keys, [][]byte{marker, decimal(int64(database))})...)
		switch replies, err = r.runLocked(r.home, &p); {
		case err != nil:
			return err
		case replies[0].failed():
			return r.refusal("to delete keys", replies[0])
		case replies[0].null():
			return fmt.Errorf("server %s: %w", r.addr, ErrRecheck)
		}
		return nil
	})
	return replies, err
}
