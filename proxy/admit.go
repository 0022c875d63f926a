package proxy

import (
	"cmp"
	"errors"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// Admit is the first step. It decides whether requests may be sent now, under one
// table. Whatever must be true of every request before it goes belongs here.

const (
	errNoLease      wire.Unavailable = "this proxy cannot confirm that its topology is current"
	errHeld         wire.Unavailable = "the key is held for a change of topology that has not finished"
	errOutdated     wire.Unavailable = "the topology changed while the request was in flight"
	errUnreplicated wire.Unavailable = "the replicas did not confirm the write"
)

// errBehind is the obstacle of a request that must wait for its client's earlier ones,
// or for a question to its servers. Those have time limits of their own, so it has none,
// and no client sees it.
var errBehind = errors.New("earlier requests are in flight")

// admit checks an access to keys, for a worker or a task. It returns how many of the
// keys may go, from the first, and why the rest may not. A worker then asks
// unlocked, and a task enters a visit.
func (t *poolTable) admit(now instant, keys [][]byte, write, all bool) (admitted int, obstacle error) {
	admitted = len(keys)
	for i, key := range keys {
		if router.Reserved(key) {
			admitted, obstacle = i, wire.ErrReserved
			break
		}
	}
	switch {
	case !t.lease.covers(now):
		return 0, cmp.Or[error](obstacle, errNoLease)
	case t.routes.Stable():
		return admitted, obstacle
	case all && t.routes.HeldAny(write):
		return 0, cmp.Or(obstacle, t.whyHeld())
	}
	for i, key := range keys[:admitted] {
		if t.routes.Held(key, write) {
			return i, cmp.Or(obstacle, t.whyHeld())
		}
	}
	return admitted, obstacle
}

// final reports whether a request should fail at once, and not wait for the obstacle to pass.
func final(obstacle error) bool {
	return errors.Is(obstacle, wire.ErrReserved) || errors.As(obstacle, new(*outage))
}

func (t *poolTable) whyHeld() error {
	if t.pool.cluster != nil {
		return errUndiscovered
	}
	return errHeld
}

// path is the way that a client's requests in flight have taken. Two requests for
// one key on one path share a link, which keeps them in order. So a request that
// needs another path waits until the earlier ones are answered.
type path struct {
	table *workerTable
	mode  wire.ConnMode
}

// admit adds the client's order, and the wrappers' say, to the table's. It returns how
// many of the batch's requests may go, and why the rest may not.
func (b *batch) admit(t *workerTable) (admitted int, obstacle error) {
	c := b.client
	behind := c.first != nil && c.first != b && !c.followsAside(b)
	if behind && b.resend.attempts == 0 && (c.path != path{t, b.mode} || c.resending > 0) {
		return 0, errBehind
	}
	admitted, obstacle = t.admit(c.worker.now, b.keys, b.writes, false)
	if t.locks.active.Load() {
		if n, locked := t.unlocked(b.keys[:admitted]); locked != nil && !final(obstacle) || n < admitted && b.kind == run {
			admitted, obstacle = n, locked
		}
	}
	if b.kind != run {
		admitted = 1
		if obstacle != nil {
			return 0, obstacle
		}
	}
	if t.route != nil {
		if willing := b.offer(t, admitted, behind); willing < admitted {
			return willing, errBehind
		}
	}
	return admitted, obstacle
}

// proceed sends the client's last request, or starts its task. If something is in the
// way, it returns that and leaves the batch as it was.
func (b *batch) proceed(command *wire.Command) (obstacle error) {
	c, t := b.client, b.home.table
	if b.kind == task {
		if c.first != b && (!c.followsAside(b) || !c.asRouted.AdmitTask()) {
			return errBehind
		}
		c.run(b, command.Task, command.TaskArgs)
		return nil
	}
	var refusal error
	if b.size >= wire.LargeRequest {
		if refusal = b.vetSize(command); errors.Is(refusal, errBehind) {
			return refusal
		}
	}
	if refusal == nil {
		b.request.Ticket = command.Ticket // for the wrappers
		if _, refusal = b.admit(t); refusal != nil && !final(refusal) {
			return refusal
		}
	}
	if refusal != nil {
		b.keep(command, false)
		b.fail(refusal)
		return nil
	}
	// A lease, a wrapper or a lack of room may have a read or a lookup sent again.
	b.keep(command, !command.Write || command.Lookup || t.resendsWrites())
	b.dispatch(t, command)
	return nil
}

// stall has the client's last batch wait for an obstacle to pass.
func (c *client) stall(b *batch, obstacle error) {
	c.stalled, b.since = b, c.worker.now
	if c.overdue > 0 {
		b.since -= c.home.waitLimit()
	} else {
		b.stalledInOrder = errors.Is(obstacle, errBehind)
	}
	c.markDirty()
}

// retryStalled sends the stalled batch, or fails it if it has waited too long.
func (c *client) retryStalled() {
	b, now := c.stalled, c.worker.now
	c.stalled = nil
	obstacle := b.proceed(&b.request.Command)
	switch {
	case obstacle == nil:
		c.home.endHold(c)
		return
	case errors.Is(obstacle, errBehind):
		c.stalled = b
		return
	case b.stalledInOrder: // the earlier requests may have outlasted the limit, waiting for a replica
		b.since, b.stalledInOrder = now, false
	case now-b.since >= c.home.waitLimit():
		if c.overdue == 0 {
			c.overdue = c.unparsed()
		}
		c.home.endHold(c)
		b.fail(obstacle)
		return
	}
	c.home.watchHold(b, obstacle)
	c.stalled = b
	c.wait()
}
