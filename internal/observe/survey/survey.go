// Package survey finds what a working connection to a server does not show: that
// it refuses writes, has restarted and lost keys, or is full. Each proxy visits
// every primary by itself, so it needs no leader, and no visit executes a write:
//
//	s := survey.Start(targets)
//	defer s.Close()
//	refusal := s.Finding("sessions", "10.0.0.1:6379").Refusal
//
// Whoever asks, a proxy makes about 100 visits a second at most, 40 at a time. When asked,
// it also looks for host names that have moved, and samples the keys for strays.
package survey

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"ringproxy/router"
)

const (
	// period is the time between visits to a server, unless there are so many that
	// spacing makes it longer.
	period = time.Second
	// spacing, times the number of servers, is the least time between visits to one.
	spacing      = 10 * time.Millisecond
	visitTimeout = 2 * time.Second
	// Servers whose last visit failed take turns among themselves, so that they
	// cannot delay the others.
	mostVisits, mostRetries = 32, 8
	// mostKept is the number of servers up to which connections stay open between visits.
	mostKept = 100
	// refreshWait bounds Refresh.
	refreshWait = 500 * time.Millisecond
)

// Target is a primary to visit.
type Target struct {
	Pool       *router.Pool
	Node, Addr string
	// Replicated means that failovers account for the node's losses.
	Replicated bool
	// Drained means that the node has no keys to lose.
	Drained bool
	// Slot is one that the server owns, in a Redis Cluster.
	Slot int
}

// Finding is what the last visit to a server showed.
type Finding struct {
	// Refusal is set if the server refused writes.
	Refusal *Refusal
	// Unchecked says why nothing is known of the server, if that is so.
	Unchecked string
	Usage     Usage
}

// Survey visits servers. It is safe for concurrent use.
type Survey struct {
	targets         func() ([]Target, <-chan struct{})
	ctx             context.Context
	stop            context.CancelFunc
	visits, retries chan struct{} // each holds a token for a visit under way

	following sync.Mutex // keeps an older list of targets from replacing a newer

	mu      sync.Mutex
	servers map[serverID]*server
	losses  map[serverID]router.Loss
	visited chan struct{} // closed and replaced after each visit

	names  onDemand[[]Readdressing]
	strays onDemand[[]Straying]
}

type serverID struct{ pool, addr string }

// server's fields but stop and hurry are under Survey.mu.
type server struct {
	stop  context.CancelFunc
	hurry chan struct{}

	target  Target
	began   time.Time // of the last visit that has ended
	failed  bool      // the last visit did
	silent  bool      // the last visit timed out
	finding Finding
	// drained says that its node has been drained at some time since the last visit that succeeded.
	drained bool

	// process is from the last visit, unless that failed. identity is a Redis's run_id,
	// or the nonce of a memcached, which is asked for once and is then identified.
	process    census
	identity   string
	identified bool
}

// Start visits the servers that targets returns. It calls that again each second,
// and when the channel that it returned is closed.
func Start(targets func() ([]Target, <-chan struct{})) *Survey {
	s := &Survey{
		targets: targets, visits: make(chan struct{}, mostVisits), retries: make(chan struct{}, mostRetries),
		losses: map[serverID]router.Loss{}, visited: make(chan struct{}),
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	go func() {
		for s.ctx.Err() == nil {
			sleep(s.ctx, time.Now().Truncate(period).Add(period), s.follow())
		}
	}()
	return s
}

// Close ends the visits.
func (s *Survey) Close() { s.stop() }

// follow takes up new targets, and drops those that are gone.
func (s *Survey) follow() (outdated <-chan struct{}) {
	s.following.Lock()
	defer s.following.Unlock()
	targets, outdated := s.targets()
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.servers
	s.servers = make(map[serverID]*server, len(targets))
	for _, target := range targets {
		id := serverID{target.Pool.Name, target.Addr}
		if s.servers[id] != nil {
			continue
		}
		known := old[id]
		if known == nil {
			ctx, stop := context.WithCancel(s.ctx)
			known = &server{stop: stop, hurry: make(chan struct{}, 1), finding: Finding{Unchecked: "its turn has not come yet"}}
			go s.keepVisiting(ctx, known)
		}
		delete(old, id)
		known.target, s.servers[id] = target, known
		known.drained = known.drained || target.Drained
	}
	for _, gone := range old {
		gone.stop()
	}
	maps.DeleteFunc(s.losses, func(_ serverID, loss router.Loss) bool { return !loss.Recent(time.Now()) })
	return outdated
}

// gap returns the least time between visits to one server. It needs s.mu.
func (s *Survey) gap() time.Duration { return time.Duration(len(s.servers)) * spacing }

func (s *Survey) keepVisiting(ctx context.Context, server *server) {
	var v visitor
	defer v.hangUp()
	for {
		s.mu.Lock()
		target, gap, keep, turns := server.target, s.gap(), len(s.servers) <= mostKept, s.visits
		target.Drained = server.drained
		if server.failed {
			turns = s.retries
		}
		s.mu.Unlock()

		select {
		case turns <- struct{}{}:
		case <-ctx.Done():
			return
		}
		began := time.Now()
		refusal, loss, err := v.visit(ctx, target)
		if !keep {
			v.hangUp()
		}
		<-turns
		s.record(server, began, v.last, Finding{Refusal: refusal, Usage: v.usage}, loss, err)

		sleep(ctx, began.Add(gap), nil)
		// Visits keep to one beat, so that an idle proxy wakes once for all.
		sleep(ctx, began.Truncate(period).Add(period), server.hurry)
		if ctx.Err() != nil {
			return
		}
	}
}

func sleep(ctx context.Context, until time.Time, wake <-chan struct{}) {
	select {
	case <-time.After(time.Until(until)):
	case <-wake:
	case <-ctx.Done():
	}
}

func (s *Survey) record(server *server, began time.Time, process census, finding Finding, loss *router.Loss, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	server.began, server.finding = began, finding
	server.silent = errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded)
	server.failed = err != nil
	server.noteProcess(process)
	if err != nil {
		server.finding.Unchecked = err.Error()
	} else {
		server.drained = server.target.Drained
	}
	if loss != nil {
		s.losses[serverID{loss.Pool, server.target.Addr}] = *loss
	}
	close(s.visited)
	s.visited = make(chan struct{})
}

// Refresh visits again, for half a second at most, each server that the limit on
// visits allows. It does not wait for one whose last visit timed out.
func (s *Survey) Refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, refreshWait)
	defer cancel()
	asked := time.Now()
	s.follow()
	s.mu.Lock()
	awaited := slices.DeleteFunc(slices.Collect(maps.Values(s.servers)), func(server *server) bool {
		return server.began.Add(s.gap()).After(asked.Add(refreshWait / 2))
	})
	for _, server := range awaited {
		select {
		case server.hurry <- struct{}{}:
		default:
		}
	}
	for {
		awaited = slices.DeleteFunc(awaited, func(server *server) bool { return server.began.After(asked) || server.silent })
		visited := s.visited
		s.mu.Unlock()
		if len(awaited) == 0 {
			return
		}
		select {
		case <-visited:
		case <-ctx.Done():
			return
		}
		s.mu.Lock()
	}
}

// Finding returns what is known of a pool's server. It does no I/O.
func (s *Survey) Finding(pool, addr string) Finding {
	s.mu.Lock()
	defer s.mu.Unlock()
	if server := s.servers[serverID{pool, addr}]; server != nil {
		return server.finding
	}
	return Finding{}
}

// Losses returns the latest of each server's recent restarts that lost keys.
func (s *Survey) Losses() []router.Loss {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.losses))
}
