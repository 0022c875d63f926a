package failover

import (
	"context"
	"fmt"
	"slices"
	"time"

	"ringproxy/ha/internal/health"
)

const (
	// fenceWait bounds the wait for a cut-off proxy's lease to end. A pool may
	// have too few live primaries to be marked until the promotion is done.
	fenceWait = 1500 * time.Millisecond
	// relinkWait is how long held requests wait for the other replicas to follow
	// a new primary.
	relinkWait = 300 * time.Millisecond
)

// failOver installs the heir of a primary that has died, restarted or been swapped.
func (k *keeper) failOver(ctx context.Context, s nodeVersion, v view, d decision) (err error) {
	if v.Sync && d.Heir != v.Addr && !v.unjudged() {
		// No proxy may still use the old primary once the new one takes writes.
		if _, err = k.hold(ctx, s); err != nil {
			return err
		}
		_, _ = k.settle(ctx, fenceWait)
		if s, v, err = k.look(ctx); err != nil {
			return err
		}
		if d = decide(v); d.Kind != install {
			return nil
		}
	}
	if err := k.install(ctx, s, v, d); err != nil {
		return err
	}
	switch {
	case d.Heir != v.Addr:
		k.log.Warn("promoted a new primary", "primary", d.Heir, "was", v.Addr, "reason", d.Why)
	case d.Why != "":
		k.log.Warn("kept the primary, since no replica in sync has later data", "primary", d.Heir, "after", d.Why)
	}
	return nil
}

// install makes a decision's heir the primary. Requests are held from when it is
// on record until it has its stamp, so that no write lands under another
// generation's, and until the servers that share its data have had time to follow.
func (k *keeper) install(ctx context.Context, s nodeVersion, v view, d decision) error {
	was := v.Servers[d.Heir].Info
	if was.Follows != "" && !d.Fork {
		// A leader that finds the promotion half done must not take it for someone else's.
		if _, err := k.commit(ctx, s, func(_ nodeVersion, r *record) error {
			r.Promoting[d.Heir] = was.RunID
			return nil
		}); err != nil {
			return err
		}
	}
	heir, err := k.emancipate(ctx, s, d.Heir, was)
	if err != nil {
		return fmt.Errorf("promote %s: %w", d.Heir, err)
	}
	generation, lost := v.nextGeneration(d, heir), v.loss(d)
	if s.node.Drained {
		lost = "" // it had none of the pool's keys
	}
	s, err = k.commit(ctx, s, func(s nodeVersion, r *record) error {
		r.install(s.node, d.Heir, heir, generation)
		s.node.Held = true
		s.pool.Epoch++
		if lost != "" {
			r.Losses[k.node] = loss{time.Now(), lost}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if lost != "" {
		k.log.Warn("keys may have been lost", "what", lost)
	}
	_ = k.stamp(ctx, s, d.Heir, generation, heir) // the next round tries again, and reports a failure
	linked := k.relink(ctx, s, v, heir, d.Level)
	now := k.view(s)
	s, err = k.publish(ctx, s, func(s nodeVersion, r *record) error {
		r.relinked(s.node, now, linked)
		return nil
	})
	if err == nil {
		now = k.view(s)
		k.describe(s, now, decide(now))
	}
	return err
}

// emancipate makes a server stop following any other, and returns it as it then is.
func (k *keeper) emancipate(ctx context.Context, s nodeVersion, addr string, was health.Info) (health.Info, error) {
	if was.Follows != "" {
		if err := order(ctx, s.pool, addr, was, stopFollowing); err != nil {
			return was, err
		}
	}
	k.monitor.Probe(ctx, k.pool, addr)
	now := k.monitor.State(k.pool, addr)
	if !now.Answers || !emancipated(was, now.Info) {
		return was, errUnexpected
	}
	return now.Info, nil
}

// emancipated reports whether a server is a primary with the data that it was chosen
// for. A copy that was under way may have replaced or emptied that meanwhile.
func emancipated(was, now health.Info) bool {
	kept := was.Follows == "" || was.Empty || was.Keys == 0 || now.Previous == was.History && now.Keys > 0
	return kept && now.RunID == was.RunID && now.Follows == "" && !now.Loading
}

// relink attaches the servers that were in step with the heir before its
// promotion, and returns those that have caught up within relinkWait. With
// lacksNothing, the heir is known to have the other pools' writes too.
func (k *keeper) relink(ctx context.Context, s nodeVersion, before view, heir health.Info, lacksNothing bool) (linked []string) {
	k.monitor.Refresh(ctx, k.pool, s.node.Addr)
	v := k.view(s)
	kin, awaited := v.kin(heir)
	if !lacksNothing {
		kin, _ = k.unopposed(ctx, kin) // the next round tries the rest, and says why it cannot
	}
	if v.primary().Writes(v.Generation) && v.sentinelAt() == "" && k.shelter(ctx, s, v, v.maintain().Aside) != nil {
		return nil // the next round tries again, or says why it cannot
	}
	if before.Addr != v.Addr && before.primary().Answers {
		_, _ = k.settle(ctx, max(relinkWait, s.pool.BriefLimit()/2)) // its subscribers move before it is demoted
	}
	if kin != nil {
		if k.protect(ctx, s, v); k.attach(ctx, s, v, kin) != nil {
			return nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, relinkWait)
	defer cancel()
	level := levelWith(v.primary().State)
	for _, addr := range slices.Concat(awaited, addrsOf(kin)) {
		if k.await(ctx, addr, func(r health.State) bool { return r.Copies(v.Addr) && level(r) }) {
			linked = append(linked, addr)
		}
	}
	if linked != nil {
		k.monitor.Refresh(ctx, k.pool, v.Addr) // for the names under which it lists them
	}
	return slices.DeleteFunc(slices.Clone(v.Replicas), func(addr string) bool { return !slices.Contains(linked, addr) })
}
