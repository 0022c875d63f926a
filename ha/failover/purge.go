package failover

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"sync"

	"ringproxy/ha/marker"
	"ringproxy/internal/keyspace"
	"ringproxy/ring"
	"ringproxy/router"
)

func (s snapshot) routes() (*router.Routes, error) {
	table, err := router.Compile(router.Topology{Pools: []router.Pool{*s.pool}}, router.Options{})
	if err != nil {
		return nil, err
	}
	return table.Pools[0], nil
}

// byStandIn groups keys by the name of the node that serves them.
func byStandIn(s snapshot, keys []router.NotedKey) (map[string][]router.NotedKey, error) {
	routes, err := s.routes()
	if err != nil {
		return nil, err
	}
	groups := map[string][]router.NotedKey{}
	for _, key := range keys {
		name := s.pool.Nodes[routes.Owner(key.Key)].Name
		groups[name] = append(groups[name], key)
	}
	return groups, nil
}

// purgeStandIns deletes copies of the node's keys from the others. It leaves
// out the ejected ones, which are emptied before they return.
func (k *keeper) purgeStandIns(ctx context.Context, s snapshot, copies map[string][]router.NotedKey) error {
	routes, err := s.routes()
	if err != nil {
		return err
	}
	errs := make([]error, len(s.pool.Nodes))
	var purges sync.WaitGroup
	for i, other := range s.pool.Nodes {
		state := k.monitor.State(k.pool, other.Addr)
		switch {
		case other.Name == k.node || other.Ejected:
		case state.Error != "": // waiting for it would hold up its own ejection
			errs[i] = fmt.Errorf("node %q does not answer", other.Name)
		case copies != nil:
			purges.Go(func() { errs[i] = k.deleteKeys(ctx, s, other.Addr, copies[other.Name]) })
		default:
			purges.Go(func() {
				errs[i] = k.deleteWhere(ctx, s, other.Addr, func(key []byte) bool { return s.pool.Nodes[routes.Owner(key)].Name == k.node })
			})
		}
	}
	purges.Wait()
	return errors.Join(errs...)
}

func (k *keeper) deleteKeys(ctx context.Context, s snapshot, addr string, keys []router.NotedKey) error {
	if len(keys) == 0 {
		return nil
	}
	server, err := keyspace.Dial(ctx, s.pool, addr)
	if err != nil {
		return err
	}
	defer server.Close()
	byDatabase := map[int][][]byte{}
	for _, key := range keys {
		byDatabase[key.Database] = append(byDatabase[key.Database], key.Key)
	}
	for database, names := range byDatabase {
		if _, err := server.Delete(k.fence(s), database, names); err != nil {
			return err
		}
	}
	return nil
}

// deleteWhere searches only the databases that the pool is known to use, since
// the others may be someone else's.
func (k *keeper) deleteWhere(ctx context.Context, s snapshot, addr string, doomed func(key []byte) bool) error {
	if s.pool.Distribution == ring.Random {
		return nil // a key has no owner, so no copy of it is the right one
	}
	server, err := keyspace.Dial(ctx, s.pool, addr)
	if err != nil {
		return err
	}
	defer server.Close()
	listing := server.List(slices.Compact(slices.Sorted(slices.Values(append([]int{s.pool.Database}, k.databases...)))))
	defer listing.Close()
	for {
		batch, err := listing.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if keys := slices.DeleteFunc(batch.Keys, func(key []byte) bool { return !doomed(key) }); len(keys) > 0 {
			if _, err := server.Delete(k.fence(s), batch.Database, keys); err != nil {
				return err
			}
		}
	}
}

// fence stops deletions once the keys may have other owners than in s, or the
// server has heard from a later leader.
func (k *keeper) fence(s snapshot) keyspace.Fence {
	return keyspace.Fence{Key: router.MarkerKey(s.topology.Cluster, k.pool), Check: func(_ string, value []byte) error {
		now, err := k.find(new(k.leader.Topology()))
		if err != nil || now.pool.LastMove.Running() || !reflect.DeepEqual(places(now.pool), places(s.pool)) {
			return errChanged
		}
		if epoch, err := marker.Parse(string(value)); err == nil && epoch > now.pool.Epoch {
			return errChanged
		}
		return nil
	}}
}

// places returns what gives each key its home server.
func places(pool *router.Pool) router.Placement {
	p := pool.Placement.Clone()
	for i, n := range p.Nodes {
		p.Nodes[i] = router.Node{Name: n.Name, Addr: n.Addr, Weight: n.Weight}
	}
	return p
}
