package redis

// A cursor of SCAN is the whole state of the scan, so any proxy can continue it. It stays
// below 2^53, which a JavaScript number holds. From the top, 52 of its bits are
//
//	width     2 bits, which choose among positionWidths
//	check     the rest: a hash of the position, of where the keys were, and of the server
//	position  the node's own cursor times the number of nodes, plus the node
//
// If the check fails the scan starts over, which repeats keys, as SCAN may, and misses none.
// A position is about as large as the pool has keys, so most cursors have 22 bits of check,
// and those of 8 billion keys 16. Only a Redis Cluster needs more room, when one slot has
// very many keys: newer servers put the slot below a position in that slot's own table.

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/cespare/xxhash/v2"

	"ringproxy/router"
)

var positionWidths = []int{28, 34, 38, 42}

const (
	// checkedBits is the size of the check and the position together.
	checkedBits = 50
	// formatBit is set in every cursor, between the other bits. To the first release that
	// is node 1,024 or above, so each starts over at the other's cursors.
	formatBit = 1 << 46
)

// cursor is a place in a scan.
type cursor struct {
	node  int    // index among the serving nodes, or their number at the end
	inner uint64 // that node's own cursor
}

// cursors numbers the places under one set of routes.
type cursors struct {
	routes *router.Routes
	nodes  []int
	layout uint64
}

// cursorsOf covers addresses, because a promoted replica orders its keys differently.
func cursorsOf(routes *router.Routes) cursors {
	pool := routes.Pool
	text := fmt.Appendf(nil, "%q %q %q %d %v %q %q", pool.Distribution, pool.Hash, pool.HashTag, pool.VNodes, pool.Slots, pool.Together, pool.TogetherWith)
	for _, n := range router.Undrained(pool.Nodes) {
		text = fmt.Appendf(text, " %q %q %d %t", n.Name, n.Addr, n.Weight, n.Ejected)
	}
	return cursors{routes, serving(routes), xxhash.Sum64(text)}
}

func (c *cursors) pack(at cursor) (uint64, error) {
	if at.node == len(c.nodes) {
		return 0, nil
	}
	position := at.inner*uint64(len(c.nodes)) + uint64(at.node)
	class := slices.IndexFunc(positionWidths, func(width int) bool { return max(bits.Len64(position), bits.Len64(at.inner)) <= width })
	if class < 0 {
		return 0, errorf("ERR SCAN cannot go on, as a node's cursor times the number of nodes has passed 2^%d", slices.Max(positionWidths))
	}
	process := c.routes.RunIDs[c.routes.Pool.Nodes[c.nodes[at.node]].Addr]
	check := xxhash.Sum64(fmt.Appendf(nil, "%d %d %s", c.layout, position, process))
	n := uint64(class)<<checkedBits | check<<positionWidths[class]%(1<<checkedBits) | position
	return n/formatBit*2*formatBit | formatBit | n%formatBit, nil
}

// unpack returns the start for any number that pack would not give.
func (c *cursors) unpack(given uint64) cursor {
	n := given/(2*formatBit)*formatBit | given%formatBit
	position := n % (1 << positionWidths[n>>checkedBits%uint64(len(positionWidths))])
	at := cursor{int(position % uint64(len(c.nodes))), position / uint64(len(c.nodes))}
	if packed, err := c.pack(at); err != nil || packed != given {
		return cursor{}
	}
	return at
}
