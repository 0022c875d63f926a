package plan

import (
	"fmt"
	"slices"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/config"
	"ringproxy/router"
)

// vetNames refuses to take away what a pool neither has nor had. Such a goal is reached
// already, but only because it is misspelt.
func vetNames(t *router.Topology, pool *router.Pool, c api.Goal) error {
	coming := &pool.Placement
	if pool.Move != nil {
		coming = &pool.Move.To
	}
	switch {
	case pool.Protocol == router.RedisCluster: // which takes neither change
	case c.Op == api.RemoveNode && c.Node != "" && pool.Node(c.Node) == nil && coming.Node(c.Node) == nil:
		if nodeAt(&pool.Placement, c.Node) != nil || !t.MayHaveHad(router.NodeName(pool.Name, c.Node)) {
			return unknownNode(&pool.Placement, c.Node)
		}
	case c.Op == api.Apart && c.VetPrefixes() == nil:
		for _, prefix := range c.Prefixes {
			if !slices.Contains(pool.Together, prefix) && !slices.Contains(coming.Together, prefix) && !t.MayHaveHad(router.PrefixName(pool.Name, prefix)) {
				return unknownPrefix(pool, prefix)
			}
		}
	}
	return nil
}

// VetNode fails, with a suggestion, unless a pool has the node. The nodes of a Redis Cluster are not checked.
func VetNode(t *router.Topology, poolName, node string) error {
	pool, err := Pool(t, poolName)
	if err != nil || pool.Protocol == router.RedisCluster || pool.Node(node) != nil {
		return err
	}
	return fmt.Errorf("pool %q: %w", pool.Name, unknownNode(&pool.Placement, node))
}

// nodeAt returns the node that has a server, or nil.
func nodeAt(p *router.Placement, addr string) *router.Node {
	if i := slices.IndexFunc(p.Nodes, func(n router.Node) bool { return slices.Contains(servers(n), addr) }); i >= 0 {
		return &p.Nodes[i]
	}
	return nil
}

func unknownNode(p *router.Placement, name string) error {
	if n := nodeAt(p, name); n != nil {
		return fmt.Errorf("%s is an address; its node's name is %q", name, n.Name)
	}
	names := make([]string, len(p.Nodes))
	for i, n := range p.Nodes {
		names[i] = n.Name
	}
	return fmt.Errorf("there is no node %q; %s", name, config.Suggest(name, names))
}

func unknownPrefix(pool *router.Pool, prefix string) error {
	advice := "the pool has none"
	if shorter, covered := pool.TogetherRule([]byte(prefix)); covered {
		advice = fmt.Sprintf("its keys fall under the rule for %q, so name that prefix to spread them", shorter)
	} else if len(pool.Together) > 0 {
		advice = config.Suggest(prefix, pool.Together)
	}
	return fmt.Errorf("there is no together rule for %q; %s", prefix, advice)
}
