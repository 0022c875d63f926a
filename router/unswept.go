package router

import (
	"maps"
	"slices"
)

// Unswept is a placement under which servers of the pool were given keys that
// have yet to be deleted. It is the proof that those keys are worthless.
type Unswept struct {
	// Placement has no addresses. Any server may have stood in for its ejected nodes.
	Placement Placement `json:"placement"`
	// Nodes has the present name of each node that is not swept, and the name that
	// its server had in Placement, or "" if it can only have stood in.
	Nodes map[string]string `json:"nodes"`
	// Spared are the databases that were someone else's.
	Spared []int `json:"spared,omitempty"`
	// Runs has the Meter.Run of each server that the move left keys on. What a later
	// run holds may be anything. It is nil for an ejection, which failovers follow.
	Runs []string `json:"runs,omitzero"`
}

// Clone returns a copy that shares no memory with u.
func (u Unswept) Clone() Unswept {
	return Unswept{u.Placement.Clone(), maps.Clone(u.Nodes), slices.Clone(u.Spared), slices.Clone(u.Runs)}
}

// StandIns is what a pool's failover record says of the copies on stand-ins.
type StandIns struct {
	// Returned names the nodes that are back from an ejection while stand-ins may
	// still have copies of their keys. They are not ejected again until then.
	Returned []string `json:"strays,omitempty"`
	// Databases are those besides the pool's own in which stand-ins have been
	// written, and so in which an old value may wait.
	Databases []int `json:"databases,omitempty"`
}

// StandIns returns a pool's record. One that cannot be read explains nothing.
func (t *Topology) StandIns(pool string) (recorded StandIns) {
	_, _ = t.Record(FailoverRecord(pool), &recorded)
	return recorded
}
