package health

import (
	"context"
	"time"

	"ringproxy/internal/backend"
	"ringproxy/router"
)

// prober keeps a connection to one server from probe to probe.
type prober struct {
	addr string
	conn *backend.Conn
}

func (p *prober) probe(ctx context.Context, pool *router.Pool, wait time.Duration) probe {
	outcome, reused := probe{began: time.Now()}, p.conn != nil
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	outcome.info, outcome.err = p.inspect(ctx, pool)
	if outcome.err != nil && reused && !busy(outcome.err) {
		// That a connection was closed does not mean that the server is gone.
		outcome.info, outcome.err = p.inspect(ctx, pool)
	}
	outcome.ended = time.Now()
	return outcome
}

func (p *prober) inspect(ctx context.Context, pool *router.Pool) (info Info, err error) {
	if p.conn == nil {
		if p.conn, err = backend.Open(ctx, pool, p.addr); err != nil {
			return info, err
		}
	}
	if info, err = Inspect(ctx, p.conn); err != nil {
		p.hangUp()
	}
	return info, err
}

func (p *prober) hangUp() {
	if p.conn != nil {
		p.conn.Close()
		p.conn = nil
	}
}
