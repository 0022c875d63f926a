package failover

import (
	"errors"
	"fmt"
	"slices"

	"ringproxy/router"
)

const (
	// fitSample is how many of a server's keys are judged.
	fitSample = 1000
	// A server has some share of each other node's keys, measured against its own. Chance
	// gives 1, and a share over mostStray is taken for that. The keys are judged only if
	// standing in could not have left over mostLeftover, which it can in a pool of two.
	mostStray    = 2.0 / 3
	mostLeftover = 0.55
	// fewStrays on a stand-in are no reason to refuse an ejection.
	fewStrays = 19
)

var errMisfit = errors.New("do not fit the pool's placement")

// fit tells whether a server's keys were placed there by the pool. That is what
// on_failure: rehash agrees to lose. A mistyped address or a wrong distribution
// gives a server whose keys belong to every node alike.
type fit struct {
	routes *router.Routes
	addr   string
	// absent has the nodes whose keys are expected on any server.
	absent []string
	// tolerated is how many strays pass, whatever else the server has.
	tolerated int
	// unseen means that the server had never answered before its node was ejected,
	// so that it has not stood in for another.
	unseen      bool
	own, strays int
}

// add counts a key, unless the sample is complete. One that another pool claims is no stray.
func (f *fit) add(key []byte, claimed bool) {
	switch home := &f.routes.Pool.Nodes[f.routes.Home(key)]; {
	case f.own+f.strays >= fitSample:
	case home.Addr == f.addr:
		f.own++
	case !claimed && !f.expected(home):
		f.strays++
	}
}

func (f *fit) expected(n *router.Node) bool { return n.Ejected || slices.Contains(f.absent, n.Name) }

// check judges the keys so far.
func (f *fit) check() error {
	var total, own float64
	var others []float64
	for i := range f.routes.Pool.Nodes {
		n := &f.routes.Pool.Nodes[i]
		weight := float64(n.EffectiveWeight())
		if total += weight; n.Addr == f.addr {
			own += weight
		} else if !f.expected(n) {
			others = append(others, weight)
		}
	}
	var byChance, leftover float64 // each in strays for one key of its own
	for _, weight := range others {
		byChance, leftover = byChance+weight/own, leftover+weight/(total-weight)
	}
	undecidable := !f.unseen && leftover > mostLeftover*byChance
	if undecidable || f.strays <= f.tolerated || float64(f.strays) <= mostStray*byChance*float64(f.own) {
		return nil
	}
	return fmt.Errorf("the keys on %s %w (in a sample, %d are its own and %d belong to other nodes), so they are left alone; "+
		"if the address, distribution or hash is wrong, start again from the right file (docs/strays.md), or if those keys may go, flush that server", f.addr, errMisfit, f.own, f.strays)
}
