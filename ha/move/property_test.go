package move

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/ring"
	"ringproxy/router"
)

var propertySeeds = flag.Int("property-seeds", 3, "how many random pools of each protocol to reshape")

// After any change to any pool, each key is identical at its owner, or is absent
// and counted in the report. Only --cold and --allow-eviction let a receiver lose one.
func TestEveryKeyIsIdenticalOrCounted(t *testing.T) {
	t.Parallel()
	for _, protocol := range testbed.Protocols {
		for seed := range uint64(*propertySeeds) {
			t.Run(fmt.Sprint(protocol, " ", seed), func(t *testing.T) {
				testbed.NeedCopies(t, protocol)
				random := rand.New(rand.NewPCG(seed, uint64(len(protocol))))
				w := newStockedPool(t, protocol, random)
				for range 2 {
					w.reshape()
				}
			})
		}
	}
}

// reshape makes a random change under random limits, and checks every key.
func (w *stockedPool) reshape() {
	t, before := w.t, w.snapshot()
	what, to := w.randomChange()
	options := router.MoveOptions{MaxPause: testbed.Patience}
	switch w.random.IntN(6) {
	case 0:
		options.Cold = true
	case 1, 2, 3:
		options.AllowEviction = true
	}
	w.mover.quickKeys = int64(w.random.IntN(2)) * defaultQuickKeys
	w.limitMemory()

	// A later change takes this one's place.
	clear(w.at)
	if !options.Cold && w.random.IntN(4) == 0 {
		w.at[CatchUp] = func() { _ = w.mover.Abort(t.Context(), "cache") }
	}
	status, err := w.mover.Start(t.Context(), Request{Pool: "cache", To: to, Options: options})
	if err != nil && !errors.Is(err, ErrRefused) {
		t.Fatal(err)
	}
	testbed.Eventually(t, "the end of the move", func() bool {
		if err == nil {
			status, _ = w.mover.Status("cache")
		}
		return err != nil || status.Step == Done
	})
	w.liftLimits()

	after, missing := w.snapshot(), int64(0)
	for name, value := range before {
		if now, kept := after[name]; !kept {
			missing++
		} else if now != value {
			t.Errorf("key %q was %.300q, and is %.300q", name, value, now)
		}
	}
	counted, unknown := router.SumLosses(status.Cost.Losses)
	t.Logf("%s with %+v: %v %s %s; %d of %d keys are missing, and %d counted", what, options, err, status.Outcome, status.Error, missing, len(before), counted)
	if unknown || missing > counted || len(after) > len(before) || status.Restarts > 0 && !options.AllowEviction {
		t.Errorf("the report is %+v", status)
	}
	// A server that is allowed to overflow may also evict the move's marker, or be unable to evict enough.
	why := fmt.Sprint(err, status.Error)
	overflowed := options.AllowEviction && (strings.Contains(why, "OOM") || strings.Contains(why, "being evicted"))
	if (err != nil || status.Outcome == router.MoveFailed) && !overflowed {
		testbed.ExpectTextOf(t, "the refusal", why, "do not fit")
	}
	if harmed := slices.ContainsFunc(status.Cost.Losses, func(l router.MoveLoss) bool { return !l.Routine }); harmed && !options.Cold && !options.AllowEviction {
		t.Errorf("a receiver lost keys unasked: %v", status.Cost.Losses)
	}
}

func (w *stockedPool) randomChange() (what string, to router.Placement) {
	to = w.pool().Placement
	spare := slices.IndexFunc(w.servers, func(s *testbed.Server) bool { return nameAt(&to, s.Addr) == "" })
	node := w.random.IntN(len(to.Nodes))
	switch choice := w.random.IntN(5); {
	case choice == 0 && spare >= 0:
		to.Nodes = append(to.Nodes, router.Node{Name: fmt.Sprint("new", w.random.Uint32()), Addr: w.servers[spare].Addr, Weight: 1})
		return "add-node", to
	case choice == 1 && spare >= 0:
		to.Nodes[node].Addr = w.servers[spare].Addr
		return "replace-node", to
	case choice == 2:
		to.Nodes[node].Weight += 1 + w.random.IntN(3)
		return "set-weight", to
	case choice == 3 && to.Distribution != ring.Modulo:
		to.Distribution, to.VNodes = ring.Modulo, 0
		return "set-distribution", to
	}
	to.Nodes = slices.Delete(to.Nodes, node, node+1)
	return "remove-node", to
}
