package proxy

import (
	"bytes"
	"slices"

	"ringproxy/proxy/internal/redis/cluster"
	"ringproxy/proxy/internal/wire"
	"ringproxy/ring"
)

// slotOrder keeps the order of a client's requests to a Redis Cluster, whose
// nodes may turn one away and then accept a later one for the same key.
//
// Requests are pipelined as in any pool. Once one is turned away, the client
// sends no more; when the rest are answered, those turned away are taken where
// they belong, one by one. A migration turns away a request for several keys
// while it still serves each alone, so nothing that conflicts with such a
// request is sent behind it. Nor is a PUBLISH, which no node turns away, sent
// behind a request for the key of its name. In any other case an overtaken request fails.
type slotOrder struct {
	flying int // frames that await a reply
	// The slots in which a frame in flight has a key, reads several, or writes several.
	keyed, reading, writing slotSet
	detours                 []*detour
	bySlot                  map[int][]*detour
}

// slotSet may also claim slots that were never added.
type slotSet [4]uint64

func (s *slotSet) add(slot int)      { s[slot/64%len(s)] |= 1 << (slot % 64) }
func (s *slotSet) has(slot int) bool { return s[slot/64%len(s)]&(1<<(slot%64)) != 0 }

// slotKey is a key's slot and its index in a command. It sorts by slot.
type slotKey uint64

func (k slotKey) slot() int    { return int(k >> 32) }
func (k slotKey) index() int32 { return int32(uint32(k)) }

// proceedInCluster is proceed for a command with keys.
func (c *client) proceedInCluster(r *request, command *wire.Command) (proceeded bool, obstacle error) {
	if c.slots == nil {
		c.slots = new(slotOrder)
	}
	v, o := c.home.table, c.slots
	next := path{table: v, mode: command.Mode}
	if o.detours != nil || o.flying > 0 && next != c.path {
		return false, nil
	} else if err := checkReserved(command.Keys); err != nil {
		r.refuse(command, err)
		return true, nil
	} else if !v.routes.Stable() {
		return false, errUndiscovered
	}
	keys := make([]slotKey, 0, 16)
	for i, key := range command.Keys {
		slot := ring.Slot(key)
		if o.writing.has(slot) || command.Write && o.reading.has(slot) || command.Channel && o.keyed.has(slot) {
			return false, nil
		}
		keys = append(keys, slotKey(slot)<<32|slotKey(i))
	}
	slices.Sort(keys)
	together := keys[0].slot() == keys[len(keys)-1].slot()
	if !together && command.Action != wire.Split {
		r.refuse(command, wire.ErrCrossNode)
		return true, nil
	}

	r.keep(command, together)
	if command.Write {
		c.writing++
	}
	c.path, r.table = next, v
	v.users++
	if together {
		o.launch(keys, &command.Ticket)
		r.sendToSlot(r.command.Frame, r.command.Keys, exchange{to: (*wholeRequest)(r), extra: int32(command.ExtraReplies)})
	} else {
		r.sendSlotParts(command, keys)
	}
	return true, nil
}

// launch counts a frame for keys of one slot.
func (o *slotOrder) launch(keys []slotKey, t *wire.Ticket) {
	slot := keys[0].slot()
	if o.flying++; !t.Channel {
		o.keyed.add(slot)
	}
	if len(keys) > 1 && t.Write {
		o.writing.add(slot)
	} else if len(keys) > 1 {
		o.reading.add(slot)
	}
}

// sendSlotParts sends a request for each slot, since a node takes no more at once.
func (r *request) sendSlotParts(command *wire.Command, keys []slotKey) {
	home := r.table.home
	s := home.worker.newSplit()
	s.partOf = append(s.partOf, make([]int32, len(keys))...)
	names, indexes := make([][]byte, len(keys)), make([]int32, len(keys))
	parts := make([]slotPart, 0, len(keys))
	for start, end := 0, 0; start < len(keys); start = end {
		for ; end < len(keys) && keys[end].slot() == keys[start].slot(); end++ {
			i := keys[end].index()
			names[end], indexes[end], s.partOf[i] = r.command.Keys[i], i, int32(len(parts))
		}
		parts = append(parts, slotPart{r, home.codec.AppendPart(nil, command, indexes[start:end]), names[start:end]})
		r.client.slots.launch(keys[start:end], &command.Ticket)
	}
	home.counts.Fragments += uint64(len(parts))
	s.remaining = len(parts)
	s.replies = append(s.replies, make([]reply, len(parts))...)
	s.results = append(s.results, make([]wire.Result, len(parts))...)
	r.split = s
	for i := range parts {
		r.sendToSlot(parts[i].frame, parts[i].keys, exchange{to: &parts[i], part: int32(i)})
	}
}

