package lock_test

import (
	"testing"
	"time"

	"ringproxy/internal/txn"
)

// Each case is a narrow schedule that the random ones seldom find. Keys 0 and 3 are on
// node a, 1 and 4 on b, and 2 and 5 on c.
func TestSimulatedCases(t *testing.T) {
	for name, scenario := range map[string]func(c scene){
		"a node takes the fence and cannot be read":              fencedButUnread,
		"a recovered step lands in the next round":               lateRecoveredStep,
		"a node that is read late shows keys that another holds": keysTakenMeanwhile,
		"a node with an empty journal keeps its old fence":       emptyButUnfenced,
		"a proxy serves from the journals while a script reads":  servedBehindAReader,
		"with no leader only an unfinished request's keys wait":  restartWithoutLeader,
		"a lock is granted to a proxy that has missed a move":    grantedAfterAMove,
		"an ejected node's share is given up, and reported":      ejectedWithAShare,
		"a mark is evicted before the leader has read it":        evictedMark(0, false),
		"a mark is evicted while a node is down":                 evictedMark(time.Second, false),
		"the leader dies after a mark was evicted":               evictedMark(time.Second, true),
		"every journal is evicted while a proxy is frozen":       allEvicted,
		"a lock that is held for long is reported":               heldForLong,
		"a lock that was handed over is lifted at once":          handedOver,
		"a request waits for a node that is slow to be read":     slowAtANewFence,
		"a node that stays slow does not keep the locks":         slowAtEveryFence,
		"a slow node and one that refuses cause no busy loop":    slowBesideARefuser,
	} {
		t.Run(name, func(t *testing.T) {
			w := simulate(t, setup{}, func(w *world) {
				at := w.warmUp()
				scenario(scene{w, at(0).process, at(1).process, at(2).process})
			})
			if w.violation != "" {
				t.Error(w)
			}
		})
	}
}

type scene struct {
	*world
	lead, second, third *process
}

func (c scene) run(p *process, s shape) result { return c.ask(p, s, c.die("case", "")).result }

func (c scene) expect(want result, p *process, s shape) {
	if got := c.run(p, s); got != want {
		c.violate("%+v: got %q, want %q", s, got, want)
	}
}

// fenceOf returns the number of a node's fence within the leader's term.
func (c scene) fenceOf(node string) uint32 {
	return uint32(txn.FenceNumber(string(c.nodes[node].journal[txn.FenceField])))
}

func getOf(key string) shape  { return shape{stages: "R", fixed: key, plain: true} }
func incrOf(key string) shape { return shape{stages: "W", fixed: key, plain: true} }

func refusedIf(condition bool) txn.Status {
	if condition {
		return txn.Refused
	}
	return txn.Done
}

func readsJournal(op txn.Op, node string) bool {
	return op.Node == node && op.Kind == txn.Inspect && op.Fields == nil
}

func runsPending(op txn.Op) bool { return op.Needs != "" }

func fencedButUnread(c scene) {
	c.intercept = func(_ *process, op txn.Op) txn.Status {
		return refusedIf(runsPending(op) && op.Node == "b" || readsJournal(op, "b"))
	}
	c.expect(promised, c.second, shape{stages: "w", fixed: "01"})
	c.run(c.third, shape{stages: "r", fixed: "01"})
	c.sleep(2 * time.Second)
	c.expect(succeeded, c.third, shape{stages: "w", fixed: "02"})
	if fences := c.fenceOf("a"); fences > 20 {
		c.violate("the fence was replaced %d times", fences)
	}
}

func readsFence(op txn.Op, node string) bool {
	return op.Node == node && op.Kind == txn.Inspect && op.Fields != nil
}

func slowAtANewFence(c scene) {
	c.evict("b")
	c.intercept = func(p *process, op txn.Op) txn.Status {
		if p == c.lead && readsFence(op, "b") {
			c.intercept = nil
			c.expect(succeeded, c.third, shape{stages: "w", fixed: "32"}) // which does not wait for b
			c.sleep(500 * time.Millisecond)
		}
		return txn.Done
	}
	if c.expect(succeeded, c.second, shape{stages: "w", fixed: "01"}); c.intercept != nil {
		c.violate("the leader did not read the fence")
	}
}

