package proxy

import (
	"bytes"
	"context"
	"time"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// permit is a task's hold on a poolTable.
type permit struct {
	*poolTable
	home   *workerPool
	access wire.Access
	unsure bool
	// left says that it no longer uses the poolTable, and leased that the poolTable's
	// lease held until then.
	left, leased bool
}

func (p *peer) Admit(ctx context.Context, a wire.Access) (wire.Permit, error) {
	if err := checkReserved(a.Keys); err != nil {
		return nil, err
	}
	home, start := p.client.home, clock()
	for {
		s, now := home.pool.acquire(), clock()
		obstacle := s.obstacle(now, a.Keys, a.Write)
		if obstacle == nil && a.All && s.routes.HeldAny(a.Write) {
			obstacle = errHeld
		}
		if obstacle == nil {
			return &permit{poolTable: s, home: home, access: a}, nil
		} else if s.pool.cluster != nil {
			obstacle = errUndiscovered
		}
		s.release()
		if now-start >= s.routes.Pool.WaitLimit() {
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
	w := p.home.worker
	b := &batch{results: make([]wire.Result, len(requests)), remaining: len(requests), done: make(chan struct{})}
	if p.left {
		return b.fail(errOutdated)
	} else if err := p.vetSizes(requests); err != nil {
		return b.fail(err)
	} else if p.access.Write {
		b.poolTable, b.withheld = p.poolTable, make(chan bool, 1)
	}
	send := func() {
		for i, request := range requests {
			s := p.servers[p.routes.Pool.Nodes[request.Node].Addr]
			b.results[i].Server = s.addr
			if failure := s.refusal(); failure != nil {
				b.replied(int32(i), reply{err: failure})
				continue
			}
			w.link(p.home, s, request.Mode).send(request.Frame,
				&exchange{to: b, part: int32(i), extra: int32(request.ExtraReplies), shape: request.Shape, write: p.access.Write && !request.Harmless})
		}
	}
	if !w.loop.Post(send) {
		return b.fail(unavailable(errStopping.Error()))
	}
	select {
	case <-b.done:
	case unsure := <-b.withheld:
		p.leave(unsure)
		<-b.done
	}
	if p.unsure = p.unsure || b.unsure; p.pool.cluster != nil {
		p.followRedirects(requests, b.results)
	}
	return b.results
}

func (p *permit) Executed() { p.leave(false) }

// leave notes the keys written and ends the use of the poolTable, once.
func (p *permit) leave(unsure bool) {
	if p.left {
		return
	}
	if p.access.Write {
		p.wrote(p.access.Database, unsure || p.unsure)
		for _, database := range p.access.Elsewhere {
			p.wrote(database, unsure || p.unsure)
		}
	}
	p.left, p.leased = true, p.lease.covers(clock())
	p.release()
}

func (p *permit) wrote(database int, unsure bool) {
	current, a := p.pool.current.Load(), p.access
	if !current.routes.Stable() {
		if a.All {
			p.pool.notes.wroteAll(database)
		}
		p.pool.notes.wrote(current.routes, a.Keys, database, unsure)
	}
	if len(current.routes.Pool.Rules) > 0 {
		if a.All {
			current.near.forgetAll()
		}
		p.home.worker.call(func() { p.home.wrote(a.Keys, database) })
	}
}

func (p *permit) Release(unsure bool) error {
	if p.leave(unsure); p.leased {
		return nil
	}
	// If the lease comes back, the epoch never ended and the replies count.
	for deadline := clock() + p.routes.Pool.WaitLimit(); !p.lease.covers(clock()); time.Sleep(busySweep) {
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

	// withheld gets unsure once the batch is under an outdated poolTable, and waits
	// only for a stalled replica.
	withheld  chan bool
	poolTable *poolTable
	progress  progress
}

func (b *batch) fail(err error) []wire.Result {
	for i := range b.results {
		b.results[i].Err = err
	}
	return b.results
}

func (b *batch) executed(part int32, current *poolTable) {
	if b.poolTable != nil && b.poolTable != current && b.progress.executed(part, b.remaining) {
		b.poolTable = nil
		b.withheld <- b.unsure
	}
}

func (b *batch) replied(part int32, r reply) {
	if !r.owned {
		r.bytes = bytes.Clone(r.bytes)
	}
	b.results[part].Reply, b.results[part].Err = r.bytes, r.err
	b.unsure = b.unsure || r.unsure
	delete(b.progress, part)
	if b.remaining--; b.remaining == 0 {
		close(b.done)
	}
}
