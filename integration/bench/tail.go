package main

import (
	"fmt"

	"ringproxy/integration/testbed"
)

// offeredRates are about a quarter and a half of what the load's core can carry.
var offeredRates = []int{10_000, 25_000}

// tailSuite times each request from when it was due, so that a stall counts
// against all the requests that it delays.
func tailSuite(t testbed.T, o options) {
	pinSelf(t)
	fmt.Printf("50 clients, no pipeline. Medians of %d rounds of %v.\n\n", o.rounds, o.duration)
	fmt.Printf("%-17s %-14s %10s %8s %8s %9s\n", "case", "proxy", "CPU µs/req", "p50 µs", "p99 µs", "p99.9 µs")
	for _, protocol := range protocols {
		for _, rate := range offeredRates {
			name := fmt.Sprintf("%s/%d", protocol, rate)
			if !o.wants(name) {
				continue
			}
			testbed.Must(t, testbed.Run(func(t testbed.T) {
				nodes, s := startNodes(t, protocol, usualNodes), plain.with(func(w *workload) { w.rate = rate }).script(protocol)
				entrants := []entrant{{startTwemproxy(t, nodes), s}, {setup{}.start(t, o, nodes), s}, {eager.start(t, o, nodes), s}}
				entrants[2].Name = "--low-latency"
				for _, e := range entrants {
					s.preload(t, e.addr)
				}
				for i, r := range alternate(t, o, entrants...) {
					fmt.Printf("%-17s %-14s %10.2f %8.0f %8.0f %9.0f\n", name, entrants[i].Name, median(r.cpu), median(r.p50), median(r.p99), median(r.p999))
				}
			}))
		}
	}
}
