package proxy

import (
	"bytes"
	"context"
	"time"

	"ringproxy/proxy/wire"
	"ringproxy/router"
)

// permit is a task's hold on a snapshot.
type permit struct {
	*snapshot
	shard  *shard
	access wire.Access
	unsure bool
}

func (p *peer) Admit(ctx context.Context, a wire.Access) (wire.Permit, error) {
	if err := checkReserved(a.Keys); err != nil {
		return nil, err
	}
	shard, start := p.client.shard, clock()
	for {
		s, now := shard.pool.acquire(), clock()
		obstacle := s.obstacle(now, a.Keys, a.Write)
		if obstacle == nil && a.All && s.routes.HeldAny(a.Write) {
			obstacle = errHeld
		}
		if obstacle == nil {
			return &permit{snapshot: s, shard: shard, access: a}, nil
		} else if s.pool.cluster != nil {
			obstacle = errUndiscovered
		}
		s.release()
		if now-start >= s.routes.Pool.Patience() {
			return nil, obstacle
		}
		select {
		case <-s.superseded:
		case <-time.After(busySweep):
		case <-ctx.Done():
			return nil, obstacle
		}
	}
}

func (p *permit) Routes() *router.Routes { return p.routes }

func (p *permit) Superseded() <-chan struct{} { return p.superseded }

func (p *permit) Send(requests ...wire.Request) []wire.Result {
	if len(requests) == 0 {
		return nil
	}
	w := p.shard.worker
	b := &batch{results: make([]wire.Result, len(requests)), remaining: len(requests), done: make(chan struct{})}
	send := func() {
		for i, request := range requests {
			s := p.servers[p.routes.Pool.Nodes[request.Node].Addr]
			b.results[i].Server = s.addr
			if failure := s.failure.Load(); failure != nil {
				b.replied(int32(i), reply{err: failure})
				continue
			}
			w.link(p.shard, s, request.Lane).send(request.Frame,
				&exchange{to: b, part: int32(i), extra: int32(request.Extra), shape: request.Shape, write: p.access.Write})
		}
	}
	if !w.loop.Post(send) {
		for i := range b.results {
			b.results[i].Err = unavailable(errStopping.Error())
		}
		return b.results
	}
	<-b.done
	if p.unsure = p.unsure || b.unsure; p.pool.cluster != nil {
		p.followRedirects(requests, b.results)
	}
	return b.results
}

func (p *permit) Release(unsure bool) error {
	current := p.pool.current.Load()
	if a := p.access; a.Write && !current.routes.Calm() {
		if a.All {
			p.pool.notes.wroteAll(a.Database)
		}
		p.pool.notes.wrote(current.routes, a.Keys, a.Database, unsure || p.unsure)
	}
	if a := p.access; a.Write && len(current.routes.Pool.Rules) > 0 {
		if a.All {
			current.near.forgetAll()
		}
		p.shard.worker.call(func() { p.shard.wrote(a.Keys, a.Database) })
	}
	p.release()
	// If the lease comes back, the epoch never ended and the replies count.
	for deadline := clock() + p.routes.Pool.Patience(); !p.lease.covers(clock()); time.Sleep(busySweep) {
		if p.pool.current.Load().lease != p.lease {
			return errOutdated
		}
		if clock() >= deadline {
			return errNoLease
		}
	}
	return nil
}

// batch gathers the replies to one Send.
type batch struct {
	results   []wire.Result
	remaining int
	unsure    bool
	done      chan struct{}
}

func (b *batch) replied(part int32, r reply) {
	if !r.owned {
		r.bytes = bytes.Clone(r.bytes)
	}
	b.results[part].Reply, b.results[part].Err = r.bytes, r.err
	b.unsure = b.unsure || r.unsure
	if b.remaining--; b.remaining == 0 {
		close(b.done)
	}
}
