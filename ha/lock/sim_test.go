package lock_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/internal/txn"
)

// The simulation runs the real lock services, transactions and recovery over fakes of the
// cluster, the streams, the request path and the nodes, in virtual time.
//
// A seed fixes the work, the faults and every delay. It does not fix the order of goroutines
// within one instant, Go's choice among ready channels or its order of maps, nor the random
// names of leaders and fences. So a failure prints its whole story, and may need -count to recur.

// In Go 1.26 the timers of a synctest bubble share one context of the race detector, which
// crashes when two threads fire timers at once. It finds races on one thread all the same.
func TestMain(m *testing.M) {
	if testbed.Race() {
		runtime.GOMAXPROCS(1)
	}
	m.Run()
}

// recoveryLimit is how long the proxies may take to put things right after the last fault.
const recoveryLimit = 20 * time.Second

// simulate runs a scenario in a new world, lets that heal, and checks it.
func simulate(t *testing.T, s setup, scenario func(w *world)) (w *world) {
	t.Helper()
	synctest.Test(t, func(*testing.T) {
		w = &world{
			setup: s, began: time.Now(), dice: map[[2]string]*rand.Rand{}, nodes: map[string]*node{},
			atStep: map[int]func(){}, landed: map[write]bool{}, seen: map[string]int{},
			faults: faults{
				cuts: map[[2]string]int{}, streamCuts: map[[2]string]int{}, raftCuts: map[[2]string]int{},
				down: map[string]int{}, lossy: map[string]int{}, slow: map[string]int{},
			},
		}
		w.ctx, w.end = context.WithCancel(context.Background())
		defer w.running.Wait()
		defer w.end()
		w.with(func() {
			w.boot()
			scenario(w)
			w.conclude()
		})
	})
	return w
}

func (w *world) boot() {
	for _, name := range nodeNames {
		w.nodes[name] = &node{journal: map[string][]byte{}}
	}
	w.publish(layout{owners: [keyCount]string{"a", "b", "c", "a", "b", "c"}}, 1, 0)
	w.hosts = []*host{{id: "p1"}, {id: "p2"}, {id: "p3"}}
	if w.alone {
		w.hosts = w.hosts[:1]
	}
	for _, h := range w.hosts {
		w.start(h)
	}
	w.after(0, func() {
		for w.tick(); w.sleep(beat); {
			w.tick()
		}
	})
	w.sleep(beat)
}

// conclude checks that every lock is lifted, that the pool works, that the journals are
// tidy, and that the history is a lone server's.
func (w *world) conclude() {
	clear(w.atStep)
	w.intercept = nil
	defer w.judgeHistory()
	if !w.poll(time.Minute, func() bool { return w.unhealed+w.astray == 0 }) {
		w.violate("a fault did not end")
	}
	if !w.poll(recoveryLimit, w.allLifted) {
		w.violate("a lock was never lifted")
		return
	}
	die := w.die("last", "")
	p := w.hosts[die.IntN(len(w.hosts))].process
	if r := w.ask(p, script, die); r.result != succeeded {
		// The leader repeats for a second that a node is unavailable.
		if w.sleep(time.Second); w.ask(p, script, die).result != succeeded {
			w.violate("the pool does not work after the faults")
		}
	}
	if !w.poll(recoveryLimit, func() bool { return w.tidy() && w.allLifted() }) {
		w.violate("the journals are not tidy, or a lock was never lifted")
	}
}

func (w *world) allLifted() bool {
	return w.leader() != nil && !slices.ContainsFunc(w.hosts, func(h *host) bool {
		return len(h.process.locks) > 0 || h.process.view.state != w.committed || h.process.unlearnt()
	})
}

func (w *world) tidy() bool {
	return !slices.ContainsFunc(w.committed.serving(), func(node string) bool {
		journal, err := txn.ReadJournal(w.land("", txn.Op{Kind: txn.Inspect, Node: node}).Fields)
		return err != nil || !journal.Empty()
	})
}

// clients has some clients each make requests, and returns what waits for them.
func (w *world) clients(count, requests int, of []shape, pause time.Duration) (wait func()) {
	left := count
	for i := range count {
		die := w.die("client", strconv.Itoa(i))
		w.after(0, func() {
			for range requests {
				// Most requests follow closely, so that they meet. The others outlast the faults.
				w.sleep(upTo(die, []time.Duration{pause / 100, pause / 100, pause}[die.IntN(3)]))
				if p := w.hosts[die.IntN(len(w.hosts))].process; p.awake() {
					w.ask(p, of[die.IntN(len(of))], die)
				}
			}
			left--
		})
	}
	return func() {
		if !w.poll(5*time.Minute, func() bool { return left == 0 }) {
			w.violate("a request never ended")
		}
	}
}

// atRandom has faults strike in bursts, so that some meet the recovery from others.
func atRandom(w *world) {
	die, step := w.die("faults", ""), 0
	kinds := slices.Clone(allFaults)
	die.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
	// With few kinds in a run, the same ones meet again and again.
	kinds = kinds[:2+die.IntN(5)]
	for range 1 + die.IntN(16) {
		step += 1 + die.IntN([]int{3, 30, 150}[die.IntN(3)])
		f := kinds[die.IntN(len(kinds))]
		b := blow{
			victim: w.hosts[die.IntN(len(w.hosts))], peer: w.hosts[die.IntN(len(w.hosts))], node: nodeNames[die.IntN(len(nodeNames))],
			length: upTo(die, []time.Duration{beat, time.Second, 5 * time.Second, 5 * time.Second}[die.IntN(4)]), die: die,
		}
		w.atStep[w.steps+step] = func() { w.inflict(f, b) }
	}
	w.clients(5, 12, shapes, time.Second)()
}

