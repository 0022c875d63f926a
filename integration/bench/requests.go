package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"ringproxy/internal/testbed"
)

// requestCase is a workload and the least that Twemproxy's cost divided by
// ours should be.
type requestCase struct {
	name string
	workload
	target float64
	// byLatency makes the cost p50 and p99 in place of CPU per request.
	byLatency bool
}

var requestCases = []requestCase{
	{name: "plain", target: 1.0, workload: workload{clients: 50, pipeline: 1, valueSize: 100}},
	{name: "pipeline", target: 3.0, workload: workload{clients: 50, pipeline: 16, valueSize: 100}},
	{name: "4k", target: 1.3, workload: workload{clients: 50, pipeline: 4, valueSize: 4 << 10}},
	{name: "multi-get", target: 2.0, workload: workload{clients: 50, pipeline: 1, valueSize: 100, keysPerRead: 100}},
	{name: "512k", target: 1.2, workload: workload{clients: 10, pipeline: 1, valueSize: 512 << 10}},
	{name: "one-client", target: 1.0, byLatency: true, workload: workload{clients: 1, pipeline: 1, valueSize: 100}},
	{name: "connect", target: 1.0, workload: workload{clients: 50, pipeline: 1, valueSize: 100, reconnect: true}},
}

const warmUp = 200 * time.Millisecond

// series holds one proxy's figures, a value for each round. Times are in microseconds.
type series struct{ cpu, rate, p50, p99 []float64 }

func requestsSuite(t testbed.T, o options) {
	pinSelf(t)
	fmt.Printf("Medians of %d rounds of %v. Ratio is Twemproxy's over ours, with the lowest and highest round.\n\n", o.rounds, o.duration)
	fmt.Printf("%-21s %-10s %10s %10s %8s %8s %9s  %s\n", "case", "proxy", "CPU µs/req", "req/s", "p50 µs", "p99 µs", "peak RSS", "ratio")
	for _, protocol := range protocols {
		nodes := startNodes(t, protocol)
		for _, c := range requestCases {
			if c.name = string(protocol) + "/" + c.name; o.wants(c.name) {
				testbed.Must(t, testbed.Run(func(t testbed.T) { c.compare(t, o, nodes) }))
			}
		}
	}
}

// compare gives each case new proxies, so that peak memory is its own.
func (c requestCase) compare(t testbed.T, o options, nodes []*testbed.Server) {
	rivals, s := startRivals(t, o, nodes), c.script(nodes[0].Protocol)
	var results [2]series
	for _, r := range rivals {
		s.preload(t, r.addr)
		new(series).measure(t, r, s, warmUp)
	}
	for round := range o.rounds {
		for turn := range rivals {
			i := (round + turn) % len(rivals) // take turns at going first
			results[i].measure(t, rivals[i], s, o.duration)
			if o.verbose {
				t.Logf("  %s (pid %d): %.2f µs/req, %.0f req/s", rivals[i].Name, rivals[i].PID(), results[i].cpu[round], results[i].rate[round])
			}
		}
	}
	theirs, ours := results[0], results[1]
	outcome := "CPU " + c.judge(theirs.cpu, ours.cpu)
	if c.byLatency {
		outcome = "p50 " + c.judge(theirs.p50, ours.p50) + "; p99 " + c.judge(theirs.p99, ours.p99)
	}
	fmt.Printf("%-21s %s\n", c.name, theirs.row(rivals[0]))
	fmt.Printf("%-21s %s  %s\n", "", ours.row(rivals[1]), outcome)
}

func (s *series) measure(t testbed.T, r rival, script *script, duration time.Duration) {
	cpu, began := r.CPU(), time.Now()
	latencies, err := drive(script, r.addr, duration)
	if err != nil {
		t.Fatalf("%s: %v", r.Name, err)
	}
	elapsed, requests := time.Since(began), float64(len(latencies)*script.pipeline)
	s.cpu = append(s.cpu, microseconds(r.CPU()-cpu)/requests)
	s.rate = append(s.rate, requests/elapsed.Seconds())
	s.p50 = append(s.p50, microseconds(median(latencies)))
	s.p99 = append(s.p99, microseconds(quantile(latencies, 0.99)))
}

func (s *series) row(r rival) string {
	return fmt.Sprintf("%-10s %10.2f %10.0f %8.0f %8.0f %9s", r.Name,
		median(s.cpu), median(s.rate), median(s.p50), median(s.p99), humanize.IBytes(uint64(r.PeakMemory())))
}

// judge divides round by round, so that a slow spell of the machine cancels out.
func (c requestCase) judge(theirs, ours []float64) string {
	ratios := make([]float64, len(ours))
	for i := range ratios {
		ratios[i] = theirs[i] / ours[i]
	}
	return fmt.Sprintf("%.2f (%.2f-%.2f), target %.2f: %s",
		median(ratios), slices.Min(ratios), slices.Max(ratios), c.target, verdict(median(ratios) >= c.target))
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
