package move

import (
	"fmt"
	"slices"

	"ringproxy/internal/keyspace"
)

// rehome copies a server's strays to their owners, unless those have such keys,
// and returns the ones that may now be deleted. Only one goroutine calls it.
func (c *copier) rehome(addr string, database int, strays [][]byte) (spent [][]byte, err error) {
	byOwner := map[int][][]byte{}
	for _, key := range strays {
		owner := c.routes.Owner(key)
		byOwner[owner] = append(byOwner[owner], key)
	}
	for owner, keys := range byOwner {
		node := &c.pool.Nodes[owner]
		if err := c.unreachable[node.Addr]; err != nil {
			return nil, refuse("stray %s cannot be rehomed, since its owner is unavailable: %w", keyspace.Quote(keys[0]), err)
		}
		fence, way := c.enter(route{addr, node.Addr, database}, c.strict, keys)
		result, err := c.servers[addr].Rehome(c.servers[node.Addr], fence, database, keys)
		if way.leave(); err != nil {
			return nil, err
		}
		// A stray may be the only copy, so it stays until no failover can lose the new one.
		for _, replica := range node.InSync {
			if err := c.awaitReplica(node.Addr, replica, true); err != nil {
				return nil, err
			}
		}
		done := slices.Concat(result.Copied, result.Kept)
		if err := c.vetUnhomed(addr, database, keys, done); err != nil {
			return nil, fmt.Errorf("server %s: %w", node.Addr, err)
		}
		c.handled.copy(int64(len(result.Copied)))
		spent = append(spent, done...)
	}
	return spent, nil
}

// vetUnhomed fails if a stray that its owner did not take is still there.
func (c *copier) vetUnhomed(addr string, database int, strays, taken [][]byte) error {
	isTaken := map[string]bool{}
	for _, key := range taken {
		isTaken[string(key)] = true
	}
	left := slices.DeleteFunc(slices.Clone(strays), func(key []byte) bool { return isTaken[string(key)] })
	sizes, err := c.servers[addr].Sizes(database, left)
	if i := slices.IndexFunc(sizes, func(size int64) bool { return size != 0 }); i >= 0 {
		return refuse("it could not take the stray %s, which stays on %s; give it more memory or a larger item size, or pass --strays delete", keyspace.Quote(left[i]), addr)
	}
	return err
}
