package main

import (
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

// discovered gives a redis-cluster pool the primaries and slots that a proxy
// has found, in place of its seeds.
func (a *app) discovered(cmd *cobra.Command, pool *router.Pool, file string) error {
	if file != "" {
		return fmt.Errorf("pool %q is a Redis Cluster, whose slots are not in the file; leave out --config to ask a running proxy", pool.Name)
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	status, err := client.Status(cmd.Context())
	if err != nil {
		return err
	}
	i := slices.IndexFunc(status.Pools, func(p api.Pool) bool { return p.Name == pool.Name && len(p.Slots) > 0 })
	if i < 0 {
		return fmt.Errorf("pool %q: the proxy has not found the Redis Cluster's slots; proxyctl status says why", pool.Name)
	}
	pool.Nodes, pool.Slots = nil, status.Pools[i].Slots
	for _, n := range status.Pools[i].Nodes {
		pool.Nodes = append(pool.Nodes, router.Node{Name: n.Name, Addr: n.Addr})
	}
	return nil
}

// printRedisCluster prints the nodes of a redis-cluster pool, which have slots
// where others have a name and a weight.
func printRedisCluster(out io.Writer, p api.Pool) {
	slots := map[string]int{}
	for _, r := range p.Slots {
		slots[r.Node] += r.Last - r.First + 1
	}
	fmt.Fprint(out, "  ADDRESS\tROLE\tSLOTS\tMEMORY\tEVICTIONS\tSTATE\n")
	for _, n := range p.Nodes {
		role, state := "primary", "down"
		if len(p.Slots) == 0 {
			role = "seed"
		}
		if n.Up {
			state = "up"
		}
		fmt.Fprintf(out, "  %s\t%s\t%d\t%s\t%s\n", n.Addr, role, slots[n.Name], memoryCells(n), state)
		for _, replica := range n.Replicas {
			fmt.Fprintf(out, "  %s\treplica\t\t\t\tof %s\n", replica, n.Addr)
		}
	}
}
