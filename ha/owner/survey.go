package owner

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"ringproxy/router"
)

const (
	// surveyTimeout bounds asking all servers, of which atOnce are asked at a time.
	surveyTimeout = 3 * visitTimeout
	atOnce        = 256
	// While waiting for a record to change, mostWatched of its copies are read
	// every watchInterval.
	mostWatched   = 8
	watchInterval = 250 * time.Millisecond
)

// sighting is one record on one of a pool's servers.
type sighting struct {
	*record
	on   *reading
	pool *router.Pool
}

// claim is what the servers show of one other owner.
type claim struct {
	// sighting has the newest of its records, or one that makes it differ.
	sighting
	all []sighting
	// differs means that it may place some pool's keys otherwise.
	differs bool
	running bool
}

// survey reads the places that are asked for. Each has a reading or a failure.
func survey(ctx context.Context, pools []router.Pool, asked func(place) bool) (map[place]*reading, map[place]error) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	var (
		mu    sync.Mutex
		reads errgroup.Group
	)
	reads.SetLimit(atOnce)
	readings, failures, begun := map[place]*reading{}, map[place]error{}, map[place]bool{}
	for i := range pools {
		for _, at := range placesOf(&pools[i]) {
			if begun[at] || !asked(at) {
				continue
			}
			begun[at] = true
			reads.Go(func() error {
				r, err := readOnce(ctx, &pools[i], at)
				mu.Lock()
				defer mu.Unlock()
				if err == nil {
					readings[at] = r
				} else {
					failures[at] = err
				}
				return nil
			})
		}
	}
	_ = reads.Wait()
	return readings, failures
}

func everywhere(place) bool { return true }

// claimsIn returns each cluster that has a record among the readings, by id.
// Records that were left behind by a take-over or by an older topology, as on
// a replica that has been down, do not count.
func claimsIn(readings map[place]*reading, pools []router.Pool) (claims []*claim) {
	var replaced []tenure
	for _, r := range readings {
		if r.owner != nil {
			replaced = append(replaced, r.owner.TookOver...)
		}
	}
	byCluster := map[string]*claim{}
	for i := range pools {
		pool, seen := &pools[i], map[string][]sighting{}
		for _, at := range placesOf(pool) {
			r := readings[at]
			if r != nil && r.owner != nil && !r.owner.among(replaced) {
				seen[r.owner.Cluster] = append(seen[r.owner.Cluster], sighting{r.owner, r, pool})
			}
			if r != nil && r.rival != nil && len(r.rival.Pools) > 0 {
				seen[r.rival.Cluster] = append(seen[r.rival.Cluster], sighting{r.rival, r, pool})
			}
		}
		for cluster, sightings := range seen {
			byCluster[cluster] = cmp.Or(byCluster[cluster], new(claim))
			byCluster[cluster].add(sightings, digest(pool))
		}
	}
	for _, cluster := range slices.Sorted(maps.Keys(byCluster)) {
		claims = append(claims, byCluster[cluster])
	}
	return claims
}

// add takes in the cluster's records on the servers of one pool.
func (c *claim) add(sightings []sighting, digest string) {
	c.all = append(c.all, sightings...)
	newest := slices.MaxFunc(sightings, func(a, b sighting) int { return cmp.Compare(a.Version, b.Version) })
	for _, s := range sightings {
		switch {
		case c.differs || s.Version < newest.Version:
		case !s.places(digest):
			c.sighting, c.differs = s, true
		case c.record == nil || s.Version > c.Version:
			c.sighting = s
		}
	}
}

// consent returns what taking the claim over puts in the ledger.
func (c *claim) consent() consent {
	agreed := consent{tenure: c.tenure}
	for _, s := range c.all {
		agreed.TakeOvers = max(agreed.TakeOvers, s.TakeOvers)
		agreed.addPools(s.record)
	}
	return agreed
}

// findOut sets running. Only if the placement is the same does anything hang
// on the answer, so only then does it wait to see the record refreshed.
func (s *Service) findOut(ctx context.Context, c *claim) {
	began := time.Now()
	var silence time.Duration
	if c.running, silence = s.probe(ctx, c.record); c.running || c.differs {
		return
	}
	for deadline := began.Add(silence - c.age()); time.Now().Before(deadline) && pause(ctx, watchInterval); {
		if c.running = c.refreshed(ctx); c.running {
			return
		}
	}
}

// age returns the least time since any of the claim's records was written.
func (c *claim) age() (least time.Duration) {
	dated := false
	for _, s := range c.all {
		age, known := s.on.age(s.record)
		if !known && s.on.primary {
			return 0
		} else if known && (!dated || age < least) {
			least, dated = age, true
		}
	}
	return least
}

// refreshed reports whether the cluster has written since the survey.
func (c *claim) refreshed(ctx context.Context) bool {
	watched := slices.Clone(c.all)
	rank := func(s sighting) int {
		if s.on.primary {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(watched, func(a, b sighting) int { return cmp.Or(cmp.Compare(b.Version, a.Version), rank(a)-rank(b)) })
	watched = watched[:min(len(watched), mostWatched)]
	changed := make([]bool, len(watched))
	var reads sync.WaitGroup
	for i, s := range watched {
		reads.Go(func() {
			if now, err := readOnce(ctx, s.pool, s.on.at); err == nil {
				changed[i] = c.rewrote(s.on.owner, now.owner) || c.rewrote(s.on.rival, now.rival)
			}
		})
	}
	reads.Wait()
	return slices.Contains(changed, true)
}

func (c *claim) rewrote(before, now *record) bool {
	return now != nil && now.Cluster == c.Cluster && (before == nil || before.Written != now.Written)
}
