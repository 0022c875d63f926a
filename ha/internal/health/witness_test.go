package health

import (
	"os"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func TestDownCountsFromTheLastSignOfLife(t *testing.T) {
	pool := &router.Pool{Protocol: router.Redis}
	pool.UseDefaultTimeout()
	start := time.Unix(1, 0)
	for _, heard := range []time.Duration{0, 4 * time.Second} {
		state, now := State{}, start
		for state.Verdict != Down {
			p := probe{began: now, ended: now.Add(quickWait), err: os.ErrDeadlineExceeded}
			if now = p.ended; now.Sub(start) > heard {
				p.heard = start.Add(heard)
			}
			state = state.after(p, pool, Info{})
		}
		if got, want := now.Sub(start), heard+router.SlowestCommand; got != want {
			t.Errorf("a server last heard after %v was down after %v, want %v", heard, got, want)
		}
	}
}

func TestWitnessHearsAServerBetweenTwoProbes(t *testing.T) {
	server := testbed.StartRedis(t)
	at := place{&router.Pool{Protocol: router.Redis}, &router.Node{Addr: server.Addr}}
	p := prober{addr: server.Addr}
	defer p.hangUp()
	testbed.Must(t, p.probe(t.Context(), at, testbed.Patience).err)
	server.Freeze()
	for range 2 {
		if outcome := p.probe(t.Context(), at, recheck); !busy(outcome.err) {
			t.Fatalf("a probe of a frozen server gave %v", outcome.err)
		}
		thawed := time.Now()
		server.Thaw()
		testbed.Eventually(t, "the witness to hear the server", func() bool { return p.witness.lastHeard().After(thawed) })
		server.Freeze()
	}
	server.Thaw()
	if outcome := p.probe(t.Context(), at, testbed.Patience); outcome.err != nil || p.witness.stop != nil {
		t.Errorf("a probe that gave %v has left the witness at work: %v", outcome.err, p.witness.stop != nil)
	}
}
