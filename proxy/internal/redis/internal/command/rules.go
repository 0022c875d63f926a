package command

import (
	"slices"

	"ringproxy/proxy/internal/redis/internal/resp"
)

// KeyRule finds one run of keys in a request for a learnt command, as a key specification
// of Redis does. Journals hold it for later releases, so never rename a field.
type KeyRule struct {
	// The run starts at the argument Begin. With a Keyword it starts after that, which is
	// sought from Begin on, or backwards if Begin is negative and so counts from the end.
	Begin   int
	Keyword string
	// Counted says that the argument CountAt gives the number of keys, and that the first
	// is at First. Both count from the start.
	Counted        bool
	CountAt, First int
	// Otherwise Last is the last key. It counts from the start, or if negative from the end.
	// A Share above 1 says that only the first of so many equal parts has keys.
	Last, Share int
	Step        int
}

// fixed reports whether the keys' places depend on nothing but the number of arguments.
func (r KeyRule) fixed() bool { return r.Keyword == "" && !r.Counted && r.Share == 0 }

// run returns the places of the first and the last key. There are none if first > last.
func (r KeyRule) run(args [][]byte) (first, last int) {
	const noFirst, noLast = 1, 0
	start, n := r.Begin, len(args)
	if r.Keyword != "" {
		if start = r.afterKeyword(args); start == 0 {
			return noFirst, noLast
		}
	}
	switch {
	case r.Counted:
		if start+r.CountAt >= n {
			return noFirst, noLast
		}
		count, ok := resp.Integer(args[start+r.CountAt])
		if first = start + r.First; !ok || count < 1 || count > n || first+(count-1)*r.Step >= n {
			return noFirst, noLast
		}
		return first, first + (count-1)*r.Step
	case r.Last >= 0:
		return start, min(start+r.Last, n-1)
	case r.Share > 0:
		return start, start + (n-start)/r.Share - 1
	}
	return start, n + r.Last
}

// afterKeyword returns 0 if the keyword is missing.
func (r KeyRule) afterKeyword(args [][]byte) int {
	at, direction := r.Begin, 1
	if at < 0 {
		at, direction = len(args)+at, -1
	}
	for ; at > 0 && at < len(args); at += direction {
		if resp.Is(args[at], r.Keyword) {
			return at + 1
		}
	}
	return 0
}

// appendRule joins neighbouring runs, so that rules which find the same keys are equal.
func appendRule(rules []KeyRule, r KeyRule) []KeyRule {
	if n := len(rules); n > 0 {
		if before := &rules[n-1]; before.fixed() && r.fixed() && before.Step == 1 && r.Step == 1 &&
			before.Last >= 0 && r.Begin == before.Begin+before.Last+1 {
			if before.Last += 1 + r.Last; r.Last < 0 {
				before.Last = r.Last
			}
			return rules
		}
	}
	return append(rules, r)
}

func (s *Spec) appendLearntKeys(keys, args [][]byte) [][]byte {
	for _, r := range s.Learnt.Keys {
		for at, last := r.run(args); at <= last; at += r.Step {
			keys = append(keys, args[at])
		}
	}
	return keys
}

func (s *Spec) learntPlaces(args [][]byte) (places []int) {
	for _, r := range s.Learnt.Keys {
		for at, last := r.run(args); at <= last; at += r.Step {
			places = append(places, at)
		}
	}
	return places
}

func (s *Spec) namesAKey(args [][]byte) bool {
	return slices.ContainsFunc(s.Learnt.Keys, func(r KeyRule) bool {
		first, last := r.run(args)
		return first <= last
	})
}
