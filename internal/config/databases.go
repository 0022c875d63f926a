package config

import (
	"math"
	"slices"

	"ringproxy/router"
)

// The bounds of a pool's `databases`. FLUSHALL visits each of them.
const (
	maxDatabases = 256
	maxDatabase  = math.MaxUint16
)

// readDatabases reads a list of numbers in any order.
func readDatabases(v value) (databases []int) {
	before := len(v.reader.errors)
	for _, item := range v.items() {
		var database int
		number(item.name, &database, 0).read(item)
		databases = append(databases, database)
	}
	if len(v.reader.errors) > before {
		return nil
	}
	if databases == nil {
		v.fail("databases is empty; list those that the pool owns, such as [0, 1], or remove it")
	}
	slices.Sort(databases)
	return databases
}

// databases checks a Redis pool's own list.
func (in *inspector) databases(at path, p *router.Pool) {
	switch {
	case len(p.Databases) > maxDatabases:
		in.fail(at, "databases lists %d; the limit is %d", len(p.Databases), maxDatabases)
		return
	case !slices.IsSorted(p.Databases):
		in.fail(at, "databases is out of order; list them in rising order")
	case !p.MayUse(p.Database):
		in.fail(at, `databases leaves out %d, which clients start in; add it, or set "database: %d"`, p.Database, p.Databases[0])
	}
	for i, database := range p.Databases {
		if database < 0 || database > maxDatabase {
			in.fail(at, "databases lists %d; use 0 to %d", database, maxDatabase)
		} else if i > 0 && database == p.Databases[i-1] {
			in.fail(at, "databases lists %d twice; remove one", database)
		}
	}
}

// sharedDatabases refuses a pool that claims a part of what an earlier one claims on the same
// server. Pools with the very same databases share their keys, as all do on a memcached.
// earlier has the pools so far, by the plain address of each of their primaries.
func (in *inspector) sharedDatabases(at path, p *router.Pool, earlier map[string][]*router.Pool) {
	if p.Protocol == router.RedisCluster || len(p.Databases) > maxDatabases {
		return
	}
	compared := map[*router.Pool]bool{p: true}
	for _, n := range p.Nodes {
		server := router.PlainAddr(n.Addr)
		for _, other := range earlier[server] {
			if compared[other] || other.Protocol != p.Protocol {
				continue
			}
			compared[other] = true
			switch database, shared := p.SharedDatabase(&other.Settings); {
			case !shared:
			case !slices.Equal(p.Claims(), other.Claims()):
				in.fail(at, "pool %s has database %d on %s too; give the two pools separate databases, or the very same ones", quote(other.Name), database, quote(n.Addr))
			case p.Password != other.Password || !slices.Equal(p.Users, other.Users):
				in.warn(at, "pool %s has the same keys on %s under other logins, so the clients of each can read and flush those of both; "+
					"to keep them apart, give each its own servers or, on Redis, its own database", quote(other.Name), quote(n.Addr))
			}
		}
		earlier[server] = append(earlier[server], p)
	}
}
