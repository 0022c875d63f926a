package redis

import (
	"context"
	"fmt"
	"time"

	"ringproxy/internal/acks"
	"ringproxy/proxy/internal/wire"
)

var errUnreplicated = fmt.Errorf("node is %w: its replicas did not confirm the write in time", wire.ErrUnavailable)

// confirm waits, if the pool asks for that, until every replica that may be
// promoted has what a private connection's server has done. It follows the
// routes, which may drop a stalled replica. The permit is good for no more writes.
func (s *session) confirm(ctx context.Context, permit wire.Permit, p *private) error {
	then := permit.Routes().Pool
	permit.WroteOn(p.conn, len(permit.Routes().Sync[p.addr].Replicas) > 0)
	deadline := time.Now().Add(then.WaitLimit() + acks.Grace)
	p.confirmation.Reset()
	for pause := firstPoll; time.Now().Before(deadline); {
		routes, changed := s.peer.Routes()
		names, possible := routes.Confirmers(p.addr, then)
		if !possible {
			break
		} else if len(names) == 0 {
			return nil
		}
		frame, replies := p.confirmation.Request(nil, len(names))
		result := p.call(ctx, then.WaitLimit()+acks.LongestBlock, frame, replies)
		if confirmed, err := p.confirmation.Judge(result.Reply, names); confirmed {
			return nil
		} else if err != nil {
			break
		} else if !p.confirmation.Stalled() {
			continue
		}
		// Only a change to this very node need wait for a stalled replica.
		if closed(permit.Superseded()) && !routes.HoldsPrimary(p.addr) {
			permit.Executed()
		}
		select {
		case <-changed:
		case <-time.After(pause):
			pause = min(2*pause, slowestPoll)
		}
	}
	return errUnreplicated
}
