package redis

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tidwall/redcon"

	"ringproxy/internal/acks"
	"ringproxy/proxy/internal/redis/internal/keyevent"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/router"
)

// subscriber is one client's subscriptions. Each is made on every node, while
// a message is published on one. So PUBLISH counts its receivers exactly, a
// channel can move at any time, and what scripts and keyspace notifications
// publish is heard as well.
type subscriber struct {
	s    *session
	mesh *mesh
	// confirmed counts each kind's subscriptions, and total all of them.
	confirmed [len(topics)]atomic.Int64
	total     atomic.Int64
	// sifting is set by the first subscription that could bring keyspace events.
	sifting  atomic.Bool
	expiries expiries

	// mu also keeps a message from passing the confirmation that it follows.
	mu sync.Mutex
	// names holds each kind's subscriptions: true once confirmed to the client.
	names [len(topics)]map[string]bool
	peaks [len(topics)]int // of the names, for shrink
	// leaving are the names that the nodes are being told to drop, which must
	// not be renewed meanwhile.
	leaving [len(topics)][]string
	// ear is the one node of a Redis Cluster whose messages count, since there
	// every node gets them all. The first to send one becomes it.
	ear string
}

// topic is a kind of thing to subscribe to.
type topic int

const (
	channels topic = iota
	patterns
	shards
)

var topics = [...]struct{ subscribe, unsubscribe, message string }{
	channels: {"subscribe", "unsubscribe", "message"},
	patterns: {"psubscribe", "punsubscribe", "pmessage"},
	shards:   {"ssubscribe", "sunsubscribe", "smessage"},
}

// topicOf returns the topic whose messages start with a word.
func topicOf(word []byte) (t topic, found bool) {
	for t := range topics {
		if string(word) == topics[t].message {
			return topic(t), true
		}
	}
	return 0, false
}

var subscriptionCommands = map[string]*struct {
	topic topic
	joins bool
}{
	"subscribe": {channels, true}, "unsubscribe": {channels, false},
	"psubscribe": {patterns, true}, "punsubscribe": {patterns, false},
	"ssubscribe": {shards, true}, "sunsubscribe": {shards, false},
}

// subscriptionOverhead is what holding a subscription costs beyond its name.
const subscriptionOverhead = 96

func (sub *subscriber) active() bool { return sub != nil && sub.total.Load() > 0 }

// counts returns how many subscriptions of each kind are confirmed. Any goroutine may
// call it, also on nil.
func (sub *subscriber) counts() (channels, patterns, shards int) {
	if sub == nil {
		return 0, 0, 0
	}
	var n [len(topics)]int
	for t := range n {
		n[t] = int(sub.confirmed[t].Load())
	}
	return n[0], n[1], n[2]
}

// listening reports whether the client is subscribed in RESP2, which cannot
// tell messages from replies and so allows few commands.
func (s *session) listening() bool { return s.subscriber.active() && s.dialect() == resp.RESP2 }

// changeSubscriptions is a task. It pushes its confirmations, to keep them in
// order with messages, and so returns a reply only if it fails.
func (s *session) changeSubscriptions(ctx context.Context, r request) []byte {
	if s.subscriber == nil {
		sub := &subscriber{s: s, names: [...]map[string]bool{{}, {}, {}}}
		s.change(func() { s.subscriber = sub })
	}
	names := make([]string, len(r.args)-1)
	for i, arg := range r.args[1:] {
		names[i] = string(arg)
	}
	if change := subscriptionCommands[r.spec.Name]; !change.joins {
		s.subscriber.leave(ctx, change.topic, names)
	} else if err := s.subscriber.join(ctx, change.topic, names); err != nil {
		return failure(err)
	}
	return nil
}

func (sub *subscriber) join(ctx context.Context, t topic, names []string) error {
	routes, _ := sub.s.peer.Routes()
	if t != shards && !clustered(routes) && slices.ContainsFunc(names, func(name string) bool { return keyevent.MayMatch(name, t == patterns) }) {
		sub.sifting.Store(true)
	}
	added := make([]string, 0, len(names))
	sub.mu.Lock()
	for _, name := range names {
		if _, known := sub.names[t][name]; !known {
			sub.names[t][name], added = false, append(added, name)
		}
	}
	sub.mu.Unlock()
	if sub.mesh == nil {
		sub.mesh = newMesh(sub.s.peer, resp.RESP2, sub)
	}
	if err := sub.tell(ctx, t, topics[t].subscribe, added); err != nil {
		sub.mu.Lock()
		sub.peaks[t] = max(sub.peaks[t], len(sub.names[t]))
		maps.DeleteFunc(sub.names[t], func(_ string, confirmed bool) bool { return !confirmed })
		shrink(&sub.names[t], &sub.peaks[t])
		sub.mu.Unlock()
		if !sub.active() {
			sub.mesh.close() // its connections may be what others lack
			sub.mesh = nil
		}
		_ = sub.tell(ctx, t, topics[t].unsubscribe, added) // a node that misses this is greeted anew
		return err
	}

	sub.mu.Lock()
	defer sub.mu.Unlock()
	var frame []byte
	for _, name := range names {
		if !sub.names[t][name] {
			sub.names[t][name] = true
			sub.count(t, name, +1)
		}
		frame = sub.appendConfirmation(frame, t, topics[t].subscribe, &name)
	}
	sub.s.peer.Push(frame)
	return nil
}

