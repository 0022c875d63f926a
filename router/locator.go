package router

import (
	"slices"

	"ringproxy/ring"
)

// Locator maps keys to the nodes of one Placement, whatever their state.
type Locator struct {
	ring     *ring.Ring
	together []group // longest prefix first
	// listed has the index in Placement.Nodes of each of the ring's nodes. It is nil
	// if no node is drained, when the two are the same.
	listed []int
}

// group is a prefix whose keys share a node.
type group struct {
	prefix string
	node   int
}

// NewLocator compiles a placement.
func NewLocator(p Placement) (*Locator, error) {
	r, err := ring.New(ring.Config{
		Distribution: p.Distribution, Hash: p.Hash, HashTag: p.HashTag,
		VNodes: p.VNodes, Nodes: RingNodes(p.Nodes), Slots: p.Slots,
	})
	if err != nil {
		return nil, err
	}
	l := &Locator{ring: r}
	if p.anyDrained() {
		for i, n := range p.Nodes {
			if !n.Drained {
				l.listed = append(l.listed, i)
			}
		}
	}
	for _, prefix := range p.Together {
		l.together = append(l.together, group{prefix, l.hashed([]byte(p.Anchor(prefix)))})
	}
	slices.SortFunc(l.together, func(a, b group) int { return len(b.prefix) - len(a.prefix) })
	return l, nil
}

// Owner returns the index in Placement.Nodes of the key's node.
func (l *Locator) Owner(key []byte) int {
	if g := l.group(key); g != nil {
		return g.node
	}
	return l.hashed(key)
}

// hashed is Owner without the groups.
func (l *Locator) hashed(key []byte) int {
	node := l.ring.Owner(key)
	if l.listed != nil {
		return l.listed[node]
	}
	return node
}

func (l *Locator) group(key []byte) *group {
	for i := range l.together {
		if g := &l.together[i]; hasPrefix(key, g.prefix) {
			return g
		}
	}
	return nil
}

func hasPrefix(key []byte, prefix string) bool {
	return len(key) >= len(prefix) && string(key[:len(prefix)]) == prefix
}

// samePlaces reports whether two placements compile to the same Locator.
func samePlaces(a, b *Placement) bool {
	return a.Distribution == b.Distribution && a.Hash == b.Hash && a.HashTag == b.HashTag &&
		a.VNodes == b.VNodes && slices.Equal(a.Slots, b.Slots) && a.SameTogether(b) &&
		slices.EqualFunc(a.Nodes, b.Nodes, func(x, y Node) bool { return x.Name == y.Name && x.EffectiveWeight() == y.EffectiveWeight() })
}
