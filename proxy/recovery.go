package proxy

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"

	"ringproxy/router"
)

// While a server is down, one goroutine tries to bring it back, and requests fail or wait for that.

const (
	firstRetry   = 20 * time.Millisecond
	longestRetry = 600 * time.Millisecond
	// strayWriteGrace is how long a server that answers again gets to finish
	// what had reached it on a link that it cannot be told to close.
	strayWriteGrace = 250 * time.Millisecond

	// longWait is how long requests wait for a server that is down to show that it
	// has come back. Steady traffic must not be slowed by that much, so there are only
	// longWaitBurst of those in a row, and then one in each longWaitInterval. The other
	// requests for a silent server wait for shortWait, in which a reply that is already
	// on its way is noticed.
	longWait         = 150 * time.Millisecond
	longWaitBurst    = 3
	longWaitInterval = 3 * time.Second
	shortWait        = 2 * time.Millisecond
)

// symptom is how a server that is down responds to a new connection.
type symptom int

const (
	// silent: not at all, as when it is frozen or cut off.
	silent symptom = iota
	// absent: its host refuses, which is so cheap to learn that every request may ask.
	absent
	// unfit: with some other failure, such as that it is loading its data.
	unfit
	// answering: properly, and it will be up once its strays are evicted.
	answering
)

// wait is a time in which requests queue for a server that is down.
type wait struct {
	began instant
	over  chan struct{}
}

// down reports whether the server has failed and is not yet back. Nothing may be
// written to its links meanwhile, since it could be overtaken by a stray write.
func (s *server) down() bool { return s.failure.Load() != nil }

// refusal returns nil if a request may take a link to the server, or else the error
// with which it fails at once. While the server is down, nil starts a wait for its
// return, so a caller that has no request to send asks down instead.
func (s *server) refusal() error {
	if !s.down() {
		return nil
	}
	return s.refuseOrWait()
}

func (s *server) refuseOrWait() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	failure := s.failure.Load()
	if failure == nil || s.wait != nil {
		return nil
	}
	s.retrySoon()
	switch {
	case s.ctx.Err() != nil:
		return failure
	case s.symptom == absent || s.longWaits.Allow():
		s.startWait(longWait)
	case s.symptom == silent:
		s.startWait(shortWait)
	default:
		return failure
	}
	return nil
}

// startWait has requests wait for the server, for at most limit unless it answers.
// It needs s.mu.
func (s *server) startWait(limit time.Duration) {
	w := &wait{began: clock(), over: make(chan struct{})}
	s.wait = w
	time.AfterFunc(limit, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.wait == w && s.symptom != answering {
			s.symptom = silent
			s.endWait()
		}
	})
}

// endWait lets the waiting requests go on, or fail if the server is still down. It
// needs s.mu.
func (s *server) endWait() {
	if s.wait != nil {
		close(s.wait.over)
		s.wait = nil
	}
}

// awaited reports whether requests are waiting for the server to come back.
func (s *server) awaited() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.wait != nil
}

// awaitRecovery sits out the wait that refusal may have started, and returns nil if
// the server is up after it.
func (s *server) awaitRecovery(ctx context.Context) error {
	s.mu.Lock()
	w := s.wait
	s.mu.Unlock()
	if w != nil {
		select {
		case <-w.over:
		case <-ctx.Done():
		}
	}
	if failure := s.failure.Load(); failure != nil {
		return stillDown{failure}
	}
	return nil
}

// admit is refusal and awaitRecovery together, for a caller that may block.
func (s *server) admit(ctx context.Context) error {
	if err := s.refusal(); err != nil {
		return err
	}
	return s.awaitRecovery(ctx)
}

// markDown starts an outage, or adds strays to the one under way.
func (s *server) markDown(cause error, strays []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.strays = append(s.strays, strays...)
	if s.failure.Swap(&outage{s.addr, cause}) == nil && s.ctx.Err() == nil {
		s.symptom = s.symptomOf(cause)
		s.pool.proxy.log.Warn("node is down", "pool", s.pool.name, "addr", s.addr, "error", cause)
		go s.bringBack(cause)
	}
}