// seeds returns how many random schedules to run.
func seeds(t *testing.T) uint64 {
	t.Helper()
	text := os.Getenv("RINGPROXY_TEST_SEEDS")
	if text == "" {
		return 20
	}
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		t.Fatal("RINGPROXY_TEST_SEEDS:", err)
	}
	return n
}

func TestSimulatedFaultsAtRandom(t *testing.T) {
	seen := map[string]int{}
	for seed := range seeds(t) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			w := simulate(t, setup{seed: seed, alone: seed%5 == 4}, atRandom)
			if w.violation != "" {
				t.Error(w)
			}
			for what, n := range w.seen {
				seen[what] += n
			}
		})
	}
	for what, n := range seen {
		t.Logf("%8d %s", n, what)
	}
}

// strike is one fault at one step of one request.
type strike struct {
	shape shape
	fault fault
	// victim and the request's own proxy are counted from the leader.
	victim, own int
	step        int
}

// run reports whether the request had that many steps.
func (s strike) run(w *world) (struck bool) {
	die, at := w.die("strike", ""), w.warmUp()
	wait := func() {}
	w.atStep[w.steps+s.step] = func() {
		struck = true
		w.inflict(s.fault, blow{at(s.victim), at(s.victim + 1), nodeNames[die.IntN(3)], 4 * time.Second, die})
		wait = w.clients(2, 5, []shape{get, incr, mget, multi, watch}, 3*time.Second)
	}
	w.ask(at(s.own).process, s.shape, die)
	w.sleep(beat)
	clear(w.atStep)
	wait()
	return struck
}

// warmUp has the first fence set. It returns the hosts, as counted from the leader's.
func (w *world) warmUp() (at func(int) *host) {
	first := slices.Index(w.hosts, w.leader().process.host)
	w.ask(w.hosts[first].process, multi, w.die("first", ""))
	w.sleep(beat)
	return func(i int) *host { return w.hosts[(first+i)%len(w.hosts)] }
}

// eachStrike runs every fault on every proxy at each step of each kind of request, or with
// few seeds only an even sample of those. check comes when the requests are over.
func eachStrike(t *testing.T, faults []fault, check func(w *world)) {
	t.Helper()
	// No request has more than mostSteps, and fullSeeds or more leave none out.
	const mostSteps, fullSeeds = 64, 10_000
	stride, runs := max(fullSeeds/seeds(t), 1), 0
	type places struct {
		alone       bool
		own, victim int
	}
	n := uint64(0)
	for _, shape := range []shape{watch, script, multi, declared} {
		for _, at := range []places{{false, 1, 1}, {false, 1, 0}, {false, 1, 2}, {false, 0, 0}, {true, 0, 0}} {
			for _, f := range faults {
				n++
				for step, struck := 1, true; struck && step <= mostSteps; step++ {
					if mix(n, uint64(step))%stride != 0 {
						continue
					}
					w := simulate(t, setup{seed: n, alone: at.alone}, func(w *world) {
						struck = strike{shape, f, at.victim, at.own, step}.run(w)
						check(w)
					})
					if runs++; w.violation != "" {
						t.Fatalf("%v\n%s at step %d of %s", w, f.name, step, shape.name)
					}
				}
			}
		}
	}
	t.Log(runs, "runs")
}

func TestSimulatedFaultAtEachStep(t *testing.T) { eachStrike(t, allFaults, func(*world) {}) }

func TestSimulatedLossOfANodeOrItsJournalIsReportedAndLiftsEveryLock(t *testing.T) {
	eachStrike(t, slices.Concat(losses, evictions), func(w *world) {
		w.poll(recoveryLimit, func() bool { return w.unhealed == 0 && w.allLifted() })
		w.sleep(time.Second)
		reported := w.reportsLoss()
		for _, r := range w.requests {
			if w.partial(r) && !reported {
				w.violate("request %d took effect in part, and that is not reported", r.id)
			}
		}
	})
}

func (w *world) reportsLoss() bool { return w.reports("taken effect in part") }

func (w *world) reports(text string) (reported bool) {
	if c := w.leader(); c != nil {
		w.unlocked(func() { reported = strings.Contains(fmt.Sprint(c.process.service.Troubles()), text) })
	}
	return reported
}

// partial is for a request whose last stage writes to as many keys whatever it has read.
func (w *world) partial(r *request) bool {
	some, last := false, len(r.stages)-1
	left := len(r.keys(last, 0))
	for write := range w.landed {
		if some = some || write.request == r.id; write.request == r.id && write.stage == last {
			left--
		}
	}
	return some && left > 0
}

// mustFail runs ever later schedules until one does harm.
func mustFail(t *testing.T, run func(n int) *world) {
	t.Helper()
	for n := range 200 {
		if v := run(n).violation; strings.Contains(v, "serializable") || strings.Contains(v, "twice") {
			t.Logf("schedule %d: %s", n, v)
			return
		}
	}
	t.Error("no schedule did any harm")
}

func TestSimulationFailsWithoutTheFence(t *testing.T) {
	mustFail(t, func(n int) *world {
		frozen := strike{shape: script, fault: freeze, victim: 1, own: 1, step: 20 + n%20}
		return simulate(t, setup{seed: uint64(n / 20), noFence: true}, func(w *world) { frozen.run(w) })
	})
}

func TestSimulationFailsWithoutTheLocks(t *testing.T) {
	mustFail(t, func(n int) *world {
		return simulate(t, setup{seed: uint64(n), noLocks: true}, func(w *world) { w.clients(5, 12, shapes, beat)() })
	})
}
