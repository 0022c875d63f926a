package main

import (
	"fmt"

	"ringproxy/integration/testbed"
)

// syncSuite sends only writes, through two proxies that differ in `replication`.
// Each has a primary and a replica of its own.
func syncSuite(t testbed.T, o options) {
	pinSelf(t)
	var rivals [2]rival
	for i, setting := range []string{async, syncMode} {
		group := testbed.StartGroup(t, onCore(loadCore), onCore(loadCore))
		topology := testbed.Topology(testbed.GroupPool(t, "bench", []testbed.Group{group}, setting, "timeout: 5s"))
		p := onCore(proxyCore).StartProxy(t, topology, "--workers", "1")
		p.AwaitWhole()
		rivals[i] = rival{p.Process, p.Addr("bench"), p.Admin}
	}
	fmt.Printf("SETs of 100 bytes to one primary with one replica. Medians of %d rounds of %v.\n\n", o.rounds, o.duration)
	fmt.Printf("%-28s %12s %12s %6s %13s %12s\n", "case", "async req/s", "sync req/s", "share", "async p50 µs", "sync p50 µs")
	for _, w := range []workload{{clients: 1, pipeline: 1}, {clients: 50, pipeline: 1}, {clients: 1, pipeline: 100}, {clients: 50, pipeline: 16}} {
		name := fmt.Sprintf("clients-%d/pipeline-%d", w.clients, w.pipeline)
		if !o.wants(name) {
			continue
		}
		w.valueSize = 100
		s := w.script(testbed.Redis)
		s.reads = s.writes
		var results [2]series
		for range o.rounds {
			for i, r := range rivals {
				results[i].measure(t, r, s, o.duration)
			}
		}
		without, with := median(results[0].rate), median(results[1].rate)
		fmt.Printf("%-28s %12.0f %12.0f %5.0f%% %13.0f %12.0f\n", name, without, with, 100*with/without, median(results[0].p50), median(results[1].p50))
	}
}
