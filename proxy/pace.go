package proxy

import "time"

// longestTurn bounds what pacing adds to each leg of a request.
const longestTurn = 400 * time.Microsecond

// pace spaces out the turns of a busy worker. One that keeps up with its load
// would wake for each request and write each alone, and those system calls are
// most of what a request costs.
type pace struct {
	// turn is the least time from the start of one turn to the next.
	turn time.Duration
	// behind says that this turn met a large transfer, which a pause would slow.
	behind bool

	// Since the last adjustment:
	events  int
	replies int
	latency time.Duration // of all those replies
}

// replied counts n replies that each took so long.
func (p *pace) replied(took time.Duration, n int) {
	p.replies += n
	p.latency += took * time.Duration(n)
}

// adjust sets the turn to a share of what the nodes take anyway, provided
// that so short a wait gathers several events. So a lone client's plain
// requests never wait.
func (p *pace) adjust(elapsed time.Duration) {
	const share, leastEvents = 2, 3
	turn := min(p.latency/time.Duration(max(p.replies, 1)*share), longestTurn)
	if time.Duration(p.events)*turn < leastEvents*elapsed {
		turn = 0
	}
	*p = pace{turn: turn}
}
