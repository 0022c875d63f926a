package ring

import (
	"cmp"
	"crypto/md5"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"
)

// member is a node and its place in Config.Nodes.
type member struct {
	name   string
	weight int
	index  int
}

// sortedMembers puts nodes in Twemproxy's order: shorter names first, then by
// bytes. Working in that order makes the order in Config.Nodes irrelevant.
func sortedMembers(nodes []Node) []member {
	members := make([]member, len(nodes))
	for i, n := range nodes {
		members[i] = member{n.Name, max(n.Weight, 1), i}
	}
	slices.SortFunc(members, func(a, b member) int {
		return cmp.Or(cmp.Compare(len(a.name), len(b.name)), cmp.Compare(a.name, b.name))
	})
	return members
}

func totalWeight(members []member) (total int) {
	for _, m := range members {
		total += m.weight
	}
	return total
}

// label returns the text that a node's nth point is hashed from, in buf's memory.
func label(buf []byte, name string, n int) []byte {
	return strconv.AppendInt(append(append(buf[:0], name...), '-'), int64(n), 10)
}

func virtualPoints(members []member, vnodes int) ([]point, error) {
	weight := totalWeight(members)
	if vnodes < 1 {
		return nil, fmt.Errorf("vnodes is %d; use at least 1", vnodes)
	}
	if vnodes > MaxPoints/weight {
		return nil, fmt.Errorf("%d vnodes times a total weight of %d passes the limit of %d points; lower vnodes or the weights",
			vnodes, weight, MaxPoints)
	}
	points := make([]point, 0, weight*vnodes+1)
	var text []byte
	for i, m := range members {
		for n := range m.weight * vnodes {
			text = label(text, m.name, n)
			points = append(points, newPoint(uint32(xxhash.Sum64(text)), i))
		}
	}
	return points, nil
}

const (
	ketamaPointsPerNode   = 160
	ketamaPointsPerDigest = md5.Size / 4
	ketamaLabelLimit      = 272 // Twemproxy's buffer cuts longer labels
)

func ketamaPoints(members []member) []point {
	var points []point
	var text []byte
	total := totalWeight(members)
	for i, m := range members {
		for n := range ketamaDigests(m.weight, total, len(members)) {
			text = label(text, m.name, n)
			digest := md5.Sum(text[:min(len(text), ketamaLabelLimit)])
			for word := range slices.Chunk(digest[:], 4) {
				points = append(points, newPoint(binary.LittleEndian.Uint32(word), i))
			}
		}
	}
	return points
}

// ketamaDigests repeats Twemproxy's single-precision arithmetic, rounding
// errors included. Each conversion forces a rounding, which keeps the compiler
// from fusing two steps on processors that can.
func ketamaDigests(weight, total, nodes int) int {
	share := float32(float32(weight) / float32(total))
	points := float32(share * ketamaPointsPerNode)
	digests := float32(points / ketamaPointsPerDigest)
	return int(float32(digests * float32(nodes)))
}

// moduloPoints gives each member a run of positions as long as its weight.
func moduloPoints(members []member) []point {
	points := make([]point, len(members))
	end := 0
	for i, m := range members {
		end += m.weight
		points[i] = newPoint(uint32(end-1), i)
	}
	return points
}
