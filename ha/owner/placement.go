package owner

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"ringproxy/ring"
	"ringproxy/router"
)

// digest is equal for two pools if they keep every key on the same group of
// servers. It leaves out the pool's name, the order of its nodes, drained
// nodes, and which server of a node is the primary. It must stay the same in every release.
func digest(pool *router.Pool) string {
	p := pool.Placement.Clone()
	p.Nodes = router.Undrained(p.Nodes)
	slices.SortFunc(p.Nodes, func(a, b router.Node) int { return cmp.Compare(a.Name, b.Name) })
	distribution := cmp.Or(p.Distribution, ring.VirtualNodes)
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q %q %q\n", distribution, cmp.Or(p.Hash, ring.DefaultHash(distribution)), p.HashTag, slices.Sorted(slices.Values(p.Together)))
	if len(p.TogetherWith) > 0 {
		fmt.Fprintf(sum, "%q\n", p.TogetherWith) // fmt sorts a map
	}
	for _, n := range p.Nodes {
		fmt.Fprintf(sum, "%q %d %q\n", n.Name, cmp.Or(n.Weight, 1), slices.Sorted(slices.Values(servers(&n))))
	}
	if distribution == ring.VirtualNodes {
		fmt.Fprintln(sum, cmp.Or(p.VNodes, ring.DefaultVNodes))
	}
	if distribution.SlotCount() > 0 {
		if len(p.Slots) == 0 {
			p.Slots = distribution.AssignSlots(nil, router.RingNodes(p.Nodes))
		}
		slices.SortFunc(p.Slots, func(a, b ring.SlotRange) int { return cmp.Compare(a.First, b.First) })
		for _, r := range p.Slots {
			fmt.Fprintf(sum, "%d %d %q\n", r.First, r.Last, r.Node)
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:16])
}

// describeNodes lists a pool's nodes for an operator.
func describeNodes(pool *router.Pool) string {
	var nodes []string
	for _, n := range pool.Nodes {
		text := n.Name + " at " + n.Addr
		if len(n.Replicas) > 0 {
			text += " with replicas " + strings.Join(n.Replicas, " ")
		}
		if weight := n.EffectiveWeight(); weight != 1 {
			text += fmt.Sprintf(" of weight %d", weight)
		}
		nodes = append(nodes, text)
	}
	return strings.Join(nodes, ", ")
}

// servers returns a node's primary, and then its replicas.
func servers(n *router.Node) []string { return append([]string{n.Addr}, n.Replicas...) }

// place is where one record is kept: a database of a server.
type place struct {
	addr     string
	database int
}

func (p place) String() string { return fmt.Sprintf("%s/%d", p.addr, p.database) }

// placesOf returns a pool's places, replicas included. A Redis Cluster has none:
// it places its keys itself, so any number of proxies may serve it.
func placesOf(pool *router.Pool) (places []place) {
	if pool.Protocol == router.RedisCluster {
		return nil
	}
	for _, n := range pool.Nodes {
		for _, addr := range servers(&n) {
			places = append(places, place{addr, pool.Database})
		}
	}
	return places
}