func (r *request) sendToSlot(frame []byte, keys [][]byte, e exchange) {
	ticket, node := &r.command.Ticket, r.table.routes.Owner(keys[0])
	if e.shape, e.write = ticket.Shape, ticket.Write; ticket.Lookup {
		e.lookups = int32(len(keys))
	}
	l, err := r.table.link(node, ticket.Mode)
	if err != nil {
		counters := r.table.primaries[node].counters
		counters.Requests++
		counters.Failures++
		e.to.replied(e.part, reply{err: err})
		return
	}
	l.send(frame, &e)
}

// wholeRequest is the recipient for a request whose keys are in one slot.
type wholeRequest request

func (w *wholeRequest) replied(part int32, outcome reply) {
	r := (*request)(w)
	p := slotPart{r, r.command.Frame, r.command.Keys}
	p.replied(part, outcome)
}

// slotPart is the share of a request that falls in one slot.
type slotPart struct {
	request *request
	frame   []byte
	keys    [][]byte
}

func (p *slotPart) replied(part int32, outcome reply) {
	r := p.request
	c, o := r.client, r.client.slots
	if cluster.Redirected(outcome.bytes).Kind != cluster.None {
		d := &detour{slotPart: *p, part: part, result: wire.Result{
			Reply: bytes.Clone(outcome.bytes), Server: r.table.routes.Pool.Nodes[r.table.routes.Owner(p.keys[0])].Addr,
		}}
		c.worker.drop(outcome)
		if o.bySlot == nil {
			o.bySlot = map[int][]*detour{}
		}
		slot := ring.Slot(p.keys[0])
		o.detours, o.bySlot[slot] = append(o.detours, d), append(o.bySlot[slot], d)
	} else {
		if o.detours != nil && (outcome.err == nil || outcome.unsure) {
			p.overtake(o.bySlot[ring.Slot(p.keys[0])])
		}
		r.replied(part, outcome)
	}
	if o.flying--; o.flying > 0 {
		return
	}
	if o.keyed, o.reading, o.writing = (slotSet{}), (slotSet{}), (slotSet{}); o.detours != nil {
		go c.takeDetours(o.detours)
	} else {
		c.markDirty() // a stalled request may have been waiting for this part alone
	}
}

// overtake fails the earlier requests that may not run after this one.
func (p *slotPart) overtake(earlier []*detour) {
	if len(earlier) == 0 {
		return
	}
	keys := make(map[string]bool, len(p.keys))
	for _, key := range p.keys {
		keys[string(key)] = true
	}
	for _, d := range earlier {
		if (p.request.command.Write || d.request.command.Write) && slices.ContainsFunc(d.keys, func(key []byte) bool { return keys[string(key)] }) {
			d.result = wire.Result{Err: errOvertaken}
		}
	}
}

const errOvertaken unavailable = "the Redis Cluster turned the command away, and then ran a later one for its key"

// detour is a part that a node turned away, and then its outcome.
type detour struct {
	slotPart
	part   int32
	result wire.Result
	unsure bool
}

// takeDetours runs on a goroutine, while the client has nothing else in flight.
// The detours of one slot were answered on one link, so they are in order.
func (c *client) takeDetours(detours []*detour) {
	f := newFollower(c.home)
	for _, d := range detours {
		command := &d.request.command
		request := wire.Request{Mode: command.Mode, Frame: d.frame, Shape: command.Shape, ExtraReplies: command.ExtraReplies}
		f.unsure = false
		d.result = f.follow(request, command.Write, d.result)
		d.unsure = f.unsure
	}
	c.worker.loop.Post(func() {
		c.slots.detours, c.slots.bySlot = nil, nil
		for _, d := range detours {
			d.request.command.Server = d.result.Server
			d.request.replied(d.part, reply{bytes: d.result.Reply, err: d.result.Err, unsure: d.unsure})
		}
	})
}
