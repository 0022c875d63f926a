package remap

import (
	"fmt"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"ringproxy/internal/admin/api"
)

const barWidth = 30

// Text lays a report out for a terminal.
func Text(r *api.Remapping) string {
	var b strings.Builder
	fmt.Fprintf(&b, "Pool %s, from %d to %d nodes, measured on %s keys.\n\n", r.Pool, r.NodesBefore, r.NodesAfter, humanize.Comma(int64(r.Keys)))
	fmt.Fprintf(&b, "%-16s  %-13s  %7s  %6s\n", "DISTRIBUTION", "HASH", "BUSIEST", "MOVED")
	const row = "%-16s  %-13s  %6.2fx  %5.1f%%  %s\n"
	fmt.Fprintf(&b, row, "least possible", "", 1.0, 100*r.Least, bar(r.Least))
	var tallest float64
	for _, d := range r.Distributions {
		fmt.Fprintf(&b, row, title(d), d.Hash, d.Busiest, 100*d.Moved, bar(d.Moved))
		for _, n := range d.Nodes {
			tallest = max(tallest, n.Share)
		}
	}

	b.WriteString("\nEach node's keys afterwards, and that over its fair share:\n")
	for _, d := range r.Distributions {
		fmt.Fprintf(&b, "\n%s\n", title(d))
		width := 0
		for _, n := range d.Nodes {
			width = max(width, utf8.RuneCountInString(n.Name))
		}
		for _, n := range d.Nodes {
			fmt.Fprintf(&b, "  %-*s  %5.1f%%  %.2fx  %s\n", width, n.Name, 100*n.Share, n.Load, bar(n.Share/tallest))
		}
	}
	return b.String()
}

func title(r api.RemapResult) string {
	if r.Current {
		return string(r.Distribution) + " (current)"
	}
	return string(r.Distribution)
}

// bar draws a share from 0 to 1.
func bar(share float64) string { return strings.Repeat("█", int(math.Round(share*barWidth))) }
