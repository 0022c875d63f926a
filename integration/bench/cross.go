package main

import (
	"fmt"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"ringproxy/integration/testbed"
)

const (
	// The most that these may be.
	targetPlainCPU     = 1.02
	targetMultiLatency = 6
	targetLongList     = 1.15 // the same, within the noise between rounds

	// The least that these may be.
	targetBeside       = 0.8
	targetSeparateKeys = 1.0 / 3
	targetSharedPair   = 0.1

	// besideRate is how many transactions a second are offered beside plain
	// requests. A run that reaches less than besideSlack of it misses the target.
	besideRate  = 1000
	besideSlack = 0.97

	shortList, longList = 10, 1_000_000
)

// crossBench measures requests across nodes. Its cases share pools, each of which starts when first needed.
type crossBench struct {
	t testbed.T
	o options
	// brief is o with rounds of half the length, for the cases whose targets are coarse.
	brief                   options
	atomic, split, baseline func() *crossPool
}

func crossSuite(t testbed.T, o options) {
	b := crossBench{t: t, o: o, brief: o}
	b.brief.duration /= 2
	b.atomic = lazily(func() *crossPool { return startCrossPool(t, setup{}).useLocks() })
	b.split = lazily(func() *crossPool { return startCrossPool(t, setup{settings: []string{"cross_node_multi: split"}}) })
	if o.baseline != "" {
		// Builds are kept by name, and a name such as HEAD~1 changes its meaning.
		commit := testbed.Host{}.Exec(t, "git", "rev-parse", "--verify", "--end-of-options", o.baseline+"^{commit}").Must(t)
		built := testbed.BuildRelease(t, strings.TrimSpace(commit))
		b.baseline = lazily(func() *crossPool { return startCrossPool(t, setup{release: built}) })
	}
	pinSelf(t)
	// Two loads run at once, and neither should wait for Go's scheduler while the other is in a system call.
	runtime.GOMAXPROCS(4)
	defer runtime.SetDefaultGOMAXPROCS()

	fmt.Printf("Three proxies and three nodes. Medians of %d rounds, or for cpu of four times as many. A ratio has the lowest and highest round.\n\n", o.rounds)
	run := func(name string, measure func(name string)) {
		if o.wants(name) {
			measure(name)
		}
	}
	run("cpu/plain", func(name string) { b.plainCPU(name, plain) })
	run("cpu/pipeline", func(name string) { b.plainCPU(name, pipelined) })
	for _, via := range []role{leader, follower} {
		run("beside/"+string(via), func(name string) { b.beside(name, via) })
		run("one-client/"+string(via), func(name string) { b.oneClient(name, via) })
		run("separate-keys/"+string(via), func(name string) { b.fiftyClients(name, via, manyPairs, targetSeparateKeys) })
		run("shared-pair/"+string(via), func(name string) { b.fiftyClients(name, via, 1, targetSharedPair) })
	}
	run("lmove", b.listMove)
}

// lazily is not sync.OnceValue, which would turn a call of Fatalf into a panic.
func lazily(start func() *crossPool) func() *crossPool {
	var p *crossPool
	return func() *crossPool {
		if p == nil {
			p = start()
		}
		return p
	}
}

func printCross(name, figures string, r ratio, bound string, target float64, met bool) {
	fmt.Printf("%-23s %-66s %.3f (%.3f-%.3f), %s %.2f: %s\n", name, figures, r.median, r.lowest, r.highest, bound, target, verdict(met))
}

func printAtMost(name, figures string, r ratio, target float64) {
	printCross(name, figures, r, "at most", target, r.median <= target)
}

