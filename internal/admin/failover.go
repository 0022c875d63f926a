package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"ringproxy/ha"
	"ringproxy/ha/failover"
	"ringproxy/internal/admin/api"
)

// failover is allowed even where a file is the truth, since a proxy that starts
// from the file finds out from the servers which of them is the primary.
func (s *Server) failover(ctx context.Context, leader ha.Leader, request api.Failover) (o api.FailoverOutcome, err error) {
	if err := checkPool(leader, request.Pool); err != nil {
		return o, err
	}
	result, err := s.Failover.Switchover(ctx, failover.Request(request))
	if errors.Is(err, failover.ErrNotLeader) {
		return o, refuse(api.Unavailable, "%v", err)
	} else if err != nil {
		return o, err
	}
	subject := fmt.Sprintf("pool %s: node %s", request.Pool, request.Node)
	o.Primary, o.PauseMS, o.Changed = result.To, milliseconds(result.Pause), result.To != result.From
	o.Message = fmt.Sprintf("%s: nothing to do: the primary is already %s", subject, result.To)
	if o.Changed {
		o.Message = fmt.Sprintf("%s: the primary is now %s, in place of %s; requests waited at most %v",
			subject, result.To, result.From, result.Pause.Round(time.Millisecond))
	}
	return o, nil
}
