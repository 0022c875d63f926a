package bulk

import (
	"context"
	"time"

	"ringproxy/internal/admin/api"
)

// Pace slows a listing down. Time that the listing loses is not made up for.
type Pace struct {
	// Rate is the most keys in a second, or 0 for no limit.
	Rate int

	last api.Progress
	// next is when the keys so far are paid for.
	next time.Time
}

// Wait is given each step of the listing, and returns when that may go on.
func (p *Pace) Wait(ctx context.Context, now api.Progress) error {
	keys := now.Listed
	if now.Node == p.last.Node {
		keys -= p.last.Listed
	}
	if p.last = now; p.Rate == 0 || keys <= 0 {
		return nil
	}
	select {
	case <-time.After(time.Until(p.next)):
	case <-ctx.Done():
		return ctx.Err()
	}
	p.next = time.Now().Add(time.Duration(keys) * time.Second / time.Duration(p.Rate))
	return nil
}
