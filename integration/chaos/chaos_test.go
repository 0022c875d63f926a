// Package chaos_test runs random faults, up to three at once, against a cluster
// under checked traffic. It fails if a write is lost or an old value comes back
// although a copy was left, if the only copy of a write is overwritten, if status
// hides a loss, if a request across nodes takes effect in part or twice, or if the
// cluster does not mend itself:
//
//	make chaos FAULTS=500 SEED=7
//
// A run is rounds, each in a new world. A round is episodes: a plan of faults is
// carried out, the cluster mends, and the outcome is judged by what was done to
// each node. The seed fixes the worlds and the plans, though not the timing of
// requests, nor which replica a failover picks.
package chaos_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/history"
)

var (
	faultCount = flag.Int("faults", 6, "how many faults to cause")
	seed       = flag.Uint64("seed", 1, "the seed; 0 picks one")
	narrate    = flag.Bool("narrate", false, "print each fault and its outcome as it happens")

	crossingPace = flag.Duration("crossing-pace", 150*time.Millisecond, "the mean pause between a client's requests across nodes")
	oneTag       = flag.Bool("one-tag", false, "put the keys of the bank and the queue under one hash tag, as a control")
)

// roundSize is how many faults one world takes.
const roundSize = 25

// tally is what a run has seen so far.
type tally struct {
	faults map[string]int
	// atOnce counts the episodes by the most faults that they had at one time.
	atOnce [mostFaults + 1]int
	// Of the episodes: those with a move, and those that destroyed a node's last current copy.
	moves, exposures int

	requests, errors, staleReads int
	// Of the acknowledged writes that are no longer served: those that had to be,
	// those whose current copies were all destroyed, and tails under async.
	lostWrites, destroyedWrites, tailWrites int
	discards                                int
	// Of the bank and the queue: their requests, those that failed, and the errors that their audits found.
	crossRequests, crossErrors, crossFindings int
}

func TestChaos(t *testing.T) {
	if *seed == 0 {
		*seed = rand.Uint64N(1e9) + 1
	}
	fmt.Printf("chaos: seed %d, %d faults\n", *seed, *faultCount)
	seen := &tally{faults: map[string]int{}}
	defer seen.print(time.Now())
	for round, left := uint64(1), *faultCount; left > 0; round, left = round+1, left-roundSize {
		t.Run(fmt.Sprintf("round%02d", round), func(t *testing.T) { newWorld(t, round, seen).run(min(left, roundSize)) })
	}
}

// run ends at the first episode that fails, since the next would start from a damaged world.
func (w *world) run(faults int) {
	// One history spans the round, because an old value may wait on a stand-in for a later ejection.
	w.note("the traffic to the pools that rehash starts")
	traffic := map[*pool]*history.Traffic{}
	for _, p := range w.rehashing {
		traffic[p] = w.startTraffic(p, history.Config{Keys: 500, MayForget: true, MayHide: true})
	}
	for number := uint64(1); faults > 0 && !w.t.Failed(); number++ {
		e := w.plan(number, faults)
		e.run()
		faults -= len(e.faults)
		for _, running := range traffic {
			testbed.Must(w.t, running.Await(20))
		}
	}
	for p, running := range traffic {
		if report := w.seen.add(running.Stop()); report.StaleReads > 0 || !report.Linearizable() {
			w.fail("pool %s: an old value came back: %v", p.name, report)
		}
	}
	if !w.t.Failed() {
		w.awaitTidyJournals(w.replicated[0])
	}
}

func (t *tally) add(r history.Report) history.Report {
	t.requests, t.errors, t.staleReads = t.requests+r.Requests, t.errors+r.Errors, t.staleReads+r.StaleReads
	return r
}

func (t *tally) print(began time.Time) {
	total := 0
	for _, name := range slices.Sorted(maps.Keys(t.faults)) {
		total += t.faults[name]
		fmt.Printf("%6d  %s\n", t.faults[name], name)
	}
	fmt.Printf("chaos: episodes with 1, 2 and 3 faults at once: %d, %d and %d; %d had a move\n", t.atOnce[1], t.atOnce[2], t.atOnce[3], t.moves)
	fmt.Printf("chaos: %d may have destroyed a node's last current copy, which cost %d writes; %d servers were set aside and discarded\n",
		t.exposures, t.destroyedWrites, t.discards)
	fmt.Printf("chaos: failovers under async cost %d writes\n", t.tailWrites)
	fmt.Printf("chaos: the bank and the queue made %d requests, of which %d failed; their audits found %d errors\n",
		t.crossRequests, t.crossErrors, t.crossFindings)
	fmt.Printf("chaos: seed %d: %d faults in %v, %d requests, %d errors, %d stale reads, %d lost writes\n",
		*seed, total, time.Since(began).Round(time.Second), t.requests, t.errors, t.staleReads, t.lostWrites)
}
