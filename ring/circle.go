package ring

import (
	"math"
	"math/bits"
	"slices"
)

// point is a position in its high half and a node in its low half, so that
// points sort by position and then by node.
type point uint64

func newPoint(position uint32, node int) point { return point(position)<<32 | point(node) }

func (p point) position() uint32 { return uint32(p >> 32) }
func (p point) node() int        { return int(uint32(p)) }

// before returns 1 if the point is before the position, and otherwise 0.
func (p point) before(position uint32) uint32 {
	return uint32((uint64(p.position()) - uint64(position)) >> 63)
}

// circle finds the first point at or after a position in constant time on
// average. The position's top bits pick a bucket, which says where to start
// looking, and there are at least as many buckets as points.
type circle struct {
	points  []point // sorted, and closed by a copy of the first at the last position
	buckets []uint32
	shift   int
}

// newCircle takes over points, whose nodes are indexes into members. Of two
// points that share a position, the earlier owns it.
func newCircle(points []point, members []member) circle {
	sortPoints(points)
	for i, p := range points {
		points[i] = newPoint(p.position(), members[p.node()].index)
	}
	last := points[len(points)-1].position()
	shift := max(bits.Len32(last)-bits.Len(uint(len(points))), 0)
	points = append(points, newPoint(math.MaxUint32, points[0].node()))

	buckets := make([]uint32, last>>shift+1)
	var next uint32
	for b := range buckets {
		for points[next].position() < uint32(b)<<shift {
			next++
		}
		buckets[b] = next
	}
	return circle{points, buckets, shift}
}

// sortPoints sorts by position, and keeps the order of points that share one.
// As a radix sort it is several times as fast as slices.Sort on a large ring.
func sortPoints(points []point) {
	const pileBits = 8 // an even number of passes leaves the result in points
	from, to := points, make([]point, len(points))
	for shift := 32; shift < 64; shift += pileBits {
		var next [1 << pileBits]int
		for _, p := range from {
			next[byte(p>>shift)]++
		}
		start := 0
		for pile, size := range next {
			next[pile], start = start, start+size
		}
		for _, p := range from {
			pile := byte(p >> shift)
			to[next[pile]] = p
			next[pile]++
		}
		from, to = to, from
	}
}

func (c *circle) owner(position uint32) int { return c.ownerFrom(c.start(position), position) }

// start returns the index of the point at which to start looking for a position.
func (c *circle) start(position uint32) uint32 {
	return c.buckets[min(position>>c.shift, uint32(len(c.buckets)-1))]
}

func (c *circle) ownerFrom(i, position uint32) int {
	// The first two steps have no branch to guess wrong, and a third is rare.
	i += c.points[i].before(position)
	i += c.points[i].before(position)
	for c.points[i].position() < position {
		i++
	}
	return c.points[i].node()
}

// replaceByOwners replaces each position by its owner. It takes each step for many
// positions before the next, so that their cache misses overlap.
func (c *circle) replaceByOwners(positions []int32) {
	var starts [32]uint32
	for some := range slices.Chunk(positions, len(starts)) {
		for i, position := range some {
			starts[i] = c.start(uint32(position))
		}
		for i, position := range some {
			starts[i] += c.points[starts[i]].before(uint32(position))
		}
		for i, position := range some {
			some[i] = int32(c.ownerFrom(starts[i], uint32(position)))
		}
	}
}
