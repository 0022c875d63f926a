package chaos_test

import (
	"math/rand/v2"
	"slices"
	"time"

	"ringproxy/integration/testbed"
)

const (
	mostFaults = 3
	// exposingShare is the share of the plans of several faults that may destroy a
	// node's last current copy. The others cannot, so nothing excuses a loss in them.
	exposingShare = 0.2
	movingShare   = 0.3
)

var (
	faultsInAPlan = []int{1, 2, 2, 3, 3, 3, 3}
	// gaps are the milliseconds from the start of one fault to that of the next.
	gaps = []int{0, 0, 0, 100, 100, 300, 600, 1200, 2500}
	// lengths, in milliseconds, reach from a fault that nobody notices to one that
	// outlasts the time for which a replica may lag.
	lengths = []int{0, 100, 100, 300, 600, 600, 1500, 1500, 2500, 3000}
)

// longFault outlasts every timeout, and so is kept rare.
const longFault, longShare = 8 * time.Second, 0.03

// plan draws an episode of at most so many faults.
func (w *world) plan(number uint64, most int) *episode {
	e := &episode{world: w, number: number, random: rand.New(rand.NewPCG(*seed, w.round<<32+number))}
	count := min(most, pick(e.random, faultsInAPlan))
	exposing := count > 1 && e.random.Float64() < exposingShare
	focus := pick(e.random, []*pool{w.replicated[0], w.replicated[0], w.replicated[1]})
	if e.random.Float64() < movingShare {
		e.moving = pick(e.random, append([]*pool{focus, focus, focus}, w.rehashing...))
	}
	e.focus = pick(e.random, e.nodesOf(focus))
	for {
		e.drawFaults(count)
		if e.feasible() && exposing == (len(e.exposedNodes()) > 0) {
			return e
		}
	}
}

// drawFaults gives their hits the planned times.
func (e *episode) drawFaults(count int) {
	var weighted []int
	for i, kind := range kinds {
		weighted = append(weighted, slices.Repeat([]int{i}, kind.weight)...)
	}
	milliseconds := func(among []int) time.Duration { return time.Duration(pick(e.random, among)) * time.Millisecond }
	var start time.Duration
	if e.moving != nil {
		start = time.Duration(e.random.IntN(800)) * time.Millisecond
	}
	e.faults = nil
	for range count {
		kind := kinds[pick(e.random, weighted)]
		f := kind.draw(e)
		f.name, f.start, f.length = kind.name, start, milliseconds(lengths)
		if e.random.Float64() < longShare {
			f.length = longFault
		}
		f.struck(time.Time{}.Add(start), time.Time{}.Add(start+time.Millisecond))
		e.faults, start = append(e.faults, f), start+milliseconds(gaps)
	}
	// Most faults last until the last one has begun.
	for _, f := range e.faults {
		if e.random.IntN(5) > 0 {
			f.length += e.faults[count-1].start - f.start
		}
	}
}

func (f *fault) struck(began, done time.Time) {
	for i := range f.hits {
		f.hits[i].began, f.hits[i].done = began, done
	}
}

// feasible reports whether no process has two faults at once, and no proxy two at
// all. Two empty data directories would be a quorum lost for good.
func (e *episode) feasible() bool {
	for i, later := range e.faults {
		for _, earlier := range e.faults[:i] {
			shared := len(without(later.processes, earlier.processes...)) < len(later.processes)
			if shared && (later.onProxies || later.start <= earlier.start+earlier.length) || later.name == emptyDataDir && earlier.name == emptyDataDir {
				return false
			}
		}
	}
	return true
}

// server picks one of the node in focus: as often its primary as a replica, but
// rather one that no fault so far has hit.
func (e *episode) server() *server {
	primary, hits := e.primary(e.focus), e.storyOf(e.focus).hits
	choices := []*server{primary, pick(e.random, without(e.focus.servers, primary))}
	for _, s := range choices[:2] {
		if !slices.ContainsFunc(hits, func(h hit) bool { return h.addr == s.Addr }) {
			choices = append(choices, s, s, s)
		}
	}
	return pick(e.random, choices)
}

func (e *episode) proxy() *testbed.Proxy { return pick(e.random, e.cluster.Proxies) }

// leader returns the one at the start of the episode.
func (e *episode) leader() *testbed.Proxy {
	return e.cluster.Proxies[slices.IndexFunc(e.cluster.Proxies, func(p *testbed.Proxy) bool { return p.ID == e.status.Leader })]
}
