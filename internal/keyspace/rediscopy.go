package keyspace

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"ringproxy/internal/protocol"
)

// bigKey is the size from which a key is copied in pieces. DUMP and RESTORE
// block their server for as long as the whole key takes.
const bigKey = 1 << 20

// errNoRestore means that the keys must be copied by type.
var errNoRestore = errors.New("DUMP or RESTORE is refused")

// redisCopy is one call of CopyTo.
type redisCopy struct {
	from, to *Redis
	fence    Fence
	database int
	Copied
}

// CopyTo implements Server.
func (r *Redis) CopyTo(to Server, fence Fence, database int, keys [][]byte) (Copied, error) {
	receiver, ok := to.(*Redis)
	if !ok {
		return Copied{}, fmt.Errorf("server %s is not a Redis", to.Addr())
	}
	c := &redisCopy{from: r, to: receiver, fence: fence, database: database}
	for batch := range slices.Chunk(keys, batchKeys) {
		if err := c.batch(batch); err != nil {
			return c.Copied, err
		}
	}
	return c.Copied, nil
}

// Sizes implements Server.
func (r *Redis) Sizes(database int, keys [][]byte) ([]int64, error) {
	var p protocol.Pipeline
	for _, key := range keys {
		p.AddBytes("MEMORY", []byte("USAGE"), key)
	}
	usage, err := r.run(database, &p)
	if err != nil {
		return nil, err
	}
	sizes := make([]int64, len(keys))
	for i, answer := range usage {
		if sizes[i] = max(answer.Int, 0); answer.Failed() {
			sizes[i] = UnknownSize
		}
	}
	return sizes, nil
}

func (c *redisCopy) batch(keys [][]byte) error {
	usage, err := c.from.Sizes(c.database, keys)
	if err == nil {
		err = c.fence.admit(usage)
	}
	if err != nil {
		return err
	}
	small, sizes := make([][]byte, 0, len(keys)), make([]int64, 0, len(keys))
	for i, key := range keys {
		if size := usage[i]; size < bigKey {
			small, sizes = append(small, key), append(sizes, size)
		} else if err := c.big(key); err != nil {
			return err
		}
	}
	for _, run := range byWeight(small, sizes) {
		err := errNoRestore
		if _, unreadable := c.to.unreadable.Load(c.from); !unreadable {
			err = c.restore(run)
		}
		if errors.Is(err, errNoRestore) {
			c.to.unreadable.Store(c.from, true)
			err = c.byType(run, batchKeys)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *redisCopy) big(key []byte) error {
	start := time.Now()
	err := c.byType([][]byte{key}, firstPiece)
	if errors.Is(err, errModuleType) {
		if whole := c.restore([][]byte{key}); !errors.Is(whole, errNoRestore) {
			err = whole
		}
	}
	c.Big = append(c.Big, BigKey{key, time.Since(start)})
	return err
}

// restore copies keys whole, by DUMP and RESTORE.
func (c *redisCopy) restore(keys [][]byte) error {
	var reads protocol.Pipeline
	for _, key := range keys {
		reads.AddBytes("DUMP", key)
		reads.AddBytes("PTTL", key)
	}
	dumps, err := c.from.run(c.database, &reads)
	if err != nil {
		return err
	}
	if err := firstRefusal(c.from, "to dump a key", dumps); err != nil {
		return err
	}
	var streams [][]byte
	read := time.Now()
	replies, err := c.to.transact(c.fence, c.database, func(writes *protocol.Pipeline) {
		writes.Grow(4 * len(reads.Bytes()))
		writes.AddBytes("UNLINK", keys[0], keys[1:]...)
		now := time.Now()
		for i, key := range keys {
			payload, ttl := dumps[2*i].Text, dumps[2*i+1].Int
			if ttl > 0 {
				ttl = reading{ttl, read}.left(now)
			}
			if len(payload) == 0 || expired(ttl) {
				continue
			}
			writes.AddBytes("RESTORE", key, decimal(max(ttl, 0)), payload, []byte("REPLACE"))
			if mayBeStream(payload[0]) {
				streams = append(streams, key)
			}
		}
	})
	if err != nil {
		if refused, ok := errors.AsType[*refusal](err); ok && refused.answer.Unavailable() {
			return errNoRestore
		}
		return err
	}
	c.Added -= replies[0].Int
	for _, answer := range replies[1:] {
		if !answer.Failed() {
			c.Added++
		}
	}
	if err = firstRefusal(c.to, "to restore a key", replies); err == nil {
		c.Streams = append(c.Streams, streams...)
	}
	return err
}

// firstRefusal returns the first error among replies to DUMP or RESTORE.
func firstRefusal(server *Redis, what string, replies []protocol.Reply) error {
	switch i := slices.IndexFunc(replies, protocol.Reply.Failed); {
	case i < 0:
		return nil
	case replies[i].Unavailable():
		return errNoRestore
	default:
		return server.refusal(what, replies[i])
	}
}

// expired reports whether a PTTL means that the key is gone. That includes 0,
// which RESTORE would read as "never expires".
func expired(ttl int64) bool { return ttl == 0 || ttl < -1 }

// mayBeStream judges the first byte of a DUMP, which is the key's RDB type.
// Types newer than those known here are assumed to be streams.
func mayBeStream(rdbType byte) bool {
	return rdbType == 15 || rdbType == 19 || rdbType == 21 || rdbType > 25
}
