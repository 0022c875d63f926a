package stats

import "time"

// Rate shows how far a user's rate has slowed its clients.
type Rate struct {
	User string `json:"user"`
	// Rate is the user's setting, in requests a second.
	Rate int `json:"rate"`
	// Waiting counts the connections that are held now. Held is the sum of the times for which any were.
	Waiting int           `json:"waiting"`
	Held    time.Duration `json:"held"`
}