// leave ends the subscriptions named, or all of their kind. The nodes are told
// first, so that every message which counted this client reaches it.
func (sub *subscriber) leave(ctx context.Context, t topic, names []string) {
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(sub.names[t])) // only tasks change it
	}
	sub.mu.Lock()
	sub.leaving[t] = names
	sub.mu.Unlock()
	_ = sub.tell(ctx, t, topics[t].unsubscribe, names) // hear drops what a node still sends

	sub.mu.Lock()
	defer sub.mu.Unlock()
	sub.leaving[t] = nil
	var frame []byte
	for _, name := range names {
		if sub.names[t][name] {
			delete(sub.names[t], name)
			shrink(&sub.names[t], &sub.peaks[t])
			sub.count(t, name, -1)
		}
		frame = sub.appendConfirmation(frame, t, topics[t].unsubscribe, &name)
	}
	if frame == nil {
		frame = sub.appendConfirmation(nil, t, topics[t].unsubscribe, nil)
	}
	sub.s.peer.Push(frame)
}

func (sub *subscriber) tell(ctx context.Context, t topic, verb string, names []string) error {
	if len(names) == 0 || sub.mesh == nil {
		return nil
	}
	routes, _ := sub.s.peer.Routes()
	return sub.mesh.tell(ctx, subscriptionFrame(routes, t, verb, names))
}

func (sub *subscriber) count(t topic, name string, change int) {
	sub.confirmed[t].Add(int64(change))
	sub.total.Add(int64(change))
	sub.s.buffered.Add(int64(change * (len(name) + subscriptionOverhead)))
}

func (sub *subscriber) appendConfirmation(dst []byte, t topic, verb string, name *string) []byte {
	d := sub.s.dialect()
	if dst = appendStrings(d.AppendPush(dst, 3), verb); name == nil {
		dst = d.AppendNull(dst)
	} else {
		dst = appendStrings(dst, *name)
	}
	if t == shards {
		return redcon.AppendInt(dst, sub.confirmed[shards].Load())
	}
	return redcon.AppendInt(dst, sub.confirmed[channels].Load()+sub.confirmed[patterns].Load())
}

func (sub *subscriber) close() {
	if sub.mesh != nil {
		sub.mesh.close()
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	clear(sub.names[:])
}

func (sub *subscriber) greeting() []byte {
	return slices.Concat(sub.resubscribe(channels), sub.resubscribe(patterns), sub.resubscribe(shards))
}

// renewal follows shard channels to the new owners of their slots.
func (sub *subscriber) renewal() []byte {
	if routes, _ := sub.s.peer.Routes(); clustered(routes) {
		return sub.resubscribe(shards)
	}
	return nil
}

func (sub *subscriber) resubscribe(t topic) []byte {
	routes, _ := sub.s.peer.Routes()
	sub.mu.Lock()
	defer sub.mu.Unlock()
	names := maps.Clone(sub.names[t])
	for _, name := range sub.leaving[t] {
		delete(names, name)
	}
	return subscriptionFrame(routes, t, topics[t].subscribe, slices.Collect(maps.Keys(names)))
}

func (sub *subscriber) sifts() bool { return sub.sifting.Load() }

// echo reports whether a message is a copy of one that the ear gets. It is not for
// shard messages and keyspace notifications, which stay on their own node.
func (sub *subscriber) echo(addr string) bool {
	routes, _ := sub.s.peer.Routes()
	if !clustered(routes) {
		return false
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if sub.ear == "" && routes.Pool.Node(addr) != nil {
		sub.ear = addr
	}
	return sub.ear != addr
}

// deliver passes a message on if the client is subscribed. The frame is an
// array, which differs from a push only in its first byte. The payload is pushed as
// a part by itself, because it is the same under every pattern and dialect.
func (sub *subscriber) deliver(t topic, name, frame []byte) {
	if d, _ := sub.s.listener(); d == resp.RESP3 {
		frame[0] = '>'
	}
	count, payload := resp.Open(frame)
	for range count - 1 {
		_, payload = resp.Cut(payload)
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if sub.names[t][string(name)] && (t != shards || string(name) != acks.Channel) {
		sub.s.peer.Push(frame[:len(frame)-len(payload)], payload)
	}
}

// missed gives up an ear that has gone. It makes up for nothing: as in Redis, a
// message is delivered at most once.
func (sub *subscriber) missed(routes *router.Routes, addr string, _ bool) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if addr == sub.ear || routes.Pool.Node(sub.ear) == nil {
		sub.ear = ""
	}
}

// withoutReserved takes the proxies' own channels out of a reply to PUBSUB CHANNELS.
func withoutReserved(reply []byte) []byte {
	if resp.IsError(reply) {
		return reply
	}
	return appendList(nil, slices.DeleteFunc(resp.Elements(reply), func(name []byte) bool { return router.Reserved(resp.Text(name)) }))
}
