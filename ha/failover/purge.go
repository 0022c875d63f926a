package failover

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"ringproxy/ha/internal/marker"
	"ringproxy/internal/erase"
	"ringproxy/internal/keyspace"
	"ringproxy/ring"
	"ringproxy/router"
)

func (s nodeVersion) routes() (*router.Routes, error) {
	table, err := router.Compile(router.Topology{Pools: []router.Pool{*s.pool}}, router.Options{})
	if err != nil {
		return nil, err
	}
	return table.Pools[0], nil
}

// byStandIn groups keys by the name of the node that serves them.
func byStandIn(s nodeVersion, keys []router.NotedKey) (map[string][]router.NotedKey, error) {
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
// out the ejected ones, which are emptied before they return, and the drained.
func (k *keeper) purgeStandIns(ctx context.Context, s nodeVersion, copies map[string][]router.NotedKey) error {
	routes, err := s.routes()
	if err != nil {
		return err
	}
	proof := erase.Worthless(fmt.Sprintf("they are a stand-in's copies of keys that the pool serves from node %s", k.node))
	errs := make([]error, len(s.pool.Nodes))
	var purges sync.WaitGroup
	for i, other := range s.pool.Nodes {
		state := k.monitor.State(k.pool, other.Addr)
		switch {
		case other.Name == k.node || other.Ejected || other.Drained:
		case state.Error != "": // waiting for it would hold up its own ejection
			errs[i] = fmt.Errorf("node %q does not answer", other.Name)
		case copies != nil:
			purges.Go(func() { errs[i] = k.deleteKeys(ctx, s, other.Addr, proof, copies[other.Name]) })
		default:
			purges.Go(func() {
				errs[i] = k.deleteWhere(ctx, s, other.Addr, proof, fit{routes: routes, tolerated: fewStrays}, func(key []byte) bool { return s.pool.Nodes[routes.Owner(key)].Name == k.node })
			})
		}
	}
	purges.Wait()
	if i := slices.IndexFunc(errs, func(err error) bool { return errors.Is(err, errMisfit) }); i >= 0 {
		return errs[i] // the others most likely have the same cause
	}
	return errors.Join(errs...)
}

func (k *keeper) deleteKeys(ctx context.Context, s nodeVersion, addr string, proof erase.Proof, keys []router.NotedKey) error {
	if len(keys) == 0 {
		return nil
	}
	server, err := keyspace.Dial(ctx, s.pool, addr)
	if err != nil {
		return err
	}
	defer server.Close()
	byDatabase, pool := map[int][][]byte{}, s.topology.WithNeighbours(s.pool)
	for _, key := range keys {
		if pool.MayUse(key.Database) {
			byDatabase[key.Database] = append(byDatabase[key.Database], key.Key)
		}
	}
	return erase.Do(ctx, k.log, proof, erase.Listed{Server: server, Fence: k.fence(s), Keys: byDatabase})
}

// learnDatabases puts on record where stand-ins have been written, so that this
// outlasts the leader and the proxies' notes.
func (k *keeper) learnDatabases(ctx context.Context, s nodeVersion) (nodeVersion, error) {
	if s.pool.Protocol != router.Redis {
		return s, nil
	}
	known := append(s.record().Databases, s.pool.Database)
	news := slices.DeleteFunc(slices.Concat(askAll[[]int](ctx, k.leader, databasesMethod, k.pool)...), func(database int) bool {
		return slices.Contains(known, database)
	})
	if len(news) == 0 {
		return s, nil
	}
	return k.commit(ctx, s, func(_ nodeVersion, r *record) error {
		r.Databases = distinct(append(r.Databases, news...))
		return nil
	})
}

func distinct(databases []int) []int { return slices.Compact(slices.Sorted(slices.Values(databases))) }

// neighbours returns the other pools on a server.
func (s nodeVersion) neighbours(addr string) (*router.Table, error) {
	pools := slices.DeleteFunc(slices.Clone(s.topology.Pools), func(p router.Pool) bool {
		return p.Name == s.pool.Name || !slices.ContainsFunc(p.Nodes, func(n router.Node) bool { return n.Addr == addr })
	})
	return router.Compile(router.Topology{Pools: pools}, router.Options{})
}

// deleteWhere searches only the databases that the pool is known to use, since
// the others may be someone else's, and spares what may be a neighbour's key. It
// completes the sample, and fails with errMisfit if that does not pass.
func (k *keeper) deleteWhere(ctx context.Context, s nodeVersion, addr string, proof erase.Proof, sample fit, doomed func(key []byte) bool) error {
	if s.pool.Distribution == ring.Random {
		return nil // a key has no owner, so no copy of it is the right one
	}
	neighbours, err := s.neighbours(addr)
	if err != nil {
		return err
	}
	server, err := keyspace.Dial(ctx, s.pool, addr)
	if err != nil {
		return err
	}
	defer server.Close()
	r, pool := s.record(), s.topology.WithNeighbours(s.pool)
	sample.addr, sample.absent = addr, append(r.Returned, k.node)
	databases := slices.DeleteFunc(distinct(append(r.Databases, s.pool.Database)), func(database int) bool { return !pool.MayUse(database) })
	return erase.Do(ctx, k.log, proof, erase.Selected{
		Server: server, Fence: k.fence(s), Databases: databases,
		Choose: func(batch keyspace.Batch) (chosen [][]byte, _ error) {
			for _, key := range batch.Keys {
				claimed, lasting := claims(neighbours, addr, batch.Database, key)
				sample.add(key, claimed)
				if !lasting && doomed(key) {
					chosen = append(chosen, key)
				}
			}
			if len(chosen) == 0 {
				return nil, nil
			}
			return chosen, sample.check()
		},
	})
}

// claims reports whether any of some pools could own a key on a server, and whether
// one could whose keys may not vanish.
func claims(pools *router.Table, addr string, database int, key []byte) (claimed, lasting bool) {
	for _, r := range pools.Pools {
		if slices.Contains(r.Pool.Claims(), database) && (r.Pool.Distribution == ring.Random || r.Pool.Nodes[r.Home(key)].Addr == addr) {
			claimed, lasting = true, lasting || !r.Pool.Rehash
		}
	}
	return claimed, lasting
}

// fence stops deletions once the keys may have other owners than in s, or the
// server has heard from a later leader.
func (k *keeper) fence(s nodeVersion) keyspace.Fence {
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
		p.Nodes[i] = router.Node{Name: n.Name, Addr: n.Addr, Weight: n.Weight, Drained: n.Drained}
	}
	return p
}