func (s *server) symptomOf(cause error) symptom {
	host, _, _ := net.SplitHostPort(s.addr)
	needsLookup := router.Network(s.addr) == "tcp" && net.ParseIP(host) == nil
	switch {
	case timedOut(cause):
		return silent
	case !needsLookup && (errors.Is(cause, syscall.ECONNREFUSED) || errors.Is(cause, syscall.ENOENT)):
		return absent
	}
	return unfit
}

// bringBack tries the server until it is up or retired. The attempts grow rarer,
// unless requests are asking for it.
func (s *server) bringBack(err error) {
	delays := backoff.NewExponentialBackOff()
	delays.InitialInterval, delays.MaxInterval = firstRetry, longestRetry
	for {
		began := clock()
		if err = s.revive(timedOut(err)); err == nil {
			s.pool.proxy.log.Info("node is up", "pool", s.pool.name, "addr", s.addr)
			return
		}
		least := firstRetry
		if s.stillFailing(err, began) == absent {
			least = shortWait
		}
		select {
		case <-time.After(began + delays.NextBackOff() - clock()):
		case <-s.hurry:
		case <-s.ctx.Done():
		}
		if !sleep(s.ctx, began+least-clock()) {
			return
		}
	}
}

// stillFailing records an attempt that has failed. That ends a wait, unless the wait
// began after the attempt and so is owed another.
func (s *server) stillFailing(cause error, began instant) symptom {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure.Store(&outage{s.addr, cause})
	if s.symptom == answering || s.wait != nil && s.wait.began <= began {
		s.endWait()
	}
	s.symptom = s.symptomOf(cause)
	return s.symptom
}

// revive ends the outage if the server answers and no stray write can land. Requests
// wait for that from the moment that it answers.
func (s *server) revive(wasSilent bool) error {
	config := s.config.Load()
	// A frozen server's queue of connections must not fill up, however short the timeout.
	limit := max(config.WaitLimit(), router.DefaultTimeout)
	if wasSilent && !s.hostAnswers(min(limit, router.SlowestCommand)) {
		return errHostSilent
	}
	c, err := s.dialWithin(s.ctx, defaultMode(config), limit)
	if err != nil {
		return err
	}
	defer func() { _ = c.Close() }()
	for {
		strays := s.takeStraysOrRecover()
		if strays == nil {
			return nil
		}
		if err := s.evict(c, strays, limit); err != nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.strays = append(s.strays, strays...)
			return err
		}
	}
}

// takeStraysOrRecover is for a server that answers. If there are no strays, it ends
// the outage and returns nil.
func (s *server) takeStraysOrRecover() (strays []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if strays, s.strays = s.strays, nil; strays != nil {
		if s.symptom = answering; s.wait == nil {
			s.startWait(longWait)
		}
		return strays
	}
	s.reached.Store(true)
	s.recovered.Store(int64(clock()))
	s.failure.Store(nil)
	s.endWait()
	return nil
}

// evict returns nil once no write on the stray links can land. If the server cannot be
// told to close one, it gets some time, and must still be answering after that.
func (s *server) evict(c *conn, strays []string, limit time.Duration) error {
	_ = c.SetDeadline(time.Now().Add(limit + strayWriteGrace))
	certain := true
	for _, identity := range strays {
		certain = s.pool.protocol.Evict(c, identity) && certain
	}
	if certain {
		return nil
	}
	time.Sleep(strayWriteGrace)
	frame, shape := s.pool.protocol.Probe(defaultMode(s.config.Load()))
	if err := c.Send(frame); err != nil {
		return err
	}
	reply, err := c.Receive(shape)
	if err != nil {
		return err
	}
	return s.pool.protocol.Unfit(reply)
}
