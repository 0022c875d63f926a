// Package rediscluster is the route wrapper for the nodes of a Redis Cluster. It
// splits requests by slot and follows redirects, so that no client sees one. A request
// is sent again only if a node has turned it away, and a client's commands on one key
// take effect in the order sent.
//
// A node may turn a request away and then accept a later one for the same key.
// Requests are pipelined as in any pool, but once one is turned away, the client sends
// no more. When the rest are answered, those turned away are taken where they belong,
// one by one. A migration turns away a request for several keys while it still serves
// each alone, so nothing that conflicts with such a request is sent behind it. Nor is
// a PUBLISH, which no node turns away, sent behind a request for the key of its name.
// In any other case an overtaken request fails.
package rediscluster

import (
	"bytes"
	"slices"

	"ringproxy/proxy/internal/redis/cluster"
	"ringproxy/proxy/internal/route"
	"ringproxy/proxy/internal/wire"
	"ringproxy/ring"
)

// Members is what the proxy has discovered of the cluster.
type Members interface {
	// Lists reports whether the cluster has announced a server. No other is contacted.
	Lists(addr string) bool
	// Doubt asks for the cluster's layout to be looked at again soon.
	Doubt()
}

// Wrap returns a route for the nodes of a Redis Cluster.
func Wrap(next route.Route, host route.Host, members Members) route.Route {
	return &wrapper{next, host, members}
}

type wrapper struct {
	route.Route
	host    route.Host
	members Members
}

// client is what the wrapper remembers of a client.
type client struct {
	// flying counts the calls that await their first node's reply.
	flying int
	// The slots in which such a call has a key, reads several, or writes several.
	keyed, reading, writing slotSet
	// detours are the calls that were turned away, in order, and bySlot the same by slot.
	detours []*detour
	bySlot  map[int][]*detour
}

// slotSet may also claim slots that were never added.
type slotSet [4]uint64

func (s *slotSet) add(slot int)      { s[slot/64%len(s)] |= 1 << (slot % 64) }
func (s *slotSet) has(slot int) bool { return s[slot/64%len(s)]&(1<<(slot%64)) != 0 }

func (w *wrapper) Admit(r *route.Request) bool {
	c := route.Get[client](&r.Client.State)
	if c.detours != nil {
		return false
	}
	if c.reading != (slotSet{}) || c.writing != (slotSet{}) || r.Channel {
		for _, key := range r.Keys {
			if slot := ring.Slot(key); c.writing.has(slot) || r.Write && c.reading.has(slot) || r.Channel && c.keyed.has(slot) {
				return false
			}
		}
	}
	return w.Route.Admit(r)
}

// Group gives each slot a call, since a node takes no more at once.
func (w *wrapper) Group(_ *route.Request, key []byte, _ int) int { return ring.Slot(key) }

func (w *wrapper) Send(call *route.Call) {
	r := call.Request
	c := route.Get[client](&r.Client.State)
	c.flying++
	if len(call.Keys) > 0 && !r.Channel {
		slot := ring.Slot(call.Keys[0])
		c.keyed.add(slot)
		if len(call.Keys) > 1 && r.Write {
			c.writing.add(slot)
		} else if len(call.Keys) > 1 {
			c.reading.add(slot)
		}
	}
	call.Await(w)
	w.Route.Send(call)
}

// Replied takes the outcome of a call at its first node.
func (w *wrapper) Replied(call *route.Call, o route.Outcome) {
	c := route.Get[client](&call.Request.Client.State)
	turnedAway := cluster.Redirected(o.Reply).Kind != cluster.None
	if turnedAway {
		o.Reply = bytes.Clone(o.Reply)
		c.addDetour(&detour{call: call, outcome: o})
	} else if c.detours != nil && (o.Err == nil || o.Unsure) {
		c.overtake(call)
	}
	c.flying--
	settled := c.flying == 0
	if settled {
		c.keyed, c.reading, c.writing = slotSet{}, slotSet{}, slotSet{}
	}
	detours := c.detours
	if !turnedAway {
		call.Reply(o)
	}
	if settled && detours != nil {
		w.newJourney(c).take(detours)
	}
}

func (c *client) addDetour(d *detour) {
	c.detours = append(c.detours, d)
	if keys := d.call.Keys; len(keys) > 0 {
		if c.bySlot == nil {
			c.bySlot = map[int][]*detour{}
		}
		slot := ring.Slot(keys[0])
		c.bySlot[slot] = append(c.bySlot[slot], d)
	}
}

const errOvertaken wire.Unavailable = "the Redis Cluster turned the command away, and then ran a later one for its key"

// overtake fails the detours that may not run after a later call, which has run.
func (c *client) overtake(later *route.Call) {
	if len(later.Keys) == 0 {
		return
	}
	earlier := c.bySlot[ring.Slot(later.Keys[0])]
	if len(earlier) == 0 {
		return
	}
	keys := make(map[string]bool, len(later.Keys))
	for _, key := range later.Keys {
		keys[string(key)] = true
	}
	for _, d := range earlier {
		if (later.Write || d.call.Write) && slices.ContainsFunc(d.call.Keys, func(key []byte) bool { return keys[string(key)] }) {
			d.outcome = route.Outcome{Err: errOvertaken}
		}
	}
}
