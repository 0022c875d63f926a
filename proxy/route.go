package proxy

import (
	"slices"

	"ringproxy/proxy/internal/route"
	"ringproxy/proxy/internal/wire"
)

// Route is the second step. It finds each key's node, makes the calls of a request,
// and hands each call to direct, or to the table's wrappers if it has any.

// dispatch routes and sends a batch that t has admitted. command is that of any batch
// but a run, with its frame and arguments. The batch may be complete, and so recycled,
// by the time that this returns.
func (b *batch) dispatch(t *workerTable, command *wire.Command) {
	c, w := b.client, b.home.worker
	b.table, b.state, b.tenure = t, inFlight, usingTable
	t.users++
	w.inFlight++
	if b.resend.attempts == 0 {
		c.path = path{t, b.mode}
	}
	if b.writes {
		c.writing++
	}
	// Hashing all keys before looking any up lets the processor overlap the lookups.
	w.nodes = t.routes.AppendOwners(w.nodes[:0], b.keys)
	nodes := w.nodes
	w.nodes = nil // a wrapper may dispatch another batch meanwhile

	b.unanswered = 1 // so that an outcome which comes at once does not complete the batch
	if b.kind == run {
		b.routeRun(nodes)
	} else {
		b.routeRequest(command, nodes)
	}
	if cap(nodes) <= keptKeys {
		w.nodes = nodes
	}
	b.countDown()
}

// routeRun sends the calls of a run that await it: all at first, and later those
// that sendAgain has chosen.
func (b *batch) routeRun(nodes []int32) {
	c, frames := b.client, b.requestBytes.open
	for i := len(b.calls) - 1; b.writes && i >= 0; i-- {
		if b.calls[i].write {
			c.lastWrite = b.number + uint64(i)
			break
		}
	}
	for i := range b.calls {
		switch call := &b.calls[i]; call.state {
		case callSent:
			b.forward(i, int(nodes[i]), frames[call.start:call.start+call.size], b.keys[i:i+1])
		case callUnwanted: // since a wrapper's answer to an earlier one found no room
			b.markForResend(i)
		}
	}
}

// routeRequest makes and sends the calls of one request.
func (b *batch) routeRequest(command *wire.Command, nodes []int32) {
	h, t := b.home, b.table
	if b.writes {
		b.client.lastWrite = b.number
	}
	if t.resendsWrites() || !b.writes {
		command = &b.request.Command // whose frame lasts
	}
	mayGoWhole := command.Frame != nil && !b.resend.sliced()
	if mayGoWhole && len(nodes) == 1 {
		b.routeWhole(command, int(nodes[0]))
		return
	}
	g := h.worker.takeGrouping()
	defer h.worker.returnGrouping(g)
	b.partOf = g.sort(b, nodes, b.partOf[:0])
	switch {
	case mayGoWhole && len(g.parts) == 1:
		b.routeWhole(command, g.parts[0].node)
		return
	case command.Action != wire.Split:
		b.replaceCalls(reply{err: wire.ErrCrossNode})
		return
	}
	b.kind = split
	h.counts.Fragments += uint64(len(g.parts))
	b.calls = slices.Grow(b.calls, len(g.parts))
	for _, p := range g.parts {
		b.addCallFor(command, int(p.end-p.start))
	}
	for i, p := range g.parts {
		indexes := g.keys[p.start:p.end]
		g.frame = h.codec.AppendPart(g.frame[:0], command, indexes)
		frame, keys := g.frame, [][]byte(nil)
		if t.route != nil {
			frame, keys = b.keepPart(frame, indexes)
		}
		b.forward(i, p.node, frame, keys)
	}
}

// routeWhole sends a request as it is.
func (b *batch) routeWhole(command *wire.Command, node int) {
	b.kind = single
	b.addCallFor(command, len(b.keys)).extraReplies = int32(command.ExtraReplies)
	b.forward(0, node, command.Frame, b.keys)
}

func (b *batch) addCallFor(command *wire.Command, keys int) *call {
	c := b.addCall()
	c.shape, c.write = command.Shape, command.Write
	if c.verb, c.sought = command.Verb, command.Sought; command.Lookup {
		c.lookups, c.sought = int32(keys), int32(keys)
	}
	return c
}

// forward sends a call towards a node. Only wrappers need its keys.
func (b *batch) forward(i, node int, frame []byte, keys [][]byte) {
	b.unanswered++
	if t := b.table; t.route != nil {
		t.route.Send(b.wrap(i, node, frame, keys))
	} else {
		b.direct(i, &t.primaries[node], b.mode, frame)
	}
}

// grouping is scratch space for sorting a request's keys into parts.
type grouping struct {
	partOfGroup []int32 // one more than the part, and all zero between uses
	parts       []part
	keys        []int32 // indexes in the request's keys, part after part
	frame       []byte
}

// part is the keys that share a call.
type part struct {
	node, group int
	start, end  int32 // in grouping.keys
}

func (w *worker) takeGrouping() *grouping {
	g := w.grouping
	if g == nil {
		return new(grouping)
	}
	w.grouping = nil
	return g
}

func (w *worker) returnGrouping(g *grouping) {
	if cap(g.frame) > readSize {
		g.frame = nil
	}
	if cap(g.keys) > keptKeys {
		g.keys, g.parts = nil, nil
	}
	w.grouping = g
}

// sort fills in parts and keys, and appends the part of each of the batch's keys to partOf.
func (g *grouping) sort(b *batch, nodes, partOf []int32) []int32 {
	wrappers := b.table.route
	g.parts = g.parts[:0]
	for i, node := range nodes {
		group := int(node)
		if wrappers != nil {
			group = wrappers.Group(&b.wrapping.requests[0], b.keys[i], group)
		}
		if group == route.Apart {
			partOf, g.parts = append(partOf, int32(len(g.parts))), append(g.parts, part{node: int(node), group: group, end: 1})
			continue
		}
		if group >= len(g.partOfGroup) {
			g.partOfGroup = append(g.partOfGroup, make([]int32, group+1-len(g.partOfGroup))...)
		}
		if g.partOfGroup[group] == 0 {
			g.parts = append(g.parts, part{node: int(node), group: group})
			g.partOfGroup[group] = int32(len(g.parts))
		}
		p := g.partOfGroup[group] - 1
		g.parts[p].end++
		partOf = append(partOf, p)
	}
	var start int32
	for i, p := range g.parts {
		if p.group != route.Apart {
			g.partOfGroup[p.group] = 0
		}
		g.parts[i].start, g.parts[i].end = start, start
		start += p.end
	}
	g.keys = slices.Grow(g.keys[:0], len(nodes))[:len(nodes)]
	for key, i := range partOf {
		g.keys[g.parts[i].end] = int32(b.resend.sliceStart + key)
		g.parts[i].end++
	}
	return partOf
}
