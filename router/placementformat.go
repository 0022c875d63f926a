package router

import (
	"slices"

	"ringproxy/ring"
)

// The distributions and hashes of a topology with no Format. The empty name is the default.
var (
	firstDistributions = []Distribution{"", ring.VirtualNodes, ring.Modulo, ring.Ketama, ring.Slots, ring.Random}
	firstHashes        = append(ring.TwemproxyHashes(), "", ring.DefaultHash(ring.VirtualNodes))
)

// newMethod returns the placement's distribution or hash, as a topology file spells it, if
// it came with FormatStamps. A proxy from before then could not route by it.
func (p *Placement) newMethod() string {
	switch {
	case !slices.Contains(firstDistributions, p.Distribution):
		return "distribution: " + string(p.Distribution)
	case !slices.Contains(firstHashes, p.Hash):
		return "hash: " + p.Hash
	}
	return ""
}
