package proxy

import (
	"testing"
	"testing/synctest"
)

func TestAGateServesInOrderAndAlwaysItsFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g gate
		closed := make(chan struct{})
		ask := func(p *gatePlace, size int) (outcome chan error) {
			outcome = make(chan error, 1)
			go func() { outcome <- p.grow(size, closed) }()
			return outcome
		}
		expect := func(when string, outcome chan error, ended bool) {
			t.Helper()
			synctest.Wait()
			if (len(outcome) > 0) != ended {
				t.Fatalf("%s: the wait has ended is %t", when, !ended)
			}
		}
		first, second, third, fourth := g.enter(10), g.enter(10), g.enter(10), g.enter(10)
		expect("within the width", ask(first, 4), true)
		expect("within the width", ask(second, 4), true)
		more := ask(second, 20)
		expect("past the width", more, false)
		little := ask(third, 1)
		expect("behind one that waits", little, false)
		expect("as the first", ask(first, 100), true)

		first.leave()
		expect("as the new first", more, true)
		expect("while the gate is full", little, false)
		second.leave()
		expect("once there is room", little, true)

		cutShort := ask(fourth, 10)
		close(closed)
		if <-cutShort == nil {
			t.Error("a closed connection got through a full gate")
		}
		fourth.leave()
		if third.leave(); g.used != 0 {
			t.Errorf("%d bytes are still in use", g.used)
		}
	})
}
