package chaos_test

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/history"
)

const (
	pace          = 12 * time.Millisecond
	clientTimeout = 2 * time.Second
)

// episode is a few faults, from a whole cluster to a whole cluster.
type episode struct {
	*world
	number uint64
	random *rand.Rand
	// focus is the node that its faults aim at, so that they meet.
	focus *node
	// moving is the pool whose spare is added or removed meanwhile, if any.
	moving *pool
	faults []*fault
	// orders counts the runs of proxyctl that have not ended.
	orders atomic.Int32
}

// outcome is what came of an episode in a pool with replicas.
type outcome struct {
	traffic *history.Traffic
	ledger  *ledger
	// setAside has the ledger's keys that were on servers set aside.
	setAside map[string]bool
}

func (e *episode) run() {
	e.beginEpisode(e.number)
	e.note("the leader is %s; the primary of %v is %s", e.status.Leader, e.focus, e.primary(e.focus).Addr)
	e.prepare()
	var verdict *verdict
	outcomes := map[*pool]*outcome{}
	for _, p := range e.replicated {
		excused := func(key string) bool { return verdict == nil || verdict.excusesOldValues(p, key) }
		outcomes[p] = &outcome{
			traffic: e.startTraffic(p, history.Config{Keys: 40, Excused: excused}), ledger: e.startLedger(p), setAside: map[string]bool{},
		}
	}
	crossing := e.startCrossing()
	e.strike()
	verdict = e.newVerdict()

	var setAside []*server
	e.mend(func(s *server) {
		setAside = append(setAside, s)
		outcomes[s.node.pool].ledger.findOn(s, outcomes[s.node.pool].setAside)
	}, func() bool { return e.orders.Load() == 0 })
	e.note("the cluster is whole")
	crossing.end()
	e.seen.discards += len(setAside)
	for _, p := range e.replicated {
		testbed.Must(e.t, outcomes[p].traffic.Await(20))
	}
	verdict.judge(outcomes, setAside)
	crossing.judge(verdict)
}

func (e *episode) prepare() {
	if p := e.moving; p != nil && !e.listed(p.spare()) && len(p.spare().servers) > 1 {
		for _, s := range p.spare().servers { // as good as new: a replica's snapshot outlasts a flush
			s.Kill()
			s.WipeDisk()
			s.Start()
		}
	}
	for _, f := range e.faults {
		if f.prepare != nil {
			f.prepare()
		}
	}
}

// strike causes and mends the faults, each at its time.
func (e *episode) strike() {
	type step struct {
		at   time.Duration
		take func()
	}
	var steps []step
	var active, most int
	for _, f := range e.faults {
		steps = append(steps, step{f.start, func() {
			e.note("%s: %s", f.name, f.target)
			began := time.Now()
			f.cause()
			f.struck(began, time.Now())
			e.seen.faults[f.name]++
			active++
			most = max(most, active)
		}})
	}
	for _, f := range e.faults {
		steps = append(steps, step{f.start + f.length, func() {
			if active--; f.mend != nil {
				f.mend()
				e.note("    ended: %s: %s", f.name, f.target)
			}
		}})
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	if e.moving != nil {
		e.startMove()
	}
	began := time.Now()
	for _, s := range steps {
		time.Sleep(time.Until(began.Add(s.at)))
		s.take()
	}
	e.seen.atOnce[most]++
}

// startMove adds the spare to its pool, or removes it. A fault may make that fail, but it must end.
func (e *episode) startMove() {
	spare := e.moving.spare()
	args := []string{"remove-node", spare.name}
	switch {
	case e.listed(spare):
	case len(spare.servers) > 1:
		args = []string{"add-node", spare.name, spare.servers[0].Addr, "--replica", spare.servers[1].Addr}
	default:
		args = []string{"add-node", spare.name, spare.servers[0].Addr, "--flush"}
	}
	e.seen.moves++
	e.order(append(args, "--pool", e.moving.name, "--rate", "400", "--yes")...)
}

// order runs proxyctl beside the faults.
func (e *episode) order(args ...string) {
	command := "proxyctl " + strings.Join(args, " ")
	e.note("%s", command)
	e.orders.Add(1)
	go func() {
		defer e.orders.Add(-1)
		result := e.cluster.Ctl(args...)
		e.note("    ended: %s: exit %d %q", command, result.Code, result.Stderr[max(0, len(result.Stderr)-300):])
	}()
}

// nodesOf returns the nodes that a pool has at some time in the episode.
func (e *episode) nodesOf(p *pool) []*node {
	return slices.DeleteFunc(slices.Clone(p.nodes), func(n *node) bool { return !e.listed(n) && p != e.moving })
}

func (e *episode) storyOf(n *node) story {
	s := story{primary: e.primary(n).Addr}
	for _, server := range n.servers {
		s.servers = append(s.servers, server.Addr)
	}
	for _, f := range e.faults {
		for _, h := range f.hits {
			if slices.Contains(s.servers, h.addr) {
				s.hits = append(s.hits, h)
			}
		}
	}
	return s
}

func (e *episode) exposedNodes() (exposed []*node) {
	for _, p := range e.replicated {
		exposed = append(exposed, slices.DeleteFunc(e.nodesOf(p), func(n *node) bool { return !e.storyOf(n).exposed() })...)
	}
	return exposed
}
