package cluster

import (
	"context"
	"sync"
	"time"
)

// signal wakes everyone who waits for a change. Take the channel before looking
// at what may change. The zero value is ready.
type signal struct {
	mu sync.Mutex
	ch chan struct{}
}

func (s *signal) wait() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	return s.ch
}

func (s *signal) fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}

// until waits for a condition whose every change fires the signal.
func (s *signal) until(ctx context.Context, met func() bool) error {
	for {
		changed := s.wait()
		if met() {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// pause waits for d or until wake, which may be nil, and reports whether ctx
// is still live.
func pause(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// within returns a context that ends with ctx or with outer.
func within(ctx, outer context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(outer, cancel)
	if outer.Err() != nil {
		cancel()
	}
	return ctx, func() { stop(); cancel() }
}
