package redis

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tidwall/redcon"

	"ringproxy/internal/acks"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/router"
)

// subscriber is one client's subscriptions. Each is made on every node, while
// a message is published on one. So PUBLISH counts its receivers exactly, a
// channel can move at any time, and what scripts and keyspace notifications
// publish is heard as well.
type subscriber struct {
	s *session
	// mesh is nil until the first subscription. Only tasks change it.
	mesh atomic.Pointer[mesh]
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
	// early are messages whose subscription has yet to be confirmed.
	early     []notification
	earlySize int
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

// depart ends the subscriptions on the nodes that answer soon, so that they do not count
// a client that has its reply to QUIT or RESET. close must follow.
func (sub *subscriber) depart(ctx context.Context) {
	if !sub.active() {
		return
	}
	var frame []byte
	for t := range topics {
		if sub.confirmed[t].Load() > 0 {
			frame = append(frame, resp.Request(topics[t].unsubscribe)...)
		}
	}
	sub.mesh.Load().part(ctx, frame)
}

// hangUp closes the connections to the nodes. Any goroutine may call it, also on nil.
func (sub *subscriber) hangUp() {
	if sub == nil {
		return
	} else if m := sub.mesh.Load(); m != nil {
		m.close()
	}
}

func (sub *subscriber) close() {
	sub.hangUp()
	sub.mu.Lock()
	defer sub.mu.Unlock()
	clear(sub.names[:])
	sub.takeEarly()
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
// array, which differs from a push only in its first byte.
func (sub *subscriber) deliver(t topic, name, frame []byte) {
	if d, _ := sub.s.listener(); d == resp.RESP3 {
		frame[0] = '>'
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	switch confirmed, asked := sub.names[t][string(name)]; {
	case !asked || t == shards && string(name) == acks.Channel:
	case confirmed:
		sub.push(frame)
	default:
		sub.keepEarly(notification{topic: t, name: name, frame: frame})
	}
}

// push gives the payload as a part by itself, because it is the same under every
// pattern and dialect.
func (sub *subscriber) push(frame []byte) {
	count, payload := resp.Open(frame)
	for range count - 1 {
		_, payload = resp.Cut(payload)
	}
	sub.s.peer.Push(frame[:len(frame)-len(payload)], payload)
}

// keepEarly holds a message from a node that has taken a subscription sooner than the
// others. Past a sieve's bounds it drops all so far, as if the subscription had begun later.
// It needs the lock, as takeEarly does.
func (sub *subscriber) keepEarly(n notification) {
	state, size := sub.s.state, cap(n.frame)+notificationOverhead
	sub.early, sub.earlySize = append(sub.early, n), sub.earlySize+size
	if int(state.undecided.Add(int64(size))) > state.allowance.undecided() || sub.earlySize > mostWaiting {
		sub.takeEarly()
	}
}

func (sub *subscriber) takeEarly() (early []notification) {
	sub.s.state.undecided.Add(int64(-sub.earlySize))
	early, sub.early, sub.earlySize = sub.early, nil, 0
	return early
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

// poolChannels takes the proxies' own channels, and those about other pools' databases, out of a list.
func poolChannels(pool *router.Pool, reply []byte) []byte {
	if resp.IsError(reply) {
		return reply
	}
	return appendList(nil, slices.DeleteFunc(resp.Elements(reply), func(name []byte) bool {
		return router.Reserved(resp.Text(name)) || checkChannel(pool, resp.Text(name)) != nil
	}))
}
