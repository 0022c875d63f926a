package admin

import (
	"fmt"

	"ringproxy/internal/admin/api"
)

// A move is lopsided if it leaves one of several nodes with lopsidedShare of the keys or more.
const lopsidedShare = 0.8

// lopsided warns of a move that would gather nearly all of a pool on one node.
func lopsided(e api.Estimate) (warnings []string) {
	for _, s := range e.Servers {
		share := float64(s.Keys-s.Gives+s.Receives) / float64(max(e.Keys, 1))
		if s.Receives > 0 && share >= lopsidedShare {
			warnings = append(warnings, fmt.Sprintf("node %s would have %.0f%% of the pool's keys, and adding nodes would not relieve it; "+
				"a longer prefix may do", s.Node, 100*min(share, 1)))
		}
	}
	return warnings
}
