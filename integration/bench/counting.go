package main

import (
	"fmt"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

const (
	// uncountedCommit is the last one that counted nothing by command or client.
	uncountedCommit = "415268d3a7af37efaba65432fb114ec78bfd9211"
	// targetCounting is the most that CPU per request may be, over that commit's.
	targetCounting = 1.03
	// countingStarts is how often the proxies are started anew, since two processes of one
	// program can differ by as much as the target.
	countingStarts = 4
)

func countingSuite(t testbed.T, o options) {
	uncounted := testbed.BuildRelease(t, uncountedCommit)
	testbed.Binary(t, "proxyctl")
	pinSelf(t)
	// The target is finer than the noise between rounds, so there are more and shorter ones.
	o.rounds, o.duration, o.alone = 2*o.rounds, o.duration/4, true
	fmt.Printf("Medians of %d rounds for each of %d starts. A ratio has the lowest and highest round.\n\n", o.rounds, countingStarts)
	for _, protocol := range protocols {
		if name := string(protocol) + "/pipeline"; o.wants(name) {
			var before, now, tailed []float64
			for range countingStarts {
				testbed.Must(t, testbed.Run(func(t testbed.T) {
					results := measureCounting(t, o, protocol, uncounted)
					before, now, tailed = append(before, results[0].cpu...), append(now, results[1].cpu...), append(tailed, results[2].cpu...)
				}))
			}
			figures := fmt.Sprintf("CPU µs/req: %.3f, and %.3f without counting", median(now), median(before))
			printAtMost(name, figures, divide(now, before), targetCounting)
			fmt.Printf("%-23s %-66s %v\n", name, fmt.Sprintf("with a tail of all requests: %.3f", median(tailed)), divide(tailed, now))
		}
	}
}

// measureCounting compares the earlier commit, this code, and this code while proxyctl tail follows it.
func measureCounting(t testbed.T, o options, protocol router.Protocol, uncounted testbed.Release) []series {
	s := pipelined.script(protocol)
	var field []entrant
	for _, setup := range []setup{{release: uncounted}, {}, {}} {
		r := setup.start(t, o, startNodes(t, protocol, usualNodes))
		s.preload(t, r.addr)
		field = append(field, entrant{r, s})
	}
	tail := onCore(loadCore).NewProcess(t, "tail", "sh", "-c", `exec "$0" --addr "$1" tail >/dev/null`, testbed.Binary(t, "proxyctl"), field[2].admin)
	tail.Launch()
	tail.AwaitLog("following")
	return alternate(t, o, field...)
}
