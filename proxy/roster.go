package proxy

import "ringproxy/proxy/internal/wire"

// Clients is for wire.Pool.
func (p *pool) Clients(visit func(wire.Client)) {
	p.onEachWorker(func(h *workerPool) {
		for c := range h.worker.clients {
			if c.home == h && c.listed() {
				visit(rosterEntry{c})
			}
		}
	})
}

func (p *peer) Visit(visit func(wire.Client)) {
	c := p.client
	c.worker.call(func() {
		if c.listed() {
			visit(rosterEntry{c})
		}
	})
}

// listed reports whether other clients may see this one.
func (c *client) listed() bool { return !c.ended && c.peer.addr != ownAddr }

// rosterEntry is a client as a wire.Client.
type rosterEntry struct{ c *client }

func (e rosterEntry) Session() wire.Session { return e.c.session }

func (e rosterEntry) Facts() wire.ClientFacts {
	c, now := e.c, e.c.worker.now
	f := wire.ClientFacts{
		Addr: showAddr(c.peer.addr), LocalAddr: showAddr(c.localAddr), Descriptor: c.descriptor,
		Age: now - c.born, Idle: now - c.latestAt, Verb: c.latestVerb,
		Requests: c.total.requests, BytesIn: c.total.in, BytesOut: c.total.out,
		Input: c.unparsed() + c.forwarded, InputRoom: cap(c.in) - len(c.in),
		Output: c.ownOutput() + c.sharedOutput() + c.stashed,
		Busy:   c.cancelTask != nil, Blocked: c.peer.blocks.Load(), Congested: c.congested, Paused: c.paused,
	}
	if f.Busy {
		f.Input += c.task.received
	}
	f.Memory = c.inputHeld() + f.Output + c.arriving
	return f
}

func (e rosterEntry) Close() { e.c.close() }

func (e rosterEntry) Quit() {
	e.c.enter(quitting)
	e.c.markDirty()
}

func (e rosterEntry) Interrupt() {
	if e.c.cancelTask != nil {
		e.c.peer.interrupt()
	}
}
