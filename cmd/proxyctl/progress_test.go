package main

import (
	"testing"

	"ringproxy/internal/admin/api"
)

func TestProgressLine(t *testing.T) {
	for want, m := range map[string]api.Move{
		"25% copy, 120,000 keys/s, 1m5s left": {Step: "copy", Listed: 250, Total: 1000, KeysPerSecond: 120000.4, SecondsLeft: 64.8},
		"100% sweep, 1s left":                 {Step: "sweep", Listed: 1100, Total: 1000, SecondsLeft: 0.1},
		"track, 2 restarts":                   {Step: "track", Restarts: 2},
	} {
		if got := progressLine(m); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