func slowAtEveryFence(c scene) {
	c.evict("b")
	c.intercept = func(p *process, op txn.Op) txn.Status {
		if p == c.lead && readsFence(op, "b") {
			c.sleep(500 * time.Millisecond)
		}
		return txn.Done
	}
	began := time.Now()
	if c.expect(noEffect, c.second, shape{stages: "w", fixed: "01"}); time.Since(began) >= waitLimit {
		c.violate("the request was not refused before its time ran out")
	}
	before := c.fenceOf("a")
	for began = time.Now(); time.Since(began) < 5*time.Second; c.sleep(beat) {
		c.expect(noEffect, c.second, shape{stages: "w", fixed: "01"})
	}
	if fences := c.fenceOf("a") - before; fences > 5 {
		c.violate("the fence was replaced %d times", fences)
	}
}

// The leader reads a again and again, for the sake of the unfinished request, while another waits for b.
func slowBesideARefuser(c scene) {
	broken, slow, readings := false, true, 0
	c.intercept = func(p *process, op txn.Op) txn.Status {
		if broken = broken || runsPending(op); p == c.lead && readsFence(op, "a") {
			readings++
		} else if p == c.lead && readsFence(op, "b") && slow {
			slow = false
			c.sleep(1500 * time.Millisecond)
		}
		return refusedIf(broken && (op.Node == "a" || p == c.second))
	}
	c.expect(promised, c.second, shape{stages: "w", fixed: "02"})
	c.sleep(beat)
	began := time.Now()
	c.expect(succeeded, c.third, shape{stages: "w", fixed: "15"})
	if took := time.Since(began); took < time.Second || readings > 5+int(took/(40*time.Millisecond)) {
		c.violate("node a was read %d times in %v", readings, took)
	}
}

func lateRecoveredStep(c scene) {
	var late *txn.Op
	c.intercept = func(p *process, op txn.Op) txn.Status {
		switch {
		case p == c.lead && runsPending(op) && late == nil:
			late = &op
			return txn.Unknown
		case p == c.lead && op.Kind == txn.Change && op.Node == "a" && op.Commands != nil:
			c.land("late", *late)
		}
		return refusedIf(p == c.second && runsPending(op))
	}
	c.expect(promised, c.second, shape{stages: "ww", fixed: "01,01", open: true})
	c.poll(recoveryLimit, c.allLifted)
}

func keysTakenMeanwhile(c scene) {
	c.intercept = func(p *process, op txn.Op) txn.Status {
		committed := c.landed[write{1, 0, 0}]
		return refusedIf(p == c.second && op.Node == "c" && committed || readsJournal(op, "b"))
	}
	c.expect(promised, c.second, shape{stages: "WrW", fixed: "0,12,2", open: true, roams: true})
	c.sleep(beat)
	hidden, paused := c.intercept, false
	c.intercept = func(p *process, op txn.Op) txn.Status {
		if p == c.third && c.landed[write{2, 0, 2}] && !paused {
			paused, c.intercept = true, nil
			c.sleep(time.Second)
		}
		return hidden(p, op)
	}
	c.expect(succeeded, c.third, shape{stages: "WW", fixed: "2,2", open: true})
}

func emptyButUnfenced(c scene) {
	var late txn.Op
	c.intercept = func(p *process, op txn.Op) txn.Status {
		if p == c.second && op.Kind == txn.Change {
			late = op
			return txn.Unknown
		}
		return refusedIf(op.Kind == txn.Check && op.Node == "b")
	}
	c.expect(inDoubt, c.second, shape{stages: "rW", fixed: "0,1"})
	c.expect(succeeded, c.third, incrOf("0"))
	c.run(c.third, getOf("1"))
	c.land("late", late)
}

func servedBehindAReader(c scene) {
	defer counted(c.world, blow{}, c.streamCuts, c.linksOf(c.third.host)...)()
	defer counted(c.world, blow{}, c.cuts, between(c.third.id, "b"))()
	c.sleep(2 * time.Second)
	c.intercept = func(p *process, op txn.Op) txn.Status {
		if p == c.second && op.Kind == txn.Run && op.Node == "b" {
			c.intercept = nil
			c.expect(succeeded, c.third, incrOf("0"))
			c.expect(succeeded, c.lead, incrOf("1"))
		}
		return txn.Done
	}
	c.run(c.second, shape{stages: "RRR", fixed: "0,4,1", roams: true})
}

func restartWithoutLeader(c scene) {
	restore := func() {}
	c.intercept = func(_ *process, op txn.Op) txn.Status {
		if runsPending(op) {
			c.intercept, restore = nil, c.interregnum(blow{})
			c.inflict(kill, blow{victim: c.second.host, peer: c.second.host})
			return txn.Refused
		}
		return txn.Done
	}
	c.expect(inDoubt, c.second, shape{stages: "w", fixed: "01"})
	c.sleep(5 * time.Second)
	for _, h := range c.hosts {
		c.expect(succeeded, h.process, incrOf("2"))
		c.expect(noEffect, h.process, getOf("1"))
	}
	c.expect(noEffect, c.third, shape{stages: "w", fixed: "23"})
	restore()
}

