package proxy

// A Redis says nothing while it runs a command, and so looks like one that is frozen
// or whose host is gone. Unless the pool states a timeout, the proxy uses what it
// knows to tell them apart: it waits less if the host takes no connection, and longer
// while scripts that it has sent can account for the silence.

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

const (
	// noticeableSilence is how long a server may say nothing before the proxy asks why.
	noticeableSilence = 250 * time.Millisecond
	// longestScript is how long Redis lets a script run before it answers BUSY.
	longestScript = 5 * time.Second
	// longestSilence bounds the wait for a server, however many scripts it was sent.
	longestSilence = 30 * time.Second
	// knockInterval is how often a host that has not answered is tried again. The
	// kernel itself would try only once a second, and then more and more rarely.
	knockInterval = 100 * time.Millisecond
)

var errHostSilent = fmt.Errorf("%w: its host does not answer", errTimeout)

// silence is what the workers know together of why a server says nothing.
type silence struct {
	mu sync.Mutex
	// heard is when a link last had a reply, as far as the sweeps have told.
	heard instant
	// runs has the links that are waiting for scripts. runEnded is when one last ceased
	// to, and excusedUntil is when Redis must have finished the scripts of them all.
	runs                   map[backlog]scriptRun
	runEnded, excusedUntil instant
	// knocked is when the host was last tried, and hostGone the same if it did not answer.
	// If it did, it is not tried before hostTrusted, since connections that a busy server
	// has yet to accept could fill its queue and make it look gone.
	knocked, hostGone, hostTrusted instant
}

// scriptRun is what a sweep saw of a silent link.
type scriptRun struct {
	scripts     int
	since, seen instant
}

// backlog is a link, as far as its timeout depends on what it holds.
type backlog interface {
	// scripts returns how many scripts await their replies.
	scripts() int
	// unsent reports whether some requests have yet to be written.
	unsent() bool
}

func (l *link) scripts() (n int) {
	for e := range l.exchanges.all {
		for c := range e.calls {
			if c.shape&wire.Fenced != 0 {
				n++
			}
		}
	}
	return n
}

func (l *link) unsent() bool { return l.out.Len() > 0 }

// deadline returns when a link that awaits replies times out, or 0 for never. Every
// sweep must ask. sent is when its oldest request was made, heard when it last had a
// reply, and timeout is the pool's, or what stands in for that.
func (s *server) deadline(l backlog, sent, heard, now instant, timeout time.Duration) instant {
	since := max(sent, heard)
	if l.unsent() {
		// A link is not written to while its server is down, so it waits for the recovery.
		if s.down() && s.awaited() {
			return 0
		} else if s.down() {
			return since + longWait
		}
	}
	since = max(since, instant(s.recovered.Load()))
	if s.config.Load().WaitsOutSlowCommands() {
		s.silence.note(l, since, heard, now)
		if timeout != 0 {
			return s.lenientDeadline(since, now, timeout)
		}
	} else if timeout != 0 {
		return since + timeout
	}
	return 0
}

// note takes in what a sweep has found on a link.
func (s *silence) note(l backlog, since, heard, now instant) {
	scripts := 0
	if now-since >= noticeableSilence {
		scripts = l.scripts()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard = max(s.heard, heard)
	for other, run := range s.runs {
		if other == l && run.since != since || other != l && now-run.seen > noticeableSilence {
			delete(s.runs, other)
			s.runEnded = now
		}
	}
	if scripts > 0 {
		if s.runs == nil {
			s.runs = make(map[backlog]scriptRun)
		}
		s.runs[l] = scriptRun{scripts, since, now}
	}
	s.excusedUntil = s.runEnded
	if len(s.runs) > 0 {
		first, all := now, 0
		for _, run := range s.runs {
			first, all = min(first, run.since), all+run.scripts
		}
		s.excusedUntil = max(first, s.runEnded) + time.Duration(all)*longestScript
	}
}

// lenientDeadline returns when to give up a wait that has seen no progress since then,
// in a pool that waits out slow commands.
func (s *server) lenientDeadline(since, now instant, limit time.Duration) instant {
	known := &s.silence
	known.mu.Lock()
	defer known.mu.Unlock()
	switch {
	case known.hostGone > since:
		return known.hostGone
	case now-since >= noticeableSilence && known.knocked <= since && now >= known.hostTrusted:
		known.knocked = now
		go func() {
			answers := s.hostAnswers(router.DefaultTimeout - noticeableSilence)
			known.mu.Lock()
			defer known.mu.Unlock()
			if answers {
				known.hostTrusted = now + longestScript
			} else {
				known.hostGone = max(known.hostGone, now)
			}
		}()
	}
	if s.pool.draining.Load() > 0 {
		return since + limit // a failover must not wait for a frozen server's scripts
	}
	return max(since+limit, min(known.excusedUntil+router.SlowestCommand-longestScript, since+longestSilence))
}

// whileAnswering returns a context for opening a connection, which ends with a cause
// of errTimeout once limit has passed. In a pool that waits out slow commands, replies
// on the links count as progress, since each step may have to wait for another command.
func (s *server) whileAnswering(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if !s.config.Load().WaitsOutSlowCommands() {
		return context.WithTimeoutCause(ctx, limit, errTimeout)
	}
	began := clock()
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for sleep(ctx, knockInterval) {
			s.silence.mu.Lock()
			since := max(began, s.silence.heard)
			s.silence.mu.Unlock()
			if now := clock(); now > min(s.lenientDeadline(since, now, limit), began+longestSilence) {
				cancel(errTimeout)
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}

// hostAnswers reports false if, for as long as limit, the server's host has neither
// taken a connection nor refused one. Its kernel does so however busy the server is.
func (s *server) hostAnswers(limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(s.ctx, limit)
	defer cancel()
	answered := make(chan struct{}, 2)
	// One attempt allows for a long round trip, and the others for lost packets.
	go func() {
		if s.knock(ctx, limit) {
			answered <- struct{}{}
		}
	}()
	go func() {
		for next := clock() + knockInterval; sleep(ctx, next-clock()); {
			if next = clock() + knockInterval; s.knock(ctx, knockInterval) {
				answered <- struct{}{}
				return
			}
		}
	}()
	select {
	case <-answered:
		return true
	case <-ctx.Done():
		return s.ctx.Err() != nil
	}
}

// knock reports false if an attempt to connect shows the host to be out of reach. A
// failure of the proxy's own, such as a lack of descriptors, does not.
func (s *server) knock(ctx context.Context, limit time.Duration) bool {
	socket, err := (&net.Dialer{Timeout: limit}).DialContext(ctx, router.Network(s.addr), s.addr)
	if err == nil {
		_ = socket.Close()
		return true
	} else if errors.As(err, new(*net.DNSError)) {
		return true
	}
	failure, _ := errors.AsType[net.Error](err)
	unanswered := failure != nil && failure.Timeout() && !errors.Is(err, syscall.EAGAIN)
	return !unanswered && !errors.Is(err, syscall.EHOSTUNREACH) && !errors.Is(err, syscall.ENETUNREACH)
}

// sleep waits for d, and reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
