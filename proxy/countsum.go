package proxy

import (
	"cmp"
	"maps"
	"slices"

	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
)

// activitySum adds up the workers' activity.
type activitySum struct {
	commands   map[wire.Verb]*stats.CommandCounts
	refusals   map[stats.Cause]refusal
	errorWords map[string]uint64
}

func newActivitySum() *activitySum {
	return &activitySum{
		commands: map[wire.Verb]*stats.CommandCounts{}, refusals: map[stats.Cause]refusal{},
		errorWords: map[string]uint64{},
	}
}

// add runs on the worker.
func (s *activitySum) add(a *activity) {
	for i := range a.commands {
		if counts, verb := &a.commands[i], wire.Verb(i); counts.Calls+counts.Rejected > 0 {
			if s.commands[verb] == nil {
				s.commands[verb] = new(stats.CommandCounts)
			}
			s.commands[verb].Add(counts)
		}
	}
	for cause, r := range a.refusals {
		sum := s.refusals[cause]
		total := sum.count + r.count
		if r.at >= sum.at {
			sum = *r
		}
		sum.count = total
		s.refusals[cause] = sum
	}
	for word, count := range a.errorWords {
		s.errorWords[word] += *count
	}
}

func (s *activitySum) report(figures *stats.Pool) {
	for verb, counts := range s.commands {
		figures.ByCommand = append(figures.ByCommand, stats.Command{Name: verb.String(), CommandCounts: *counts})
	}
	slices.SortFunc(figures.ByCommand, func(a, b stats.Command) int { return cmp.Compare(a.Name, b.Name) })
	for _, cause := range slices.Sorted(maps.Keys(s.refusals)) {
		r := s.refusals[cause]
		figures.Refusals = append(figures.Refusals, stats.Refusal{
			Cause: cause, Count: r.count, At: clockStart.Add(r.at), Command: r.verb.String(), Sender: r.sender.shown(),
		})
	}
	figures.Errors = s.errorWords
}
