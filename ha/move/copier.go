package move

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"ringproxy/internal/keyspace"
)

// A giver's batch is copied in pieces, several at once, so that one is read
// while another is written.
const (
	pieceKeys  = 256
	mostPieces = 4
	// recopyKeys are copied again in one go.
	recopyKeys = 512
	// meterEvery is how often the servers' counters are read during the copy.
	meterEvery = time.Second
)

// copier is the servers of an attempt, for real.
type copier struct {
	*fleet
	redisExtras
	strict keyspace.Fence

	// strays has those that the clean step finds, and lateStrays those that the copy does.
	strays, lateStrays *strayFinder
	handled            strayCount

	scouting                     *scouting
	surveyed                     []string
	surveying, weighing, copying *walk
	cleaned                      chan error // nil until the deleting begins

	forecast       *forecast // nil until the copy step
	sampling, fits bool
	postponed      keySet           // written while the copy's listing was being sampled
	rooms          map[string]*room // by address
	averages       map[string]int64 // the size of a key, by address
	turns          *turns
	metered        time.Time
	flushes        map[string]int64 // by address

	limiter       *rate.Limiter // nil without a limit
	linkWaitLimit time.Duration

	mu       sync.Mutex // for the goroutines of one walk or round
	big      []bigKey   // not yet reported
	dropped  keySet
	growths  map[pair]growth
	littered map[string]bool // the receivers with keys that the record explains
}

func openCopier(ctx context.Context, job job, w realWorld) (*copier, error) {
	f, err := newFleet(ctx, job, job.pool.Move.To, job.pool.LastMove.Options, w.progress)
	if err != nil {
		return nil, err
	}
	if err := f.muster(); err != nil {
		return nil, err
	}
	epochs := f.epochCheck(true)
	c := &copier{fleet: f, redisExtras: newRedisExtras(f.pool), strict: f.fence(epochs), dropped: keySet{}, postponed: keySet{}, littered: map[string]bool{}, flushes: map[string]int64{}}
	c.linkWaitLimit, c.turns, c.growths = w.linkWaitLimit, w.turns, map[pair]growth{}
	if err := c.openRooms(); err != nil {
		return nil, err
	}
	if c.strays, err = newStrayFinder(f, f.pool.LastMove.Unswept, f.pool.LastMove.Copying); err != nil {
		return nil, err
	}
	c.lateStrays = c.strays.afterClean()
	if c.scouting, err = f.scout(); err != nil {
		return nil, err
	}
	if perSecond := f.options.Rate; perSecond > 0 {
		c.limiter = rate.NewLimiter(rate.Limit(perSecond), perSecond/10+1)
	}
	c.surveyed = c.toSurvey()
	c.surveying = f.walk(c.surveyed, c.surveyBatch)
	c.copying = f.walk(f.reached(f.givers), c.copyBatch)
	// From here on no batch of an earlier attempt can land, so that none can
	// slip in behind the listing that cleans a receiver.
	if err := epochs.raise(f.receivers...); err != nil {
		return nil, cmp.Or(c.vetFull(), err)
	}
	if err := c.vetFlushes(); err != nil {
		return nil, err
	}
	return c, c.followGivers()
}

func (c *copier) copy() (done bool, big []bigKey, err error) {
	if err := c.keepNonces(); err != nil {
		return false, nil, err
	}
	if !c.fits {
		if c.fits, err = c.checkRoom(); !c.fits || err != nil {
			return false, nil, err
		}
	}
	if time.Since(c.metered) > meterEvery {
		if err := c.readMeters(c.involved()); err != nil {
			return false, nil, err
		}
		c.metered = time.Now()
	}
	if done, err = c.copying.advance(); done && err == nil {
		err = c.vetLateStrays()
	}
	big, c.big = c.big, nil
	return done, big, err
}

