package warm

import (
	"fmt"
	"slices"
)

const (
	mostCauses   = 20
	mostExamples = 3
)

// Summary counts what became of the entries.
type Summary struct {
	Stored int64 `json:"stored"`
	// Present keys had a value, and keep it.
	Present int64 `json:"present"`
	// Absent keys have no value at the source, or it expired on the way.
	Absent int64 `json:"absent"`
	// Expired counts those of the Absent whose time was up.
	Expired  int64     `json:"expired"`
	Failed   int64     `json:"failed"`
	Failures []Failure `json:"failures,omitempty"`
	// Evicted is the rise of the nodes' own counters over the run, whatever caused it.
	// Run sets neither this nor Warnings.
	Evicted  int64    `json:"evicted"`
	Warnings []string `json:"warnings,omitempty"`
}

// Failure is the entries that failed for one cause.
type Failure struct {
	Cause    string   `json:"cause"`
	Count    int64    `json:"count"`
	Examples []string `json:"examples"`
}

// Done counts the entries that have been dealt with.
func (s Summary) Done() int64 { return s.Stored + s.Present + s.Absent + s.Failed }

func (s *Summary) fail(e Entry, cause string) {
	s.Failed++
	i := slices.IndexFunc(s.Failures, func(f Failure) bool { return f.Cause == cause })
	if i < 0 {
		if i = min(len(s.Failures), mostCauses); i == mostCauses {
			cause = "other causes"
		}
		if i == len(s.Failures) {
			s.Failures = append(s.Failures, Failure{Cause: cause})
		}
	}
	f := &s.Failures[i]
	if f.Count++; f.Count > mostExamples {
		return
	}
	if e.Line > 0 {
		f.Examples = append(f.Examples, fmt.Sprint("line ", e.Line))
	} else {
		f.Examples = append(f.Examples, fmt.Sprintf("%.80q", e.Key))
	}
}
