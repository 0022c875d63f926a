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
	inspector
	witness witness
}

func (p *prober) probe(ctx context.Context, at place, wait time.Duration) probe {
	outcome, reused := probe{began: time.Now()}, p.conn != nil
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	outcome.info, outcome.err = p.ask(ctx, at)
	if outcome.err != nil && reused && !busy(outcome.err) {
		// That a connection was closed does not mean that the server is gone.
		outcome.info, outcome.err = p.ask(ctx, at)
	}
	if !busy(outcome.err) {
		p.witness.dismiss()
	}
	outcome.ended, outcome.heard = time.Now(), p.witness.lastHeard()
	return outcome
}

func (p *prober) ask(ctx context.Context, at place) (info Info, err error) {
	if p.conn == nil {
		if p.conn, err = backend.Open(ctx, at.pool, p.addr); err != nil {
			return info, err
		}
	}
	if at.pool.Protocol == router.Redis {
		info, err = p.witness.ask(ctx, &p.inspector, func(ctx context.Context, in *inspector) (Info, error) {
			if len(at.node.Replicas) == 0 {
				return Identify(ctx, in.conn)
			}
			return in.inspect(ctx, at.pool.Database, p.addr == at.node.Addr)
		})
	} else {
		info, err = Identify(ctx, p.conn)
	}
	if err != nil {
		p.disconnect()
	}
	return info, err
}

// hangUp closes all of the prober's connections.
func (p *prober) hangUp() {
	p.witness.dismiss()
	p.disconnect()
}

func (p *prober) disconnect() {
	if p.conn != nil {
		p.conn.Close()
		p.inspector = inspector{}
	}
}