func (c *copier) copyBatch(giver keyspace.Server, batch keyspace.Batch) error {
	if err := c.claim(giver, batch); err != nil {
		return err
	}
	moving, doomed := c.lateStrays.sift(giver.Addr(), batch)
	if doomed { // so the listing goes on only to count the strays
		return nil
	}
	// The fence is checked between reading a batch and writing it.
	fence := keyspace.Fence{Key: c.strict.Key, Check: func(addr string, value []byte) error {
		pauseAt(c.ctx, Copy)
		return c.strict.Check(addr, value)
	}}
	for receiver, keys := range moving {
		// A listing may repeat a key, which two pieces must not copy at once.
		slices.SortFunc(keys, bytes.Compare)
		var err error
		if moving[receiver], err = c.tryFirst(route{giver.Addr(), receiver, batch.Database}, fence, slices.CompactFunc(keys, bytes.Equal)); err != nil {
			return err
		}
	}
	var group errgroup.Group
	group.SetLimit(mostPieces)
	for receiver, keys := range moving {
		for keys := range slices.Chunk(keys, c.pieceKeys()) {
			group.Go(func() error { return c.transferPaced(route{giver.Addr(), receiver, batch.Database}, fence, keys) })
		}
	}
	return group.Wait()
}

func (c *copier) pieceKeys() int {
	if c.limiter == nil {
		return pieceKeys
	}
	return min(pieceKeys, c.limiter.Burst())
}

// transferPaced is transfer within the move's rate.
func (c *copier) transferPaced(r route, fence keyspace.Fence, keys [][]byte) error {
	if c.limiter != nil {
		if err := c.limiter.WaitN(c.ctx, len(keys)); err != nil {
			return err
		}
	}
	return c.transfer(r, fence, keys)
}

// route is the way that some keys take.
type route struct {
	giver, receiver string
	database        int
}

// byRoute groups the keys that move.
func (c *copier) byRoute(keys keySet) map[route][][]byte {
	groups := map[route][][]byte{}
	for k := range keys {
		name := []byte(k.name)
		r := route{c.home(name), c.away(name).Addr, k.database}
		if r.giver != r.receiver && c.takes(k.database) {
			groups[r] = append(groups[r], name)
		}
	}
	return groups
}

// recopy writes nothing until the keys are known to fit. Those written before the
// copy's listing begins will be in it, and the others are kept for later.
func (c *copier) recopy(keys keySet) (big []bigKey, err error) {
	if c.sampling {
		maps.Copy(c.postponed, keys)
	}
	if !c.fits {
		return nil, nil
	}
	maps.Copy(keys, c.postponed)
	clear(c.postponed)
	var group errgroup.Group
	group.SetLimit(mostWalkers)
	for r, names := range c.byRoute(keys) {
		for names := range slices.Chunk(names, recopyKeys) {
			group.Go(func() error { return c.transfer(r, c.strict, names) })
		}
	}
	err = group.Wait()
	big, c.big = c.big, nil
	return big, err
}

func (c *copier) transfer(r route, fence keyspace.Fence, keys [][]byte) error {
	giver, receiver := c.servers[r.giver], c.servers[r.receiver]
	if giver == nil || receiver == nil {
		return fmt.Errorf("key %s moves from %s to %s, which were not both expected to take part", keyspace.Quote(keys[0]), r.giver, r.receiver)
	}
	if len(c.dropped) > 0 { // which changes only between walks and rounds
		keys = slices.DeleteFunc(slices.Clone(keys), func(name []byte) bool {
			_, dropped := c.dropped[key{string(name), r.database}]
			return dropped
		})
	}
	fence, way := c.enter(r, fence, keys)
	copied, err := giver.CopyTo(receiver, fence, r.database, keys)
	if way.leave(); err != nil {
		return err
	}
	if len(copied.Evicted) > 0 && !c.options.AllowEviction {
		return refuse("the keys do not fit: server %s evicted key %s while it was being copied; %s", r.receiver, keyspace.Quote(copied.Evicted[0]), roomAdvice(true))
	}
	c.progress.copy(len(keys), copied.Added)
	c.progress.skip(copied.Skipped)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, b := range copied.Big {
		k := key{string(b.Key), r.database}
		_, stream := c.streams[k]
		c.big = append(c.big, bigKey{key: k, took: b.Took, stream: stream})
	}
	for _, name := range copied.Refused {
		c.big = append(c.big, bigKey{key: key{string(name), r.database}, refused: true})
	}
	return c.remember(r.database, copied.Streams)
}
