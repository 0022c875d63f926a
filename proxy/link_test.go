package proxy

import (
	"strings"
	"testing"
	"time"

	"ringproxy/router"
)

func TestASilentNodeTimesOutWithinASweep(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{})
	b.request(b.get(0))
	for b.now < turnsTimeout {
		b.pass(busySweep)
	}
	b.expectWrites(t, "at the timeout")
	b.pass(busySweep)
	if got := b.written(); len(got) != 1 || !strings.Contains(got[0], "timed out") {
		t.Errorf("a sweep after the timeout, the client got %q", got)
	}
}

// A process that is stopped and continued leaves epoll_wait with no events,
// whatever arrived meanwhile.
func TestAWorkerThatWasStoppedDoesNotBlameItsNodes(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{})
	b.request(b.get(0))
	b.pass(2 * turnsTimeout)
	b.reply(0, ":0\r\n")
	b.expectWrites(t, "after the stop", ":0\r\n")
}

func TestAWorkerThatIsAlwaysLateStillTimesOut(t *testing.T) {
	b := newTurns(t, router.Redis, 0, router.Limits{})
	b.request(b.get(0))
	for b.now < 2*turnsTimeout {
		b.pass(40 * time.Millisecond)
	}
	if got := b.written(); len(got) != 1 || !strings.Contains(got[0], "timed out") {
		t.Errorf("after twice the timeout, the client got %q", got)
	}
}
