package keyspace

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"ringproxy/internal/backend"
	"ringproxy/internal/protocol"
	"ringproxy/router"
)

// Client changes a pool's keys through a proxy, as an application does. It
// needs no Fence: the proxy sees to moves, replicas and the near cache.
type Client interface {
	// Has reports for each key whether it exists, unseen by the fill guard.
	Has(keys [][]byte) ([]bool, error)
	// Put stores items, and returns an Outcome for each.
	Put(items []Item, overwrite bool) ([]Outcome, error)
	// Remove deletes keys, and returns how many existed.
	Remove(keys [][]byte) (int64, error)
	Close()
}

// Outcome is what became of an item. The zero Outcome means that it was stored.
type Outcome struct {
	// Present means that the key had a value, and keeps it.
	Present bool   `json:"present,omitempty"`
	Error   string `json:"error,omitempty"`
	// Temporary means that the error may pass.
	Temporary bool `json:"temporary,omitempty"`
}

// NewClient takes over a connection to a proxy, and logs in to the pool. The
// connection is closed when ctx ends.
func NewClient(ctx context.Context, socket net.Conn, pool *router.Pool, database int) (Client, error) {
	// A request may wait for a move's pause, and then for its node.
	c := newConn(ctx, socket, "of pool "+pool.Name, 2*pool.Patience()+leastPatience)
	err := c.logIn(backend.Login{Protocol: pool.Protocol, Password: pool.Password})
	switch {
	case backend.Refused(err): // whose words are about backend_password
		return nil, fmt.Errorf("this proxy cannot log in to pool %q with the pool's password", pool.Name)
	case err != nil:
		return nil, err
	case pool.Protocol == router.Memcached:
		return &memcachedClient{&memcached{conn: c, pool: pool}}, nil
	}
	return &redisClient{&Redis{conn: c, selected: pool.Database}, database}, nil
}

var reserved = Outcome{Error: "keys that start with " + router.ReservedPrefix + " are reserved"}

// lastingRefusals are the errors of Redis that trying again does not cure.
var lastingRefusals = []string{"OOM", "NOPERM", "ERR unknown", "ERR invalid"}

type redisClient struct {
	*Redis
	database int
}

// each sends a command for each key.
func (r *redisClient) each(command string, keys [][]byte) ([]protocol.Reply, error) {
	var p protocol.Pipeline
	for _, key := range keys {
		p.AddBytes(command, key)
	}
	replies, err := r.run(r.database, &p)
	for i, answer := range replies {
		if answer.Failed() && !router.Reserved(keys[i]) {
			return nil, fmt.Errorf("key %s: %s", Quote(keys[i]), answer.Text)
		}
	}
	return replies, err
}

func (r *redisClient) Has(keys [][]byte) (has []bool, err error) {
	replies, err := r.each("EXISTS", keys)
	for _, answer := range replies {
		has = append(has, answer.Int > 0)
	}
	return has, err
}

func (r *redisClient) Remove(keys [][]byte) (removed int64, err error) {
	replies, err := r.each("UNLINK", keys)
	for _, answer := range replies {
		removed += answer.Int
	}
	return removed, err
}

func (r *redisClient) Put(items []Item, overwrite bool) ([]Outcome, error) {
	var p protocol.Pipeline
	for _, item := range items {
		if item.Type != "" && item.Type != String {
			args := [][]byte{decimal(item.TTL), item.Value}
			if overwrite {
				args = append(args, []byte("REPLACE"))
			}
			p.AddBytes("RESTORE", item.Key, args...)
			continue
		}
		args := [][]byte{item.Value}
		if item.TTL > 0 {
			args = append(args, []byte("PX"), decimal(item.TTL))
		}
		if !overwrite {
			args = append(args, []byte("NX"))
		}
		p.AddBytes("SET", item.Key, args...)
	}
	replies, err := r.run(r.database, &p)
	outcomes := make([]Outcome, len(replies))
	for i, answer := range replies {
		switch {
		case answer.Null() || answer.Says("BUSYKEY"):
			outcomes[i].Present = true
		case router.Reserved(items[i].Key):
			outcomes[i] = reserved
		case answer.Says("ERR DUMP payload") || answer.Says("ERR Bad data"):
			outcomes[i].Error = fmt.Sprintf("the pool's server cannot read the source's DUMP of a %s: %s", items[i].Type, answer.Text)
		case answer.Failed():
			outcomes[i] = Outcome{Error: string(answer.Text), Temporary: !slices.ContainsFunc(lastingRefusals, answer.Says)}
		}
	}
	return outcomes, err
}

