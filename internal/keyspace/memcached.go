package keyspace

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"ringproxy/internal/secret"
	"ringproxy/router"
)

// identityKey briefly holds a random name for a memcached, which reports
// nothing unique about itself: in containers even process ids are equal.
const identityKey = router.ReservedPrefix + "server"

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
	c, err := dialAuthenticated(ctx, pool, addr)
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

func dialAuthenticated(ctx context.Context, pool *router.Pool, addr string) (*conn, error) {
	passwords, err := secret.Resolve(pool.BackendPassword)
	if err != nil {
		return nil, err
	}
	c, err := dial(ctx, pool, addr)
	if err != nil || passwords == nil {
		return c, err
	}
	for _, password := range passwords {
		var answer []byte
		token := pool.BackendUser + " " + password
		err := c.exchange(fmt.Appendf(nil, "set %s 0 0 %d\r\n%s\r\n", router.ReservedPrefix, len(token), token), func() (err error) {
			answer, err = readLine(c.in)
			return err
		})
		if err != nil || string(answer) == "STORED" {
			return c, err
		}
	}
	c.Close()
	return nil, fmt.Errorf("server %s %w", addr, ErrPassword)
}

func (m *memcached) stat(name string) (value int64, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	err = m.exchange([]byte("stats\r\n"), func() error {
		for {
			line, err := readLine(m.in)
			switch words := strings.Fields(string(line)); {
			case err != nil || string(line) == "END":
				return err
			case len(words) < 2 || words[0] != "STAT":
				return fmt.Errorf("%s is not memcached's reply to stats", Quote(line))
			case words[1] == name:
				value, _ = strconv.ParseInt(words[len(words)-1], 10, 64)
			}
		}
	})
	return value, err
}

func (m *memcached) run(p *metaPipeline) ([]metaReply, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	replies := make([]metaReply, p.count)
	return replies, m.exchange(p.frames, func() (err error) {
		for i := 0; i < len(replies) && err == nil; i++ {
			replies[i], err = readMeta(m.in)
		}
		return err
	})
}

// get reads keys without refreshing them in the server's LRU.
func (m *memcached) get(keys [][]byte, flags string) ([]metaReply, error) {
	var p metaPipeline
	flags += " u"
	for _, key := range keys {
		p.add("mg", key, flags)
	}
	replies, err := m.run(&p)
	for i := 0; i < len(replies) && err == nil; i++ {
		if replies[i].failed() {
			err = fmt.Errorf("server %s refuses to read key %s: %s", m.addr, Quote(keys[i]), replies[i].code)
		}
	}
	return replies, err
}

func (m *memcached) Ping() error {
	_, err := m.run(&metaPipeline{frames: []byte("mn\r\n"), count: 1})
	return err
}

func (m *memcached) Identity() (string, error) {
	var p metaPipeline
	p.set([]byte(identityKey), []byte(rand.Text()), " T30 ME")
	p.add("mg", []byte(identityKey), " v T30")
	replies, err := m.run(&p)
	if err == nil && !replies[1].hit() {
		err = fmt.Errorf("server %s cannot store a small key: %s", m.addr, replies[0].code)
	}
	return string(replies[1].value), err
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
func (m *memcached) inspect(fence Fence, keys [][]byte) ([]metaReply, error) {
	tokens, err := m.get(keys, " c")
	if err != nil {
		return nil, err
	}
	return tokens, retryFenced(func() error {
		var p metaPipeline
		p.add("mg", []byte(fence.Key), " v")
		asked := time.Now()
		marker, err := m.run(&p)
		if err != nil {
			return err
		}
		if err = fence.Check(m.addr, marker[0].value); err == nil && time.Since(asked) > markerShelfLife {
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
		err = m.put(fence, run, make([]metaReply, len(run)), &result)
		if deleted -= result.Added; err != nil {
			break
		}
	}
	return deleted, err
}
