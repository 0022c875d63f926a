package proxy

import (
	"errors"
	"slices"

	"ringproxy/proxy/internal/wire"
)

// The most that an unused request keeps of its scratch space.
const (
	keptArena = 16 << 10
	keptKeys  = 1024
)

// request is a command's place in its client's order, from parsing to reply.
type request struct {
	next   *request
	client *client
	table  *workerTable // under which it was sent
	size   int          // of its input
	since  instant

	// command is as much of the command as will be needed again, with its bytes
	// in arena.
	command wire.Command
	arena   []byte
	slices  [][]byte

	split *split // nil unless it went to several nodes
	// reply is the final one if answered, and otherwise one that is parked.
	reply     reply
	answered  bool
	onReplica bool
	shielded  bool
	// behind says that it has stalled for its client's earlier requests alone.
	behind bool
	// left says that it no longer uses its table, and leased that the table's lease
	// held until then.
	left, leased bool
	// endsBatch marks the last of the requests that were parsed together.
	endsBatch bool
	guarded   *guarded
	sizeCheck *sizeCheck // nil unless it is large
}

func (w *worker) newRequest(c *client) *request {
	r := w.unused
	if r == nil {
		r = new(request)
	}
	w.unused, r.next, r.client = r.next, nil, c
	return r
}

func (w *worker) recycle(r *request) {
	if r.split != nil {
		w.recycleSplit(r.split)
	}
	arena, kept := r.arena, r.slices
	if cap(arena) > keptArena || cap(kept) > keptKeys {
		if r.command.Action == wire.Split {
			w.releaseWords(len(r.command.Keys))
		}
		w.buffers.Put(arena)
		arena, kept = nil, nil
	}
	*r = request{}
	r.next, r.arena, r.slices, w.unused = w.unused, arena, kept, r
}

// send routes a command under a table. The request may be answered, and so
// recycled, before it returns.
func (r *request) send(v *workerTable, command *wire.Command, replicas bool) {
	if err := checkReserved(command.Keys); err != nil {
		r.refuse(command, err)
		return
	}
	node, together := v.routes.Owner(command.Keys[0]), true
	for _, key := range command.Keys[1:] {
		if together = v.routes.Owner(key) == node; !together {
			break
		}
	}
	if command.Action == wire.Split && (!together || command.Frame == nil || r.shielded && len(command.Keys) > 1) {
		r.split = v.home.worker.newSplit()
	} else if !together {
		r.refuse(command, wire.ErrCrossNode)
		return
	}
	// A lease, a replica or the fill guard may have a read sent again.
	r.keep(command, !command.Write)
	if command.Write {
		r.client.writing++
	}
	r.table, r.onReplica, r.left = v, replicas, false
	v.users++
	if r.split != nil {
		r.sendParts(command)
		return
	}
	r.sendFrame(node, command.Frame, r.command.Keys[0], &exchange{extra: int32(command.ExtraReplies), lookups: int32(len(command.Keys))})
}

func (r *request) refuse(command *wire.Command, err error) {
	r.keep(command, false)
	r.answer(&reply{err: err})
}

// sendFrame sends the request, or a part of it that starts with key.
func (r *request) sendFrame(node int, frame, key []byte, e *exchange) {
	ticket, primary := &r.command.Ticket, &r.table.primaries[node]
	e.to, e.shape, e.write = r, ticket.Shape, ticket.Write
	if !ticket.Lookup {
		e.lookups = 0
	}
	if ticket.Server = primary.server.addr; r.split != nil {
		r.split.results[e.part].Server = ticket.Server
	}
	if r.shielded {
		if e.to = r.shield(e.part, key, frame); e.to == nil {
			return
		}
	}
	if r.onReplica {
		if l := r.table.replicaLink(node, ticket.Mode, r.client.peer.id); l != nil {
			e.onReplica = true
			l.send(frame, e)
			return
		}
	}
	l, err := r.table.link(node, ticket.Mode)
	if err != nil {
		primary.counters.Requests++
		primary.counters.Failures++
		e.to.replied(e.part, reply{err: err})
		return
	}
	l.send(frame, e)
}

// partKey returns the first key of a part.
func (r *request) partKey(part int32) []byte {
	if r.split == nil {
		return r.command.Keys[0]
	}
	return r.command.Keys[slices.Index(r.split.partOf, part)]
}

func (r *request) replied(part int32, outcome reply) { r.take(part, &outcome) }

