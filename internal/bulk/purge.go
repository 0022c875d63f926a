package bulk

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"ringproxy/internal/keyspace"
	"ringproxy/ring"
	"ringproxy/router"
)

// mostPasses bounds how often a purge starts over because keys have moved.
const mostPasses = 5

// Purged is a purge so far.
type Purged struct {
	Progress
	// Keys counts those deleted, or in a dry run found, by node.
	Keys map[string]int64 `json:"keys"`
}

// Purge deletes the keys through client, or without one only counts them. When
// it returns nil, no key is left that was there throughout.
func (k Keys) Purge(ctx context.Context, client keyspace.Client, report func(Purged) error) error {
	counts := map[string]int64{}
	for range mostPasses {
		routes := k.Routes()
		if routes != nil && routes.Pool.HashLongKeys && len(k.Prefix) > router.HashedPrefix {
			return fmt.Errorf("with long_keys: hash, the nodes keep only the first %d bytes of a long key; use a shorter prefix", router.HashedPrefix)
		}
		if client == nil {
			clear(counts)
		}
		err := k.list(ctx, routes, 0, func(b batch) error {
			n, err := k.remove(routes.Pool, client, b)
			counts[b.Node] += n
			return errors.Join(err, report(Purged{b.Progress, maps.Clone(counts)}))
		})
		if err == nil && client != nil {
			// A proxy answers only while its table is the newest.
			_, err = client.Has([][]byte{[]byte("?")})
		}
		if ctx.Err() != nil || !k.moved(routes) {
			return err
		}
	}
	return errors.New("keys keep changing servers; run the command again when the pool is calm")
}

func (k Keys) remove(pool *router.Pool, client keyspace.Client, b batch) (int64, error) {
	switch {
	case client == nil || len(b.keys) == 0:
		return int64(len(b.keys)), nil
	case pool.Distribution == ring.Random: // the proxy would pick some other node, and keys never move
		anyLeader := keyspace.Fence{Key: router.ReservedPrefix, Check: func(string, []byte) error { return nil }}
		return b.server.Delete(anyLeader, k.Database, b.keys)
	default:
		return client.Remove(b.keys)
	}
}
