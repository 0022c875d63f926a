package lock

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"ringproxy/internal/txn"
)

// tokenName stands for the token among the names of keys.
const tokenName = math.MaxUint64

// place is a claim as the queue sees it.
type place struct {
	// held is what it has, if holds, and wanted what it waits for, if it is waiting.
	held, wanted txn.Scope
	holds        bool
	// arrival orders those that wait. It is 0 for one that holds something already, which
	// goes ahead of all others.
	arrival uint64
}

// queue decides who gets which keys of one pool, and when. No two claims hold one key,
// unless force made them. Claims get a key in the order that they asked, and all their
// keys at once, so only the holder of the token ever waits while holding.
type queue struct {
	// paused lets no claim begin to hold.
	paused   bool
	arrivals uint64
	// holders counts the claims that hold each name, all those that hold the whole pool,
	// and holding those that hold anything.
	holders      map[uint64]int
	all, holding int
	// lines has those that wait for each name, and wholeLine those that wait for the pool.
	lines     map[uint64][]*claim
	wholeLine []*claim
	waiting   map[*claim]struct{}
}

func newQueue() queue {
	return queue{holders: map[uint64]int{}, lines: map[uint64][]*claim{}, waiting: map[*claim]struct{}{}}
}

func namesOf(s txn.Scope) []uint64 {
	if s.Token {
		return append(slices.Clip(s.Names), tokenName)
	}
	return s.Names
}

// ask has a claim wait for a scope. It returns the claim if that need not wait.
func (q *queue) ask(c *claim, scope txn.Scope) (admitted []*claim) {
	c.wanted, c.arrival, q.waiting[c] = scope.Without(c.held), 0, struct{}{}
	if !c.holds {
		q.arrivals++
		c.arrival = q.arrivals
	}
	join := func(line []*claim) []*claim {
		if c.holds {
			return slices.Insert(line, 0, c)
		}
		return append(line, c)
	}
	for _, name := range namesOf(c.wanted) {
		q.lines[name] = join(q.lines[name])
	}
	if c.wanted.All {
		q.wholeLine = join(q.wholeLine)
	}
	return q.admit([]*claim{c})
}

// free reports whether no other claim holds any of a scope, of which c holds nothing.
func (q *queue) free(c *claim, scope txn.Scope) bool {
	others, othersWithAll := q.holding, q.all
	if c.holds {
		others--
	}
	if c.held.All {
		othersWithAll--
	}
	return othersWithAll == 0 && (!scope.All || others == 0) &&
		!slices.ContainsFunc(namesOf(scope), func(name uint64) bool { return q.holders[name] > 0 })
}

// shared reports whether another claim holds some of c's keys, as after force.
func (q *queue) shared(c *claim) bool {
	if c.held.All {
		return q.holding > 1
	}
	return q.all > 0 || slices.ContainsFunc(c.held.Names, func(name uint64) bool { return q.holders[name] > 1 })
}

func (q *queue) ready(c *claim) bool {
	if _, waits := q.waiting[c]; !waits || !q.free(c, c.wanted) {
		return false
	}
	behind := q.paused || len(q.wholeLine) > 0 && q.wholeLine[0].arrival < c.arrival ||
		slices.ContainsFunc(namesOf(c.wanted), func(name uint64) bool { return q.lines[name][0] != c })
	return c.holds || !behind
}

// admit gives those of the candidates that are ready what they wait for, and returns them.
func (q *queue) admit(candidates []*claim) (admitted []*claim) {
	slices.SortFunc(candidates, func(a, b *claim) int { return cmp.Compare(a.arrival, b.arrival) })
	for _, c := range candidates {
		if q.ready(c) {
			q.leaveLines(c)
			q.force(c, c.wanted)
			admitted = append(admitted, c)
		}
	}
	return admitted
}

// force gives a claim a scope, whoever else has it.
func (q *queue) force(c *claim, scope txn.Scope) {
	scope = scope.Without(c.held)
	q.count(c, -1)
	c.held, c.holds = c.held.With(scope), true
	q.count(c, 1)
}

func (q *queue) count(c *claim, n int) {
	if !c.holds {
		return
	}
	if q.holding += n; c.held.All {
		q.all += n
	}
	for _, name := range namesOf(c.held) {
		if q.holders[name] += n; q.holders[name] == 0 {
			delete(q.holders, name)
		}
	}
}

func (q *queue) leaveLines(c *claim) {
	leave := func(line []*claim) []*claim {
		if line[0] == c {
			line[0] = nil
			return line[1:]
		}
		return slices.DeleteFunc(line, func(other *claim) bool { return other == c })
	}
	delete(q.waiting, c)
	for _, name := range namesOf(c.wanted) {
		if q.lines[name] = leave(q.lines[name]); len(q.lines[name]) == 0 {
			delete(q.lines, name)
		}
	}
	if c.wanted.All {
		q.wholeLine = leave(q.wholeLine)
	}
}

// withdraw ends a claim's wait, if it waits, and returns those that this admits.
func (q *queue) withdraw(c *claim) (admitted []*claim) {
	if _, waits := q.waiting[c]; !waits {
		return nil
	}
	q.leaveLines(c)
	return q.admitAfter(c.wanted)
}

// remove ends a claim, and returns those that this admits.
func (q *queue) remove(c *claim) (admitted []*claim) {
	admitted = q.withdraw(c)
	held := c.held
	q.count(c, -1)
	c.held, c.holds = txn.Scope{}, false
	return append(admitted, q.admitAfter(held)...)
}

// admitAfter looks at those who may have been waiting for a scope.
func (q *queue) admitAfter(scope txn.Scope) []*claim {
	if scope.All {
		return q.admit(slices.Collect(maps.Keys(q.waiting)))
	}
	candidates := slices.Clone(q.wholeLine[:min(len(q.wholeLine), 1)])
	for _, name := range namesOf(scope) {
		if line := q.lines[name]; line != nil {
			candidates = append(candidates, line[0])
		}
	}
	return q.admit(candidates)
}

// pause stops or resumes the admission of new claims, and returns those that this admits.
func (q *queue) pause(paused bool) (admitted []*claim) {
	was := q.paused
	if q.paused = paused; paused || !was {
		return nil
	}
	return q.admitAfter(txn.Scope{All: true})
}
