package main

import (
	"cmp"
	"fmt"

	"github.com/dustin/go-humanize"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// requestCase is a workload and the least that Twemproxy's cost divided by
// ours should be.
type requestCase struct {
	name string
	workload
	target float64
	// byLatency makes the cost p50 and p99 in place of CPU per request.
	byLatency bool
	nodes     int // if not the usual three
}

var (
	plain     = workload{clients: 50, pipeline: 1, valueSize: 100}
	pipelined = workload{clients: 50, pipeline: 16, valueSize: 100}
)

var requestCases = []requestCase{
	{name: "plain", target: 1.25, workload: plain},
	{name: "pipeline", target: 4.8, workload: pipelined},
	{name: "4k", target: 1.7, workload: workload{clients: 50, pipeline: 4, valueSize: 4 << 10}},
	{name: "multi-get", target: 2.3, workload: workload{clients: 50, pipeline: 1, valueSize: 100, keysPerRead: 100}},
	{name: "512k", target: 1.2, workload: workload{clients: 10, pipeline: 1, valueSize: 512 << 10}},
	{name: "one-client", target: 1.0, byLatency: true, workload: workload{clients: 1, pipeline: 1, valueSize: 100}},
	{name: "connect", target: 1.0, workload: workload{clients: 50, pipeline: 1, valueSize: 100, reconnect: true}},
	{name: "100-nodes", target: 1.0, nodes: 100, workload: plain},
}

func requestsSuite(t testbed.T, o options) {
	buildRivals(t, o)
	pinSelf(t)
	fmt.Printf("Medians of %d rounds of %v. A ratio is that proxy's cost over ours, with the lowest and highest round.\n\n", o.rounds, o.duration)
	fmt.Printf("%-21s %-11s %10s %10s %8s %8s %9s  %s\n", "case", "proxy", "CPU µs/req", "req/s", "p50 µs", "p99 µs", "peak RSS", "ratio")
	for _, protocol := range protocols {
		for _, c := range requestCases {
			if c.name = string(protocol) + "/" + c.name; o.wants(c.name) {
				testbed.Must(t, testbed.Run(func(t testbed.T) { c.compare(t, o, protocol) }))
			}
		}
	}
}

// compare gives each case new servers and proxies, so that peak memory is its own.
func (c requestCase) compare(t testbed.T, o options, protocol router.Protocol) {
	field := startField(t, o, protocol, cmp.Or(c.nodes, usualNodes), c.script(protocol))
	results := alternate(t, o, field...)
	ours := results[len(results)-1]
	for i, e := range field {
		var outcome string
		switch theirs := results[i]; {
		case e.Name == current:
		case c.byLatency:
			outcome = "p50 " + judge(e.Name, theirs.p50, ours.p50, c.target) + "; p99 " + judge(e.Name, theirs.p99, ours.p99, c.target)
		default:
			outcome = "CPU " + judge(e.Name, theirs.cpu, ours.cpu, c.target)
		}
		fmt.Printf("%-21s %s  %s\n", c.name, results[i].row(e.rival), outcome)
	}
}

func (s *series) row(r rival) string {
	return fmt.Sprintf("%-11s %10.2f %10.0f %8.0f %8.0f %9s", r.Name,
		median(s.cpu), median(s.rate), median(s.p50), median(s.p99), humanize.IBytes(uint64(r.PeakMemory())))
}

// judge words a rival's cost over ours. Only Twemproxy's has a target.
func judge(rival string, theirs, ours []float64, target float64) string {
	r := divide(theirs, ours)
	if rival != twemproxy {
		return r.String()
	}
	return fmt.Sprintf("%v, target %.2f: %s", r, target, verdict(r.median >= target))
}
