package lock

import (
	"math/rand/v2"
	"slices"
	"testing"

	"ringproxy/internal/txn"
)

// clash reports whether two claims cannot hold the scopes at once. One that holds the
// whole pool is alone.
func clash(a, b txn.Scope) bool {
	return a.All || b.All || a.Token && b.Token || slices.ContainsFunc(a.Names, b.Covers)
}

func randomScope(die *rand.Rand) txn.Scope {
	scope := txn.NewScope([]uint64{die.Uint64N(8), die.Uint64N(8)})
	if die.IntN(12) == 0 {
		scope = txn.Scope{All: true}
	}
	scope.Token = die.IntN(5) == 0
	return scope
}

// queueRig uses a queue as an order does. claims is in the order of arrival.
type queueRig struct {
	*testing.T
	queue
	claims []*claim
}

func (r *queueRig) waits(c *claim) bool {
	_, waits := r.waiting[c]
	return waits
}

// ahead reports whether a claim's wait must end before a newcomer's.
func (r *queueRig) ahead(other, c *claim) bool {
	earlier := other.holds || slices.Index(r.claims, other) < slices.Index(r.claims, c)
	return other != c && r.waits(other) && earlier && clash(other.wanted, c.wanted)
}

// act makes one change, and checks the queue after it.
func (r *queueRig) act(change func() []*claim) {
	held := slices.DeleteFunc(slices.Clone(r.claims), func(c *claim) bool { return !c.holds })
	for _, c := range change() {
		if !slices.Contains(held, c) && (r.paused || slices.ContainsFunc(r.claims, func(other *claim) bool { return r.ahead(other, c) })) {
			r.Fatalf("%+v was admitted out of turn", c.place)
		}
	}
	for _, c := range r.claims {
		taken := func(scope txn.Scope) bool {
			return slices.ContainsFunc(r.claims, func(other *claim) bool { return other != c && other.holds && clash(other.held, scope) })
		}
		behind := r.paused || slices.ContainsFunc(r.claims, func(other *claim) bool { return r.ahead(other, c) })
		switch {
		case c.holds && taken(c.held):
			r.Fatalf("%+v shares what it holds", c.place)
		case r.waits(c) && !taken(c.wanted) && (c.holds || !behind):
			r.Fatalf("%+v waits for nothing", c.place)
		}
	}
}

func (r *queueRig) end(c *claim) {
	r.claims = slices.DeleteFunc(r.claims, func(other *claim) bool { return other == c })
	r.act(func() []*claim { return r.remove(c) })
}

func TestQueueIsExclusiveAndFair(t *testing.T) {
	for seed := range uint64(60) {
		die, r := rand.New(rand.NewPCG(seed, 0)), &queueRig{T: t, queue: newQueue()}
		for range 100 {
			c, more := new(claim), randomScope(die)
			switch action := die.IntN(10); {
			case action == 0:
				r.act(func() []*claim { return r.pause(die.IntN(3) == 0) })
			case action < 5 || len(r.claims) == 0:
				r.claims = append(r.claims, c)
				r.act(func() []*claim { return r.ask(c, more) })
			case action < 8:
				r.end(r.claims[die.IntN(len(r.claims))])
			default:
				c = r.claims[die.IntN(len(r.claims))]
				if c.holds && !r.waits(c) && (c.held.Token || r.free(c, more.Without(c.held))) {
					r.act(func() []*claim { return r.ask(c, more) })
				}
			}
		}
		// Everyone gets a turn as those who can finish do, so the token's wait is no deadlock.
		for r.act(func() []*claim { return r.pause(false) }); len(r.claims) > 0; {
			i := slices.IndexFunc(r.claims, func(c *claim) bool { return !r.waits(c) })
			if i < 0 {
				t.Fatalf("seed %d: all %d claims wait", seed, len(r.claims))
			}
			r.end(r.claims[i])
		}
		if len(r.holders)+len(r.lines)+len(r.wholeLine)+len(r.waiting)+r.all+r.holding != 0 {
			t.Fatalf("seed %d: the empty queue keeps %+v", seed, r.queue)
		}
	}
}
