package keyspace

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"ringproxy/internal/protocol"
	"ringproxy/router"
)

// IdentityKey holds a random name for a memcached, which reports
// nothing unique about itself: in containers even process ids are equal. It lasts
// for an hour after its last use, so that an operator has time to agree.
const IdentityKey = router.ReservedPrefix + "server"

// markerShelfLife is how long a reading of the marker counts. A process that
// was frozen for longer may have been deposed meanwhile.
const markerShelfLife = 250 * time.Millisecond

// memcached is a Server that speaks memcached's meta commands.
type memcached struct {
	*conn
	pool *router.Pool
	// skew is how far the server's clock is ahead of ours, in seconds.
	skew int64
}

func dialMemcached(ctx context.Context, pool *router.Pool, addr string) (Server, error) {
	c, err := dial(ctx, pool, addr)
	if err != nil {
		return nil, err
	}
	m := &memcached{conn: c, pool: pool}
	now, err := m.stat("time")
	if err != nil {
		m.Close()
		return nil, err
	}
	m.skew = now - time.Now().Unix()
	go m.keepOpen(m.Ping)
	return m, nil
}

func (m *memcached) stat(name string) (int64, error) {
	stats, err := m.report("stats")
	return stats.Int(name), err
}

func (m *memcached) run(p *protocol.MetaPipeline) ([]protocol.MetaReply, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	replies := make([]protocol.MetaReply, p.Len())
	return replies, m.exchange(p.Bytes(), func() (err error) {
		for i := 0; i < len(replies) && err == nil; i++ {
			replies[i], err = protocol.ReadMeta(m.in)
		}
		return err
	})
}

// get reads keys without refreshing them in the server's LRU.
func (m *memcached) get(keys [][]byte, flags string) ([]protocol.MetaReply, error) {
	var p protocol.MetaPipeline
	flags += " u"
	for _, key := range keys {
		p.Add("mg", key, flags)
	}
	replies, err := m.run(&p)
	for i := 0; i < len(replies) && err == nil; i++ {
		if replies[i].Failed() {
			err = fmt.Errorf("server %s refuses to read key %s: %s", m.addr, Quote(keys[i]), replies[i].Code)
		}
	}
	return replies, err
}

func (m *memcached) Ping() error {
	var p protocol.MetaPipeline
	p.NoOp()
	_, err := m.run(&p)
	return err
}

func (m *memcached) Identity() (string, error) {
	var p protocol.MetaPipeline
	p.Set([]byte(IdentityKey), []byte(rand.Text()), " T3600 ME")
	p.Add("mg", []byte(IdentityKey), " v T3600")
	replies, err := m.run(&p)
	if err != nil && strings.Contains(err.Error(), router.ReservedPrefix) { // which no memcached would know of
		return "", fmt.Errorf("%s is a port of a ringproxy, and not a memcached; give the server's own address", m.addr)
	}
	if err == nil && !replies[1].Hit() {
		err = fmt.Errorf("server %s cannot store a small key: %s", m.addr, replies[0].Code)
	}
	return string(replies[1].Value), err
}

func (m *memcached) Count() (map[int]int64, error) {
	items, err := m.stat("curr_items")
	if items == 0 {
		return nil, err
	}
	return map[int]int64{0: items}, err
}

// inspect returns each key's CAS token from before the fence was passed. A
// write that depends on it cannot overwrite what a later leader has written.
func (m *memcached) inspect(fence Fence, keys [][]byte) ([]protocol.MetaReply, error) {
	tokens, err := m.get(keys, " c")
	if err != nil {
		return nil, err
	}
	return tokens, retryFenced(func() error {
		var p protocol.MetaPipeline
		p.Add("mg", []byte(fence.Key), " v")
		asked := time.Now()
		marker, err := m.run(&p)
		if err != nil {
			return err
		}
		if err = fence.Check(m.addr, marker[0].Value); err == nil && time.Since(asked) > markerShelfLife {
			err = ErrRecheck
		}
		if err != nil {
			return fmt.Errorf("server %s: %w", m.addr, err)
		}
		return nil
	})
}

func (m *memcached) Delete(fence Fence, _ int, keys [][]byte) (deleted int64, err error) {
	if len(keys) == 0 {
		_, err = m.inspect(fence, nil)
	}
	for run := range slices.Chunk(keys, batchKeys) {
		var result Copied
		err = m.put(fence, run, make([]protocol.MetaReply, len(run)), &result)
		if deleted -= result.Added; err != nil {
			break
		}
	}
	return deleted, err
}
