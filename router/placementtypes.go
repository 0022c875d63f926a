package router

import "ringproxy/ring"

// These types of package ring are part of a topology, and so of the messages that describe one.
type (
	// Distribution names the way in which a pool's keys are given to its nodes.
	Distribution = ring.Distribution
	// SlotRange gives a run of slots to one node.
	SlotRange = ring.SlotRange
)
