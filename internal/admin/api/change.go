package api

import (
	"fmt"

	"ringproxy/internal/erase"
	"ringproxy/internal/intake"
	"ringproxy/internal/plan"
)

// Change asks for the topology to be changed. Its options apply to each move.
type Change struct {
	plan.Change
	Cold        bool    `json:"cold,omitempty"`
	Flush       bool    `json:"flush,omitempty"`
	DropBigKeys bool    `json:"drop_big_keys,omitempty"`
	TakeOver    bool    `json:"take_over,omitempty"`
	MaxPauseMS  float64 `json:"max_pause_ms,omitempty"`
	Rate        int     `json:"rate,omitempty"`
	// Erases is the operator's agreement to those of the change's Plan. Flush
	// erases nothing without it.
	Erases []intake.Erasure `json:"erases,omitempty"`
	// Strays is empty or DeleteStrays.
	Strays string `json:"strays,omitempty"`
	// StrayKeys is the operator's agreement to those of the change's estimate.
	// Strays erases nothing without it.
	StrayKeys []erase.Strays `json:"stray_keys,omitempty"`
}

// DeleteStrays lets a change's moves erase the strays that are in their way.
const DeleteStrays = "delete"

// VetStrays refuses any other value of Strays.
func (c Change) VetStrays() error {
	if c.Strays != "" && c.Strays != DeleteStrays {
		return &Error{Code: Invalid, Message: fmt.Sprintf("--strays cannot be %q; its only value is %s", c.Strays, DeleteStrays)}
	}
	return nil
}

// Plan is what a Change would do, or has begun to.
type Plan struct {
	// Version is that of the topology which the plan was made from.
	Version uint64 `json:"version"`
	// Changes has a line for each difference; none means nothing to do.
	Changes     []string `json:"changes"`
	Notes       []string `json:"notes,omitempty"`
	Destructive bool     `json:"destructive"`
	// Erases has each server that is emptied first, and its keys.
	Erases []intake.Erasure `json:"erases,omitempty"`
	// StrayKeys, in a plan whose keys were counted, has the strays that its moves
	// would erase. They fail a move unless the change agrees to that.
	StrayKeys []erase.Strays `json:"stray_keys,omitempty"`
	// Checked means that the leader has looked at the new servers, which one of
	// an earlier release does not.
	Checked bool `json:"checked,omitempty"`
	// Estimates are in a plan whose keys were counted.
	Estimates []Estimate `json:"estimates,omitempty"`
	// Moves are those that the change has started or found running.
	Moves []Move `json:"moves,omitempty"`
}

// VetLeader refuses a change that the leader who made its plan would carry out by
// erasing keys that nobody has been shown.
func (p Plan) VetLeader(c Change) error {
	if c.Flush && !p.Checked {
		return &Error{Code: Refused, Message: "the leader runs an earlier release, which cannot show what --flush would erase; finish the upgrade, or empty the server yourself"}
	}
	if c.Strays != "" && !p.Checked {
		return &Error{Code: Refused, Message: "the leader runs an earlier release, which cannot show what --strays would erase, and erases strays unasked; finish the upgrade first"}
	}
	return nil
}

// Estimate counts the keys that a move would transfer.
type Estimate struct {
	Pool     string           `json:"pool"`
	Keys     int64            `json:"keys"`
	Moving   int64            `json:"moving"`
	Servers  []ServerEstimate `json:"servers"`
	Warnings []string         `json:"warnings,omitempty"`
}

// ServerEstimate is one server's part in an Estimate.
type ServerEstimate struct {
	Node        string `json:"node"`
	Addr        string `json:"addr"`
	Keys        int64  `json:"keys"`
	Gives       int64  `json:"gives"`
	Receives    int64  `json:"receives"`
	Unreachable bool   `json:"unreachable,omitempty"`
}
