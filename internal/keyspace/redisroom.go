package keyspace

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"ringproxy/internal/protocol"
)

const (
	// A full server still gets batches of a 4,096th of its limit, within these
	// bounds. The lower is the size of the buffers that any connection has.
	leastFullBudget, mostFullBudget = 16 << 10, 128 << 10
	// roomAge is how long a measure of free memory is trusted.
	roomAge = time.Second
	// argumentOverhead and commandOverhead are about what a server spends on an
	// argument, and on a command that waits in a transaction, besides their bytes.
	argumentOverhead = 48
	commandOverhead  = 192
)

// redisRoom is the last measure of a server's memory.
type redisRoom struct {
	// written counts the bytes of the transactions since then.
	written atomic.Int64

	mu          sync.Mutex
	at          time.Time
	limit, free int64
	// sparesPersistent means that only keys with a time to live are evicted.
	sparesPersistent bool
}

func (m *redisRoom) note(info protocol.Info) {
	memory := info.RedisMemory()
	m.at, m.limit, m.free = time.Now(), memory.Limit, max(memory.Limit-memory.Used, 0)
	m.sparesPersistent = strings.HasPrefix(info.Get("maxmemory_policy"), "volatile")
	m.written.Store(0)
}

// budget returns how many bytes one round trip may carry. A server counts its
// buffers for requests and replies towards maxmemory, and evicts to make room
// for them. Round trips on a connection take turns, so each may use it all.
func (r *Redis) budget() (int64, error) {
	m := &r.room
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.at) > roomAge || m.limit > 0 && m.written.Load() > max(m.free/4, 2*mostFullBudget) {
		info, err := r.info()
		if err != nil {
			return 0, err
		}
		m.note(info)
	}
	if m.limit == 0 {
		return batchBytes, nil
	}
	// A value that is being written is held up to three times: as received, as
	// an argument, and as stored.
	share := (m.free - m.written.Load()) / 4
	return min(max(share, leastFullBudget, min(m.limit/4096, mostFullBudget)), batchBytes), nil
}

// awaitFreeing waits, for a few seconds at most, until the server has freed the
// keys that it frees in the background.
func (r *Redis) awaitFreeing() error {
	for deadline := time.Now().Add(leastWaitLimit); ; time.Sleep(5 * time.Millisecond) {
		info, err := r.info("memory")
		if err != nil || info.Int("lazyfree_pending_objects") == 0 || time.Now().After(deadline) {
			return err
		}
	}
}

// sparesPersistent reports whether the server evicts only keys with a time to live.
func (r *Redis) sparesPersistent() bool {
	r.room.mu.Lock()
	defer r.room.mu.Unlock()
	return r.room.sparesPersistent
}

func argumentWeight(argument []byte) int64 { return int64(len(argument)) + argumentOverhead }

// takeRun cuts off and returns the first items: as many as fit both a budget of
// weight and a count, and at least one.
func takeRun[T any](items *[]T, budget int64, most int, weigh func(T) int64) []T {
	all, n := *items, 0
	for n < min(len(all), most) {
		if budget -= weigh(all[n]); budget < 0 && n > 0 {
			break
		}
		n++
	}
	*items = all[n:]
	return all[:n:n]
}
