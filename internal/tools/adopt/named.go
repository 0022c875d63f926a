package adopt

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"ringproxy/router"
)

// This file tries the placements that follow from the nodes' names and weights.

const (
	// weighingKeys is how many keys the search for weights goes by.
	weighingKeys = 4000
	// The search starts from weights of which the least is up to mostScale, and takes at most mostSteps.
	mostScale, mostSteps = 10, 40
)

func (s *search) tryNames(m method, names []string) {
	weights := make([]int, len(names))
	for i, server := range s.servers {
		weights[i] = max(server.Weight, 1)
	}
	f := s.namedFit(m, names, weights)
	if f == nil || !s.beatsChance(hits(f, s.glance), len(s.glance)) {
		return
	}
	s.add(f)
	if s.share(f) == 1 || s.servers[0].Weight != 0 || !m.distribution.Weighted() {
		return
	}
	if found := s.weigh(m, names, weights); !slices.Equal(found, weights) {
		f = s.namedFit(m, names, found)
		f.notes = append(f.notes, fmt.Sprintf("The weights %s were worked out from the keys. If the clients have others, give them with --weights.", joinNumbers(found)))
		s.add(f)
	}
}

func (s *search) namedFit(m method, names []string, weights []int) *fit {
	nodes := make([]router.Node, len(names))
	for i, name := range names {
		nodes[i] = router.Node{Name: name, Addr: s.servers[i].Addr, Weight: weights[i]}
	}
	return s.newFit(m, nodes, nil)
}

// add scores a fit on the whole sample, and keeps it.
func (s *search) add(f *fit) {
	f.explained = make([]int, len(s.servers))
	for i, server := range s.servers {
		for _, key := range server.Keys {
			if f.server(key) == i {
				f.explained[i]++
			}
		}
	}
	s.fits = append(s.fits, f)
}

func hits(f *fit, keys []placedKey) (n int) {
	for _, k := range keys {
		if f.server(k.key) == k.server {
			n++
		}
	}
	return n
}

// weigh returns the weights that explain the most. A node keeps its points as it gains
// weight, so weights that are nearer the truth explain more. The search starts from the
// servers' numbers of keys, and then changes by 1 the weights that look most wrong.
func (s *search) weigh(m method, names []string, equal []int) []int {
	keys := s.pick(max(weighingKeys/len(names), glanceKeysEach))
	var best []int
	var bestFit *fit
	most := -1
	try := func(weights []int) {
		if most == len(keys) || slices.Min(weights) < 1 {
			return
		}
		if f := s.namedFit(m, names, weights); f != nil {
			if n := hits(f, keys); n > most {
				best, bestFit, most = weights, f, n
			}
		}
	}
	try(equal)
	least := slices.MinFunc(s.servers, func(a, b server) int { return cmp.Compare(a.Total, b.Total) }).Total
	for scale := 1; scale <= mostScale; scale++ {
		weights := make([]int, len(names))
		for i, server := range s.servers {
			weights[i] = int(math.Round(float64(scale) * float64(server.Total) / float64(least)))
		}
		try(weights)
	}
	for step, before := 0, -1; step < mostSteps && most > before; step++ {
		before = most
		from, order := best, byShortfall(bestFit, keys)
		for rank := range min(3, len(order)) {
			for _, change := range [][2]int{{order[rank], 1}, {order[len(order)-1-rank], -1}} {
				weights := slices.Clone(from)
				weights[change[0]] += change[1]
				try(weights)
			}
		}
	}
	return best
}

// byShortfall sorts the servers from the one that a fit gives the fewest keys, for
// those that it has, to the one that it gives the most.
func byShortfall(f *fit, keys []placedKey) []int {
	surplus, order := make([]int, len(f.serverOf)), slices.Clone(f.serverOf)
	for _, k := range keys {
		surplus[f.server(k.key)]++
		surplus[k.server]--
	}
	slices.SortStableFunc(order, func(a, b int) int { return surplus[a] - surplus[b] })
	return order
}
