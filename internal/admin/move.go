package admin

import (
	"context"
	"errors"
	"time"

	"ringproxy/ha"
	"ringproxy/ha/move"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/tools/plan"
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

// countEvictions returns the counters of the servers that have a limit, by address. It
// asks over connections that are open already, since a new one would make them evict.
func (s *Server) countEvictions(ctx context.Context, t router.Topology) map[string]int64 {
	read := func() map[string]int64 {
		counts := map[string]int64{}
		for _, pool := range t.Pools {
			for _, node := range pool.Nodes {
				u := s.survey.Finding(pool.Name, node.Addr).Usage
				if u.Limit != nil && u.Evictions != nil && *u.Limit > 0 {
					counts[node.Addr] = *u.Evictions
				}
			}
		}
		return counts
	}
	if len(read()) == 0 {
		return nil
	}
	s.survey.Refresh(ctx)
	return read()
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
		StraysUncounted: s.StraysUncounted, Accounted: true,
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
