package release

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"ringproxy/internal/keyspace"
	"ringproxy/ring"
	"ringproxy/router"
)

// A node that is ejected keeps the values that clients then replace or delete on its stand-ins, and
// only the proxies purge those. No record on the servers says so, so this file looks for the traces.

// ErrEjected means that a node may have such values. It is also an ErrUnfinished.
var ErrEjected = fmt.Errorf("%w: a node may have been ejected and not purged since", ErrUnfinished)

// vetEjections fails if a pool that ejects nodes shows an ejection, and otherwise warns of what it could not check.
func (j *Job) vetEjections(ctx context.Context) error {
	var table *router.Table
	for i := range j.topology.Pools {
		pool := &j.topology.Pools[i]
		if !pool.Rehash || pool.Protocol == router.RedisCluster || len(router.Undrained(pool.Nodes)) < 2 {
			continue
		}
		if table == nil {
			var err error
			if table, err = placements(j.topology); err != nil {
				return err
			}
		}
		e := &ejectionSearch{job: j, table: table, routes: table.Pool(pool.Name), conns: map[*server]keyspace.Server{}}
		if sign := e.run(ctx); ctx.Err() != nil {
			return ctx.Err()
		} else if sign != "" {
			return fmt.Errorf("%w, so it would serve stale values: pool %q: %s", ErrEjected, pool.Name, sign)
		}
		gaps := append(e.unchecked, "for keys deleted during an ejection that began or was ending in the proxies' last seconds")
		j.warnings = append(j.warnings, fmt.Sprintf("pool %s ejects nodes, and no unfinished ejection was found, but release could not check %s; "+
			"if the proxies were stopped with a node ejected, empty that server, which would serve stale values", pool.Name, strings.Join(slices.Compact(gaps), ", nor ")))
	}
	return nil
}

// placements compiles a topology without its users, whose passwords need not be at hand.
func placements(t *router.Topology) (*router.Table, error) {
	bare := t.Clone()
	for i := range bare.Pools {
		bare.Pools[i].Users, bare.Pools[i].Password = nil, ""
	}
	return router.Compile(bare, router.Options{})
}

// ejectionSearch looks at the servers of one pool.
type ejectionSearch struct {
	job    *Job
	table  *router.Table
	routes *router.Routes
	conns  map[*server]keyspace.Server
	// holding has the servers on which a key of their own was seen.
	holding   []*server
	unchecked []string
}

// run returns the sign of an ejection, or nothing.
func (e *ejectionSearch) run(ctx context.Context) string {
	defer func() {
		for _, conn := range e.conns {
			conn.Close()
		}
	}()
	if e.routes.Pool.Distribution == ring.Random {
		e.unchecked = append(e.unchecked, "the keys, which have no owner under the distribution random")
		return ""
	}
	for _, n := range e.routes.Pool.Nodes {
		primaries := e.job.primariesOf(n)
		if primaries == nil {
			e.unchecked = append(e.unchecked, "node "+n.Name)
		}
		for _, s := range primaries {
			sign, err := e.findStandInKeys(ctx, n, s)
			if sign != "" {
				return sign
			} else if err != nil {
				e.unchecked = append(e.unchecked, fmt.Sprintf("the keys on %s (%v)", s.addr, err))
				e.holding = append(e.holding, s)
			}
		}
	}
	return e.findOldRecord()
}

func (e *ejectionSearch) dial(ctx context.Context, s *server) (keyspace.Server, error) {
	if e.conns[s] == nil {
		conn, err := keyspace.Dial(ctx, e.routes.Pool, s.addr)
		if err != nil {
			return nil, err
		}
		e.conns[s] = conn
	}
	return e.conns[s], nil
}

// findStandInKeys looks on a node's server for a key that is also on the node which owns it.
func (e *ejectionSearch) findStandInKeys(ctx context.Context, n router.Node, s *server) (sign string, _ error) {
	pool := e.routes.Pool
	conn, err := e.dial(ctx, s)
	if err != nil {
		return "", err
	}
	listing := conn.List(pool.Claims())
	defer listing.Close()
	for {
		batch, err := listing.Next()
		if errors.Is(err, io.EOF) {
			return "", nil
		} else if err != nil {
			return "", err
		}
		byHome := map[int][][]byte{}
		for _, key := range batch.Keys {
			switch home := e.routes.Home(key); {
			case pool.Nodes[home].Name == n.Name:
				if !slices.Contains(e.holding, s) {
					e.holding = append(e.holding, s)
				}
			case len(pool.Nodes[home].Replicas) == 0 && !e.neighbourOwns(s, batch.Database, key): // a node with replicas is never ejected
				byHome[home] = append(byHome[home], key)
			}
		}
		for _, home := range slices.Sorted(maps.Keys(byHome)) {
			if sign := e.findOnHome(ctx, pool.Nodes[home], batch.Database, byHome[home]); sign != "" {
				return s.addr + " has " + sign, nil
			}
		}
	}
}

// neighbourOwns reports whether another pool of the file keeps a key on a server.
func (e *ejectionSearch) neighbourOwns(s *server, database int, key []byte) bool {
	return slices.ContainsFunc(s.pools, func(p *router.Pool) bool {
		r := e.table.Pool(p.Name)
		return r != e.routes && slices.Contains(p.Claims(), database) &&
			(p.Distribution == ring.Random || slices.Contains(addrsOf(r.Pool.Nodes[r.Home(key)]), s.addr))
	})
}

// findOnHome describes one of some keys that their own node has too, or may have.
func (e *ejectionSearch) findOnHome(ctx context.Context, home router.Node, database int, keys [][]byte) string {
	var sizes []int64
	conn, err := e.dial(ctx, e.job.server(home.Addr))
	if err == nil {
		sizes, err = conn.Sizes(database, keys)
	}
	if err != nil {
		return fmt.Sprintf("keys of node %s, such as %s, and that node cannot be looked at (%v)", home.Name, keyspace.Quote(keys[0]), err)
	}
	if i := slices.IndexFunc(sizes, func(size int64) bool { return size != 0 }); i >= 0 {
		return fmt.Sprintf("keys that node %s (%s) owns and has too, such as %s", home.Name, home.Addr, keyspace.Quote(keys[i]))
	}
	return ""
}

// findOldRecord looks for a server with keys that has missed a version of the topology.
// An ejection makes one, so this shows it even if clients only deleted keys.
func (e *ejectionSearch) findOldRecord() string {
	pool, newest := e.routes.Pool, map[string]uint64{}
	for _, n := range pool.Nodes {
		for _, s := range e.job.primariesOf(n) {
			r := s.ownerOf(pool)
			newest[r.Cluster] = max(newest[r.Cluster], r.Version)
		}
	}
	for _, n := range router.Undrained(pool.Nodes) {
		s := e.job.server(n.Addr)
		switch r := s.ownerOf(pool); {
		case len(n.Replicas) > 0 || !slices.Contains(e.holding, s):
		case r.Version == 0:
			e.unchecked = append(e.unchecked, "whether a server without an owner record has missed an ejection")
		case r.Version < newest[r.Cluster]:
			return fmt.Sprintf("node %s (%s) has keys, and its owner record shows that it missed the proxies' last change", n.Name, n.Addr)
		}
	}
	return ""
}

// ownerOf returns the owner record in a pool's database, which is empty if there is none that can be read.
func (g sighting) ownerOf(pool *router.Pool) ownerRecord {
	return decodeOwner(g.records[recordPlace{pool.Database, router.OwnerKey}])
}
