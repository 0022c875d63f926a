package moves_test

import (
	"testing"

	"ringproxy/ha/move"
	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/history"
	"ringproxy/router"
)

func TestMovesKeepEveryHit(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		r := startRig(t, protocol, 3, patient)
		resting := testbed.KeyNames("resting:", 2000)
		r.client(r.Proxies[0]).set(resting, "v")
		traffic := r.startTraffic(history.Config{Timeout: testbed.Patience})
		for _, args := range [][]string{
			r.addSpare(), {"set-distribution", "modulo"}, {"remove-node", "b"}, {"set-distribution", "ring"}, {"remove-node", "a"},
		} {
			// A move this small could end before any key had been written.
			c, _ := r.beginUntil(move.CatchUp, args...)
			testbed.Must(t, traffic.Await(200))
			r.resume(move.CatchUp)
			if m := c.switched(); m.KeysMoved < int64(len(resting)/5) || len(m.Warnings) > 1 {
				t.Errorf("%v: %+v", args, m)
			}
			for _, p := range r.Proxies {
				r.client(p).expect(resting, "v")
			}
			testbed.Must(t, traffic.Await(200))
		}
		if report := r.checkHistory(traffic); report.Errors+report.Misses+report.LostWrites > 0 {
			t.Error("clients noticed the moves")
		}
		for _, removed := range r.nodes[:2] {
			client{removed.Dial(), t, protocol}.expect(resting, miss)
		}
	})
}

func TestCheckerFailsWithoutCatchUp(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		r := startRig(t, protocol, 3, patient)
		r.hooks.SkipCatchUp()
		traffic := r.startTraffic(history.Config{Timeout: testbed.Patience})
		c, _ := r.beginUntil(move.CatchUp, "set-distribution", "modulo")
		testbed.Must(t, traffic.Await(500))
		r.resume(move.CatchUp)
		c.switched()
		report := traffic.Stop()
		if t.Logf("%d keys are not linearizable", len(report.Violations)); report.Linearizable() || report.LostWrites == 0 {
			t.Errorf("the checker missed the writes that were not copied: %v", report)
		}
	})
}

func TestAbortDuringHoldLosesNothing(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		r := startRig(t, protocol, 3, patient)
		resting := testbed.KeyNames("resting:", 500)
		r.client(r.Proxies[0]).set(resting, "v")
		traffic := r.startTraffic(history.Config{Timeout: testbed.Patience})
		c, _ := r.beginUntil(move.Switch, r.addSpare()...)
		r.MustCtl("abort")
		if m := c.ended(); m.Outcome != string(router.MoveAborted) {
			t.Errorf("the move ended as %+v", m)
		}
		testbed.Must(t, traffic.Await(200))
		if report := r.checkHistory(traffic); report.Errors > 0 {
			t.Error("clients noticed the abort")
		}
		r.client(r.Proxies[1]).expect(resting, "v")
		client{r.spare.Dial(), t, protocol}.expect(resting, miss)
	})
}
