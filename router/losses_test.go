package router

import (
	"fmt"
	"testing"
	"time"
)

func TestTheRecordOfLossesIsBounded(t *testing.T) {
	var topology Topology
	began := time.Now()
	note := func(id string, after time.Duration) int {
		if err := topology.NoteLoss(Loss{Pool: "p", ID: id, At: began.Add(after)}); err != nil {
			t.Fatal(err)
		}
		return len(topology.Losses())
	}
	if note("same", 0); note("same", time.Second) != 1 {
		t.Errorf("one event is on record twice: %v", topology.Losses())
	}
	for i := range 2 * mostLosses {
		note(fmt.Sprint(i), time.Second)
	}
	if got := note("just within the time", LossLife); got != mostLosses {
		t.Errorf("%d losses are on record, want %d", got, mostLosses)
	}
	if got := note("past it", LossLife+time.Second); got != 2 {
		t.Errorf("%d losses are on record, want the last two", got)
	}
}
