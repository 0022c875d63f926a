package lock

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"ringproxy/internal/txn"
	"ringproxy/router"
)

// A proxy that no leader tells of the locks learns them from the journals, so that it can
// go on serving. It replaces the fence first. That stops every request that it has not
// heard of, and makes a leader shut the proxy out again before anything more is locked.

const (
	// leaderPatience is how long a proxy waits for a leader to list the locks.
	leaderPatience = 1500 * time.Millisecond
	// sessionPatience is that wait if a leader is in touch.
	sessionPatience = 5 * time.Second
	// ownFenceMark is in the fences that such a proxy sets.
	ownFenceMark = " own:"
)

func isOwnFence(fence string) bool { return strings.Contains(fence, ownFenceMark) }

// ownReading is a proxy's reading of one pool's journals.
type ownReading struct {
	// behindSince is when it was found not to know the locks, or zero.
	behindSince time.Time
	// fence is what it has set under the round, on the nodes in fenced.
	fence  string
	round  uint64
	fenced map[string]bool
}

func (m *member) learnWithoutLeader() {
	surveyors := map[string]*surveyor{}
	for m.ctx.Err() == nil {
		table, changed := m.cluster.Watch()
		var tick <-chan time.Time
		for _, routes := range poolsOf(table) {
			if !routes.Leased || !routes.MayHaveLocks() {
				continue
			}
			name := routes.Pool.Name
			if surveyors[name] == nil {
				surveyors[name] = newSurveyor(m.proxy, name)
			}
			if reading, due := m.readingDue(routes.Pool); due {
				m.readJournals(surveyors[name], reading)
			}
			tick = time.After(pingInterval)
		}
		select {
		case <-changed:
		case <-tick:
		case <-m.ctx.Done():
		}
	}
}

func poolsOf(table *router.Table) []*router.Routes {
	if table == nil {
		return nil
	}
	return table.Pools
}

// readingDue reports whether the proxy has for too long not known the pool's locks, or had
// some that no leader will lift.
func (m *member) readingDue(pool *router.Pool) (_ ownReading, due bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	known := m.pool(pool.Name)
	// A new fence would undo the work of a leader that is about to list the locks, so one
	// that has a session gets longer, and is only overruled to serve at all.
	learnt, patience := slices.Contains(known.rounds, pool.LockRound), leaderPatience
	if m.link != nil {
		patience = sessionPatience
	}
	if learnt && (m.link != nil || len(known.shut) == 0) || m.link != nil && known.reset == m.link {
		known.behindSince = time.Time{}
		return ownReading{}, false
	}
	if known.round != pool.LockRound {
		known.ownReading = ownReading{round: pool.LockRound}
	}
	if known.behindSince.IsZero() {
		known.behindSince = time.Now()
	}
	reading := known.ownReading
	reading.fenced = maps.Clone(reading.fenced)
	return reading, time.Since(known.behindSince) >= patience
}

func (m *member) readJournals(nodes *surveyor, r ownReading) {
	serving, err := nodes.nodes(m.ctx)
	if err != nil {
		return
	}
	heads := nodes.heads(m.ctx, serving, true)
	if r.fence == "" {
		r.fence, r.fenced = fmt.Sprint(highest(heads), ownFenceMark, rand.Text()[:8]), map[string]bool{}
	}
	for node, h := range heads {
		if r.fenced[node] && h.unreadable == nil && h.Fence != r.fence && h.Fence != "" && !isOwnFence(h.Fence) {
			return // a leader is at work, and has shut this proxy out of a later round
		}
	}
	f := findings{fence: r.fence}
	if nodes.fenceAndRead(m.ctx, heads, nil, &f) != nil {
		return
	}
	var scope txn.Scope
	for _, c := range txn.Judge(serving, f.journals, nil) {
		scope = scope.With(c.Scope)
	}
	for _, node := range serving {
		if f.unfenced[node] == nil {
			r.fenced[node] = true
		} else if !f.blank[node] {
			scope.Nodes = append(scope.Nodes, node)
		}
	}
	scope.Token = false
	m.adoptReading(nodes.pool, r, scope)
}

// adoptReading puts one lock in place of all others, unless a leader has listed them meanwhile.
func (m *member) adoptReading(pool string, r ownReading, scope txn.Scope) {
	m.relearning.Lock()
	defer m.relearning.Unlock()
	m.mu.Lock()
	known := m.pool(pool)
	if !known.behindSince.Equal(r.behindSince) {
		m.mu.Unlock()
		return
	}
	first, outdated := known.fence == "", known.takeAllBut(m.link)
	known.ownReading, known.rounds = r, []uint64{r.round}
	if id := rand.Text(); !scope.Empty() {
		known.shut[id] = nil
		m.proxy.Shut(pool, id, scope, nil)
	}
	m.mu.Unlock()
	m.liftAll(pool, outdated)
	m.proxy.Learn(pool, r.round)
	if first {
		m.log.Warn("no leader has listed the locks, so this proxy has read them from the nodes", "pool", pool, "some_stay", !scope.Empty())
	}
}