type memcachedClient struct{ *memcached }

// unfit says why the pool cannot have a key, which then must not be sent.
func (m *memcachedClient) unfit(key []byte) Outcome {
	const longest, longestEncoded, longestHashed = 250, 186, 8 << 10
	switch {
	case router.Reserved(key):
		return reserved
	case len(key) == 0 || len(key) > longestHashed || len(key) > longest && !m.pool.HashLongKeys:
		return Outcome{Error: "a memcached key has 1 to 250 bytes; see long_keys"}
	case len(key) > longestEncoded && bytes.ContainsAny(key, " \r\n\x00") && len(key) <= longest:
		return Outcome{Error: "a memcached key with spaces has at most 186 bytes"}
	}
	return Outcome{}
}

// Has asks with me, which unlike mg is no read of the key.
func (m *memcachedClient) Has(keys [][]byte) ([]bool, error) {
	var p protocol.MetaPipeline
	var asked []int
	for i, key := range keys {
		if m.unfit(key).Error == "" {
			p.Add("me", key, "")
			asked = append(asked, i)
		}
	}
	has := make([]bool, len(keys))
	m.mu.Lock()
	defer m.mu.Unlock()
	return has, m.exchange(p.Bytes(), func() error {
		for _, i := range asked {
			line, err := protocol.ReadLine(m.in)
			if err != nil {
				return err
			}
			if has[i] = bytes.HasPrefix(line, []byte("ME ")); !has[i] && string(line) != "EN" {
				return fmt.Errorf("key %s: %s", Quote(keys[i]), line)
			}
		}
		return nil
	})
}

func (m *memcachedClient) Remove(keys [][]byte) (removed int64, err error) {
	var p protocol.MetaPipeline
	for _, key := range keys {
		p.Add("md", key, "")
	}
	replies, err := m.run(&p)
	for i := 0; i < len(keys) && err == nil; i++ {
		if replies[i].Failed() {
			err = fmt.Errorf("key %s: %s", Quote(keys[i]), replies[i].Code)
		} else if replies[i].Hit() {
			removed++
		}
	}
	return removed, err
}

// Put asks first which keys are there, unless it may overwrite them, because
// memcached deletes the old value even when it refuses an addition as too large.
func (m *memcachedClient) Put(items []Item, overwrite bool) (outcomes []Outcome, err error) {
	has, mode := make([]bool, len(items)), ""
	if !overwrite {
		keys := make([][]byte, len(items))
		for i := range items {
			keys[i] = items[i].Key
		}
		if has, err = m.Has(keys); err != nil {
			return nil, err
		}
		mode = " ME"
	}
	var p protocol.MetaPipeline
	var sent []int
	outcomes = make([]Outcome, len(items))
	for i, item := range items {
		switch outcomes[i] = m.unfit(item.Key); {
		case outcomes[i].Error != "":
		case has[i]:
			outcomes[i].Present = true
		case item.Type != "" && item.Type != String:
			outcomes[i].Error = "memcached cannot hold a Redis " + item.Type
		default:
			p.Set(item.Key, item.Value, fmt.Sprintf(" T%d F%d%s", memcachedExpiry(item.TTL), item.Flags, mode))
			sent = append(sent, i)
		}
	}
	replies, err := m.run(&p)
	for j, i := range sent {
		if code := replies[j].Code; replies[j].Failed() {
			outcomes[i] = Outcome{Error: code, Temporary: !strings.Contains(code, "too large")}
		} else {
			outcomes[i].Present = code == "NS"
		}
	}
	return outcomes, err
}

// memcachedExpiry turns milliseconds into what memcached takes.
func memcachedExpiry(ttl int64) int64 {
	const latest = 1<<31 - 1
	if ttl <= 0 {
		return 0
	}
	if seconds := max((ttl+500)/1000, 1); seconds <= longestRelativeTTL {
		return seconds
	}
	return min(time.Now().Unix()+ttl/1000, latest)
}
