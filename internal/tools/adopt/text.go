package adopt

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
)

// Text returns the report for a person, without its Topology and Refusal.
func (r *Report) Text() string {
	var text strings.Builder
	var keys, sampled int64
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SERVER\tKEYS\tSAMPLED\tEXPLAINED")
	for _, s := range r.Servers {
		explained := "-"
		if s.Explained != nil {
			explained = percent(float64(*s.Explained) / float64(s.Sampled))
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", s.Addr, humanize.Comma(s.Keys), humanize.Comma(int64(s.Sampled)), explained)
		keys, sampled = keys+s.Keys, sampled+int64(s.Sampled)
	}
	_ = table.Flush() // a Builder does not fail
	text.WriteString("\n")

	if p := r.Placement; p != nil {
		label, tag, of := "Placement", "", "the "+humanize.Comma(keys)+" keys"
		if r.Refusal != nil {
			label = "Closest"
		}
		if p.HashTag != "" {
			tag = " and the hash tag " + p.HashTag
		}
		if sampled < keys {
			of = "the keys, going by a sample of " + humanize.Comma(sampled)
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
