package admin

import (
	"context"
	"errors"
	"time"

	"ringproxy/ha"
	"ringproxy/ha/move"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/plan"
	"ringproxy/router"
)

func (s *Server) move(_ context.Context, leader ha.Leader, pool string) (api.Move, error) {
	if err := checkPool(leader, pool); err != nil {
		return api.Move{}, err
	}
	status, err := s.Mover.Status(pool)
	return describeMove(status), err
}

func (s *Server) abort(ctx context.Context, leader ha.Leader, pool string) (api.Outcome, error) {
	if err := checkPool(leader, pool); err != nil {
		return api.Outcome{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	err := s.Mover.Abort(ctx, pool)
	if errors.Is(err, move.ErrNoMove) {
		return api.Outcome{Message: "pool " + pool + ": nothing to do: no move can be aborted"}, nil
	}
	return api.Outcome{Changed: true, Message: "pool " + pool + ": aborted the move; the placement is unchanged"}, err
}

func checkPool(leader ha.Leader, name string) error {
	if _, err := plan.Pool(new(leader.Topology()), name); err != nil {
		return refuse(api.NotFound, "%v", err)
	}
	return nil
}

func describeMove(s move.Status) api.Move {
	m := api.Move{
		Pool: s.Pool, Number: s.Number, Cold: s.Options.Cold, Step: string(s.Step), WaitingFor: s.WaitingFor,
		Listed: s.Listed, Total: s.Total, KeysPerSecond: s.Rate, SecondsLeft: s.Left.Seconds(),
		Seconds: s.Elapsed.Seconds(), Restarts: s.Restarts, Outcome: string(s.Outcome), Error: s.Error,
		KeysMoved: s.Cost.Moved, Losses: s.Cost.Losses, Dropped: s.Cost.Dropped,
		StraysOnly: s.Options.StraysOnly, StraysDeleted: s.StraysDeleted, StraysRehomed: s.StraysRehomed,
		LongestPauseMS: milliseconds(s.Cost.LongestPause), Warnings: s.Warnings,
	}
	if counted, unknown := router.SumLosses(m.Losses); !unknown {
		m.KeysLost = &counted
	}
	for _, loss := range m.Losses {
		if loss.Cause == router.LostEvicted {
			m.KeysEvicted += loss.Keys
		}
	}
	return m
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
