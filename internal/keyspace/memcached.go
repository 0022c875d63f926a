package keyspace

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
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

// memcached is a Server that uses meta commands for the keys that they can name
// on its release, and the binary or text protocol for the others.
type memcached struct {
	memcachedConns
	pool    *router.Pool
	release protocol.Release
	// skew is how far the server's clock is ahead of ours, in seconds.
	skew int64
	// hasBinary reports whether the server takes the binary protocol, which -Y
	// and -B ascii turn off.
	hasBinary func() bool
	listed    listedItems
	// identity is the first that Identity found.
	identity atomic.Pointer[string]
}

func dialMemcached(ctx context.Context, pool *router.Pool, addr string) (Server, error) {
	c, err := dial(ctx, pool, addr)
	if err != nil {
		return nil, err
	}
	m := &memcached{pool: pool}
	m.memcachedConns = newMemcachedConns(c, m.dialBinary)
	m.hasBinary = sync.OnceValue(func() bool {
		settings, _ := m.report("stats settings") // a failure stays in the connection
		return settings.Get("binding_protocol") != "ascii"
	})
	stats, err := m.report("stats")
	if err != nil {
		m.Close()
		return nil, err
	}
	m.release, m.skew = protocol.ParseRelease(stats.Get("version")), stats.Int("time")-time.Now().Unix()
	go m.keepOpen(m.Ping)
	return m, nil
}

func (m *memcached) dialBinary() (*conn, error) {
	c, err := dialAnonymously(m.ctx, m.pool, m.addr) // a server that wants a login has no binary protocol
	if err != nil {
		return nil, err
	}
	go c.keepOpen(func() error {
		_, err := ask(c, protocol.Packet{Opcode: protocol.OpNoop}.Append(nil), readPacket)
		return err
	})
	return c, m.Ping() // which shows that the server has not restarted in between
}

// now returns the server's Unix time.
func (m *memcached) now() int64 { return time.Now().Unix() + m.skew }

// metaNames reports whether mg, md and me can name a key on this server.
func (m *memcached) metaNames(key []byte) bool {
	if protocol.PlainKey(key) {
		return m.release >= protocol.SinceMetaGet
	}
	return m.takesBase64(key)
}

func (m *memcached) takesBase64(key []byte) bool {
	return m.release >= protocol.SinceMetaSet && len(key) <= protocol.LongestEncodedKey
}

func (m *memcached) Ping() error {
	_, err := ask(m.conn, []byte("version\r\n"), m.readText)
	return err
}

// Identity puts back a nonce that was flushed or evicted, since a connection never
// reaches a second process.
func (m *memcached) Identity() (string, error) {
	var c commands
	key, nonce := []byte(IdentityKey), rand.Text()
	if known := m.identity.Load(); known != nil {
		nonce = *known
	}
	c.store(0, inText, storage{key: key, value: []byte(nonce), expiry: 3600, ifAbsent: true})
	c.line(1, "touch", key, " 3600")
	c.line(2, "gets", key, "")
	replies, err := m.run(&c, 3)
	// The prefix is in a proxy's refusal, and no memcached would know of it.
	if line, refused := errors.AsType[protocol.ErrorLine](err); refused && strings.Contains(string(line), router.ReservedPrefix) {
		return "", fmt.Errorf("%s is a port of a ringproxy, and not a memcached; give the server's own address", m.addr)
	}
	switch {
	case err != nil:
		return "", err
	case replies[2].Hit():
		nonce = string(replies[2].Value)
	case !strings.Contains(replies[0].Code, "out of memory"):
		return "", fmt.Errorf("server %s cannot store a small key: %s", m.addr, replies[0].Code)
	case m.identity.Load() == nil:
		if nonce, err = m.process(); err != nil {
			return "", err
		}
	}
	m.identity.CompareAndSwap(nil, &nonce)
	return nonce, nil
}

// process stands in for the nonce of a server that is full and may not evict. Two
// such servers can share it, and are then taken for one, which erases nothing.
func (m *memcached) process() (string, error) {
	stats, err := m.report("stats")
	if err != nil {
		return "", err
	}
	settings, err := m.report("stats settings")
	return fmt.Sprintf("process-%s-%d-%s", stats.Get("pid"), stats.Int("time")-stats.Int("uptime"), settings.Get("tcpport")), err
}

func (m *memcached) Count() (map[int]int64, error) {
	stats, err := m.report("stats")
	if items := stats.Int("curr_items"); items > 0 {
		return map[int]int64{0: items}, err
	}
	return nil, err
}

// inspect returns each key's CAS token from before the fence was passed. A
// write that depends on it cannot overwrite what a later leader has written.
func (m *memcached) inspect(fence Fence, keys [][]byte) ([]protocol.MetaReply, error) {
	tokens, err := m.take(keys, casOnly)
	if err != nil {
		return nil, err
	}
	err = retryFenced(func() error {
		var c commands
		c.line(0, "gets", []byte(fence.Key), "")
		asked := time.Now()
		marker, err := m.run(&c, 1)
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
	if err != nil {
		_ = m.giveBack(keys, tokens) // the fence's error matters more
	}
	return tokens, err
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
