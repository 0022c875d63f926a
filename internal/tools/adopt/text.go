package adopt

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
)

// Text returns the report for a person, without its Topology and Refusal.
func (r *Report) Text() string {
	var text strings.Builder
	var keys, sampled, copies int64
	anyCopies := slices.ContainsFunc(r.Servers, func(s ServerReport) bool { return s.Copies > 0 })
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(server, keys, sampled, copies, explained string) {
		if anyCopies {
			sampled += "\t" + copies
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", server, keys, sampled, explained)
	}
	row("SERVER", "KEYS", "SAMPLED", "COPIES", "EXPLAINED")
	for _, s := range r.Servers {
		explained := "-"
		if s.Explained != nil {
			explained = percent(min(float64(*s.Explained)/float64(max(s.Sampled-s.Copies, 1)), 1))
		}
		row(s.Addr, humanize.Comma(s.Keys), humanize.Comma(int64(s.Sampled)), humanize.Comma(int64(s.Copies)), explained)
		keys, sampled, copies = keys+s.Keys, sampled+int64(s.Sampled), copies+int64(s.Copies)
	}
	_ = table.Flush() // a Builder does not fail
	text.WriteString("\n")

	if p := r.Placement; p != nil {
		label, tag, of := "Placement", "", "the "+humanize.Comma(keys-copies)+" keys"
		if r.Refusal != nil {
			label = "Closest"
		}
		if p.HashTag != "" {
			tag = " and the hash tag " + p.HashTag
		}
		if sampled < keys {
			of = "the keys, going by a sample of " + humanize.Comma(sampled)
		}
		if anyCopies {
			of += ", leftover copies aside"
		}
		if p.Learnt && p.Distribution.SlotCount() > 0 {
			of += ", each judged by a slot table learnt without it"
		}
		fmt.Fprintf(&text, "%s: %s with %s%s, as in %s.\nIt explains %s of %s.\n", label, p.Distribution, p.Hash, tag, p.Origin, percent(p.Explained), of)
	}
	for _, note := range r.Notes {
		fmt.Fprintf(&text, "Note: %s\n", note)
	}
	return text.String()
}