func ejectedWithAShare(c scene) {
	c.intercept = func(_ *process, op txn.Op) txn.Status { return refusedIf(runsPending(op)) }
	c.expect(promised, c.second, shape{stages: "w", fixed: "01"})
	rest := c.eject(blow{node: "b", length: time.Second, die: c.die("case", "")}, true)
	c.intercept = nil
	rest()
	c.sleep(beat)
	c.expect(succeeded, c.third, shape{stages: "r", fixed: "01"})
	if !c.poll(recoveryLimit, c.tidy) || !c.partial(c.requests[1]) || !c.reportsLoss() {
		c.violate("the share landed after all, was kept, or was not reported")
	}
}

func grantedAfterAMove(c scene) {
	defer counted(c.world, blow{}, c.raftCuts, c.linksOf(c.second.host)...)()
	reconnect := counted(c.world, blow{}, c.streamCuts, c.linksOf(c.second.host)...)
	c.after(time.Millisecond, func() {
		c.moveKeys(c.ctx, c.leader(), "d", func(key int) bool { return key == 0 })
		reconnect()
	})
	c.run(c.second, shape{stages: "w", fixed: "01"})
}

func handedOver(c scene) {
	proxies := []*process{c.lead, c.second, c.third}
	for _, first := range proxies {
		for _, heir := range proxies {
			done := false
			c.intercept = func(_ *process, op txn.Op) txn.Status {
				if runsPending(op) {
					c.intercept = nil
					c.after(0, func() {
						c.expect(succeeded, heir, shape{stages: "w", fixed: "01"})
						done = true
					})
					c.sleep(beat)
				}
				return txn.Done
			}
			c.expect(succeeded, first, shape{stages: "w", fixed: "01"})
			if !c.poll(time.Second, func() bool { return done }) || !c.poll(beat, c.allLifted) {
				c.violate("a lock stayed after %s had handed it to %s", first.id, heir.id)
			}
		}
	}
}

func evictedMark(after time.Duration, leaderDies bool) func(c scene) {
	return func(c scene) {
		restore := func() {}
		c.intercept = func(_ *process, op txn.Op) txn.Status {
			if runsPending(op) {
				c.intercept, restore = nil, counted(c.world, blow{}, c.down, op.Node)
				c.after(after, func() { c.evict("a") })
				return txn.Refused
			}
			return txn.Done
		}
		c.expect(promised, c.second, shape{stages: "w", fixed: "01"})
		if c.sleep(3 * time.Second); leaderDies {
			c.inflict(kill, blow{victim: c.lead.host, peer: c.lead.host})
			c.sleep(5 * time.Second)
		}
		restore()
		if !c.poll(recoveryLimit, c.tidy) || c.partial(c.requests[1]) || c.reportsLoss() {
			c.violate("the request was not finished, or was reported as lost")
		}
	}
}

func allEvicted(c scene) {
	c.intercept = func(_ *process, op txn.Op) txn.Status {
		if runsPending(op) {
			c.intercept = nil
			c.inflict(freeze, blow{victim: c.second.host, peer: c.second.host, length: 5 * time.Second})
			c.evict("a")
			c.evict("b")
		}
		return txn.Done
	}
	c.run(c.second, shape{stages: "w", fixed: "01"})
	// The report must outlast each proxy.
	for range 4 {
		if !c.poll(recoveryLimit, func() bool { return c.unhealed == 0 && c.allLifted() }) || !c.reportsLoss() {
			c.violate("the loss is not reported")
			return
		}
		c.inflict(kill, blow{victim: c.leader().process.host, peer: c.lead.host, length: 3 * time.Second})
	}
}

func heldForLong(c scene) {
	want := "through proxy " + c.second.id
	c.intercept = func(_ *process, op txn.Op) txn.Status {
		if runsPending(op) {
			c.intercept = nil
			early := c.reports(want)
			if c.sleep(2500 * time.Millisecond); early || !c.reports(want) {
				c.violate("the lock was reported too early, or not at all")
			}
		}
		return txn.Done
	}
	c.run(c.second, shape{stages: "w", fixed: "01"})
	if c.sleep(beat); c.reports(want) {
		c.violate("the lock is reported after it was lifted")
	}
}
