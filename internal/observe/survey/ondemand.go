package survey

import (
	"context"
	"sync"
	"time"
)

// staleAfter is how long the result of a look stands in for a newer one that is under way.
const staleAfter = 2 * time.Minute

// onDemand keeps the result of a look that is too costly to take unasked, or for each one who asks.
type onDemand[T any] struct {
	mu     sync.Mutex
	result T
	// version is that of the topology which the result is for, and at is when its look ended.
	version uint64
	at      time.Time
	// looking is nil unless a look is under way, and is closed at its end.
	looking chan struct{}
}

// get starts a look, unless one is under way or the last is for this version and younger than
// maxAge. It waits for that until ctx ends, and returns what is known by then, which may be nothing.
func (d *onDemand[T]) get(ctx context.Context, version uint64, maxAge time.Duration, look func() T) (result T) {
	d.mu.Lock()
	if d.looking == nil && (d.version != version || time.Since(d.at) >= maxAge) {
		d.looking = make(chan struct{})
		go func() {
			found := look()
			d.mu.Lock()
			defer d.mu.Unlock()
			close(d.looking)
			d.result, d.version, d.at, d.looking = found, version, time.Now(), nil
		}()
	}
	looking := d.looking
	d.mu.Unlock()
	if looking != nil {
		select {
		case <-looking:
		case <-ctx.Done():
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.version == version && time.Since(d.at) < staleAfter {
		result = d.result
	}
	return result
}
