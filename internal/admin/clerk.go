package admin

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"ringproxy/ha/cluster"
	"ringproxy/internal/admin/api"
)

const (
	// recordWait is how long a request waits for its entry to be committed. After that
	// the entry waits in memory, so a lost leader keeps nobody from purging a key.
	recordWait = time.Second
	retryEvery = time.Second
	// mostWaiting entries wait. Past that the oldest goes, a minor one first.
	mostWaiting = 200
	// One caller gets deniedBurst entries for denied requests at once, and then one every deniedEvery.
	deniedBurst = 10
	deniedEvery = 10 * time.Second
	// putsEvery spaces out the entries for a warm-up, which is thousands of puts.
	putsEvery = time.Minute
	// mostRemembered bounds the memory of recent denials and puts.
	mostRemembered = 2 * api.MaxTokens
)

// clerk holds what this proxy has to tell the leader, and keeps repetitive requests from flooding the history.
type clerk struct {
	wake chan struct{}

	mu      sync.Mutex
	queue   []cluster.HistoryEntry
	denials map[string]*rate.Limiter // by caller
	puts    map[[2]string]time.Time  // by caller and pool
}

func newClerk() *clerk {
	return &clerk{wake: make(chan struct{}, 1), denials: map[string]*rate.Limiter{}, puts: map[[2]string]time.Time{}}
}

func (c *clerk) mayDeny(caller string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.denials[caller] == nil {
		if len(c.denials) >= mostRemembered {
			clear(c.denials)
		}
		c.denials[caller] = rate.NewLimiter(rate.Every(deniedEvery), deniedBurst)
	}
	return c.denials[caller].Allow()
}

func (c *clerk) firstPutLately(d *deed) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.puts, func(_ [2]string, at time.Time) bool { return time.Since(at) >= putsEvery })
	key := [2]string{d.Name, d.Pool}
	_, seen := c.puts[key]
	if !seen && len(c.puts) < mostRemembered {
		c.puts[key] = time.Now()
	}
	return !seen
}

// forgetPut makes the next put get an entry, since the one that would stand for it has failed.
func (c *clerk) forgetPut(d *deed) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.puts, [2]string{d.Name, d.Pool})
}

func (c *clerk) add(e cluster.HistoryEntry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue = append(slices.DeleteFunc(c.queue, func(old cluster.HistoryEntry) bool { return old.ID == e.ID }), e)
	if len(c.queue) > mostWaiting {
		i := max(slices.IndexFunc(c.queue, func(e cluster.HistoryEntry) bool { return e.Minor }), 0)
		c.queue = slices.Delete(c.queue, i, i+1)
	}
}

func (c *clerk) waiting() []cluster.HistoryEntry {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.queue)
}

func (c *clerk) forget(sent []cluster.HistoryEntry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue = slices.DeleteFunc(c.queue, func(e cluster.HistoryEntry) bool {
		return slices.ContainsFunc(sent, func(s cluster.HistoryEntry) bool { return s.ID == e.ID && s.Revision >= e.Revision })
	})
}

// record puts a deed, as it now stands, into the history.
func (s *Server) record(d *deed) {
	s.clerk.add(d.stored())
	if !s.sendHistory(s.lifetime) {
		s.wakeClerk()
	}
}

// sendHistory has the leader commit the waiting entries, and reports whether it has.
func (s *Server) sendHistory(ctx context.Context) (done bool) {
	waiting := s.clerk.waiting()
	if len(waiting) == 0 {
		return true
	} else if s.Cluster.Leader() == "" || s.Cluster.Upgrading() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, recordWait)
	defer cancel()
	if _, err := s.keepHistory(ctx, waiting); err != nil {
		if classify(err).Code == api.Refused {
			s.Logger.Warn("cannot add to the history; keeping the entries in memory", "error", err)
		}
		return false
	}
	s.clerk.forget(waiting)
	return true
}

func (s *Server) wakeClerk() {
	select {
	case s.clerk.wake <- struct{}{}:
	default:
	}
}

// runClerk sends the leader what could not be sent at once, until the server is closed.
func (s *Server) runClerk() {
	var retry <-chan time.Time
	for {
		select {
		case <-s.lifetime.Done():
			return
		case <-s.clerk.wake:
		case <-retry:
		}
		ctx, cancel := context.WithTimeout(s.lifetime, commitTimeout)
		if history, exposures := s.sendHistory(ctx), s.sendExposures(ctx); !history || !exposures {
			retry = time.After(retryEvery)
		}
		cancel()
	}
}
