package proxy

import (
	"testing"
	"time"
)

func TestPacing(t *testing.T) {
	const µs = time.Microsecond
	tests := []struct {
		name            string
		events, replies int // in one sweep's time
		latency, want   time.Duration
	}{
		{"an idle worker does not wait", 0, 0, 0, 0},
		{"nor does one client that sends without a pause", 200, 100, 100 * µs, 0},
		{"nor a light load on distant nodes", 40, 20, 5000 * µs, 0},
		{"nor clients that the proxy answers itself", 5000, 0, 0, 0},
		{"a busy worker waits half of what the nodes take", 2000, 1000, 300 * µs, 150 * µs},
		{"but no longer for slow nodes", 2000, 1000, time.Second, longestTurn},
	}
	for _, tt := range tests {
		p := pace{turn: longestTurn, events: tt.events}
		for range tt.replies {
			p.replied(tt.latency, 1)
		}
		if p.adjust(busySweep); p != (pace{turn: tt.want}) {
			t.Errorf("%s: got %+v, want a turn of %v and no counts", tt.name, p, tt.want)
		}
	}
}

// The pause is part of the latency that sets the next pause.
func TestPacingDoesNotFeedOnItself(t *testing.T) {
	const node = 50 * time.Microsecond
	p := pace{turn: longestTurn}
	for range 20 {
		p.events = 5000
		p.replied(node+p.turn, 1)
		p.adjust(busySweep)
	}
	if p.turn == 0 || p.turn > node+time.Microsecond {
		t.Errorf("with nodes that take %v, the turn settled at %v", node, p.turn)
	}
}
