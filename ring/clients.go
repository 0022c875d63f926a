package ring

import (
	"crypto/sha1"
	"encoding/binary"
	"fmt"
	"math"
	"unicode/utf16"
)

// This file has the points and hashes of client libraries, but for pymemcache's.

const (
	dalliPointsPerNode        = 160
	libmemcachedPointsPerNode = 100
)

// dalliPoints returns the points of Dalli's ring. There a key belongs to the last
// point at or before its hash, so each is moved to the end of what it owns. Of
// two at one position the later wins, as it does in Dalli.
func dalliPoints(members []member) []point {
	var starts []point
	var text []byte
	total := float64(totalWeight(members))
	for i, m := range members {
		for n := range int(float64(int64(len(members))*dalliPointsPerNode*int64(m.weight)) / total) {
			text = fmt.Appendf(text[:0], "%s:%d", m.name, n)
			digest := sha1.Sum(text)
			starts = append(starts, newPoint(binary.BigEndian.Uint32(digest[:]), i))
		}
	}
	sortPoints(starts)

	ends := make([]point, 0, len(starts)+2)
	owner := starts[len(starts)-1].node() // the last point's stretch wraps around
	for _, start := range starts {
		if start.position() > 0 {
			ends = append(ends, newPoint(start.position()-1, owner))
		}
		owner = start.node()
	}
	return append(ends, newPoint(math.MaxUint32, owner))
}

// libmemcachedPoints hashes each label with the function that hashes the keys.
func libmemcachedPoints(members []member, hash hashID) []point {
	var points []point
	var text []byte
	for i, m := range members {
		for n := range libmemcachedPointsPerNode {
			text = label(text, m.name, n)
			points = append(points, newPoint(hash.sum(text), i))
		}
	}
	return points
}

// javaHashCode is Java's String.hashCode of a key in UTF-8, which goes by units of
// UTF-16. A byte that is not UTF-8 counts as U+FFFD.
func javaHashCode(key []byte) (h uint32) {
	for _, r := range string(key) {
		if utf16.RuneLen(r) == 2 {
			var high rune
			high, r = utf16.EncodeRune(r)
			h = 31*h + uint32(high)
		}
		h = 31*h + uint32(r)
	}
	return h
}
