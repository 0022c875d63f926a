package keyspace

import (
	"context"
	"fmt"
	"net"
	"slices"

	"ringproxy/internal/protocol"
	"ringproxy/router"
)

// Client changes a pool's keys through a proxy, as an application does. It
// needs no Fence: the proxy sees to moves, replicas and the near cache.
type Client interface {
	// Has reports for each key whether it exists, unseen by the fill guard.
	Has(keys [][]byte) ([]bool, error)
	// Put stores items, and returns an Outcome for each.
	Put(items []router.Item, overwrite bool) ([]router.PutOutcome, error)
	// Remove deletes keys, and returns how many existed.
	Remove(keys [][]byte) (int64, error)
	Close()
}

// NewClient connects to a proxy from within it, which takes no login. Its connections,
// of which memcached may need two, are closed when ctx ends.
func NewClient(ctx context.Context, connect func() (net.Conn, error), pool *router.Pool, database int) (Client, error) {
	open := func(ctx context.Context) (*conn, error) {
		socket, err := connect()
		if err != nil {
			return nil, err
		}
		// A request may wait for a move's pause, and then for its node.
		return newConn(ctx, socket, "of pool "+pool.Name, 2*pool.WaitLimit()+leastWaitLimit), nil
	}
	c, err := open(ctx)
	if err != nil {
		return nil, err
	}
	if pool.Protocol == router.Memcached {
		return newMemcachedClient(c, pool, open), nil
	}
	return &redisClient{&Redis{conn: c, selected: pool.Database}, database}, nil
}

var reserved = router.PutOutcome{Error: "keys that start with " + router.ReservedPrefix + " are reserved"}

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

func (r *redisClient) Put(items []router.Item, overwrite bool) ([]router.PutOutcome, error) {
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
	outcomes := make([]router.PutOutcome, len(replies))
	for i, answer := range replies {
		switch {
		case answer.Null() || answer.Says("BUSYKEY"):
			outcomes[i].Present = true
		case router.Reserved(items[i].Key):
			outcomes[i] = reserved
		case answer.Says("ERR DUMP payload") || answer.Says("ERR Bad data"):
			outcomes[i].Error = fmt.Sprintf("the pool's server cannot read the source's DUMP of a %s: %s", items[i].Type, answer.Text)
		case answer.Failed():
			outcomes[i] = router.PutOutcome{Error: string(answer.Text), Temporary: !slices.ContainsFunc(lastingRefusals, answer.Says)}
		}
	}
	return outcomes, err
}
