package main

import (
	"fmt"
	"slices"
	"time"

	"ringproxy/integration/testbed"
)

const warmUp = 200 * time.Millisecond

// entrant is a proxy and what it is sent.
type entrant struct {
	rival
	script *script
}

// series holds one proxy's figures, a value for each round. Times are in microseconds.
type series struct{ cpu, rate, p50, p99, p999 []float64 }

// alternate measures each entrant in each round. They take turns at going first.
func alternate(t testbed.T, o options, entrants ...entrant) []series {
	results := make([]series, len(entrants))
	for _, e := range entrants {
		new(series).measure(t, e.rival, e.script, warmUp)
	}
	for round := range o.rounds {
		for turn := range entrants {
			i := (round + turn) % len(entrants)
			e, s := entrants[i], &results[i]
			if s.measure(t, e.rival, e.script, o.duration); o.verbose {
				t.Logf("  %s (pid %d): %.2f µs/req, %.0f req/s", e.Name, e.PID(), s.cpu[round], s.rate[round])
			}
		}
	}
	return results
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
	s.p999 = append(s.p999, microseconds(quantile(latencies, 0.999)))
}

// ratio sums up the quotients of two series.
type ratio struct{ median, lowest, highest float64 }

// divide goes round by round, so that a slow spell of the machine cancels out.
func divide(a, b []float64) ratio {
	quotients := make([]float64, len(a))
	for i := range quotients {
		quotients[i] = a[i] / b[i]
	}
	return ratio{median(quotients), slices.Min(quotients), slices.Max(quotients)}
}

func (r ratio) String() string { return fmt.Sprintf("%.2f (%.2f-%.2f)", r.median, r.lowest, r.highest) }

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
