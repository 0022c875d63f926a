package admin

import (
	"context"
	"fmt"
	"time"

	"ringproxy/ha"
	"ringproxy/ha/failover"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/tools/plan"
)

// failover is allowed even where a file is the truth, since a proxy that starts
// from the file finds out from the servers which of them is the primary.
func (s *Server) failover(ctx context.Context, leader ha.Leader, request api.Failover) (o api.FailoverOutcome, err error) {
	if err := checkPool(leader, request.Pool); err != nil {
		return o, err
	}
	if err := plan.VetNode(new(leader.Topology()), request.Pool, request.Node); err != nil {
		return o, err
	}
	result, err := s.Failover.Switchover(ctx, failover.Request(request))
	if err != nil {
		return o, err
	}
	subject := fmt.Sprintf("pool %s: node %s", request.Pool, request.Node)
	o.Primary, o.PauseMS, o.Changed = result.To, milliseconds(result.Pause), result.Changed
	o.Message = fmt.Sprintf("%s: nothing to do: the primary is already %s", subject, result.To)
	if o.Changed && result.To == result.From {
		o.Message = fmt.Sprintf("%s: the primary %s now serves with the data that it has", subject, result.To)
	} else if o.Changed {
		o.Message = fmt.Sprintf("%s: the primary is now %s, in place of %s; requests waited at most %v",
			subject, result.To, result.From, result.Pause.Round(time.Millisecond))
	}
	for _, pool := range result.Others {
		o.Changed, o.Message = true, o.Message+fmt.Sprintf("\npool %s shares those servers, and has been given the same primary", pool)
	}
	return o, nil
}

func (s *Server) discard(ctx context.Context, leader ha.Leader, request api.Discard) (o api.DiscardOutcome, err error) {
	if request.Pool != "" {
		if err := checkPool(leader, request.Pool); err != nil {
			return o, err
		}
	}
	d, err := s.Failover.Discard(ctx, request.Pool, request.Addr, request.Erase)
	if err != nil {
		return o, err
	}
	subject := fmt.Sprintf("pool %s: node %s", d.Pool, d.Node)
	switch o.Erase = d.Consent; {
	case d.Consent == nil:
		o.Message = fmt.Sprintf("%s: nothing to do: %s is not set aside", subject, request.Addr)
	case request.Erase == nil:
		o.Message = fmt.Sprintf("%s: %s is set aside: %s\nerase its %v, and make it a replica of %s", subject, request.Addr, d.Why, d.Consent.Keys, d.Primary)
	default:
		o.Changed, o.Message = true, fmt.Sprintf("%s: %s is copying %s, which erases its %v", subject, request.Addr, d.Primary, d.Consent.Keys)
	}
	return o, nil
}