// plainCPU compares an atomic pool whose locks have been used with a split one, and with the baseline.
func (b crossBench) plainCPU(name string, w workload) {
	names, pools := []string{"atomic", "split"}, []*crossPool{b.atomic(), b.split()}
	if b.baseline != nil {
		names, pools = append(names, "the baseline"), append(pools, b.baseline())
	}
	var field []entrant
	for _, p := range pools {
		field = append(field, p.preloaded(leader, w))
	}
	// The target is finer than the noise between rounds, so there are more and shorter ones.
	fine := b.o
	fine.rounds, fine.duration = 4*fine.rounds, fine.duration/4
	results := alternate(b.t, fine, field...)
	for i := 1; i < len(results); i++ {
		figures := fmt.Sprintf("CPU µs/req: %.2f, and %.2f for %s", median(results[0].cpu), median(results[i].cpu), names[i])
		printAtMost(name, figures, divide(results[0].cpu, results[i].cpu), targetPlainCPU)
	}
}

// beside compares the rate of plain requests with and without transactions through the same proxy.
func (b crossBench) beside(name string, via role) {
	p := b.atomic()
	e, transactions := p.preloaded(via, plain), p.transactions(workload{clients: 50, rate: besideRate}, manyPairs)
	var alone, together series
	var reached []float64
	turns := []func(){
		func() { alone.measure(b.t, e.rival, e.script, b.o.duration) },
		func() {
			var background errgroup.Group
			background.Go(func() error {
				began := time.Now().Add(toConnect)
				latencies, err := drive(transactions, e.addr, toConnect+b.o.duration)
				reached = append(reached, float64(len(latencies))/time.Since(began).Seconds())
				return err
			})
			time.Sleep(toConnect)
			together.measure(b.t, e.rival, e.script, b.o.duration)
			testbed.Must(b.t, background.Wait())
		},
	}
	new(series).measure(b.t, e.rival, e.script, warmUp)
	for round := range b.o.rounds {
		turns[round%2]()
		turns[1-round%2]()
	}
	p.expectWritten()
	r := divide(together.rate, alone.rate)
	figures := fmt.Sprintf("req/s: %.0f beside %.0f of %d MULTIs/s, and %.0f alone", median(together.rate), median(reached), besideRate, median(alone.rate))
	printCross(name, figures, r, "at least", targetBeside, r.median >= targetBeside && median(reached) >= besideSlack*besideRate)
}

func (b crossBench) oneClient(name string, via role) {
	p := b.atomic()
	gets := p.preloaded(via, workload{clients: 1, pipeline: 1, valueSize: plain.valueSize, readOnly: true, keys: 100})
	results := alternate(b.t, b.brief, entrant{gets.rival, p.transactions(workload{clients: 1}, manyPairs)}, gets)
	p.expectWritten()
	figures := fmt.Sprintf("p50 µs: %.0f for MULTI, and %.0f for GET", median(results[0].p50), median(results[1].p50))
	printAtMost(name, figures, divide(results[0].p50, results[1].p50), targetMultiLatency)
}

func (b crossBench) fiftyClients(name string, via role, pairs int, target float64) {
	var field []entrant
	for _, p := range []*crossPool{b.atomic(), b.split()} {
		field = append(field, entrant{p.through(via), p.transactions(workload{clients: 50}, pairs)})
	}
	results := alternate(b.t, b.brief, field...)
	b.atomic().expectWritten()
	b.split().expectWritten()
	r := divide(results[0].rate, results[1].rate)
	figures := fmt.Sprintf("MULTIs/s: %.0f, and %.0f for split", median(results[0].rate), median(results[1].rate))
	printCross(name, figures, r, "at least", target, r.median >= target)
}

func (b crossBench) listMove(name string) {
	p := b.atomic()
	proxy := p.through(leader)
	results := alternate(b.t, b.brief, entrant{proxy, p.listMoves(longList)}, entrant{proxy, p.listMoves(shortList)})
	figures := fmt.Sprintf("p50 µs: %.0f on lists of a million, and %.0f on lists of ten", median(results[0].p50), median(results[1].p50))
	printAtMost(name, figures, divide(results[0].p50, results[1].p50), targetLongList)
}
