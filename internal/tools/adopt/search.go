package adopt

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"ringproxy/ring"
	"ringproxy/router"
)

const (
	// Every placement is tried on a glance at the sample, and the promising ones on all of it.
	glanceKeys, glanceKeysEach = 400, 8
	// serverSlack is how far one server's share may fall short of Request.MinShare.
	serverSlack = 0.1
)

// placedKey is a key and the index of the server that has it.
type placedKey struct {
	key    []byte
	server int
}

// search tries placements on the sample of two or more servers.
type search struct {
	*Request
	servers []server
	holders *holders
	glance  []placedKey
	// unshared is a glance at the keys that only one server has.
	unshared []placedKey
	// families caches familiesUnder.
	families map[string][]family
	fits     []*fit // in the order of their methods
}

// fit is a placement, and how well it explains the whole sample.
type fit struct {
	method
	placement router.Placement
	ring      *ring.Ring
	serverOf  []int // by node
	// explained has, for each server, how many of its sampled keys belong there. If
	// the placement was learnt, a key counts only if the other keys lead to its server.
	explained []int
	learnt    bool
	// leftovers has, for each server, how many of its sampled keys are copies that are not held
	// against the fit. unaccounted counts the other copies.
	leftovers   []int
	unaccounted int
	// doubt is a reason to refuse it, however much it explains.
	doubt string
	notes []string
}

func (f *fit) server(key []byte) int { return f.serverOf[f.ring.Owner(key)] }

func (f *fit) count() int { return sum(f.explained) }

func sum(numbers []int) (total int) {
	for _, n := range numbers {
		total += n
	}
	return total
}

func (s *search) weightsGiven() bool { return s.servers[0].Weight != 0 }

func newSearch(r *Request, servers []server) *search {
	s := &search{Request: r, servers: servers, holders: newHolders(servers), families: map[string][]family{}}
	s.glance = s.pick(max(glanceKeys/len(servers), glanceKeysEach))
	if s.unshared = s.glance; slices.ContainsFunc(s.glance, s.holders.shared) {
		s.unshared = slices.DeleteFunc(s.pick(s.weighingKeysEach()), s.holders.shared)
		s.unshared = s.unshared[:min(len(s.unshared), len(s.glance))]
	}
	return s
}

// pick returns up to that many keys of each server, mixed, and learns which other servers have them.
func (s *search) pick(each int) (keys []placedKey) {
	for i, server := range s.servers {
		n := min(each, len(server.Keys))
		for k := range n {
			keys = append(keys, placedKey{server.Keys[k*len(server.Keys)/n], i})
		}
	}
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(keys), func(a, b int) { keys[a], keys[b] = keys[b], keys[a] })
	for i := range s.servers {
		s.holders.learn(i, keys)
	}
	return keys
}

// run returns the placement that comes closest, or nil if none does better than chance.
func (s *search) run() *fit {
	methods, lists := s.methods(), spellings(s.servers)
	for _, thorough := range []bool{false, true} {
		earlier := len(s.fits)
		for _, m := range methods {
			switch {
			case m.rare && !thorough:
			case m.distribution == ring.Modulo:
				s.tryModulo(m, thorough)
			case m.rare != thorough: // it was tried in the first pass
				s.tryOneRespelt(m)
			case m.distribution.SlotCount() > 0:
				s.trySlots(m)
			default:
				for _, names := range lists {
					s.tryNames(m, names)
				}
			}
		}
		s.respell(s.fits[earlier:])
		if s.tryWeights(s.fits[earlier:]); slices.ContainsFunc(s.fits, s.passes) {
			break
		}
	}
	var best *fit
	for _, f := range s.fits {
		if best == nil || s.passes(f) && !s.passes(best) || s.passes(f) == s.passes(best) && f.count() > best.count() {
			best = f
		}
	}
	return best
}

// newFit compiles a method with nodes, or returns nil if the two do not go together.
func (s *search) newFit(m method, nodes []router.Node, slots []ring.SlotRange) *fit {
	f := &fit{method: m, leftovers: make([]int, len(s.servers))}
	f.placement = router.Placement{Nodes: nodes, Distribution: m.distribution, Hash: m.hash, HashTag: m.tag, Slots: slots}
	if m.distribution == ring.VirtualNodes {
		f.placement.VNodes = cmp.Or(s.Known.VNodes, ring.DefaultVNodes)
	}
	var err error
	f.ring, err = ring.New(ring.Config{
		Distribution: m.distribution, Hash: m.hash, HashTag: m.tag, VNodes: f.placement.VNodes, Nodes: router.RingNodes(nodes), Slots: slots,
	})
	if err != nil {
		return nil
	}
	for _, n := range nodes {
		f.serverOf = append(f.serverOf, slices.IndexFunc(s.servers, func(server server) bool { return server.Addr == n.Addr }))
	}
	return f
}

// share returns the share of all the servers' keys that a fit explains, going by the sample.
// Leftover copies are no part of either number.
func (s *search) share(f *fit) float64 {
	var explained, total float64
	for i, server := range s.servers {
		keys := float64(server.Total) * (1 - float64(f.leftovers[i])/float64(len(server.Keys)))
		explained, total = explained+s.shareOn(f, i)*keys, total+keys
	}
	return explained / total
}

func (s *search) shareOn(f *fit, server int) float64 {
	return min(float64(f.explained[server])/float64(max(len(s.servers[server].Keys)-f.leftovers[server], 1)), 1)
}

// passes reports whether a fit explains enough. One server that it gets wrong
// would otherwise hide among many.
func (s *search) passes(f *fit) bool { return s.share(f) >= s.MinShare && s.worstServer(f) < 0 }

// worstServer returns the server with the lowest share if that is too low, or else -1.
func (s *search) worstServer(f *fit) int {
	worst, lowest := -1, s.MinShare-serverSlack
	for i := range s.servers {
		if share := s.shareOn(f, i); share < lowest {
			worst, lowest = i, share
		}
	}
	return worst
}

// beatsChance reports whether that many of some keys, taken evenly from the servers,
// are clearly more than an unrelated placement would explain.
func (s *search) beatsChance(explained, keys int) bool {
	chance := 1 / float64(len(s.servers))
	return float64(explained)/float64(keys) > chance+(1-chance)/3
}