// emptyEjected deletes the keys that the node could serve once it is back: its own,
// and those of any node that it may stand in for. The pool has been serving them
// from other servers, so none of the values here can be trusted. That holds only if
// the address has not come to lead to a server that is in use.
func (k *keeper) emptyEjected(ctx context.Context, s nodeVersion) error {
	members := []erase.Member{{Pool: s.pool, Addr: s.node.Addr}}
	for i := range s.topology.Pools {
		pool := &s.topology.Pools[i]
		_, sharesDatabase := pool.SharedDatabase(&s.pool.Settings)
		if pool.Protocol != s.pool.Protocol || !sharesDatabase || pool.Name != k.pool && pool.Rehash {
			continue
		}
		for _, n := range pool.Nodes {
			if n.Addr != s.node.Addr && !n.Ejected && k.monitor.State(pool.Name, n.Addr).Error == "" {
				members = append(members, erase.Member{Pool: pool, Node: n.Name, Addr: n.Addr})
			}
		}
	}
	erase.Identify(ctx, members)
	if members[0].Identity == "" {
		return fmt.Errorf("%s does not say which process it is", s.node.Addr)
	}
	for _, other := range members[1:] {
		if other.Identity == members[0].Identity {
			return fmt.Errorf("%s now leads to the same server as %s, node %q of pool %q, so it is left alone; give the node a server of its own with proxyctl replace-node --cold",
				s.node.Addr, other.Addr, other.Node, other.Pool.Name)
		}
	}
	routes, err := s.routes()
	if err != nil {
		return err
	}
	proof := erase.Worthless("under on_failure: rehash, stand-ins have served the node's keys, and it is not known which they changed")
	return k.deleteWhere(ctx, s, s.node.Addr, proof, fit{routes: routes, unseen: k.recordOf(s).Unseen[k.node] == s.node.Addr}, func([]byte) bool { return true })
}
