package proxy

import (
	"errors"

	"ringproxy/proxy/wire"
)

// The most that an unused request keeps of its scratch space.
const (
	keptArena = 8 << 10
	keptKeys  = 256
)

// request is a command's place in its client's order, from parsing to reply.
type request struct {
	next   *request
	client *client
	view   *view // under which it was sent
	size   int   // of its input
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
	arena, slices := r.arena, r.slices
	if cap(arena) > keptArena || cap(slices) > keptKeys {
		w.buffers.Put(arena)
		arena, slices = nil, nil
	}
	*r = request{next: w.unused, arena: arena, slices: slices}
	w.unused = r
}

// keep copies what the reply will need of a command: its ticket, and the keys
// of a write or a split. With whole, it copies enough to send it later.
func (r *request) keep(from *wire.Command, whole bool) {
	to := &r.command
	if to == from {
		return
	}
	to.Ticket = from.Ticket
	var frame []byte
	var keys, args [][]byte
	switch {
	case whole:
		to.Action, to.Extra, to.Task = from.Action, from.Extra, from.Task
		if frame, keys = from.Frame, from.Keys; from.Action == wire.Split {
			args = from.Args
		}
	case from.Write || r.split != nil:
		keys = from.Keys
	case from.Memo == nil:
		return
	}
	size := len(frame) + len(from.Memo) + totalLength(keys) + totalLength(args)
	r.arena, r.slices = r.client.worker.buffers.Grow(r.arena[:0], size), r.slices[:0]
	to.Frame, to.Memo = r.copyOf(frame), r.copyOf(from.Memo)
	for _, key := range keys {
		r.slices = append(r.slices, r.copyOf(key))
	}
	for _, arg := range args {
		r.slices = append(r.slices, r.copyOf(arg))
	}
	to.Keys, to.Args = r.slices[:len(keys)], r.slices[len(keys):]
}

func (r *request) copyOf(p []byte) []byte {
	if p == nil {
		return nil
	}
	start := len(r.arena)
	r.arena = append(r.arena, p...)
	return r.arena[start:len(r.arena):len(r.arena)]
}

func totalLength(slices [][]byte) (n int) {
	for _, p := range slices {
		n += len(p)
	}
	return n
}

// send routes a command under a view. The request may be answered, and so
// recycled, before it returns.
func (r *request) send(v *view, command *wire.Command, replicas bool) {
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
	if command.Action == wire.Split && (!together || command.Frame == nil) {
		r.split = v.shard.worker.newSplit()
	} else if !together {
		r.refuse(command, wire.ErrCrossNode)
		return
	}
	// A read may have to be sent again, if its lease or its replica fails it.
	r.keep(command, !command.Write && (v.lease != nil || replicas))
	r.view, r.onReplica = v, replicas
	v.users++
	if r.split != nil {
		r.sendParts(command)
		return
	}
	r.sendFrame(node, command.Frame, exchange{extra: int32(command.Extra)})
}

func (r *request) refuse(command *wire.Command, err error) {
	r.keep(command, false)
	r.answer(reply{err: err})
}

func (r *request) sendFrame(node int, frame []byte, e exchange) {
	ticket := &r.command.Ticket
	e.to, e.shape, e.write = r, ticket.Shape, ticket.Write
	if r.onReplica {
		if l := r.view.replicaLink(node, ticket.Lane, r.client.peer.id); l != nil {
			l.send(frame, e)
			return
		}
	}
	l, err := r.view.link(node, ticket.Lane)
	if err != nil {
		r.replied(e.part, reply{err: err})
		return
	}
	if ticket.Server = l.server.addr; r.split != nil {
		r.split.results[e.part].Server = l.server.addr
	}
	l.send(frame, e)
}

// replied takes the outcome of the request, or of one of its parts.
func (r *request) replied(part int32, outcome reply) {
	v := r.view
	w := v.shard.worker
	failed := outcome.err != nil
	if r.split != nil {
		if !r.split.collect(part, w.own(outcome)) {
			return
		}
		outcome, failed = reply{unsure: r.split.unsure}, r.split.failed
	}
	if routes := v.shard.env.Routes; r.command.Write && !routes.Calm() {
		v.pool.notes.wrote(routes, r.command.Keys, int(r.command.Lane.Database), outcome.unsure)
	}
	v.leave()
	switch {
	case failed && r.onReplica && !errors.Is(outcome.err, wire.ErrTooLarge):
		r.reply, r.since, r.view = w.own(outcome), w.now, nil
		w.parked, w.active = append(w.parked, r), true
	case outcome.err == nil && !v.lease.covers(w.now):
		r.reply, r.since = w.own(outcome), w.now
		w.parked, w.active = append(w.parked, r), true
	default:
		r.answer(outcome)
	}
}

// unpark decides on a reply that came without a lease, or from a replica that
// failed. If the lease is back, the epoch never ended and the reply counts.
// Otherwise a read is sent again, and a write fails.
func (r *request) unpark() {
	c := r.client
	w, current, parked := c.worker, c.shard.view, r.reply
	if c.closed || r.view != nil && r.view.lease.covers(w.now) {
		r.answer(parked)
		return
	}
	var obstacle error = errNoLease
	if r.view == nil || r.view.lease != current.lease {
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
	case w.now-r.since >= current.routes.Pool.Patience():
		r.discardReply(obstacle)
	default:
		w.parked = append(w.parked, r)
	}
}

func (r *request) forgetReply() {
	w := r.client.worker
	w.drop(r.reply)
	if r.split != nil {
		w.recycleSplit(r.split)
	}
	r.reply, r.split = reply{}, nil
}

func (r *request) discardReply(err error) {
	r.forgetReply()
	r.answer(reply{err: err})
}

// answer has the codec word the outcome, where it must, and delivers it.
func (r *request) answer(outcome reply) {
	c := r.client
	w, codec, ticket := c.worker, c.shard.codec, &r.command.Ticket
	var text []byte
	switch {
	case c.closed, outcome.err == nil && r.split == nil && !ticket.Rewrite:
		c.deliver(r, outcome)
		return
	case outcome.err != nil:
		text = codec.AppendFailure(w.text[:0], ticket, outcome.err)
	case r.split != nil:
		text = codec.AppendMerged(w.text[:0], ticket, r.split.merge(r.command.Keys))
		w.recycleSplit(r.split)
		r.split = nil
	default:
		text = codec.AppendRewritten(w.text[:0], ticket, outcome.bytes)
	}
	w.drop(outcome)
	c.deliver(r, reply{bytes: text})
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
