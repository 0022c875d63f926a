package metrics

import (
	"math"

	"ringproxy/ha/move"
	"ringproxy/router"
)

var (
	moves        = counter("moves_total", "Moves begun in the pool's life.", "pool")
	moveRunning  = gauge("move_running", "1 while a move has work left.", "pool")
	moveHolding  = gauge("move_holding", "1 while requests for moving keys wait.", "pool")
	moveFailed   = gauge("move_failed", "1 if the newest move failed.", "pool")
	moveRestarts = gauge("move_restarts", "Times that the newest move started over.", "pool")
	moveMoved    = gauge("move_keys_moved", "Keys that the newest move transferred, once it has switched.", "pool")
	moveLost     = gauge("move_keys_lost", "Keys lost or evicted during the newest move, or NaN if their number is unknown. Final once it has no work left.", "pool")
	moveCounted  = gauge("move_keys_lost_counted", "Those that could be counted, by cause.", "pool", "cause")
	moveUnknown  = gauge("move_losses_unknown", "1 if the newest move may have lost keys that could not be counted.", "pool")
	movePause    = gauge("move_longest_pause_seconds", "The longest that the newest move held requests.", "pool")
	moveProgress = gauge("move_progress_ratio", "How much of a move's present step is done. Only the leader reports it.", "pool", "step")
)

func (out sink) move(p *router.Pool, progress move.Status) {
	var last router.MoveRecord
	if p.LastMove != nil {
		last = *p.LastMove
	}
	put(out, moves, last.Number, p.Name)
	put(out, moveRunning, bit(p.LastMove.Running()), p.Name)
	put(out, moveHolding, bit(p.Holding()), p.Name)
	put(out, moveFailed, bit(last.Outcome == router.MoveFailed), p.Name)
	put(out, moveRestarts, last.Restarts, p.Name)
	put(out, moveMoved, last.Cost.Moved, p.Name)
	out.moveLosses(p.Name, last.Losses())
	put(out, movePause, last.Cost.LongestPause.Seconds(), p.Name)
	if p.LastMove.Running() && progress.Step != "" {
		put(out, moveProgress, min(float64(progress.Listed)/float64(max(progress.Total, 1)), 1), p.Name, string(progress.Step))
	}
}

func (out sink) moveLosses(pool string, losses []router.MoveLoss) {
	counted, unknown := router.SumLosses(losses)
	lost := float64(counted)
	if unknown {
		lost = math.NaN()
	}
	put(out, moveLost, lost, pool)
	put(out, moveUnknown, bit(unknown), pool)
	byCause := map[router.LossCause]int64{}
	for _, loss := range losses {
		byCause[loss.Cause] += loss.Keys
	}
	for _, cause := range router.CountedCauses {
		put(out, moveCounted, byCause[cause], pool, string(cause))
	}
}
