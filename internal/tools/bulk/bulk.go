// Package bulk does a job on all the keys of a pool that have a prefix. It lists
// the nodes one at a time, a batch at a time, so no node is stalled and memory
// does not grow with the keys. It deletes only through the proxy's request path,
// which keeps a move under way from bringing a key back.
package bulk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/keyspace"
	"ringproxy/ring"
	"ringproxy/router"
)

// Keys are those that a job is about.
type Keys struct {
	// Routes returns the pool as the proxy serves it now, or nil if it is gone.
	Routes   func() *router.Routes
	Database int
	// Prefix is text, never a pattern.
	Prefix []byte
}

// batch is those of some listed keys that have the prefix and are in use.
type batch struct {
	api.Progress
	server keyspace.Server
	keys   [][]byte
}

func dial(ctx context.Context, routes *router.Routes, node int) (keyspace.Server, error) {
	switch pool, n := routes.Pool, routes.Pool.Nodes[node]; {
	case n.Ejected:
		return nil, errors.New("it is ejected, and brings its keys back when it returns")
	case pool.Protocol != router.RedisCluster:
		return keyspace.Dial(ctx, pool, n.Addr)
	case !routes.Stable():
		return nil, errors.New("it has not told the proxy the Redis Cluster's slots")
	default:
		return keyspace.DialRedis(ctx, pool, n.Addr)
	}
}

// listNode stops after limit keys, unless that is 0.
func (k Keys) listNode(ctx context.Context, routes *router.Routes, node, limit int, visit func(batch) error) error {
	pool := routes.Pool
	server, err := dial(ctx, routes, node)
	if err != nil {
		return err
	}
	defer server.Close()
	counts, err := server.Count()
	if err != nil {
		return err
	}
	listing := server.List([]int{k.Database})
	defer listing.Close()
	b := batch{api.Progress{Node: pool.Nodes[node].Name, Total: counts[k.Database]}, server, nil}
	for taken := 0; limit == 0 || taken < limit; {
		listed, err := listing.Next()
		if errors.Is(err, io.EOF) {
			b.Total, b.keys = b.Listed, nil // now known exactly
			return visit(b)
		} else if err != nil {
			return err
		}
		b.keys, b.Listed = nil, b.Listed+int64(len(listed.Reserved))
		for _, key := range listed.Keys {
			b.Listed++
			// A move leaves copies on servers that do not serve them.
			if bytes.HasPrefix(key, k.Prefix) && (pool.Distribution == ring.Random || routes.Owner(key) == node) {
				if b.keys, taken = append(b.keys, key), taken+1; taken == limit {
					break
				}
			}
		}
		if err := visit(b); err != nil {
			return err
		}
	}
	return nil
}

func (k Keys) list(ctx context.Context, routes *router.Routes, limit int, visit func(batch) error) error {
	if routes == nil {
		return errors.New("the pool has been removed")
	}
	return eachNode(ctx, routes, func(node int) error { return k.listNode(ctx, routes, node, limit, visit) })
}

// eachNode goes on past a node that fails, and returns all such failures. It
// leaves out drained nodes, which have none of the pool's keys and may be down.
func eachNode(ctx context.Context, routes *router.Routes, job func(node int) error) error {
	var failures []error
	for i, node := range routes.Pool.Nodes {
		if node.Drained {
			continue
		}
		if err := job(i); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			failures = append(failures, fmt.Errorf("node %q: %w", node.Name, err))
		}
	}
	return errors.Join(failures...)
}

// moved reports whether keys have changed servers since routes were current,
// so that a listing under those may have missed some.
func (k Keys) moved(routes *router.Routes) bool {
	now := k.Routes()
	return routes != nil && now != nil && !routes.SamePlaces(now.Pool)
}

// Read passes the items to visit. With a sample above 0 it takes only about so
// many, evenly from the nodes, which list their keys in the order of a hash.
func (k Keys) Read(ctx context.Context, want router.Reading, sample int, visit func(api.Items) error) error {
	routes := k.Routes()
	if routes != nil && sample > 0 {
		sample = (sample-1)/len(router.Undrained(routes.Pool.Nodes)) + 1
	}
	err := k.list(ctx, routes, sample, func(b batch) error {
		if err := visit(api.Items{Progress: b.Progress}); err != nil {
			return err
		}
		return keyspace.Read(b.server, k.Database, b.keys, want, func(items []router.Item) error {
			return visit(api.Items{Progress: b.Progress, Items: items})
		})
	})
	if err == nil && k.moved(routes) {
		err = errors.New("keys moved to other servers meanwhile, so some may have been missed; run the command again")
	}
	return err
}
