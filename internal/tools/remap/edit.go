package remap

import (
	"fmt"
	"slices"

	"ringproxy/internal/config"
	"ringproxy/router"
)

// Edit returns the pool's nodes after the removals and additions.
func Edit(pool *router.Pool, add, remove []string, weight int) ([]router.Node, error) {
	if err := pool.OwnsNodes(); err != nil {
		return nil, err
	}
	var names []string
	after := router.Placement{}
	for _, n := range pool.Nodes {
		if names = append(names, n.Name); !slices.Contains(remove, n.Name) {
			after.Nodes = append(after.Nodes, n)
		}
	}
	for _, name := range remove {
		if pool.Node(name) == nil {
			return nil, fmt.Errorf("pool %q has no node %q; %s", pool.Name, name, config.Suggest(name, names))
		}
	}
	for _, name := range add {
		if after.Node(name) != nil {
			return nil, fmt.Errorf("pool %q already has a node %q; choose another name", pool.Name, name)
		}
		after.Nodes = append(after.Nodes, router.Node{Name: name, Weight: weight})
	}
	if len(router.Undrained(after.Nodes)) == 0 {
		return nil, fmt.Errorf("pool %q would have no nodes left", pool.Name)
	}
	return after.Nodes, nil
}
