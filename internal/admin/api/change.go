package api

import (
	"fmt"

	"ringproxy/router"
)

// Change asks for the topology to be changed. Its options apply to each move.
type Change struct {
	Goal
	Cold        bool `json:"cold,omitempty"`
	Flush       bool `json:"flush,omitempty"`
	DropBigKeys bool `json:"drop_big_keys,omitempty"`
	TakeOver    bool `json:"take_over,omitempty"`
	// AllowEviction goes ahead although the keys do not fit.
	AllowEviction bool    `json:"allow_eviction,omitempty"`
	MaxPauseMS    float64 `json:"max_pause_ms,omitempty"`
	Rate          int     `json:"rate,omitempty"`
	// Confirmed is the operator's agreement to the Risks of the change's Plan. With
	// IfVersion it holds only for those that were shown.
	Confirmed bool `json:"confirmed,omitempty"`
	// Erases is the operator's agreement to those of the change's Plan. Flush
	// erases nothing without it.
	Erases []Erasure `json:"erases,omitempty"`
	// Strays is what to do with any; without it, they stop a move.
	Strays router.StrayAction `json:"strays,omitempty"`
	// StrayKeys is the operator's agreement to those of the change's estimate.
	// No stray is deleted or rehomed without it.
	StrayKeys []router.Strays `json:"stray_keys,omitempty"`
}

// TidyStrays is a change that keeps a pool's placement, and does to the strays on
// all its servers what Strays says.
const TidyStrays Op = "strays"

// ErasesStrays reports whether the change needs StrayKeys.
func (c Change) ErasesStrays() bool { return c.Strays.Erases() }

// VetStrays refuses a value of Strays that means nothing.
func (c Change) VetStrays() error {
	if c.Strays != "" && c.Strays != router.KeepStrays && !c.ErasesStrays() {
		return &Error{Code: Invalid, Message: fmt.Sprintf("--strays cannot be %q; use rehome, delete or keep", c.Strays)}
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
	// Risks are the ways in which it opens a pool up or could take one down.
	Risks []Risk `json:"risks,omitempty"`
	// Erases has each server that is emptied first, and its keys.
	Erases []Erasure `json:"erases,omitempty"`
	// StrayKeys, in a plan whose keys were counted, has the strays on its moves'
	// servers. They stop a move unless the change agrees to delete or rehome them.
	StrayKeys []router.Strays `json:"stray_keys,omitempty"`
	// Checked means that the leader has looked at the new servers, which one of
	// an earlier release does not.
	Checked bool `json:"checked,omitempty"`
	// Estimates are in a plan whose keys were counted.
	Estimates []Estimate `json:"estimates,omitempty"`
	// Moves are those that the change has started or found running.
	Moves []Move `json:"moves,omitempty"`
}

// Erasure is a server that must be emptied before a change is made.
type Erasure struct {
	router.Consent
	// Replicas counts the servers that replicate it, and so lose the keys too.
	Replicas int `json:"replicas,omitempty"`
}

// String returns the sentence that an operator agrees to.
func (e Erasure) String() string {
	text := fmt.Sprintf("server %s: erase %v", e.Addr, e.Keys)
	if e.Replicas > 0 {
		text += fmt.Sprintf(", on it and on its replicas (%d)", e.Replicas)
	}
	return text
}

// EarlierRelease says why a plan is not Checked.
const EarlierRelease = "the leader, or the proxy that was asked, runs an earlier release"

// VetLeader refuses a change that needs what its plan would lack or hide, had it
// come from or through a proxy of an earlier release.
func (p Plan) VetLeader(c Change) error {
	var why string
	switch {
	case p.Checked:
		return nil
	case c.Flush:
		why = "cannot show what --flush would erase; finish the upgrade, or empty the server yourself"
	case c.Strays != "" || c.Op == TidyStrays:
		why = "cannot show strays, and as leader erases them unasked; finish the upgrade first"
	case c.AllowEviction:
		why = "neither checks that keys fit nor counts evictions; finish the upgrade first"
	default:
		return nil
	}
	return &Error{Code: Refused, Message: EarlierRelease + ", which " + why}
}

// Estimate counts the keys that a move would transfer.
type Estimate struct {
	Pool     string           `json:"pool"`
	Keys     int64            `json:"keys"`
	Moving   int64            `json:"moving"`
	Servers  []ServerEstimate `json:"servers"`
	Warnings []string         `json:"warnings,omitempty"`
	// Uncounted means that a server did not answer, so Keys and Moving may be far too low.
	Uncounted bool `json:"uncounted,omitempty"`
	// NoRoom is the refusal that the move would meet because its keys do not fit.
	NoRoom string `json:"no_room,omitempty"`
}

// ServerEstimate is one server's part in an Estimate.
type ServerEstimate struct {
	Node        string `json:"node"`
	Addr        string `json:"addr"`
	Keys        int64  `json:"keys"`
	Gives       int64  `json:"gives"`
	Receives    int64  `json:"receives"`
	Unreachable bool   `json:"unreachable,omitempty"`
	// Memory is absent if it is not known.
	Memory *router.Outlook `json:"memory,omitempty"`
}
