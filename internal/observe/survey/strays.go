package survey

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"ringproxy/internal/keyspace"
	"ringproxy/ring"
	"ringproxy/router"
)

const (
	// A sample of a pool has up to sampledKeys keys from each of up to sampledServers servers.
	sampledServers, sampledKeys = 8, 256
	// sampledPools are sampled at a time, for sampleTimeout each.
	sampledPools  = 4
	sampleTimeout = 3 * time.Second

	// A pool is reported from manyStrays of its keys on. A wrong placement leaves half of two
	// servers' keys as strays, and a third once clients have written those again where they now belong.
	manyStrays = 0.25
	// fewestStrays keeps a handful of keys from counting as a share.
	fewestStrays = 20
)

// Straying is a pool with many keys on servers that do not own them.
type Straying struct {
	Pool string
	// Share is the estimated part of the sampled servers' keys that are strays.
	Share float64
	// Keys is the size of the sample, and Servers how many it is from.
	Keys, Servers int
}

// Straying samples the pools' keys, unless it has within maxAge, and returns the pools that have many
// strays, as far as that is known when ctx ends. current returns the table being served. A sample under
// one that has been replaced is dropped, since keys may have begun to move.
func (s *Survey) Straying(ctx context.Context, current func() *router.Table, maxAge time.Duration) []Straying {
	table := current()
	return s.strays.get(ctx, table.Topology.Version, maxAge, func() []Straying {
		found := make([]Straying, len(table.Pools))
		var samples errgroup.Group
		samples.SetLimit(sampledPools)
		for i, routes := range table.Pools {
			samples.Go(func() error {
				found[i] = s.samplePool(table, routes)
				return nil
			})
		}
		_ = samples.Wait()
		if current().Topology.Version != table.Topology.Version {
			return nil
		}
		return slices.DeleteFunc(found, func(f Straying) bool { return f.Share < manyStrays })
	})
}

// samplePool returns a Share of 0 unless it has seen enough strays. A server that cannot be listed is left out.
func (s *Survey) samplePool(table *router.Table, routes *router.Routes) Straying {
	pool := routes.Pool
	nodes := slices.Clone(router.Undrained(pool.Nodes))
	if len(nodes) < 2 {
		return Straying{}
	}
	rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	ctx, cancel := context.WithTimeout(s.ctx, sampleTimeout)
	defer cancel()
	var (
		mu                sync.Mutex
		visits            sync.WaitGroup
		found             = Straying{Pool: pool.Name}
		seen              int
		allKeys, allStray float64
	)
	for _, node := range nodes[:min(len(nodes), sampledServers)] {
		owners, judgeable := s.ownersOf(table, pool, node.Addr)
		if !judgeable {
			continue
		}
		visits.Go(func() {
			keys, total := glimpse(ctx, pool, node.Addr)
			if len(keys) == 0 {
				return
			}
			sampled := len(keys)
			strays := len(slices.DeleteFunc(keys, owners.have))
			mu.Lock()
			defer mu.Unlock()
			found.Keys, found.Servers, seen = found.Keys+sampled, found.Servers+1, seen+strays
			allKeys, allStray = allKeys+float64(total), allStray+float64(total)*float64(strays)/float64(sampled)
		})
	}
	if visits.Wait(); seen >= fewestStrays {
		found.Share = allStray / allKeys
	}
	return found
}

// glimpse returns some of the keys in a server's part of a pool, and about how many there are.
func glimpse(ctx context.Context, pool *router.Pool, addr string) (keys [][]byte, total int64) {
	server, err := keyspace.Dial(ctx, pool, addr)
	if err != nil {
		return nil, 0
	}
	defer server.Close()
	counts, err := server.Count()
	if err != nil || counts[pool.Database] < fewestStrays/2 { // a sparse memcached is slow to list
		return nil, 0
	}
	if keys, err = keyspace.Glimpse(server, pool.Database, sampledKeys); err != nil {
		return nil, 0
	}
	return keys, counts[pool.Database]
}

// seat is a node of a pool.
type seat struct {
	routes *router.Routes
	node   int
}

// seats are the nodes that keep their keys in one database of one server.
type seats []seat

func (list seats) have(key []byte) bool {
	return slices.ContainsFunc(list, func(s seat) bool { return s.routes.Home(key) == s.node })
}

// ownersOf returns the nodes, of any pool, whose keys belong in pool's database on a server.
// It is not judgeable if one of them explains other keys there as well.
func (s *Survey) ownersOf(table *router.Table, pool *router.Pool, addr string) (owners seats, judgeable bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	identity := func(pool, addr string) string {
		if server := s.servers[serverID{pool, addr}]; server != nil {
			return server.identity
		}
		return ""
	}
	own := identity(pool.Name, addr)
	for _, routes := range table.Pools {
		other := routes.Pool
		if !slices.Contains(other.Claims(), pool.Database) {
			continue
		}
		for _, to := range []*router.Placement{moveTarget(other), leftovers(other)} {
			if to != nil && slices.ContainsFunc(to.Nodes, func(n router.Node) bool { return n.Addr == addr }) {
				return nil, false
			}
		}
		for i, n := range other.Nodes {
			if router.PlainAddr(n.Addr) != router.PlainAddr(addr) && (own == "" || identity(other.Name, n.Addr) != own) {
				continue
			}
			if !placesEveryKey(&table.Topology, routes, n.Name) {
				return nil, false
			}
			owners = append(owners, seat{routes, i})
		}
	}
	return owners, true
}

func moveTarget(pool *router.Pool) *router.Placement {
	if pool.Move == nil {
		return nil
	}
	return &pool.Move.To
}

func leftovers(pool *router.Pool) *router.Placement {
	if pool.LastMove == nil {
		return nil
	}
	return pool.LastMove.Leftovers
}

// placesEveryKey reports whether a node should have only the keys that the placement gives it. That is not
// so while a move or an ejection has left copies behind, or once an operator has chosen to keep strays.
func placesEveryKey(t *router.Topology, routes *router.Routes, node string) bool {
	pool, last := routes.Pool, routes.Pool.LastMove
	if pool.Protocol == router.RedisCluster || pool.Distribution == ring.Random ||
		!routes.Stable() || last.Running() || len(t.StandIns(pool.Name).Returned) > 0 {
		return false
	}
	return last == nil || last.Options.Strays != router.KeepStrays && !slices.ContainsFunc(last.Unswept, func(u router.Unswept) bool {
		_, owed := u.Nodes[node]
		return owed
	})
}
