package failover

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"ringproxy/router"
)

const (
	// fitSample is how many of a server's keys are judged.
	fitSample = 1000
	// leastLead is how many times as common as another node's a server's own keys
	// must be. Chance gives 1, and the leftovers of an ejection leave 2 or more.
	leastLead = 1.5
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
	tolerated   int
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
	var ownWeight, otherWeight float64
	for i := range f.routes.Pool.Nodes {
		if n := &f.routes.Pool.Nodes[i]; n.Addr == f.addr {
			ownWeight += float64(cmp.Or(n.Weight, 1))
		} else if !f.expected(n) {
			otherWeight += float64(cmp.Or(n.Weight, 1))
		}
	}
	if f.strays <= f.tolerated || float64(f.own)*otherWeight >= leastLead*float64(f.strays)*ownWeight {
		return nil
	}
	return fmt.Errorf("the keys on %s %w (in a sample, %d are its own and %d belong to other nodes), so they are left alone; "+
		"check its address and the pool's distribution and hash, or if those keys may go, flush that server", f.addr, errMisfit, f.own, f.strays)
}
