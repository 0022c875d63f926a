package main

import (
	"fmt"

	"ringproxy/integration/testbed"
)

// offeredRates are about a quarter and a half of what the load's core can carry.
var offeredRates = []int{10_000, 25_000}

// targetTail is the least that Twemproxy's p99 divided by ours should be.
const targetTail = 1.0

// tailSuite times each request from when it was due, so that a stall counts
// against all the requests that it delays.
func tailSuite(t testbed.T, o options) {
	buildRivals(t, o)
	pinSelf(t)
	fmt.Printf("50 clients, no pipeline. Medians of %d rounds of %v. A ratio is that proxy's p99 over ours.\n\n", o.rounds, o.duration)
	fmt.Printf("%-17s %-14s %10s %8s %8s %9s  %s\n", "case", "proxy", "CPU µs/req", "p50 µs", "p99 µs", "p99.9 µs", "ratio")
	for _, protocol := range protocols {
		for _, rate := range offeredRates {
			name := fmt.Sprintf("%s/%d", protocol, rate)
			if !o.wants(name) {
				continue
			}
			testbed.Must(t, testbed.Run(func(t testbed.T) {
				s := plain.with(func(w *workload) { w.rate = rate }).script(protocol)
				field := startField(t, o, protocol, usualNodes, s)
				results := alternate(t, o, field...)
				for i, r := range results {
					var outcome string
					if field[i].Name != current {
						outcome = judge(field[i].Name, r.p99, results[len(results)-1].p99, targetTail)
					}
					fmt.Printf("%-17s %-14s %10.2f %8.0f %8.0f %9.0f  %s\n", name, field[i].Name,
						median(r.cpu), median(r.p50), median(r.p99), median(r.p999), outcome)
				}
			}))
		}
	}
}
