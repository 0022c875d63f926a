package api

import (
	"context"
	"encoding/json"
	"net/http"

	"ringproxy/router"
)

// Move is the progress, and in the end the cost, of a move.
type Move struct {
	Pool   string `json:"pool"`
	Number uint64 `json:"number"`
	// ID names the move to AbortMove, and Changes say what it is for. Both are absent
	// in an answer from or through a proxy of the first release.
	ID      string   `json:"id,omitempty"`
	Changes []string `json:"changes,omitempty"`
	Cold    bool     `json:"cold"`
	// StraysOnly marks the work of TidyStrays.
	StraysOnly bool `json:"strays_only,omitempty"`
	// Step is track, clean, copy, catch-up, hold, switch, sweep or done.
	Step string `json:"step"`
	// WaitingFor names a replica's first link, or another pool's move, that this one is waiting for.
	WaitingFor string `json:"waiting_for,omitempty"`
	// Listed of about Total keys have been looked at in this step.
	Listed        int64   `json:"listed"`
	Total         int64   `json:"total"`
	KeysPerSecond float64 `json:"keys_per_second"`
	SecondsLeft   float64 `json:"seconds_left"`
	Seconds       float64 `json:"seconds"`
	Restarts      int     `json:"restarts"`
	// Outcome is switched, aborted or failed, once that is decided.
	Outcome   string `json:"outcome,omitempty"`
	Error     string `json:"error,omitempty"`
	KeysMoved int64  `json:"keys_moved"`
	// KeysLost is the sum of Losses, and null if the number of any is unknown.
	// KeysEvicted is the part of them that servers counted as evictions.
	KeysLost      *int64            `json:"keys_lost"`
	KeysEvicted   int64             `json:"keys_evicted,omitempty"`
	Losses        []router.MoveLoss `json:"losses,omitempty"`
	StraysRehomed int64             `json:"strays_rehomed,omitempty"`
	StraysDeleted int64             `json:"strays_deleted,omitempty"`
	// StraysUncounted means that there may have been more of either.
	StraysUncounted bool `json:"strays_uncounted,omitempty"`
	// Accounted is false in an answer that came from, or through, a proxy of the first release.
	Accounted      bool     `json:"accounted,omitempty"`
	Dropped        []string `json:"dropped,omitempty"`
	LongestPauseMS float64  `json:"longest_pause_ms"`
	Warnings       []string `json:"warnings,omitempty"`
}

// UnmarshalJSON takes a loss that is not Accounted for unknown.
func (m *Move) UnmarshalJSON(data []byte) error {
	type fields Move
	err := json.Unmarshal(data, (*fields)(m))
	if !m.Accounted && m.KeysLost != nil && m.Outcome != "" {
		m.KeysLost, m.Losses = nil, router.UnaccountedLosses(*m.KeysLost, m.Cold && m.Outcome == string(router.MoveSwitched))
	}
	return err
}

// Lossless reports whether the move is known to have lost no key.
func (m Move) Lossless() bool { return m.KeysLost != nil && *m.KeysLost == 0 }

// Done reports whether the move has no work left.
func (m Move) Done() bool { return m.Step == "done" }

// AbortMove stops the move with that ID, if it has not switched yet. It is refused
// as Stale once the pool has a newer one.
func (c *Client) AbortMove(ctx context.Context, pool, id string) (o Outcome, err error) {
	err = c.Call(ctx, ChangeTimeout, http.MethodDelete, Path("pools", pool, "moves", id), nil, &o)
	return o, err
}
