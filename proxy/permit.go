package proxy

import (
	"bytes"
	"context"
	"errors"
	"time"

	"ringproxy/proxy/internal/route"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// permit takes a task through the same four steps as a client's batch. The task waits on
// its own goroutine where a batch would stall or be parked, and may send many times
// between admit and complete.
type permit struct {
	table  *poolTable
	home   *workerPool
	client *client
	access wire.Access
	tenure tenure
	// unsure says that a call which failed may have reached its server.
	unsure bool
}

func (p *peer) Admit(ctx context.Context, a wire.Access) (wire.Permit, error) {
	home, start := p.client.home, clock()
	for {
		t, now := home.pool.acquire(), clock()
		_, obstacle := t.admit(now, a.Keys, a.Write, a.All)
		if obstacle == nil {
			return &permit{table: t, home: home, client: p.client, access: a}, nil
		}
		t.release()
		if errors.Is(obstacle, wire.ErrReserved) || now-start >= t.routes.Pool.WaitLimit() {
			return nil, obstacle
		}
		select {
		case <-t.superseded:
		case <-time.After(busySweep):
		case <-ctx.Done():
			return nil, obstacle
		}
	}
}

func (p *permit) Routes() *router.Routes { return p.table.routes }

func (p *permit) Superseded() <-chan struct{} { return p.table.superseded }

// errandReport is what the worker tells a task of its errand.
type errandReport struct {
	// results is nil if the calls are only executed, and their replies are withheld.
	results []wire.Result
	unsure  bool
}

func (p *permit) Send(requests ...wire.Request) []wire.Result {
	if len(requests) == 0 {
		return nil
	} else if p.tenure != usingTable {
		return failures(len(requests), errOutdated)
	} else if err := p.vetSizes(requests); err != nil {
		return failures(len(requests), err)
	}
	w, reports := p.home.worker, make(chan errandReport, 2)
	w.loop.Post(func() { p.dispatch(requests, reports) })
	for {
		select {
		case report := <-reports:
			p.unsure = p.unsure || report.unsure
			if report.results != nil {
				return report.results
			}
			p.leave(false)
		case <-w.stopped:
			return failures(len(requests), wire.Unavailable(errStopping.Error()))
		}
	}
}

func failures(n int, err error) []wire.Result {
	results := make([]wire.Result, n)
	for i := range results {
		results[i].Err = err
	}
	return results
}

// dispatch sends the requests as an errand. It runs on the worker.
func (p *permit) dispatch(requests []wire.Request, reports chan<- errandReport) {
	b := p.home.newBatch(errand, nil)
	b.table, b.unanswered = p.home.bind(p.table), 1
	b.then = func(b *batch) {
		p.client.chargeTask(b.held)
		reports <- errandReport{b.takeResults(), b.unsure()}
	}
	if p.access.Write {
		b.onExecuted = func(b *batch) { reports <- errandReport{unsure: b.unsure()} }
	}
	for _, r := range requests {
		c := b.addCall()
		c.shape, c.extraReplies, c.write = r.Shape, int32(r.ExtraReplies), p.access.Write && !r.Harmless
	}
	if b.table.route != nil {
		sender := new(route.Client)
		for _, r := range requests {
			b.wrapping.requests = append(b.wrapping.requests, route.Request{Client: sender, Mode: r.Mode, Write: p.access.Write, Pinned: true})
		}
	}
	for i, r := range requests {
		b.mode = r.Mode
		b.forward(i, r.Node, r.Frame, nil)
	}
	b.countDown()
}

// takeResults returns the outcomes of an errand, in bytes that the worker has let go.
func (b *batch) takeResults() []wire.Result {
	results := make([]wire.Result, len(b.calls))
	for i := range b.calls {
		c := &b.calls[i]
		results[i] = wire.Result{Reply: c.reply.bytes, Err: c.reply.err, Server: b.servers[i].addr}
		if !c.reply.owned {
			results[i].Reply = bytes.Clone(c.reply.bytes)
		}
		c.reply.owned = false
	}
	return results
}

func (p *permit) Executed() { p.leave(false) }

// leave notes the keys written and ends the use of the table, once.
func (p *permit) leave(unsure bool) {
	if p.tenure != usingTable {
		return
	}
	if h := p.home; p.access.Write && h.pool.current.Load().watchesWrites() {
		h.worker.call(func() { h.wrote(p.access, unsure || p.unsure) })
	}
	p.tenure = p.table.tenureAt(clock())
	p.table.release()
}

func (p *permit) Release(unsure bool) error {
	p.leave(unsure)
	if p.tenure == leftLeased {
		return nil
	}
	for deadline := clock() + p.table.routes.Pool.WaitLimit(); ; time.Sleep(busySweep) {
		now := clock()
		if err := p.table.judgeLapse(now); !errors.Is(err, errNoLease) || now >= deadline {
			return err
		}
	}
}
