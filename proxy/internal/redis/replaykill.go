package redis

// Between its hops a replayed script runs on no node, so SCRIPT KILL must also ask the proxy.

import (
	"context"
	"sync/atomic"
	"time"

	"ringproxy/proxy/internal/redis/internal/resp"
)

// killableAfter spares the scripts that are merely under way when SCRIPT KILL comes.
const killableAfter = time.Second

const (
	errKilled     replyError = "ERR Script killed by user with SCRIPT KILL..."
	errUnkillable replyError = "UNKILLABLE The script has written, so it runs on until it ends, for 30 s at most."
)

// longReplays is a pool's scripts that this proxy has been replaying for killableAfter.
type longReplays struct {
	count atomic.Int32
	// kills is read by each of them between hops. A request is where to send whether it has ended.
	kills chan chan<- bool
}

// orKillReplay takes the nodes' reply to SCRIPT KILL or FUNCTION KILL, and returns the client's.
func (s *session) orKillReplay(ctx context.Context, reply []byte) []byte {
	l := &s.state.longReplays
	if !resp.HasCode(reply, "NOTBUSY") || l.count.Load() == 0 {
		return reply
	}
	ended := make(chan bool, 1)
	select {
	case l.kills <- ended:
		if <-ended {
			return ok()
		}
		return failure(errUnkillable)
	case <-time.After(killableAfter):
	case <-ctx.Done():
	}
	return reply
}

// killed reports whether the script must end here.
func (p *replayer) killed() bool {
	l := &p.s.state.longReplays
	if !p.long {
		if p.long = time.Since(p.began) >= killableAfter; !p.long {
			return false
		}
		l.count.Add(1)
	}
	select {
	case ended := <-l.kills:
		ended <- !p.Wrote
		return !p.Wrote
	default:
		return false
	}
}

// retire follows the script's end.
func (p *replayer) retire() {
	if p.long {
		p.s.state.longReplays.count.Add(-1)
	}
}
