package adopt

import (
	"fmt"
	"slices"

	"ringproxy/router"
)

// This file tries the placements that follow from the nodes' names and weights.

func (s *search) tryNames(m method, names []string) {
	weights := make([]int, len(names))
	for i, server := range s.servers {
		weights[i] = max(server.Weight, 1)
	}
	f := s.namedFit(m, names, weights)
	if f != nil && s.beatsChance(hits(f, s.glance), len(s.glance)) {
		s.add(f)
	}
}

// tryWeights looks for better weights for the closest of some fits, unless one is perfect.
func (s *search) tryWeights(fits []*fit) {
	const mostWeighed = 3
	if s.servers[0].Weight != 0 || slices.ContainsFunc(fits, func(f *fit) bool { return s.share(f) == 1 }) {
		return
	}
	fits = slices.DeleteFunc(slices.Clone(fits), func(f *fit) bool { return f.learnt || !f.distribution.Weighted() })
	slices.SortStableFunc(fits, func(a, b *fit) int { return b.count() - a.count() })
	for _, closest := range fits[:min(len(fits), mostWeighed)] {
		var names []string
		for _, n := range closest.placement.Nodes {
			names = append(names, n.Name)
		}
		equal := slices.Repeat([]int{1}, len(names))
		if found := s.weigh(closest.method, names, equal); !slices.Equal(found, equal) {
			f := s.namedFit(closest.method, names, found)
			f.notes = append(f.notes, fmt.Sprintf("The weights %s were worked out from the keys. If the clients have others, give them with --weights.", joinNumbers(found)))
			s.add(f)
		}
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
