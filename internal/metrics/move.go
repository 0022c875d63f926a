package metrics

import (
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
	moveLost     = gauge("move_keys_lost", "Keys that the newest move dropped or left behind.", "pool")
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
	put(out, moveHolding, bit(p.Move != nil && p.Move.Hold), p.Name)
	put(out, moveFailed, bit(last.Outcome == router.MoveFailed), p.Name)
	put(out, moveRestarts, last.Restarts, p.Name)
	put(out, moveMoved, last.Cost.Moved, p.Name)
	put(out, moveLost, last.Cost.Lost, p.Name)
	put(out, movePause, last.Cost.LongestPause.Seconds(), p.Name)
	if p.LastMove.Running() && progress.Step != "" {
		put(out, moveProgress, min(float64(progress.Listed)/float64(max(progress.Total, 1)), 1), p.Name, string(progress.Step))
	}
}
