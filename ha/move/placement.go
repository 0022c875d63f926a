package move

import (
	"fmt"
	"slices"

	"ringproxy/ring"
	"ringproxy/router"
)

func sameServer(a, b router.Node) bool {
	return a.Name == b.Name && a.Addr == b.Addr && a.Ejected == b.Ejected && a.Held == b.Held
}

// keptNodes names the nodes that have the same server in both placements.
func keptNodes(from, to *router.Placement) (kept []string) {
	for _, node := range to.Nodes {
		if old := from.Node(node.Name); old != nil && old.Addr == node.Addr {
			kept = append(kept, node.Name)
		}
	}
	return kept
}

// rebase returns the other placement of a pool's move, with the nodes that the
// move keeps as failovers have left them.
func rebase(other router.Placement, pool *router.Pool) router.Placement {
	other = other.Clone()
	for _, name := range pool.LastMove.Kept {
		node, live := other.Node(name), pool.Node(name)
		if node == nil || live == nil {
			continue
		}
		if node.Addr != live.Addr {
			node.Addr, node.Replicas = live.Addr, slices.Clone(live.Replicas)
		}
		node.InSync = slices.DeleteFunc(slices.Clone(live.InSync), func(addr string) bool {
			return !slices.Contains(node.Replicas, addr)
		})
	}
	return other
}

// movable fails if the state of the pool's nodes rules a move out.
func movable(pool *router.Pool, to *router.Placement, options router.MoveOptions) error {
	kept := keptNodes(&pool.Placement, to)
	for _, node := range pool.Nodes {
		switch leaving := !slices.Contains(kept, node.Name) || to.Node(node.Name).Drained; {
		case leaving && (options.Cold || node.Drained):
		case node.Ejected:
			return refuse("node %q is ejected, so its keys are scattered; wait for its return, or remove or replace every ejected node in one change with --cold", node.Name)
		case node.Held:
			return fmt.Errorf("node %q is in the middle of a failover", node.Name)
		}
	}
	return nil
}

// roles returns the addresses of the servers that may give keys away and of
// those that may receive some. No other server matters to the move, so any
// other may be dead.
func roles(from, to *router.Placement) (givers, receivers []string) {
	joins, leaves, reshuffles := false, false, !sameRules(from, to)
	for _, node := range to.Nodes {
		old := from.Node(node.Name)
		joins = joins || old == nil
		reshuffles = reshuffles || old != nil && (max(old.Weight, 1) != max(node.Weight, 1) || old.Drained != node.Drained)
	}
	for _, node := range from.Nodes {
		leaves = leaves || to.Node(node.Name) == nil
	}
	// Only the ring leaves the other nodes' keys alone, and Twemproxy's
	// distributions may depend on the order of the nodes.
	if from.Distribution != ring.VirtualNodes && from.Distribution != "" {
		reshuffles = reshuffles || !slices.EqualFunc(from.Nodes, to.Nodes, func(a, b router.Node) bool { return a.Name == b.Name })
	}
	kept := keptNodes(from, to)
	for _, node := range from.Nodes {
		if !node.Drained && (reshuffles || joins || !slices.Contains(kept, node.Name)) {
			givers = append(givers, node.Addr)
		}
	}
	for _, node := range to.Nodes {
		if !node.Drained && (reshuffles || leaves) || !slices.Contains(kept, node.Name) {
			receivers = append(receivers, node.Addr)
		}
	}
	return givers, receivers
}

func sameRules(a, b *router.Placement) bool {
	return a.Distribution == b.Distribution && a.Hash == b.Hash && a.HashTag == b.HashTag && a.VNodes == b.VNodes &&
		slices.Equal(a.Slots, b.Slots) && a.SameTogether(b)
}

func addrs(p *router.Placement) []string {
	list := make([]string, len(p.Nodes))
	for i, node := range p.Nodes {
		list[i] = node.Addr
	}
	return list
}

// layout places keys under a pool's own placement and under another.
type layout struct {
	pool    *router.Pool
	routes  *router.Routes
	other   router.Placement
	locator *router.Locator
}

func newLayout(pool *router.Pool, other router.Placement) (*layout, error) {
	still := *pool
	still.Move = nil
	table, err := router.Compile(router.Topology{Pools: []router.Pool{still}}, router.Options{})
	if err != nil {
		return nil, err
	}
	locator, err := router.NewLocator(other)
	if err != nil {
		return nil, refuse("the new placement is invalid: %w", err)
	}
	return &layout{pool: pool, routes: table.Pools[0], other: other, locator: locator}, nil
}

// home returns the key's server under the pool's placement.
func (l *layout) home(key []byte) string { return l.pool.Nodes[l.routes.Home(key)].Addr }

// server returns the one that serves the key now, which may be a stand-in.
func (l *layout) server(key []byte) string { return l.pool.Nodes[l.routes.Owner(key)].Addr }

// away returns the key's node under the other placement.
func (l *layout) away(key []byte) *router.Node { return &l.other.Nodes[l.locator.Owner(key)] }

// destination returns where a key found on a server must be copied to, or "".
func (l *layout) destination(addr string, key []byte) string {
	if to := l.away(key).Addr; to != addr && l.home(key) == addr {
		return to
	}
	return ""
}

// leftover reports whether only the other placement can have put a key on a
// server, as its owner or as a stand-in.
func (l *layout) leftover(addr string, key []byte) bool {
	if l.home(key) == addr {
		return false
	}
	node := l.away(key)
	return (node.Addr == addr || node.Ejected) && l.server(key) != addr
}

// joiners returns the servers that are in the other placement alone.
func (l *layout) joiners() []string {
	return slices.DeleteFunc(addrs(&l.other), func(addr string) bool { return !l.joining(addr) })
}

// joining reports whether a server is in the other placement alone.
func (l *layout) joining(addr string) bool {
	return !slices.ContainsFunc(l.pool.Nodes, func(n router.Node) bool { return n.Addr == addr })
}
