package owner

import (
	"context"
	"slices"
	"sync"
	"time"

	"ringproxy/ha"
	"ringproxy/internal/backend"
	"ringproxy/router"
)

// leaveWaitLimit is how long the leader tries to take its record off a server
// that has left the topology.
const leaveWaitLimit = time.Minute

// The times between glances at a record that may vanish.
const (
	usualGlance = 250 * time.Millisecond
	// evictedGlance holds for vanishMemory after the record was found missing.
	evictedGlance = 50 * time.Millisecond
	vanishMemory  = 10 * time.Second
	// glanceSpacing, times the number of posts, is the least time between glances at one.
	glanceSpacing = 2 * time.Millisecond
)

// keeper keeps the records for one leadership.
type keeper struct {
	*Service
	leader ha.Leader
	posts  map[place]*post
	book   *ledger
	gates  map[string]gate
	// probes has a function for each cluster that calls its proxies, once a round.
	probes sync.Map
}

func (k *keeper) run(ctx context.Context) {
	defer k.conflicts.Store(nil)
	defer func() {
		for _, p := range k.posts {
			p.hangUp()
		}
	}()
	for ctx.Err() == nil {
		_, changed := k.cluster.Watch()
		peers, reshaped := k.cluster.Peers()
		var due <-chan time.Time
		if t := k.leader.Topology(); t.Format >= router.FormatStamps {
			k.assign(&t, peers)
			due = k.round(ctx)
		}
		select {
		case <-due:
		case <-changed:
		case <-reshaped:
		case <-ctx.Done():
		}
	}
}

// assign brings the posts into line with a topology.
func (k *keeper) assign(t *router.Topology, peers []string) {
	k.book, k.gates = ledgerOf(t), gatesOf(t)
	duties := dutiesOf(t, k.book, k.gates, peers)
	for at, d := range duties {
		if k.posts[at] == nil {
			_, vetted := k.vetted.LoadAndDelete(at)
			k.posts[at] = &post{at: at, settled: vetted, heardFree: vetted && k.config.DataDir == "", glanceDue: time.Now()}
		}
		k.posts[at].assign(d)
	}
	for at, p := range k.posts {
		if duties[at] != nil {
			continue
		}
		if p.left.IsZero() {
			p.left, p.due, p.conflict = time.Now(), time.Time{}, nil
		}
		if !p.written || time.Since(p.left) > leaveWaitLimit {
			p.hangUp()
			delete(k.posts, at)
		}
	}
}

// keeps reports whether the cluster's record belongs at a post.
func (k *keeper) keeps(p *post) bool { return k.config.DataDir != "" && !p.gate.listedReplica }

// visits reports whether a post needs regular visits.
func (k *keeper) visits(p *post) bool { return k.keeps(p) || !p.settled }

// glanceInterval returns the time between glances at a post, or 0 if it needs none.
// A glance asks only whether there is a record, and leads to a visit if that is news.
func (k *keeper) glanceInterval(p *post) time.Duration {
	least := time.Duration(len(k.posts)) * glanceSpacing
	switch {
	case !p.settled || p.gate.listedReplica || !p.left.IsZero():
		return 0
	case k.config.DataDir == "": // a cluster may start on its servers
		return max(router.OwnerRefresh, least)
	case !p.written:
		return 0
	case time.Since(p.vanished) < vanishMemory:
		return max(evictedGlance, least)
	case p.evicts: // as every memcached does, whose flush_all spares no key either
		return max(usualGlance, least)
	}
	return 0
}

// round attends to the posts that are due, and returns a timer for the next one,
// or nil if there is nothing left to do.
func (k *keeper) round(ctx context.Context) <-chan time.Time {
	k.probes.Clear()
	began := time.Now()
	var visits sync.WaitGroup
	for _, p := range k.posts {
		visit := k.visits(p) && !p.due.After(began)
		glance := k.glanceInterval(p) > 0 && !p.glanceDue.IsZero() && !p.glanceDue.After(began)
		if visit || glance {
			p.glanceDue = time.Time{}
			visits.Go(func() {
				if visit || k.glanceShowsNews(ctx, p) {
					p.due = began.Add(router.OwnerRefresh)
					k.attend(ctx, p)
				}
			})
		}
	}
	visits.Wait()
	k.report()
	k.noteHeard(ctx)
	var times []time.Time
	for _, p := range k.posts {
		if k.visits(p) {
			times = append(times, p.due)
		}
		if interval := k.glanceInterval(p); interval > 0 {
			if p.glanceDue.IsZero() {
				p.glanceDue = began.Add(interval)
			}
			times = append(times, p.glanceDue)
		}
	}
	if len(times) == 0 {
		return nil
	}
	return time.After(time.Until(slices.MinFunc(times, time.Time.Compare)))
}

