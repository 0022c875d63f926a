package vip

import (
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"testing"
	"time"
)

const tick = 50 * time.Millisecond

// host is a simulated proxy and its kernel.
type host struct {
	*holder
	expires        time.Time // of the address
	side           int       // of a partition
	stopped, unfit bool      // dead or frozen; not ready
	unled          bool      // out of the leader's reach
	backlog        []claim
	said           bool // it has announced
}

// world runs holders and a leader on a simulated clock and network.
type world struct {
	t        *testing.T
	now      time.Time
	ticks    int
	hosts    []*host
	assigned string
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, now: time.Unix(1e9, 0)}
	for i := range 3 {
		w.hosts = append(w.hosts, &host{holder: newHolder(w.now, net.HardwareAddr{2, 0, 0, 0, 0, byte(i)})})
	}
	return w
}

func (w *world) run(d time.Duration) {
	for range d / tick {
		w.now, w.ticks = w.now.Add(tick), w.ticks+1
		for i, h := range w.hosts {
			if h.stopped {
				continue
			}
			for _, c := range h.backlog {
				h.hear(w.now, c)
			}
			if h.backlog = nil; h.beaten || (w.ticks+i/2)%int(beat/tick) == 0 {
				w.step(h)
			}
		}
		if w.ticks%int(pollEvery/tick) == 0 {
			w.poll()
		}
	}
}

func (w *world) step(h *host) {
	act := h.step(w.now, !h.unfit)
	if h.expires = w.now; h.holding {
		h.expires = w.now.Add(lifetime)
	}
	h.said = h.said || act == announce
	for _, other := range w.hosts {
		switch {
		case other == h || other.side != h.side:
		case act == announce:
			other.backlog = append(other.backlog, h.claim(w.now))
		case act == probe && other.expires.After(w.now):
			h.backlog = append(h.backlog, claim{mac: other.mac})
		}
	}
}

func (w *world) poll() {
	reports := map[string]report{}
	for i, h := range w.hosts {
		if h.stopped || h.unled || h.side != 0 {
			continue
		}
		h.obey(w.now, order{w.assigned}.meaning(strconv.Itoa(i)))
		reports[strconv.Itoa(i)] = h.report(w.now, !h.unfit)
	}
	w.assigned = assign(w.assigned, reports)
}

func (w *world) holders() (holders []int) {
	for i, h := range w.hosts {
		if h.holding && !h.stopped {
			holders = append(holders, i)
		}
	}
	return holders
}

func (w *world) after(d time.Duration, want ...int) {
	w.t.Helper()
	if w.run(d); !slices.Equal(w.holders(), want) {
		w.t.Fatalf("after %v the holders are %v, want %v", d, w.holders(), want)
	}
}

func (w *world) loseLeader() {
	for _, h := range w.hosts {
		h.unled = true
	}
}

func TestScenarios(t *testing.T) {
	const s = time.Second
	for name, scenario := range map[string]func(w *world, first *host){
		"a dead holder is replaced": func(w *world, first *host) {
			first.stopped = true
			w.after(s / 2)
			w.after(s+s/4, 1)
		},
		"a lone survivor needs no leader": func(w *world, first *host) {
			w.loseLeader()
			first.stopped, w.hosts[1].stopped = true, true
			w.after(s)
			w.after(3*beat, 2)
		},
		"an address that a stranger answers for is left alone": func(w *world, first *host) {
			w.loseLeader()
			first.stopped, first.expires, first.mac = true, w.now.Add(time.Hour), net.HardwareAddr{2, 9, 9, 9, 9, 9}
			w.after(10 * s)
		},
		"losing the leader moves nothing": func(w *world, _ *host) {
			w.loseLeader()
			w.after(10*s, 0)
		},
		"a holder that only the leader has lost stays": func(w *world, first *host) {
			first.unled = true
			w.after(10*s, 0)
		},
		"a moment of not being ready moves nothing, and a long one does": func(w *world, first *host) {
			first.unfit = true
			w.after(s/2, 0)
			w.after(3*s, 1)
		},
		"the assigned holder outranks a lower MAC address": func(w *world, first *host) {
			first.side = 1
			w.after(3*s, 0, 1)
			first.side = 0
			first.unled = true
			w.after(s/2, 1)
		},
		"without a leader the lower MAC address wins": func(w *world, _ *host) {
			w.loseLeader()
			w.hosts[1].side, w.hosts[2].side = 1, 2
			w.after(4*s, 0, 1, 2)
			w.hosts[1].side, w.hosts[2].side = 0, 0
			w.after(s/2, 0)
		},
		"a thawed holder lets go without a word": func(w *world, first *host) {
			first.stopped = true
			w.after(3*s, 1)
			first.stopped, first.said = false, false
			first.obey(w.now, mine) // sent before it froze
			if w.after(s, 1); first.said {
				w.t.Error("it announced the address")
			}
		},
		"a holder that leaves serves until its successor speaks": func(w *world, first *host) {
			first.leaving = true
			for range 2 * s / tick {
				if w.run(tick); len(w.holders()) == 0 {
					w.t.Fatal("nobody has the address")
				}
			}
			w.after(0, 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.after(2*s, 0)
			scenario(w, w.hosts[0])
		})
	}
}

func TestOneHolderRemainsAfterAnyFaults(t *testing.T) {
	for seed := range uint64(500) {
		random, w := rand.New(rand.NewPCG(seed, 0)), newWorld(t)
		for range 12 {
			h := w.hosts[random.IntN(len(w.hosts))]
			h.side, h.stopped, h.unfit, h.unled = random.IntN(3), random.IntN(4) == 0, random.IntN(4) == 0, random.IntN(3) == 0
			w.run(time.Duration(random.IntN(80)) * tick)
		}
		for _, h := range w.hosts {
			h.side, h.stopped, h.unfit, h.unled = 0, false, false, seed%2 == 0
		}
		w.run(5 * time.Second)
		settled := w.holders()
		if w.run(5 * time.Second); len(settled) != 1 || !slices.Equal(w.holders(), settled) {
			t.Fatalf("seed %d: the holders are %v, then %v", seed, settled, w.holders())
		}
	}
}
