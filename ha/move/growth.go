package move

import (
	"slices"
	"time"

	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// trialKeys are copied ahead of the others, to see what they take on their receiver.
const trialKeys = 32

// growth is how much larger keys are on one receiver than on one giver. A Redis of
// another release, or with other settings, can need ten times as much for a small set.
type growth struct {
	given, taken int64 // the bytes of the keys that were tried
	triedAt      time.Time
}

type pair struct{ giver, receiver string }

// growthOf returns the factor for a route, which is 1 at least.
func (c *copier) growthOf(r route) float64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.growths[pair{r.giver, r.receiver}]
	return max(float64(g.taken)/float64(max(g.given, 1)), 1)
}

// tryFirst copies and measures a few of the keys, at most once a second, if their
// receiver is a Redis with a limit. It returns the rest.
func (c *copier) tryFirst(r route, fence keyspace.Fence, keys [][]byte) (rest [][]byte, err error) {
	c.mu.Lock()
	g := c.growths[pair{r.giver, r.receiver}]
	c.mu.Unlock()
	if c.pool.Protocol != router.Redis || c.forecast.memory[r.receiver].Limit == 0 || time.Since(g.triedAt) < meterEvery {
		return keys, nil
	}
	trial := keys[:min(len(keys), trialKeys, c.pieceKeys())]
	if err := c.transferPaced(r, fence, trial); err != nil {
		return nil, err
	}
	given, err := c.servers[r.giver].Sizes(r.database, trial)
	if err != nil {
		return nil, err
	}
	taken, err := c.servers[r.receiver].Sizes(r.database, trial)
	for i := range taken {
		if given[i] > 0 && taken[i] > 0 {
			g.given, g.taken = g.given+given[i], g.taken+taken[i]
		}
	}
	g.triedAt = time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.growths[pair{r.giver, r.receiver}] = g
	return keys[len(trial):], err
}

// growthWarning has a line if the forecast may be far too low.
func (fc *forecast) growthWarning() []string {
	for _, receiver := range fc.fleet.receivers {
		differs := func(giver string) bool { return fc.memory[giver].Release != fc.memory[receiver].Release }
		if fc.fleet.pool.Protocol == router.Redis && fc.binds(receiver) && slices.ContainsFunc(fc.fleet.reached(fc.fleet.givers), differs) {
			return []string{"server " + receiver + " runs another release than a server that gives it keys, and may need several times the memory for them; " +
				"the move measures that as it goes, and stops if they do not fit"}
		}
	}
	return nil
}
