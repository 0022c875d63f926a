package survey

import (
	"cmp"
	"context"
	"errors"
	"time"

	"ringproxy/internal/backend"
	"ringproxy/internal/protocol"
	"ringproxy/router"
)

// visitor is what lasts from one visit to a server to the next.
type visitor struct {
	conn *backend.Conn
	// login is what conn was opened with.
	login backend.Login
	// last is the server's last census, and zero before the first.
	last      census
	redis     redisMemory
	memcached memcachedMemory
	// usage is from the last visit, and unknown if that read nothing.
	usage Usage
}

// visit returns the server's refusal of writes and its loss of keys, if any. It
// may return a loss along with an error.
func (v *visitor) visit(ctx context.Context, target Target) (*Refusal, *router.Loss, error) {
	ctx, cancel := context.WithTimeout(ctx, visitTimeout)
	defer cancel()
	if v.login != backend.LoginFor(target.Pool) {
		v.hangUp()
	}
	reused := v.conn != nil
	info, err := v.read(ctx, target)
	if err != nil && reused && ctx.Err() == nil { // the server may have closed an idle connection, or restarted
		info, err = v.read(ctx, target)
	}
	if err != nil {
		v.usage = Usage{}
		return nil, nil, err
	}
	v.usage = readUsage(target.Pool.Protocol, info)
	loss := v.compare(target, info)
	if target.Pool.Protocol == router.Memcached {
		return v.memcached.refusal(info, time.Now()), loss, nil
	}
	refusal, err := v.tryWrite(ctx, target, info)
	if err != nil {
		v.hangUp()
	}
	return cmp.Or(refusal, v.redis.refusal(info, time.Now())), loss, err
}

// read returns the server's INFO or stats, which is empty if a Redis denies it.
func (v *visitor) read(ctx context.Context, target Target) (info protocol.Info, err error) {
	if v.conn == nil {
		if v.conn, err = backend.Open(ctx, target.Pool, target.Addr); err != nil {
			return nil, err
		}
		v.login = backend.LoginFor(target.Pool)
	}
	if target.Pool.Protocol == router.Memcached {
		info, err = v.conn.Stats(ctx)
	} else {
		info, err = v.conn.Info(ctx)
		if refusal, ok := errors.AsType[*backend.Refusal](err); ok && refusal.Code != "NOAUTH" {
			return nil, nil
		}
	}
	if err != nil {
		v.hangUp()
	}
	return info, err
}

func (v *visitor) compare(target Target, info protocol.Info) *router.Loss {
	now, complete := takeCensus(target.Pool.Protocol, info)
	if !complete {
		return nil
	}
	before := v.last
	v.last = now
	what := now.lostSince(before)
	if what == "" || target.Replicated || target.Drained {
		return nil
	}
	return &router.Loss{
		Pool: target.Pool.Name, ID: "restart of " + target.Addr + " as " + now.process, At: time.Now(),
		What:   "node " + target.Node + " (" + target.Addr + ") " + what,
		Remedy: restartRemedy(target.Pool.Protocol),
	}
}

func (v *visitor) hangUp() {
	if v.conn != nil {
		v.conn.Close()
		v.conn = nil
	}
}
