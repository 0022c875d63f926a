package adopt

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"ringproxy/router"
)

// When a fleet grows, a key that is written again leaves a copy on its former server. That
// loses no hit. But an earlier placement finds every such key too, with its old value, so a
// copy is set aside only if the same placement with fewer servers would have put it there.

const (
	// mostGrowths bounds the earlier lists of servers that are tried.
	mostGrowths = 16
	// A server counts as one of the newest if less than this share of its keys are copies.
	hardlyAnyCopies = 0.01
	// datedCopies bounds the copies whose last use is compared with their owner's, and
	// idleSlack is the seconds by which the two can differ from rounding alone.
	datedCopies, idleSlack = 2000, 1
)

// finds reports whether a fit's pool would find one of the picked keys, there or on another server.
func (s *search) finds(f *fit, k placedKey) bool {
	owner := f.server(k.key)
	return owner == k.server || s.holders.has(owner, k.key)
}

// misplaced returns the sampled keys that a fit puts elsewhere: the copies, which their owner has too, and the rest.
func (s *search) misplaced(f *fit) (copies, lost []placedKey) {
	byOwner := make([][]placedKey, len(s.servers))
	for i, server := range s.servers {
		for _, key := range server.Keys {
			if owner := f.server(key); owner != i {
				byOwner[owner] = append(byOwner[owner], placedKey{key, i})
			}
		}
	}
	for owner, keys := range byOwner {
		s.holders.learn(owner, keys)
		for _, k := range keys {
			if s.holders.has(owner, k.key) {
				copies = append(copies, k)
			} else {
				lost = append(lost, k)
			}
		}
	}
	return copies, lost
}

// setAsideLeftovers counts the copies that are not held against a fit. It leaves out
// one that is far from passing even so, to spare the servers the questions.
func (s *search) setAsideLeftovers(f *fit) {
	found := 0
	for _, k := range s.glance {
		if s.finds(f, k) {
			found++
		}
	}
	if s.share(f) == 1 || float64(found) < (s.MinShare-serverSlack)*float64(len(s.glance)) {
		return
	}
	copies, _ := s.misplaced(f)
	f.leftovers = s.countByServer(copies)
	if s.Known.Distribution != "" && s.Known.Hash != "" && s.weightsGiven() {
		return // the operator has said which placement is the current one
	}
	unaccounted := s.withoutGrowth(f, copies)
	f.unaccounted = len(unaccounted)
	for _, k := range unaccounted {
		f.leftovers[k.server]--
	}
}

func (s *search) countByServer(keys []placedKey) []int {
	counts := make([]int, len(s.servers))
	for _, k := range keys {
		counts[k.server]++
	}
	return counts
}

// withoutGrowth removes the copies that a shorter list of servers explains. The fewer copies a server has, the later it came.
func (s *search) withoutGrowth(f *fit, copies []placedKey) []placedKey {
	counts := s.countByServer(copies)
	share := func(server int) float64 { return float64(counts[server]) / float64(len(s.servers[server].Keys)) }
	older := slices.Compact(slices.Sorted(slices.Values(f.serverOf)))
	slices.SortStableFunc(older, func(a, b int) int { return cmp.Compare(share(a), share(b)) })
	for tried := 0; len(older) > 1 && len(copies) > 0 && tried < mostGrowths; {
		older = older[1:]
		if tried > 0 && len(older) > 1 && share(older[0]) < hardlyAnyCopies { // it came together with the last
			continue
		}
		tried++
		var nodes []router.Node
		for i, n := range f.placement.Nodes {
			if slices.Contains(older, f.serverOf[i]) {
				nodes = append(nodes, n)
			}
		}
		if earlier := s.newFit(f.method, nodes, nil); earlier != nil {
			copies = slices.DeleteFunc(copies, func(k placedKey) bool { return earlier.server(k.key) == k.server })
		}
	}
	return copies
}

// weighCopies adds a doubt to a fit if other weights explain its copies, and the keys that have
// none. The weights have then changed, and nothing shows in which direction.
func (s *search) weighCopies(f *fit) {
	if sum(f.leftovers) == 0 || f.learnt || s.weightsGiven() || !f.distribution.Weighted() {
		return
	}
	others := slices.Clone(s.servers)
	for i := range others {
		others[i].Keys, others[i].Complete = nil, true
	}
	for _, k := range s.pick(s.weighingKeysEach()) {
		if f.server(k.key) != k.server || !s.holders.shared(k) {
			others[k.server].Keys = append(others[k.server].Keys, k.key)
		}
	}
	for i := range others {
		each := min(s.weighingKeysEach(), len(s.servers[i].Keys))
		if others[i].Total = others[i].Total * int64(len(others[i].Keys)) / int64(each); len(others[i].Keys) < leastKeysEach {
			return
		}
	}
	mirror := newSearch(s.Request, others)
	rival := mirror.namedFit(f.method, f.names(), mirror.weigh(f.method, f.names()))
	own := mirror.score(mirror.namedFit(f.method, f.names(), f.weights()))
	if mirror.passes(mirror.score(rival)) && rival.count()-own.count() >= decisiveKeys {
		f.doubt = fmt.Sprintf("two placements fit, and each takes the other's keys for leftover copies, so the wrong one would serve stale values; "+
			"give the clients' present weights:\n  --weights %s\n  --weights %s", joinNumbers(f.weights()), joinNumbers(rival.weights()))
	}
}

// dateCopies adds a doubt to a fit if its copies were used later than their owners' keys. A server
// that the clients have dropped leaves the same keys in the same places as one that they have added.
func (s *search) dateCopies(f *fit) {
	if sum(f.leftovers) == 0 {
		return
	}
	copies, _ := s.misplaced(f)
	var here, onOwner []placedKey
	for i := 0; i < len(copies); i += len(copies)/datedCopies + 1 {
		here, onOwner = append(here, copies[i]), append(onOwner, placedKey{copies[i].key, f.server(copies[i].key)})
	}
	start := time.Now()
	copied, owned := s.holders.traces(here), s.holders.traces(onOwner)
	slack := idleSlack + int64(time.Since(start)/time.Second)
	// lead has, by owner, how many more of its keys were used last elsewhere than on it.
	lead := make([]int, len(s.servers))
	for i, k := range onOwner {
		switch gap := owned[i].idle - copied[i].idle; {
		case !owned[i].there || !copied[i].there:
		case gap > slack:
			lead[k.server]++
		case gap < -slack:
			lead[k.server]--
		}
	}
	if most := slices.Max(lead); most >= decisiveKeys {
		f.doubt = fmt.Sprintf("the keys of %s have copies on other servers that were used later, so a pool would serve stale values; "+
			"leave it out if the clients no longer use it, and otherwise check their weights", s.servers[slices.Index(lead, most)].Addr)
	}
}
