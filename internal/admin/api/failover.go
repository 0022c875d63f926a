package api

import (
	"context"
	"net/http"
)

// Failover asks for one of a node's replicas to be made its primary.
type Failover struct {
	Pool string `json:"pool"`
	Node string `json:"node"`
	// From, if given, is the primary to replace. The request then does nothing
	// once that has been done, and so is safe to repeat.
	From string `json:"from,omitempty"`
	// To is the replica to promote; by default the most advanced.
	To string `json:"to,omitempty"`
	// Force promotes a replica that may lack acknowledged writes.
	Force bool `json:"force,omitempty"`
}

// FailoverOutcome is a finished Failover.
type FailoverOutcome struct {
	Outcome
	Primary string `json:"primary"`
	// PauseMS is the longest that a request for the node's keys can have waited.
	PauseMS float64 `json:"pause_ms"`
}

// Failover returns once the new primary serves.
func (c *Client) Failover(ctx context.Context, f Failover) (o FailoverOutcome, err error) {
	err = c.Call(ctx, ChangeTimeout, http.MethodPost, "failovers", f, &o)
	return o, err
}
