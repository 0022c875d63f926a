package command

// This file says what a request does to each of its keys.

import (
	"slices"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/router/acl"
)

// Needs returns the most that any request for the command does to its first key, and to
// any others. It is for code that cannot call Judge.
func (s *Spec) Needs() (first, later acl.Need) {
	if s.Learnt == nil {
		return s.need, s.laterNeed
	}
	all := s.Learnt.usualNeed() | s.Learnt.needOfOnlyKey()
	return all, all
}

// AllowsSimple is a quick JudgeKeys and JudgeChannels for a Simple command, given its first
// argument. It asks for the most that the command may need, so Judge may still allow what it does not.
func (s *Spec) AllowsSimple(rules *acl.Rules, argument []byte) bool {
	if s.Name == "spublish" {
		return rules.MayUseChannel(argument)
	}
	return rules.MayUseKey(argument, s.need)
}

// firstNeed returns what a request for a command of the table does to its first key.
func (s *Spec) firstNeed(args [][]byte) acl.Need {
	switch {
	case s.Name == "set" && !slices.ContainsFunc(args[3:], func(arg []byte) bool { return resp.Is(arg, "get") }):
		return acl.Write
	case s.Name == "bitfield" && onlyGets(args[2:]):
		return acl.Read
	}
	return s.need
}

// onlyGets reports whether the operations of a BITFIELD certainly change nothing.
func onlyGets(operations [][]byte) bool {
	for len(operations) > 0 {
		switch {
		case resp.Is(operations[0], "get") && len(operations) >= 3:
			operations = operations[3:]
		case resp.Is(operations[0], "overflow") && len(operations) >= 2:
			operations = operations[2:]
		default:
			return false
		}
	}
	return true
}

// usualNeed is for a key of which the server has said nothing.
func (d *Description) usualNeed() acl.Need {
	if d.Write {
		return acl.ReadWrite
	}
	return acl.Read
}

// needAt returns what a request does to the key at a place.
func (d *Description) needAt(place int, runs []neededRun) (need acl.Need) {
	told := false
	for _, r := range runs {
		if r.first <= place && place <= r.last && (place-r.first)%r.Step == 0 {
			need, told = need|r.Need, true
		}
	}
	if !told {
		return d.usualNeed()
	}
	return need
}

// neededRun is a KeyNeed as it falls in one request.
type neededRun struct {
	KeyNeed
	first, last int
}

func (d *Description) neededRuns(args [][]byte) []neededRun {
	runs := make([]neededRun, len(d.Needs))
	for i, n := range d.Needs {
		runs[i].KeyNeed = n
		runs[i].first, runs[i].last = n.run(args)
	}
	return runs
}

// needOfOnlyKey is needAt for a command with one key.
func (d *Description) needOfOnlyKey() (need acl.Need) {
	if len(d.Needs) == 0 {
		return d.usualNeed()
	}
	for _, n := range d.Needs {
		need |= n.Need
	}
	return need
}

// joinNeeds returns needs by which a key takes all that either of two nodes says.
func joinNeeds(a, b []KeyNeed) []KeyNeed {
	return slices.Concat(a, slices.DeleteFunc(slices.Clone(b), func(n KeyNeed) bool { return slices.Contains(a, n) }))
}
