package lock_test

import (
	"context"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"ringproxy/internal/txn"
)

const (
	poolName = "pool"
	keyCount = 6
	// waitLimit is the pool's timeout.
	waitLimit = 2 * time.Second
)

var nodeNames = []string{"a", "b", "c", "d"}

// setup is what differs between runs, apart from the work and the faults.
type setup struct {
	seed  uint64
	alone bool
	// noFence has the nodes ignore the fence, and noLocks has the proxies ignore the locks.
	noFence, noLocks bool
}

// world is one run: real lock services and transactions, among fakes, in virtual time.
// mu guards every fake. It is never held while the real code is called.
type world struct {
	setup
	ctx     context.Context
	end     context.CancelFunc
	began   time.Time
	running sync.WaitGroup

	mu    sync.Mutex
	dice  map[[2]string]*rand.Rand
	hosts []*host
	nodes map[string]*node
	consensus
	faults

	// steps counts the messages and operations so far. atStep has what happens before some of them.
	steps  int
	atStep map[int]func()
	// intercept may be nil. An operation goes on to its node only if that returns txn.Done.
	intercept func(p *process, op txn.Op) txn.Status
	// watches counts looks at the table, of which a loop that spins makes many.
	watches int

	requests []*request
	// landed has each write that a node has made.
	landed map[write]bool
	// seen counts what the run has exercised.
	seen      map[string]int
	violation string
	story     []event
}

type event struct {
	at     time.Duration
	format string
	args   []any
}

// tell needs mu.
func (w *world) tell(format string, args ...any) {
	w.story = append(w.story, event{time.Since(w.began), format, args})
}

func (w *world) String() string {
	var text strings.Builder
	for _, e := range w.story {
		fmt.Fprintf(&text, "%9.4f %s\n", e.at.Seconds(), fmt.Sprintf(e.format, e.args...))
	}
	return fmt.Sprintf("%s%+v: %s", &text, w.setup, w.violation)
}

// violate keeps the first violation. It needs mu.
func (w *world) violate(format string, args ...any) {
	if w.tell("VIOLATION: "+format, args...); w.violation == "" {
		w.violation = fmt.Sprintf(format, args...)
	}
}

func (w *world) with(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// die returns the source of chance for one purpose, such as one link. So the order in
// which goroutines run within an instant seldom changes what they draw. It needs mu.
func (w *world) die(from, to string) *rand.Rand {
	purpose := [2]string{from, to}
	if w.dice[purpose] == nil {
		h := fnv.New64()
		_, _ = h.Write([]byte(from + ">" + to))
		w.dice[purpose] = rand.New(rand.NewPCG(w.seed, h.Sum64()))
	}
	return w.dice[purpose]
}

func upTo(die *rand.Rand, most time.Duration) time.Duration {
	return 1 + time.Duration(die.Int64N(int64(most)))
}

// latency is that of one hop. It needs mu.
func (w *world) latency(from, to string) time.Duration {
	die := w.die(from, to)
	if w.slow[to] > 0 && die.IntN(3) == 0 {
		return upTo(die, 400*time.Millisecond)
	}
	return brief(die)
}

func brief(die *rand.Rand) time.Duration {
	if die.IntN(12) == 0 {
		return upTo(die, 30*time.Millisecond)
	}
	return upTo(die, 2*time.Millisecond)
}

// step comes before each message between proxies and each operation on a node. It needs mu.
func (w *world) step() {
	if w.steps++; w.atStep[w.steps] != nil {
		w.atStep[w.steps]()
	}
}

// sleep needs mu, and lets go of it meanwhile. It reports whether the run goes on.
func (w *world) sleep(d time.Duration) bool {
	w.mu.Unlock()
	defer w.mu.Lock()
	select {
	case <-time.After(d):
	case <-w.ctx.Done():
	}
	return w.ctx.Err() == nil
}

// poll waits for a condition, for a limited time. It needs mu, and lets go of it meanwhile.
func (w *world) poll(limit time.Duration, met func() bool) bool {
	for deadline, pause := time.Now().Add(limit), time.Millisecond; !met(); pause = min(2*pause, beat) {
		if time.Now().After(deadline) || !w.sleep(pause) {
			return false
		}
	}
	return true
}

// after runs f under mu, unless the run ends first.
func (w *world) after(d time.Duration, f func()) {
	w.running.Go(func() {
		w.with(func() {
			if w.sleep(d) {
				f()
			}
		})
	})
}

// unlocked needs mu, and lets go of it for f.
func (w *world) unlocked(f func()) {
	w.mu.Unlock()
	defer w.mu.Lock()
	f()
}
