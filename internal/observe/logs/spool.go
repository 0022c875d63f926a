package logs

import (
	"io"
	"sync"
	"time"
)

const (
	// spoolSize is the most bytes that wait behind a write that is blocked.
	spoolSize = 1 << 20
	// writeWait is the longest that a line keeps its caller, who may be a worker.
	writeWait = 5 * time.Millisecond
)

// Spool is a writer that does not block when its output does, as a pipe that
// nobody reads or a stalled disk will. Lines wait in order, and those that find
// no room are dropped. It is safe for concurrent use.
type Spool struct {
	out  io.Writer
	lost func(lines int)

	mu      sync.Mutex
	waiting []byte
	dropped int
	drained chan struct{} // nil while nothing is being written
}

// NewSpool returns a Spool that calls lost, which may log, once out takes lines
// again after some were dropped.
func NewSpool(out io.Writer, lost func(lines int)) *Spool { return &Spool{out: out, lost: lost} }

// Write takes one line. While the output keeps up, the line has been written
// when Write returns, and so is not lost to a crash.
func (s *Spool) Write(line []byte) (int, error) {
	s.mu.Lock()
	idle := s.drained == nil
	if idle {
		s.drained = make(chan struct{})
		go s.drain()
	}
	if len(s.waiting) < spoolSize {
		s.waiting = append(s.waiting, line...)
	} else {
		s.dropped++
	}
	s.mu.Unlock()
	if idle {
		s.Wait(writeWait)
	}
	return len(line), nil
}

// Wait returns when every line has been written, or the time is up.
func (s *Spool) Wait(limit time.Duration) {
	s.mu.Lock()
	drained := s.drained
	s.mu.Unlock()
	if drained != nil {
		select {
		case <-drained:
		case <-time.After(limit):
		}
	}
}

func (s *Spool) drain() {
	for {
		s.mu.Lock()
		lines, dropped := s.waiting, s.dropped
		s.waiting, s.dropped = nil, 0
		if len(lines) == 0 {
			close(s.drained)
			s.drained = nil
			s.mu.Unlock()
			return
		}
		s.mu.Unlock()
		_, _ = s.out.Write(lines) // there is nowhere to report it
		if dropped > 0 {
			s.lost(dropped)
		}
	}
}
