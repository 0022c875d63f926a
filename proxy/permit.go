package proxy

import (
	"bytes"
	"context"
	"errors"
	"slices"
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
	client *client // nil for the proxy's own work
	access wire.Access
	visit  *visit // nil unless a lock must wait for the permit
	// written is what Wrote was given.
	written []wire.Access
	tenure  tenure
	// unsure says that a call which failed may have reached its server.
	unsure bool
}

func (p *peer) Admit(ctx context.Context, a wire.Access) (wire.Permit, error) {
	return p.client.home.admitTask(ctx, p.client, a)
}

// admitTask waits for a permit. c is nil for work that has no client.
func (h *workerPool) admitTask(ctx context.Context, c *client, a wire.Access) (wire.Permit, error) {
	for start := clock(); ; {
		p := &permit{table: h.pool.acquire(), home: h, client: c, access: a}
		obstacle := p.enter()
		if obstacle == nil {
			return p, nil
		}
		deadline := start + p.table.routes.Pool.WaitLimit()
		waited := !final(obstacle) && clock() < deadline
		if waited && p.visit != nil {
			if p.awaitTurn(ctx, deadline) {
				return p, nil
			}
		}
		p.exit()
		if !waited || ctx.Err() != nil {
			return nil, obstacle
		} else if p.visit == nil {
			select {
			case <-p.table.superseded:
			case <-time.After(busySweep):
			case <-ctx.Done():
			}
		}
	}
}

// enter returns what is in the way of the permit. If that is a lock, it has a queued visit.
func (p *permit) enter() (obstacle error) {
	t, a := p.table, p.access
	if a.Role == wire.Finishing {
		if !t.lease.covers(clock()) {
			return errNoLease
		}
		return nil
	}
	if _, obstacle = t.admit(clock(), a.Keys, a.Write, a.All); obstacle == nil && a.Role == wire.Visiting && (len(a.Keys) > 0 || a.All) {
		p.visit, obstacle = t.locks.enter(t, a)
	}
	return obstacle
}

// awaitTurn reports whether a queued visit has begun, with the lease still in force.
func (p *permit) awaitTurn(ctx context.Context, deadline instant) bool {
	select {
	case <-p.visit.begun:
		return p.table.lease.covers(clock())
	case <-p.table.superseded:
	case <-time.After(min(deadline-clock(), idleSweep)): // after which its node may be down
	case <-ctx.Done():
	}
	return false
}

func (p *permit) exit() {
	if p.visit != nil {
		p.table.locks.exit(p.visit)
	}
	p.table.release()
}

func (p *permit) Wanted() <-chan struct{} {
	if p.visit == nil {
		return nil
	}
	return p.visit.wanted
}

func (p *permit) Wrote(a wire.Access) { p.written = append(p.written, a) }

func (p *permit) Down(node int) error {
	if failure := p.table.servers[p.table.routes.Pool.Nodes[node].Addr].failure.Load(); failure != nil {
		return failure
	}
	return nil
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
		return unsent(len(requests), errOutdated)
	} else if err := p.vetSizes(requests); err != nil {
		return unsent(len(requests), err)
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
			return slices.Repeat([]wire.Result{{Err: wire.Unavailable(errStopping.Error())}}, len(requests))
		}
	}
}

func unsent(n int, err error) []wire.Result {
	return slices.Repeat([]wire.Result{{Err: err, Unsent: true}}, n)
}

// dispatch sends the requests as an errand. It runs on the worker.
func (p *permit) dispatch(requests []wire.Request, reports chan<- errandReport) {
	b := p.home.newBatch(errand, nil)
	b.table, b.writer, b.unanswered = p.home.bind(p.table), p.client, 1
	if p.client == nil {
		b.kind = chore
	}
	b.then = func(b *batch) {
		if p.client != nil {
			p.client.chargeTask(b.held)
		}
		reports <- errandReport{b.takeResults(), b.unsure()}
		p.home.worker.wokeTask = true
	}
	if p.access.Write {
		b.onExecuted = func(b *batch) { reports <- errandReport{unsure: b.unsure()} }
	}
	for _, r := range requests {
		c := b.addCall()
		c.shape, c.extraReplies, c.write = r.Shape, int32(r.ExtraReplies), p.access.Write && !r.Harmless
		c.patient = r.Patient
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
		results[i].Unsent = errors.Is(c.reply.err, wire.ErrUnavailable) && !c.reply.unsure && !c.withheld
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
	if p.access.Write && p.access.Role == wire.Visiting {
		p.Wrote(p.access)
	}
	if h := p.home; p.written != nil && h.pool.current.Load().watchesWrites() {
		h.worker.call(func() {
			for _, a := range p.written {
				h.wrote(a, unsure || p.unsure)
			}
		})
	}
	p.tenure = p.table.tenureAt(clock())
	p.exit()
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
