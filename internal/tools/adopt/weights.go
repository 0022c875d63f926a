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
)

// weighing is a search for the weights of a consistent hash. A node keeps its points
// as it gains weight, so weights that are nearer the truth explain more keys.
type weighing struct {
	build func(weights []int) *fit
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

// weigh returns the weights that explain the most. It climbs from equal weights, and
// from the servers' numbers of keys at each scale.
func (s *search) weigh(m method, names []string, equal []int) []int {
	w := weighing{
		build: func(weights []int) *fit { return s.namedFit(m, names, weights) },
		keys:  s.pick(max(weighingKeys/len(names), glanceKeysEach)), tried: map[string]*trial{}, best: &trial{weights: equal},
	}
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
		server := f.server(k.key)
		surplus[server]++
		surplus[k.server]--
		if server == k.server {
			t.hits++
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
