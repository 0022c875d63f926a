package keyspace

import (
	"context"
	"fmt"
	"strings"
	"time"

	"ringproxy/internal/protocol"
	"ringproxy/router"
)

// latestExpiry is the last Unix time that memcached takes.
const latestExpiry = 1<<31 - 1

// memcachedClient does not know the release of a key's node. So it prefers the
// commands that every release has, and falls back on them when a meta command
// gets ERROR.
type memcachedClient struct {
	memcachedConns
	pool *router.Pool
}

func newMemcachedClient(text *conn, pool *router.Pool, open func(context.Context) (*conn, error)) *memcachedClient {
	m := &memcachedClient{pool: pool}
	m.memcachedConns = newMemcachedConns(text, func() (*conn, error) { return open(text.ctx) })
	m.proxied = true
	return m
}

// takesBinary reports whether the pool's nodes may have the binary protocol.
func (m *memcachedClient) takesBinary() bool { return m.pool.BackendPassword == "" }

// encodable reports whether the proxy takes a key in base64. It hashes one that
// is too long for any protocol.
func encodable(key []byte) bool {
	return len(key) <= protocol.LongestEncodedKey || len(key) > router.LongestMemcachedKey
}

// unfit says why the pool cannot have a key, which then must not be sent.
func (m *memcachedClient) unfit(key []byte) router.PutOutcome {
	const longestHashed = 8 << 10
	switch {
	case router.Reserved(key):
		return reserved
	case len(key) == 0 || len(key) > longestHashed || len(key) > router.LongestMemcachedKey && !m.pool.HashLongKeys:
		return router.PutOutcome{Error: "a memcached key has 1 to 250 bytes; see long_keys"}
	case !protocol.PlainKey(key) && !encodable(key) && !m.takesBinary():
		return router.PutOutcome{Error: "a memcached key with spaces has at most 186 bytes on nodes that have a password"}
	}
	return router.PutOutcome{}
}

// runWithFallback sends the commands that first adds for each of n slots, and
// then those that fallback adds for the slots whose node lacks meta commands.
func (m *memcachedClient) runWithFallback(n int, first, fallback func(c *commands, slot int)) ([]protocol.MetaReply, error) {
	var c, again commands
	for i := range n {
		first(&c, i)
	}
	replies, err := m.run(&c, n)
	if err != nil {
		return nil, err
	}
	for i := range replies {
		if replies[i].Code == "ERROR" {
			replies[i].Code = "CLIENT_ERROR its node has neither the binary protocol nor keys in base64"
			fallback(&again, i)
		}
	}
	others, err := m.run(&again, n)
	for i := range others {
		if others[i].Code != "" {
			replies[i] = others[i]
		}
	}
	return replies, err
}

// Has asks with me, which unlike mg is no read of the key. Where me will not
// do, it asks for a delete whose condition cannot hold, and as a last resort reads.
func (m *memcachedClient) Has(keys [][]byte) ([]bool, error) {
	fallback := func(c *commands, i int) {
		if m.takesBinary() {
			c.packet(i, protocol.Packet{Opcode: protocol.OpDelete, Key: keys[i], CAS: impossibleToken})
		} else if protocol.PlainKey(keys[i]) {
			c.line(i, "gets", keys[i], "")
		}
	}
	replies, err := m.runWithFallback(len(keys), func(c *commands, i int) {
		switch key := keys[i]; {
		case m.unfit(key).Error != "":
		case protocol.PlainKey(key) || encodable(key) && !m.takesBinary():
			c.line(i, "me", key, "")
		default:
			fallback(c, i)
		}
	}, fallback)
	has := make([]bool, len(keys))
	for i := 0; i < len(keys) && err == nil; i++ {
		if has[i] = replies[i].Hit() || replies[i].Code == "EX"; replies[i].Failed() {
			err = fmt.Errorf("key %s: %s", Quote(keys[i]), replies[i].Code)
		}
	}
	return has, err
}

// impossibleToken stands for a CAS value that no server reaches, with or without
// the offset that a proxy takes off.
const impossibleToken = 1<<64 - 1

func (m *memcachedClient) Remove(keys [][]byte) (removed int64, err error) {
	fallback := func(c *commands, i int) {
		if m.takesBinary() {
			c.packet(i, protocol.Packet{Opcode: protocol.OpDelete, Key: keys[i]})
		}
	}
	replies, err := m.runWithFallback(len(keys), func(c *commands, i int) {
		switch key := keys[i]; {
		case protocol.PlainKey(key):
			c.line(i, "delete", key, " 0") // or a key named noreply might get no reply
		case encodable(key):
			c.line(i, "md", key, "")
		case m.takesBinary():
			fallback(c, i)
		}
	}, fallback)
	for i := 0; i < len(keys) && err == nil; i++ {
		if replies[i].Failed() {
			err = fmt.Errorf("key %s: %s", Quote(keys[i]), replies[i].Code)
		} else if replies[i].Hit() {
			removed++
		}
	}
	return removed, err
}

// Put asks first which keys are there, unless it may overwrite them, because a
// refused addition counts as a use of the item, and with ms may delete it.
func (m *memcachedClient) Put(items []router.Item, overwrite bool) (outcomes []router.PutOutcome, err error) {
	has := make([]bool, len(items))
	if !overwrite {
		keys := make([][]byte, len(items))
		for i := range items {
			keys[i] = items[i].Key
		}
		if has, err = m.Has(keys); err != nil {
			return nil, err
		}
	}
	write := func(i int) storage {
		item := &items[i]
		return storage{key: item.Key, value: item.Value, flags: uint64(item.Flags), expiry: memcachedExpiry(item.TTL), ifAbsent: !overwrite}
	}
	withoutMeta := func(c *commands, i int) {
		if protocol.PlainKey(items[i].Key) {
			c.store(i, inText, write(i))
		} else if m.takesBinary() {
			c.store(i, inBinary, write(i))
		}
	}
	outcomes = make([]router.PutOutcome, len(items))
	replies, err := m.runWithFallback(len(items), func(c *commands, i int) {
		item := &items[i]
		switch outcomes[i] = m.unfit(item.Key); {
		case outcomes[i].Error != "":
		case has[i]:
			outcomes[i].Present = true
		case item.Type != "" && item.Type != String:
			outcomes[i].Error = "memcached cannot hold a Redis " + item.Type
		case encodable(item.Key) && (item.Base64 || !protocol.PlainKey(item.Key)):
			c.store(i, inBase64, write(i))
		default:
			withoutMeta(c, i)
		}
	}, withoutMeta)
	for i := range replies {
		if code := replies[i].Code; replies[i].Failed() {
			outcomes[i] = router.PutOutcome{Error: code, Temporary: strings.HasPrefix(code, "SERVER_ERROR") && !strings.Contains(code, "too large")}
		} else if code == "NS" {
			outcomes[i].Present = true
		}
	}
	return outcomes, err
}

// memcachedExpiry turns milliseconds into what memcached takes.
func memcachedExpiry(ttl int64) int64 {
	if ttl <= 0 {
		return 0
	}
	if seconds := max((ttl+500)/1000, 1); seconds <= longestRelativeTTL {
		return seconds
	}
	return min(time.Now().Unix()+ttl/1000, latestExpiry)
}
