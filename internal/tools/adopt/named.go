package adopt

import (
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

// tryOneRespelt tries the lists in which one server's host is written in another way than the
// rest. Among so few servers, that one name leaves too little in place for respell to start from.
func (s *search) tryOneRespelt(m method) {
	const fewServers = 4
	if len(s.servers) > fewServers || m.distribution.SlotCount() > 0 || slices.ContainsFunc(s.fits, s.passes) {
		return
	}
	for _, names := range mixedSpellings(s.servers) {
		s.tryNames(m, names)
	}
}

// respell tries, on the closest of some fits, other spellings of the server that each explains least, while that helps.
func (s *search) respell(fits []*fit) {
	for _, closest := range s.closest(fits) {
		best := closest
		for from := (*fit)(nil); best != from; {
			from = best
			worst := s.fewestHits(from)
			for _, name := range slices.Compact(slices.Sorted(slices.Values(spell(s.servers[worst])))) {
				names := from.names()
				names[worst] = name
				if f := s.namedFit(from.method, names, from.weights()); f != nil && hits(f, s.glance) >= hits(best, s.glance)+decisiveKeys {
					best = f
				}
			}
		}
		if best != closest {
			s.add(best)
		}
	}
}

// fewestHits returns the server that a fit explains least in the glance.
func (s *search) fewestHits(f *fit) int {
	missed := s.countByServer(slices.DeleteFunc(slices.Clone(s.glance), func(k placedKey) bool { return s.finds(f, k) }))
	return slices.Index(missed, slices.Max(missed))
}

// closest returns the few of some fits that are worth varying, or none if one is perfect.
func (s *search) closest(fits []*fit) []*fit {
	const most = 3
	if slices.ContainsFunc(fits, func(f *fit) bool { return s.share(f) == 1 }) {
		return nil
	}
	fits = slices.DeleteFunc(slices.Clone(fits), func(f *fit) bool { return f.learnt })
	slices.SortStableFunc(fits, func(a, b *fit) int { return b.count() - a.count() })
	return fits[:min(len(fits), most)]
}

// tryWeights looks for better weights for the closest of some fits.
func (s *search) tryWeights(fits []*fit) {
	if s.weightsGiven() {
		return
	}
	fits = slices.DeleteFunc(slices.Clone(fits), func(f *fit) bool { return !f.distribution.Weighted() && s.share(f) < 1 })
	var weighed []*fit
	for _, f := range s.closest(fits) {
		if found := s.weigh(f.method, f.names()); !slices.Equal(found, f.weights()) {
			f = s.namedFit(f.method, f.names(), found)
			s.add(f)
		}
		weighed = append(weighed, f)
	}
	for _, coarse := range s.closest(weighed) {
		if s.share(coarse) < nearlyRight {
			return
		}
		// Among so many weights, some explain a stray or two by chance.
		f := s.score(s.namedFit(coarse.method, coarse.names(), s.refine(coarse)))
		if s.setAsideLeftovers(f); s.share(f) == 1 || f.count()-coarse.count() >= decisiveKeys {
			s.fits = append(s.fits, f)
		}
	}
}

func (f *fit) names() (names []string) {
	for _, n := range f.placement.Nodes {
		names = append(names, n.Name)
	}
	return names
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
	s.setAsideLeftovers(s.score(f))
	s.fits = append(s.fits, f)
}

func (s *search) score(f *fit) *fit {
	f.explained = make([]int, len(s.servers))
	for i, server := range s.servers {
		for _, key := range server.Keys {
			if f.server(key) == i {
				f.explained[i]++
			}
		}
	}
	return f
}

func hits(f *fit, keys []placedKey) (n int) {
	for _, k := range keys {
		if f.server(k.key) == k.server {
			n++
		}
	}
	return n
}
