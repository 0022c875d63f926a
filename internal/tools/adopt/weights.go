package adopt

import (
	"math"
	"slices"
)

const (
	// weighingKeys is how many keys the search for weights goes by.
	weighingKeys = 4000
	// mostScale is the highest that the least weight is at the start of a search.
	mostScale = 10
	// weighingWork bounds the points built and keys looked up in one search.
	weighingWork = 10_000_000
	// Weights that explain nearlyRight of the keys are refined, by weighingKeys and up to mostLost of those that they miss.
	nearlyRight, mostLost = 0.9, 400
	// fineWeight is the mean weight at which a step of 1 is about one of a node's points.
	fineWeight = 160
)

// weighing is a search for the weights of a consistent hash. A node keeps its points
// as it gains weight, so weights that are nearer the truth explain more keys.
type weighing struct {
	build func(weights []int) *fit
	finds func(*fit, placedKey) bool
	keys  []placedKey
	tried map[string]*trial
	best  *trial
	work  int
}

type trial struct {
	weights []int
	hits    int
	// order has the servers, from the one that gets the fewest keys for those that it has.
	order []int
}

// beats prefers, of weights that explain as much, the smaller.
func (t *trial) beats(other *trial) bool {
	return t.hits > other.hits || t.hits == other.hits && t.hits > 0 && slices.Max(t.weights) < slices.Max(other.weights)
}

func (s *search) weighingKeysEach() int { return max(weighingKeys/len(s.servers), glanceKeysEach) }

func (s *search) newWeighing(m method, names []string, start []int) *weighing {
	return &weighing{
		build: func(weights []int) *fit { return s.namedFit(m, names, weights) }, finds: s.finds,
		keys: s.pick(s.weighingKeysEach()), tried: map[string]*trial{}, best: &trial{weights: start},
	}
}

// weigh returns the small weights that explain the most. It climbs from equal weights, and
// from the servers' numbers of keys at each scale.
func (s *search) weigh(m method, names []string) []int {
	equal := slices.Repeat([]int{1}, len(names))
	w := s.newWeighing(m, names, equal)
	counts := make([]int, len(names))
	for i, server := range s.servers {
		counts[i] = int(server.Total)
	}
	for _, start := range append(scales(counts), equal) {
		if w.best.hits < len(w.keys) {
			w.climb(w.try(start))
		}
	}
	return w.best.weights
}

// refine returns weights near a fit's that explain more, or else its own. Small weights can be
// a few points off the clients', so it moves those one by one, and then looks for smaller numbers that do as well.
func (s *search) refine(f *fit) []int {
	w := s.newWeighing(f.method, f.names(), f.weights())
	_, lost := s.misplaced(f)
	for i := 0; i < len(lost); i += len(lost)/mostLost + 1 {
		w.keys = append(w.keys, lost[i])
	}
	coarse, total := w.try(f.weights()), fineWeight*len(s.servers)
	at := w.try(withTotal(coarse.weights, total))
	for from := (*trial)(nil); at != from && at.hits < len(w.keys); {
		from = at
		for _, weights := range fineSteps(from) {
			if t := w.try(weights); t.hits > at.hits {
				at = t
			}
		}
	}
	if at.hits <= coarse.hits {
		return coarse.weights
	}
	for smaller := len(s.servers); smaller < total; smaller++ {
		if weights := withTotal(at.weights, smaller); near(withTotal(weights, total), at.weights) && w.try(weights).hits >= at.hits {
			return weights
		}
	}
	return at.weights
}

// fineSteps returns the weights that give a little more to a server that lacks keys, take it from one that has too many, or both.
func fineSteps(from *trial) (steps [][]int) {
	ranks := min(3, len(from.order))
	for _, size := range []int{1, 2, 4} {
		for more := range ranks + 1 {
			for less := range ranks + 1 {
				weights := slices.Clone(from.weights)
				if more < ranks {
					weights[from.order[more]] += size
				}
				if less < ranks {
					weights[from.order[len(from.order)-1-less]] -= size
				}
				steps = append(steps, weights)
			}
		}
	}
	return steps
}

// withTotal returns whole numbers in about these proportions, which add up to about total.
func withTotal(shares []int, total int) []int {
	weights := make([]int, len(shares))
	for i, share := range shares {
		weights[i] = max(int(math.Round(float64(total)*float64(share)/float64(sum(shares)))), 1)
	}
	return weights
}

// near reports whether two lists of fine weights may give the same points. Ketama deals them in fours.
func near(a, b []int) bool {
	return slices.EqualFunc(a, b, func(x, y int) bool { return max(x-y, y-x) <= 4 })
}

// climb changes by 1 the weights that look most wrong, or rounds them all to another scale, while that helps.
func (w *weighing) climb(at *trial) {
	for from := (*trial)(nil); at != from; {
		from = at
		var steps [][]int
		for rank := range min(3, len(from.order)) {
			more, less := slices.Clone(from.weights), slices.Clone(from.weights)
			more[from.order[rank]]++
			less[from.order[len(from.order)-1-rank]]--
			steps = append(steps, more, less)
		}
		for _, weights := range append(steps, scales(from.weights)...) {
			if t := w.try(weights); t.beats(at) {
				at = t
			}
		}
	}
	if at.beats(w.best) {
		w.best = at
	}
}

// try scores weights. Those that are impossible, or come after the work is spent, explain nothing.
func (w *weighing) try(weights []int) *trial {
	if t := w.tried[joinNumbers(weights)]; t != nil {
		return t
	}
	t := &trial{weights: weights}
	if w.tried[joinNumbers(weights)] = t; w.work > weighingWork || slices.Min(weights) < 1 {
		return t
	}
	f := w.build(weights)
	if f == nil {
		return t
	}
	w.work += f.ring.Points() + len(w.keys)
	surplus := make([]int, len(weights))
	for _, k := range w.keys {
		if w.finds(f, k) {
			t.hits++
		} else {
			surplus[f.server(k.key)]++
			surplus[k.server]--
		}
	}
	t.order = slices.SortedStableFunc(slices.Values(f.serverOf), func(a, b int) int { return surplus[a] - surplus[b] })
	return t
}

// scales returns whole numbers in about these proportions, of which the least is 1, 2 and so on.
func scales(shares []int) (all [][]int) {
	for scale := 1; scale <= mostScale; scale++ {
		weights := make([]int, len(shares))
		for i, share := range shares {
			weights[i] = int(math.Round(float64(scale) * float64(share) / float64(slices.Min(shares))))
		}
		all = append(all, weights)
	}
	return all
}
