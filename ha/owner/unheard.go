package owner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"ringproxy/internal/backend"
	"ringproxy/router"
)

// recheckInterval is how often each proxy asks the servers that its cluster has
// never heard from.
const recheckInterval = 500 * time.Millisecond

// ErrUnheard is from a VetFounding that should be repeated, since all the servers
// of some pool are silent.
var ErrUnheard = errors.New("it may belong to another cluster")

// unheardIn returns the places that failed to say who owns them. It fails if those
// are all of some pool. One that denies this login the record has said all it will.
func unheardIn(pools []router.Pool, failures map[place]error) (unheard []string, err error) {
	for i := range pools {
		places := placesOf(&pools[i])
		silent := slices.DeleteFunc(slices.Clone(places), func(at place) bool { return failures[at] == nil || denied(failures[at]) })
		for _, at := range silent {
			unheard = append(unheard, at.String())
		}
		if err == nil && len(silent) > 0 && len(silent) == len(places) {
			err = fmt.Errorf("no server of pool %q has answered (%s: %s), so %w; start one, or correct the file and restart this proxy; "+
				"to start without them, restart it with --take-over", pools[i].Name, silent[0].addr, failures[silent[0]].Error(), ErrUnheard)
		}
	}
	slices.Sort(unheard)
	return slices.Compact(unheard), err
}

func denied(err error) bool {
	refusal, ok := errors.AsType[*backend.Refusal](err)
	return ok && refusal.Code == "NOPERM"
}

// Watch returns a refusal if the servers show that this proxy must stop serving,
// as Recheck describes. It returns nil when ctx ends.
func (s *Service) Watch(ctx context.Context) error {
	for {
		table, _ := s.cluster.Watch()
		var due <-chan time.Time
		if len(ledgerOf(&table.Topology).Unheard) > 0 {
			due = time.After(recheckInterval)
		}
		select {
		case <-due:
		case <-s.contested:
		case <-ctx.Done():
			return nil
		}
		table, _ = s.cluster.Watch()
		if err := s.Recheck(ctx, &table.Topology); err != nil && ctx.Err() == nil {
			return err
		}
	}
}

// Recheck refuses a topology that VetFounding let pass for want of a record.
// With a data directory it reads only the servers that the cluster has never heard
// from. Without one it reads all, and refuses only for another placement, so that
// a cluster can be started beside the proxies that it is to replace.
func (s *Service) Recheck(ctx context.Context, t *router.Topology) error {
	book, stores := ledgerOf(t), s.config.DataDir != ""
	readings, _ := survey(ctx, t.Pools, func(at place) bool { return !stores || book.unheard(at) })
	claims := slices.DeleteFunc(claimsIn(readings, t.Pools), func(c *claim) bool { return c.Cluster == t.Cluster || c.among(book.tenures()) })
	for _, c := range claims {
		if !stores && !c.differs || s.flagCovers(c, slices.Concat(book.FlagUsedBy, c.FlagUsedBy)) {
			continue
		}
		if s.findOut(ctx, c); ctx.Err() != nil || !c.running && !c.differs {
			continue
		}
		s.refused.Store(true)
		if !stores {
			return s.refuseStart(c, claims)
		}
		return fmt.Errorf("%w.\nThat server was silent when this proxy's cluster was founded. To join the other, or to start from another file, empty %s first",
			s.refuseStart(c, claims), s.config.DataDir)
	}
	return ctx.Err()
}

// noteHeard strikes from the ledger the places that have turned out to be free,
// or are no longer used. A failure is tried again after the next round.
func (k *keeper) noteHeard(ctx context.Context) {
	if len(k.book.Unheard) == 0 {
		return
	}
	var still []string
	for at, p := range k.posts {
		if k.book.unheard(at) && !p.heardFree && p.left.IsZero() {
			still = append(still, at.String())
		}
	}
	if slices.Sort(still); len(still) < len(k.book.Unheard) {
		_ = amend(ctx, k.leader, func(book *ledger) { book.Unheard = still })
	}
}
