package intake

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"ringproxy/internal/backend"
	"ringproxy/internal/tools/plan"
	"ringproxy/router"
)

// reviewNameless judges a new replica that did not say which process it is.
func reviewNameless(ctx context.Context, n plan.Newcomer) (Review, error) {
	info, err := ask(ctx, n.Pool, n.Addr)
	switch {
	case backend.Refused(err):
		return unchecked(n, fmt.Sprintf("will not say who it is (%v)", err)), nil
	case err != nil:
		return unchecked(n, "does not answer"), nil
	case info.Get("nodes_answering") != "":
		return Review{}, fmt.Errorf("replica %s is a pool of a ringproxy, not a Redis server; check the address", n.Addr)
	case info.Get("run_id") == "":
		return Review{}, fmt.Errorf("replica %s reports no run_id in INFO, so it may be a proxy, and cannot be told from other servers; check the address", n.Addr)
	}
	return unchecked(n, "could not be identified"), nil
}

// CheckReplicas fails if a replica that is new in pools is a proxy. It is for a
// reloaded file, whose servers Check does not see.
func CheckReplicas(ctx context.Context, live router.Topology, pools []router.Pool) error {
	var checks errgroup.Group
	checks.SetLimit(mostChecks)
	for i := range pools {
		pool, old := &pools[i], live.Pool(pools[i].Name)
		for _, node := range pool.Nodes {
			for _, addr := range node.Replicas {
				if old != nil && slices.ContainsFunc(old.Nodes, func(n router.Node) bool { return slices.Contains(servers(n), addr) }) {
					continue
				}
				checks.Go(func() error {
					if _, err := reviewNameless(ctx, plan.Newcomer{Addr: addr, Pool: pool, Node: node}); err != nil {
						return fmt.Errorf("pool %q: node %q: %w", pool.Name, node.Name, err)
					}
					return nil
				})
			}
		}
	}
	return checks.Wait()
}
