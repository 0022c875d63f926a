package api

import (
	"context"
	"net/http"

	"ringproxy/router"
)

// Discard asks for a server that is set aside to be erased and made a replica.
type Discard struct {
	// Pool may be left out, since an address has one role.
	Pool string `json:"pool,omitempty"`
	Addr string `json:"addr"`
	// Erase is that of an earlier answer, sent back to agree to it. Without it,
	// nothing is changed.
	Erase *router.Consent `json:"erase,omitempty"`
}

// DiscardOutcome is what a Discard has done, or would do.
type DiscardOutcome struct {
	Outcome
	// Erase is the server and its keys. It is missing if there is nothing to do.
	Erase *router.Consent `json:"erase,omitempty"`
}

// Discard returns once the server has begun to copy its primary.
func (c *Client) Discard(ctx context.Context, d Discard) (o DiscardOutcome, err error) {
	err = c.Call(ctx, CountTimeout, http.MethodPost, "discards", d, &o)
	return o, err
}
