package info

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
)

// Percentiles are those of the section latencystats.
var Percentiles = []float64{50, 99, 99.9}

// Commands returns the commands that clients have sent, without the requests that name none.
func Commands(figures stats.Pool) []stats.Command {
	return slices.DeleteFunc(slices.Clone(figures.ByCommand), func(c stats.Command) bool {
		return c.Name == wire.UnknownVerb.String() || c.Calls+c.Rejected == 0
	})
}

func (p *page) commandStats() {
	for _, c := range Commands(p.figures()) {
		usec := c.Latency.Sum.Microseconds()
		p.put("cmdstat_"+fieldName(c.Name), fmt.Sprintf("calls=%d,usec=%d,usec_per_call=%.2f,rejected_calls=%d,failed_calls=%d",
			c.Calls, usec, float64(usec)/float64(max(c.Calls, 1)), c.Rejected, c.Failed))
	}
}

func (p *page) errorStats() {
	counts := map[string]uint64{}
	for code, n := range p.figures().Errors {
		if n > 0 {
			counts[fieldName(code)] += n
		}
	}
	for _, code := range slices.Sorted(maps.Keys(counts)) {
		p.put("errorstat_"+code, fmt.Sprint("count=", counts[code]))
	}
}

// fieldName keeps a word from ending its field or line. A script chooses the code of its errors.
func fieldName(word string) string {
	return strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' || r == ':' || r == '#' {
			return '_'
		}
		return r
	}, word)
}

func (p *page) latencyStats() {
	for _, c := range Commands(p.figures()) {
		if c.Calls == 0 {
			continue
		}
		parts := make([]string, len(Percentiles))
		for i, percent := range Percentiles {
			parts[i] = fmt.Sprintf("p%g=%.3f", percent, float64(percentile(&c.Latency, percent))/float64(time.Microsecond))
		}
		p.put("latency_percentiles_usec_"+fieldName(c.Name), strings.Join(parts, ","))
	}
}

// percentile rounds up to its bucket's bound. In the last bucket, which has none, it rounds down.
func percentile(h *stats.Histogram, percent float64) time.Duration {
	var count, seen uint64
	for _, n := range h.Buckets {
		count += n
	}
	rank := uint64(math.Ceil(float64(count) * percent / 100))
	last := len(h.Buckets) - 1
	for i, n := range h.Buckets[:last] {
		if seen += n; seen >= rank {
			return min(stats.LatencyBound(i), h.Sum)
		}
	}
	return stats.LatencyBound(last - 1)
}
