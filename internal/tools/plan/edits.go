package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/config"
	"ringproxy/internal/shell"
	"ringproxy/ring"
	"ringproxy/router"
)

// edits change a placement, or say in done why it needs no change.
var edits = map[api.Op]func(p *router.Placement, c api.Goal) (done string, err error){
	api.AddNode:         addNode,
	api.RemoveNode:      removeNode,
	api.ReplaceNode:     replaceNode,
	api.SetWeight:       setWeight,
	api.SetDistribution: setDistribution,
}

func addNode(p *router.Placement, c api.Goal) (string, error) {
	if c.Node == "" || c.Addr == "" {
		return "", errors.New("add-node needs a name and an address")
	}
	added := router.Node{Name: c.Node, Addr: c.Addr, Weight: 1, Replicas: c.Replicas}
	if c.Weight != nil {
		added.Weight = cmp.Or(*c.Weight, 1)
	}
	switch n := p.Node(c.Node); {
	case n == nil:
		*p = config.WithNodes(*p, append(p.Nodes, added))
		return "", checkUnused(p, added)
	case !slices.Contains(servers(*n), c.Addr):
		return "", fmt.Errorf("node %q exists, at %s; choose another name, or give it this server with replace-node", n.Name, n.Addr)
	case n.EffectiveWeight() != added.Weight:
		return "", fmt.Errorf("node %q exists, with another weight, %d; change that with: proxyctl set-weight %s %d", n.Name, n.EffectiveWeight(), shell.Word(n.Name), added.Weight)
	case !sameSet(servers(*n), servers(added)):
		return "", fmt.Errorf("node %q exists, with other replicas; change those with export and apply", n.Name)
	default:
		return fmt.Sprintf("node %s is already there, at %s", n.Name, n.Addr), nil
	}
}

func removeNode(p *router.Placement, c api.Goal) (string, error) {
	switch {
	case c.Node == "":
		return "", errors.New("remove-node needs a name")
	case p.Node(c.Node) != nil && len(p.Nodes) == 1:
		return "", fmt.Errorf("node %q is the only one; add another first, or remove the pool with apply", c.Node)
	case ownsAllKeys(p, c.Node):
		return "", fmt.Errorf("node %q is the only one with weight; give another some first, with set-weight", c.Node)
	case p.Node(c.Node) != nil:
		*p = config.WithNodes(*p, slices.DeleteFunc(slices.Clone(p.Nodes), func(n router.Node) bool { return n.Name == c.Node }))
		return "", nil
	}
	return fmt.Sprintf("node %s has been removed already; the nodes are %s", c.Node, nodeNames(p)), nil
}

func replaceNode(p *router.Placement, c api.Goal) (string, error) {
	switch n := p.Node(c.Node); {
	case n == nil:
		return "", unknownNode(p, c.Node)
	case c.Addr == "":
		return "", errors.New("replace-node needs an address")
	case n.Addr == c.Addr && len(c.Replicas) > 0 && !sameSet(n.Replicas, c.Replicas):
		return "", fmt.Errorf("node %q is at %s already, with other replicas; change those with export and apply", n.Name, n.Addr)
	case n.Addr == c.Addr:
		return fmt.Sprintf("node %s is already at %s", n.Name, n.Addr), nil
	case slices.Contains(n.Replicas, c.Addr):
		return "", fmt.Errorf("%s is a replica of node %q; promote it with: proxyctl failover %s", c.Addr, n.Name, shell.Word(n.Name))
	case slices.Contains(c.Replicas, n.Addr):
		return "", fmt.Errorf("%s holds the keys of node %q until the move ends; make it a replica afterwards, with apply", n.Addr, n.Name)
	default:
		// The old replicas follow the old server, so they leave with it.
		*n = router.Node{Name: n.Name, Addr: c.Addr, Weight: n.Weight, Drained: n.Drained, Replicas: c.Replicas}
		return "", checkUnused(p, *n)
	}
}

func setWeight(p *router.Placement, c api.Goal) (string, error) {
	next := p.Clone()
	switch n := next.Node(c.Node); {
	case n == nil:
		return "", unknownNode(p, c.Node)
	case c.Weight == nil:
		return "", errors.New(`set-weight needs a "weight"; 0 drains the node`)
	case *c.Weight == n.EffectiveWeight():
		return fmt.Sprintf("node %s already has weight %d", n.Name, *c.Weight), nil
	case *c.Weight == 0 && ownsAllKeys(p, n.Name):
		return "", fmt.Errorf("node %q is the only one with weight, so its keys would have nowhere to go; add a node or give another weight first", n.Name)
	default:
		n.SetWeight(*c.Weight)
		*p = config.WithNodes(*p, next.Nodes)
		return "", nil
	}
}

// ownsAllKeys reports whether the node of that name is the only one with weight.
func ownsAllKeys(p *router.Placement, name string) bool {
	owners := router.Undrained(p.Nodes)
	return len(owners) == 1 && owners[0].Name == name
}

func setDistribution(p *router.Placement, c api.Goal) (string, error) {
	if !slices.Contains(ring.KeyedDistributions(), string(c.Distribution)) {
		return "", fmt.Errorf("unknown distribution %q; use one of %s", c.Distribution, strings.Join(ring.KeyedDistributions(), ", "))
	}
	hash := cmp.Or(c.Hash, ring.DefaultHash(c.Distribution))
	if now := method(*p); now.Distribution == c.Distribution && now.Hash == hash {
		return fmt.Sprintf("the distribution is already %s, with hash %s", now.Distribution, now.Hash), nil
	}
	*p = config.WithDistribution(*p, c.Distribution, hash)
	return "", nil
}

// checkUnused refuses a node that has a server of one of the others.
func checkUnused(p *router.Placement, node router.Node) error {
	for _, other := range p.Nodes {
		for _, addr := range servers(node) {
			if other.Name != node.Name && slices.Contains(servers(other), addr) {
				return fmt.Errorf("%s already belongs to node %q; give each node its own server", addr, other.Name)
			}
		}
	}
	return nil
}

func servers(n router.Node) []string { return append([]string{n.Addr}, n.Replicas...) }

func nodeNames(p *router.Placement) string {
	names := make([]string, len(p.Nodes))
	for i, n := range p.Nodes {
		names[i] = n.Name
	}
	return strings.Join(names, ", ")
}

func sameSet(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}
