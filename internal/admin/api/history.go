package api

import (
	"context"
	"net/http"
	"time"
)

// History is what operators have changed, or tried to.
type History struct {
	// Entries are oldest first.
	Entries []HistoryEntry `json:"entries"`
	// Warnings say why entries may be missing.
	Warnings []string `json:"warnings,omitempty"`
}

// HistoryEntry is one request.
type HistoryEntry struct {
	At time.Time `json:"at"`
	// Name and Role are the Caller's. Address is where the request came from, and Proxy the one that took it.
	Name    string `json:"name"`
	Role    Role   `json:"role"`
	Address string `json:"address"`
	Proxy   string `json:"proxy"`
	// Action is proxyctl's command for it, such as "add-node", and otherwise its route.
	Action string `json:"action"`
	Pool   string `json:"pool,omitempty"`
	// Target is what it named, such as a node and its address.
	Target  string `json:"target,omitempty"`
	Outcome Ending `json:"outcome"`
	// Details say what changed, or why nothing did.
	Details []string `json:"details,omitempty"`
	// Moves are those that it started, or found running.
	Moves []HistoryMove `json:"moves,omitempty"`
}

// HistoryMove is a move, and how it ended.
type HistoryMove struct {
	Pool string `json:"pool"`
	ID   string `json:"id"`
	// Outcome is a Move's, or "unknown". It is empty until the move has finished.
	Outcome string `json:"outcome,omitempty"`
}

// Ending is how a request ended.
type Ending string

// The endings.
const (
	// EndedDone includes the switch of every move.
	EndedDone      Ending = "done"
	EndedUnchanged Ending = "unchanged"
	// EndedDenied means that the caller's role was too low.
	EndedDenied  Ending = "denied"
	EndedFailed  Ending = "failed"
	EndedAborted Ending = "aborted"
	// StillMoving lasts until every move has finished.
	StillMoving Ending = "moving"
	// EndUnknown is a request that is still running, or whose end no proxy saw.
	EndUnknown Ending = "unknown"
)

// History needs no quorum, but may then lack entries.
func (c *Client) History(ctx context.Context) (h History, err error) {
	err = c.Call(ctx, QuickTimeout, http.MethodGet, "history", nil, &h)
	return h, err
}
