package api

import "ringproxy/router"

// Move is the progress, and in the end the cost, of a move.
type Move struct {
	Pool   string `json:"pool"`
	Number uint64 `json:"number"`
	Cold   bool   `json:"cold"`
	// StraysOnly marks the work of TidyStrays.
	StraysOnly bool `json:"strays_only,omitempty"`
	// Step is track, clean, copy, catch-up, hold, switch, sweep or done.
	Step string `json:"step"`
	// WaitingFor names a replica whose first link the switch is waiting for.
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
	KeysLost       *int64            `json:"keys_lost"`
	KeysEvicted    int64             `json:"keys_evicted,omitempty"`
	Losses         []router.MoveLoss `json:"losses,omitempty"`
	StraysRehomed  int64             `json:"strays_rehomed,omitempty"`
	StraysDeleted  int64             `json:"strays_deleted,omitempty"`
	Dropped        []string          `json:"dropped,omitempty"`
	LongestPauseMS float64           `json:"longest_pause_ms"`
	Warnings       []string          `json:"warnings,omitempty"`
}

// Lossless reports whether the move is known to have lost no key.
func (m Move) Lossless() bool { return m.KeysLost != nil && *m.KeysLost == 0 }

// Done reports whether the move has no work left.
func (m Move) Done() bool { return m.Step == "done" }
