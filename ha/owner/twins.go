package owner

import (
	"context"
	"fmt"

	"ringproxy/internal/erase"
	"ringproxy/router"
)

// vetTwins fails if two nodes of a pool are one server under two addresses, since
// no move could ever be made in that pool.
func vetTwins(ctx context.Context, pools []router.Pool, readings map[place]*reading) error {
	for i := range pools {
		pool, byProcess := &pools[i], map[string][]erase.Member{}
		for _, n := range pool.Nodes {
			if r := readings[place{n.Addr, pool.Database}]; r != nil && r.process != "" {
				byProcess[r.process] = append(byProcess[r.process], erase.Member{Pool: pool, Node: n.Name, Addr: n.Addr})
			}
		}
		for _, alike := range byProcess {
			if len(alike) < 2 {
				continue
			}
			erase.Identify(ctx, alike) // memcacheds on two hosts may have one pid
			if pairs := erase.Twins(alike); len(pairs) > 0 {
				a, b := pairs[0][0], pairs[0][1]
				return fmt.Errorf("pool %q: nodes %q (%s) and %q (%s) are the same server; give each a server of its own, or remove one from the file",
					pool.Name, a.Node, a.Addr, b.Node, b.Addr)
			}
		}
	}
	return nil
}
