package admin

import (
	"context"
	"errors"
	"net/http"
	"strings"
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

// moveName is a pool and the ID of one of its moves.
type moveName struct {
	Pool string `json:"pool"`
	ID   string `json:"id"`
}

func readMoveName(r *http.Request) (moveName, error) {
	return moveName{r.PathValue("pool"), r.PathValue("id")}, nil
}

// abort stops whichever move the pool has.
func (s *Server) abort(ctx context.Context, leader ha.Leader, pool string) (api.Outcome, error) {
	return s.abortMove(ctx, leader, moveName{Pool: pool})
}

// abortMove has a route and a method of its own, so that a proxy of an earlier
// release refuses it. A parameter would be ignored, and any move aborted.
func (s *Server) abortMove(ctx context.Context, leader ha.Leader, name moveName) (api.Outcome, error) {
	if err := checkPool(leader, name.Pool); err != nil {
		return api.Outcome{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	err := s.Mover.AbortNamed(ctx, name.Pool, name.ID)
	newest, unknown := s.Mover.Status(name.Pool)
	subject := "pool " + name.Pool + ": "
	switch {
	case errors.Is(err, move.ErrOtherMove) && unknown == nil:
		return api.Outcome{}, refuse(api.Stale, "%sthat move is not under way, and nothing was aborted; the newest is %s%s", subject, newest.ID, purpose(newest))
	case errors.Is(err, move.ErrNoMove) && newest.Outcome != "":
		return api.Outcome{Message: subject + "nothing to do: the last move" + purpose(newest) + " " + endings[newest.Outcome]}, nil
	case errors.Is(err, move.ErrNoMove):
		return api.Outcome{Message: subject + "nothing to do: no move can be aborted"}, nil
	case newest.Outcome != router.MoveAborted: // the next one has begun already
		newest = move.Status{}
	}
	return api.Outcome{Changed: true, Message: subject + "aborted the move" + purpose(newest) + "; the placement is unchanged"}, err
}

var endings = map[router.MoveOutcome]string{
	router.MoveSwitched: "has switched to its new placement",
	router.MoveAborted:  "has been aborted",
	router.MoveFailed:   "has failed",
}

// purpose returns a move's changes in brackets, if they are known.
func purpose(s move.Status) string {
	if len(s.Changes) == 0 {
		return ""
	}
	return " (" + strings.Join(s.Changes, "; ") + ")"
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
		Pool: s.Pool, Number: s.Number, ID: s.ID, Changes: s.Changes, Cold: s.Options.Cold, Step: string(s.Step), WaitingFor: s.WaitingFor,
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