// glanceShowsNews reports whether a post lacks the record that is kept there, or
// has one though none is. After a failure it leaves the post to its next visit.
func (k *keeper) glanceShowsNews(ctx context.Context, p *post) bool {
	present, err := p.glance(ctx)
	if err != nil && k.keeps(p) {
		p.glanceDue = p.due
	}
	return err == nil && present != k.keeps(p)
}

// attend visits a post. A server that is down is reported by others.
func (k *keeper) attend(ctx context.Context, p *post) {
	r, err := p.read(ctx)
	if p.conflict = nil; err == nil {
		err = k.visit(ctx, p, r)
	}
	if refused := backend.Refused(err); refused != p.refused {
		if p.refused = refused; refused && k.keeps(p) {
			k.log.Warn("cannot keep the owner record on a server", "pool", p.pool.Name, "addr", p.at.addr, "error", err)
		}
	}
	if err != nil {
		p.glanceDue = p.due
	}
	if err != nil || p.settled && p.gate.listedReplica {
		p.hangUp()
	}
}

// visit acts on a reading, on the connection that gave it.
func (k *keeper) visit(ctx context.Context, p *post, r *reading) error {
	p.follow(r)
	if !p.left.IsZero() {
		return k.withdraw(ctx, p, r)
	}
	p.evicts = r.evicts
	if p.written && r.owner == nil {
		p.vanished = time.Now()
	}
	stands := func() standing { return k.standing(ctx, p) }
	v := decide(r.owner, &p.record, stands)
	// With no record of its own to put there, a proxy that has taken the servers
	// over can only delete the other's, once that would not be written again.
	displaces := v == free && p.foreign != nil && k.config.DataDir == "" && !p.gate.listedReplica
	if displaces {
		v = map[standing]verdict{dead: free, undecided: wait, alive: contested}[stands()]
	}
	p.conflict = conflictAt(p, r, v, k.keeps(p), stands)
	p.settled = v == free || v == inherit
	p.heardFree = p.heardFree || v == free || v == inherit && p.gate.listedReplica
	alike := p.foreign != nil && p.foreign.placesAll(&p.record)
	p.heardAlike = p.heardAlike || alike
	// A cluster that came later, with another placement from the start, has moved no key.
	if v == contested && k.config.DataDir == "" && !alike && (p.heardAlike || !p.heardFree) {
		select {
		case k.contested <- struct{}{}:
		default:
		}
	}
	if v == wait || v == outdated || !p.gate.admits(r) {
		p.glanceDue = p.due
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, visitTimeout)
	defer cancel()
	switch {
	case v == contested:
		mine := p.record
		if !k.keeps(p) {
			mine.Pools = nil
		}
		return p.server.put(ctx, router.RivalKey, mine, r, router.OwnerSilence)
	case displaces:
		return p.server.remove(ctx, router.OwnerKey)
	case !k.keeps(p):
		return nil
	case v == inherit: // the commit brings the next visit forward
		k.log.Warn("taking a server over from a cluster that has stopped, and placed keys alike", "pool", p.pool.Name, "addr", p.at.addr, "from", r.owner.owner())
		agreed := consent{tenure: r.owner.tenure}
		agreed.addPools(r.owner)
		return Takings{agreed}.Take(ctx, k.leader)
	}
	if err := p.server.put(ctx, router.OwnerKey, p.record, r, 0); err != nil {
		return err
	}
	p.written = true
	return p.sweep(ctx, r, k.book)
}

// withdraw takes the cluster's record off a server that it no longer uses.
func (k *keeper) withdraw(ctx context.Context, p *post, r *reading) error {
	// Another database of the server may still be in use.
	if now := k.gates[p.at.addr]; r.owner != nil && p.foreign == nil && p.gate.admits(r) && now.admits(r) {
		ctx, cancel := context.WithTimeout(ctx, visitTimeout)
		defer cancel()
		if err := p.server.remove(ctx, router.OwnerKey); err != nil {
			return err
		}
	}
	p.written = false
	p.hangUp()
	return nil
}

// standing says whether the cluster of a post's foreign record runs.
func (k *keeper) standing(ctx context.Context, p *post) standing {
	if p.refreshed && time.Since(p.unchanged) < router.OwnerSilence {
		return alive
	}
	foreign := p.foreign
	probe, _ := k.probes.LoadOrStore(foreign.Cluster, sync.OnceValues(func() (bool, time.Duration) { return k.probe(ctx, foreign) }))
	quiet := time.Since(p.unchanged) // before the probe, which takes time
	switch running, silence := probe.(func() (bool, time.Duration))(); {
	case running:
		return alive
	case quiet >= silence && ctx.Err() == nil:
		return dead
	}
	return undecided
}
