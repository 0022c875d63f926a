// Package chaos_test runs random faults, one at a time, against a cluster under
// checked traffic, and fails if an acknowledged write is lost, an old value
// comes back or the cluster does not mend itself:
//
//	make chaos FAULTS=200 SEED=7
//
// The seed fixes the faults and their lengths, though not the timing of requests.
package chaos_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"ringproxy/internal/testbed"
	"ringproxy/internal/testbed/history"
	"ringproxy/internal/testbed/netns"
	"ringproxy/router"
)

var (
	faultCount = flag.Int("faults", 4, "how many faults to cause")
	seed       = flag.Uint64("seed", 1, "the seed; 0 picks one")
)

// roundSize is how many faults one history spans, which bounds its memory.
const roundSize = 10

// tally is what a run has seen so far.
type tally struct {
	faults                                   map[string]int
	requests, errors, staleReads, lostWrites int
}

func TestChaos(t *testing.T) {
	if *seed == 0 {
		*seed = rand.Uint64N(1e9) + 1
	}
	fmt.Printf("chaos: seed %d, %d faults\n", *seed, *faultCount)
	w, seen := newWorld(t, rand.New(rand.NewPCG(*seed, 0))), tally{faults: map[string]int{}}
	defer seen.print()
	for left := *faultCount; left > 0 && !t.Failed(); left -= roundSize {
		w.round(min(left, roundSize), &seen)
	}
}

func (w *world) round(faults int, seen *tally) {
	w.t.Log(time.Now().Format("15:04:05.000"), "new traffic")
	traffic := map[string]*history.Traffic{
		durable: w.startTraffic(durable, router.Redis), redis: w.startTraffic(redis, router.Redis), memcached: w.startTraffic(memcached, router.Memcached),
	}
	for range faults {
		name := w.strike()
		seen.faults[name]++
		w.awaitWhole()
		for _, running := range traffic {
			testbed.Must(w.t, running.Await(200))
		}
	}
	// Sync replication must lose nothing. A pool that rehashes may forget.
	if report := seen.add(traffic[durable].Stop()); report.LostWrites > 0 {
		seen.lostWrites += report.LostWrites
		w.t.Error("pool", durable, report)
	} else if !report.Linearizable() {
		w.t.Log("sync replication may show a write that is then never acknowledged:", report)
	}
	for _, pool := range []string{redis, memcached} {
		if report := seen.add(traffic[pool].Stop()); report.StaleReads > 0 || !report.Linearizable() {
			w.t.Error("pool", pool, report)
		}
	}
}

func (w *world) startTraffic(pool string, protocol router.Protocol) *history.Traffic {
	traffic, err := history.Start(history.Config{
		Protocol: protocol, Addrs: w.cluster.Addrs(pool), Dial: netns.Beside(w.proxyHosts),
		Keys: 500, Pace: 6 * time.Millisecond, Timeout: 2 * time.Second, Seed: w.random.Uint64(),
		MayForget: pool != durable, MayHide: pool != durable,
	})
	testbed.Must(w.t, err)
	w.t.Cleanup(func() { traffic.Stop() })
	return traffic
}

func (t *tally) add(r history.Report) history.Report {
	t.requests, t.errors, t.staleReads = t.requests+r.Requests, t.errors+r.Errors, t.staleReads+r.StaleReads
	return r
}

func (t *tally) print() {
	total := 0
	for _, name := range slices.Sorted(maps.Keys(t.faults)) {
		total += t.faults[name]
		fmt.Printf("%6d  %s\n", t.faults[name], name)
	}
	fmt.Printf("chaos: seed %d: %d faults, %d requests, %d errors, %d stale reads, %d lost writes\n",
		*seed, total, t.requests, t.errors, t.staleReads, t.lostWrites)
}
