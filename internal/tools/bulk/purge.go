package bulk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/erase"
	"ringproxy/internal/keyspace"
	"ringproxy/ring"
	"ringproxy/router"
)

// mostPasses bounds how often a purge starts over because keys have moved.
const mostPasses = 5

// Purge deletes the keys through client, or without one only counts them. When
// it returns nil, no key is left that was there throughout.
func (k Keys) Purge(ctx context.Context, log *slog.Logger, client keyspace.Client, report func(api.PurgeCounts) error) error {
	counts := map[string]int64{}
	for range mostPasses {
		routes := k.Routes()
		if routes != nil && routes.Pool.HashLongKeys && len(k.Prefix) > router.HashedPrefix {
			return fmt.Errorf("with long_keys: hash, the nodes keep only the first %d bytes of a long key; use a shorter prefix", router.HashedPrefix)
		}
		if client == nil {
			clear(counts)
		}
		err := k.pass(ctx, log, routes, client, func(progress api.Progress, keys int64) error {
			counts[progress.Node] += keys
			return report(api.PurgeCounts{Progress: progress, Keys: maps.Clone(counts)})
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

// pass deletes or counts the keys once, and tells of each batch.
func (k Keys) pass(ctx context.Context, log *slog.Logger, routes *router.Routes, client keyspace.Client, done func(api.Progress, int64) error) error {
	if client != nil && routes != nil && routes.Pool.Distribution == ring.Random {
		return eachNode(ctx, routes, func(node int) error { return k.purgeNode(ctx, log, routes, node, done) })
	}
	return k.list(ctx, routes, 0, func(b batch) (err error) {
		n := int64(len(b.keys))
		if client != nil && n > 0 {
			n, err = client.Remove(b.keys)
		}
		return errors.Join(err, done(b.Progress, n))
	})
}

// purgeNode deletes on the server itself, for a pool in which the proxy would pick
// some other node. Keys never move there, so no fence is needed.
func (k Keys) purgeNode(ctx context.Context, log *slog.Logger, routes *router.Routes, node int, done func(api.Progress, int64) error) error {
	server, err := dial(ctx, routes, node)
	if err != nil {
		return err
	}
	defer server.Close()
	counts, err := server.Count()
	if err != nil {
		return err
	}
	progress, deleted := api.Progress{Node: routes.Pool.Nodes[node].Name, Total: counts[k.Database]}, int64(0)
	report := func() error {
		defer func() { deleted = 0 }()
		return done(progress, deleted)
	}
	proof := erase.Worthless("an operator is purging the keys that start with " + keyspace.Quote(k.Prefix))
	err = erase.Do(ctx, log, proof, erase.Selected{
		Server: server, Fence: erase.Unfenced(), Databases: []int{k.Database},
		Choose: func(listed keyspace.Batch) ([][]byte, error) {
			progress.Listed += int64(len(listed.Keys) + len(listed.Reserved))
			return slices.DeleteFunc(listed.Keys, func(key []byte) bool { return !bytes.HasPrefix(key, k.Prefix) }), report()
		},
		Erased: func(keys int64) { deleted += keys },
	})
	if err == nil {
		progress.Total = progress.Listed // now known exactly
	}
	return errors.Join(err, report())
}
