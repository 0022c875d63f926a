package txn

import (
	"maps"
	"math"
	"slices"

	"github.com/vmihailenco/msgpack/v5"
)

// Verdict says what an attempt that nobody runs needs next.
type Verdict uint8

// The verdicts.
const (
	// Wait is for a node whose journal could not be read.
	Wait Verdict = iota
	// Apply runs the pending steps of a committed round.
	Apply
	// Resume goes on with an open request.
	Resume
	// Forget removes the entries of an attempt that is whole, had no effect, or is Broken.
	Forget
)

// Case is what the journals show of one attempt.
type Case struct {
	ID      string
	Verdict Verdict
	// Scope is what must stay locked on the nodes that were read.
	Scope Scope
	// Missing names the nodes that Wait is for.
	Missing []string
	// Broken names the nodes that have left the pool or lost their journals, so that
	// Forget may give up a part of the request.
	Broken []string

	entries map[string]*entry // by node
	// latest is the mark of the highest round, which is on the node marked.
	latest  *mark
	marked  string
	members []string // nil unless the request was opened
	// under is the number of the earliest fence that any entry was written under.
	under uint64
}

// Judge returns a Case for each attempt in the journals, in the order of their IDs.
// serving names the pool's nodes, and journals has those that could be read behind a
// fence that none of the attempts has. commits has those that are known, by attempt.
func Judge(serving []string, journals map[string]Journal, commits map[string]Commit) []Case {
	byID := map[string]*Case{}
	for _, node := range slices.Sorted(maps.Keys(journals)) {
		for id, e := range journals[node].entries {
			if byID[id] == nil {
				byID[id] = &Case{ID: id, entries: map[string]*entry{}, under: math.MaxUint64}
			}
			byID[id].add(node, e)
		}
	}
	missing := func(node string) bool {
		_, read := journals[node]
		return !read && slices.Contains(serving, node)
	}
	cases := make([]Case, 0, len(byID))
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		c := byID[id]
		lost := func(node string) bool { return !missing(node) && journals[node].LostSince(c.under) }
		if commit := commits[id]; slices.Contains(serving, commit.Node) && lost(commit.Node) {
			c.recall(commit)
		}
		c.decide(missing, lost)
		cases = append(cases, *c)
	}
	return cases
}

// Newcomers returns the nodes that the latest fence left out, as when they were ejected.
// The pool has gone on without whatever they have recorded, so that must be wiped.
func Newcomers(heads map[string]Journal) map[string]bool {
	var latest roll
	for _, node := range slices.Sorted(maps.Keys(heads)) {
		if r := heads[node].roll; r.Number > latest.Number {
			latest = r
		}
	}
	newcomers := map[string]bool{}
	for node := range heads {
		newcomers[node] = latest.Members != nil && !slices.Contains(latest.Members, node)
	}
	return newcomers
}

// Dismiss is for an attempt that is known to have ended well, whatever has been read of it.
func (c *Case) Dismiss() { c.Verdict, c.Scope, c.Missing, c.Broken = Forget, Scope{}, nil, nil }

func (c *Case) add(node string, e *entry) {
	c.entries[node] = e
	if e.intent != nil {
		c.Scope, c.members, c.under = c.Scope.With(e.intent.Scope), e.intent.Members, min(c.under, e.intent.Under)
	}
	if e.pending != nil {
		c.Scope, c.under = c.Scope.With(e.pending.Scope), min(c.under, e.pending.Under)
	}
	if e.mark != nil {
		c.addMark(node, e.mark)
	}
}

func (c *Case) addMark(node string, m *mark) {
	if c.Scope, c.under = c.Scope.With(m.Scope), min(c.under, m.Under); c.latest == nil || m.Round > c.latest.Round {
		c.latest, c.marked = m, node
	}
}

// recall stands in for a mark that its node has lost.
func (c *Case) recall(commit Commit) {
	if m := new(mark); msgpack.Unmarshal(commit.Mark, m) == nil {
		c.addMark(commit.Node, m)
	}
}

// Commit returns the latest that is known of the attempt, if there is one.
func (c *Case) Commit() (_ Commit, known bool) {
	if c.latest == nil {
		return Commit{}, false
	}
	return Commit{c.marked, encode(c.latest)}, true
}

func (c *Case) decide(missing, lost func(node string) bool) {
	closed := c.latest != nil && !c.latest.Open
	// concerned are the nodes that may know more than has been read.
	concerned := slices.Clone(c.members)
	if c.latest != nil {
		concerned = append(concerned, c.latest.Writers...)
	}
	for _, e := range c.entries {
		if e.pending != nil {
			concerned = append(concerned, e.pending.Home)
		}
	}
	slices.Sort(concerned)
	for _, node := range slices.Compact(concerned) {
		e := c.entries[node]
		switch {
		case missing(node):
			c.Missing = append(c.Missing, node)
		case closed && (node == c.marked || !slices.Contains(c.latest.Writers, node)):
		case lost(node), !closed && c.latest != nil && (e == nil || e.intent == nil):
			c.Broken = append(c.Broken, node)
		}
	}

	if c.latest != nil && !closed && len(c.members) == 0 && c.Broken == nil {
		c.Broken = []string{c.marked} // whose journal has lost the intent
	}

	switch {
	case len(c.due()) > 0:
		c.Verdict = Apply
	case c.Missing != nil:
		c.Verdict = Wait
		if closed {
			c.Scope = Scope{}
		}
	case c.latest != nil && !closed && c.Broken == nil:
		c.Verdict = Resume
	default:
		c.Verdict = Forget
		if c.latest == nil || closed {
			c.Scope = Scope{}
		}
	}
}

// due returns the nodes whose pending step belongs to the latest mark.
func (c *Case) due() (nodes []string) {
	if c.latest == nil {
		return nil
	}
	for _, node := range c.latest.Writers {
		// A pending step on the marked node is from an attempt at that round which failed.
		if e := c.entries[node]; node != c.marked && e != nil && e.pending != nil && e.pending.Round == c.latest.Round {
			nodes = append(nodes, node)
		}
	}
	return nodes
}