// take uses up the outcome of the request, or of one of its parts.
func (r *request) take(part int32, outcome *reply) {
	w := r.client.worker
	failed := outcome.err != nil
	if r.split != nil {
		if !r.split.collect(part, w.own(*outcome)) {
			return
		}
		*outcome, failed = reply{unsure: r.split.unsure}, r.split.failed
	}
	if !r.left {
		r.leave(outcome.unsure)
	}
	switch {
	case failed && r.onReplica && !errors.Is(outcome.err, wire.ErrTooLarge):
		r.reply, r.since, r.table = w.own(*outcome), w.now, nil
		w.parked, w.active = append(w.parked, r), true
	case outcome.err == nil && !r.leased:
		r.reply, r.since = w.own(*outcome), w.now
		w.parked, w.active = append(w.parked, r), true
	case r.guarded == nil || failed || !r.guard(*outcome):
		r.answer(outcome)
	}
}

// leave ends the request's use of its table, once the servers are done with it.
func (r *request) leave(unsure bool) {
	v := r.table
	if r.command.Write {
		r.client.writing--
		routes, keys, database := v.home.env.Routes, r.command.Keys, int(r.command.Mode.Database)
		if !routes.Stable() {
			v.pool.notes.wrote(routes, keys, database, unsure)
		}
		if len(routes.Pool.Rules) > 0 {
			v.home.wrote(keys, database)
		}
	}
	r.left, r.leased = true, v.lease.covers(v.home.worker.now)
	v.leave()
}

func (r *request) executed(part int32, current *poolTable) {
	switch {
	case r.left || r.table.poolTable == current:
	case r.split == nil:
		r.leave(false)
	case r.split.progress.executed(part, r.split.remaining):
		r.leave(r.split.unsure)
	}
}

// unpark decides on a reply that could not be passed on. If it lacked a lease
// and that is back, the epoch never ended and the reply counts. Otherwise a
// read is sent again, and a write fails.
func (r *request) unpark() {
	c := r.client
	w, current, parked := c.worker, c.home.table, r.reply
	if c.closed || r.table != nil && r.table.lease.covers(w.now) {
		r.answer(&parked)
		return
	}
	if r.keepsWaiting() {
		w.parked, w.active = append(w.parked, r), true
		return
	}
	var obstacle error = errNoLease
	if r.table == nil || r.table.lease != current.lease {
		if r.command.Write || r.overtaken() {
			r.discardReply(errOutdated)
			return
		}
		obstacle = current.obstacle(w.now, r.command.Keys, false)
	}
	switch {
	case obstacle == nil:
		r.forgetReply()
		r.send(current, &r.command, false)
	case w.now-r.since >= current.routes.Pool.WaitLimit():
		r.discardReply(obstacle)
	default:
		w.parked, w.active = append(w.parked, r), true
	}
}

func (r *request) forgetReply() {
	w := r.client.worker
	w.drop(r.reply)
	if r.split != nil {
		w.recycleSplit(r.split)
	}
	r.reply, r.split = reply{}, nil
	if r.guarded != nil {
		r.guarded.missing = nil
	}
}

func (r *request) discardReply(err error) {
	r.forgetReply()
	r.answer(&reply{err: err})
}

// answer has the codec word the outcome, where it must, and delivers it.
func (r *request) answer(outcome *reply) {
	c := r.client
	w, codec, ticket := c.worker, c.home.codec, &r.command.Ticket
	var text []byte
	switch {
	case c.closed, outcome.err == nil && r.split == nil && !ticket.Rewrite:
		c.deliver(r, outcome.bytes, outcome.owned)
		return
	case outcome.err != nil:
		c.home.counts.Failures++
		text = codec.AppendFailure(w.text[:0], ticket, outcome.err)
	case r.split != nil:
		if r.split.failed {
			c.home.counts.Failures++
		}
		text = codec.AppendMerged(w.text[:0], ticket, r.split.merge(r.command.Keys))
		w.recycleSplit(r.split)
		r.split = nil
	default:
		text = codec.AppendRewritten(w.text[:0], ticket, outcome.bytes)
	}
	w.drop(*outcome)
	c.deliver(r, text, false)
	w.keepText(text)
}

// keepText saves the codec's output buffer for next time, unless it is huge.
func (w *worker) keepText(text []byte) {
	if cap(text) > 4*readSize {
		w.buffers.Put(text)
		text = nil
	}
	w.text = text
}
