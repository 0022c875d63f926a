package redis

import (
	"ringproxy/internal/lastcopy"
	"ringproxy/proxy/internal/redis/internal/keyevent"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/ring"
	"ringproxy/router"
	"ringproxy/router/acl"
)

// sieve is a subscriber's listener on one connection. It passes a keyspace event
// on only if the server owned the key when the event happened, and so hides the
// copies and deletions of moves and ejections.
//
// When an event is read says little about when it happened, so the sieve goes by
// two marks in the connection's own stream. One is the reply to a PING that was
// sent under newer routes. The other is a move's notice of its last copy, after
// which another proxy may have switched before this one. Events after that notice
// wait for the routes that say how the hold ended.
type sieve struct {
	sub  *subscriber
	addr string
	// routes are those that held at this point of the stream.
	routes *router.Routes
	// ended is the last epoch that the stream is known to be past, or 0.
	ended uint64

	waiting     []notification
	waitingSize int
}

// notification is a message that tells of an event.
type notification struct {
	keyevent.Event
	topic topic
	// name is the channel or pattern that was subscribed to.
	name, frame []byte
}

// mostWaiting bounds the bytes that wait in a sieve, and the pool's allowance those
// in all of them. Past either, a sieve judges them by the routes that it has.
const mostWaiting = 8 << 20

// notificationOverhead is what a waiting notification takes beyond its frame.
const notificationOverhead = 192

var noticesRequest = resp.Request("SUBSCRIBE", lastcopy.Channel)

func (sub *subscriber) attend(addr string, routes *router.Routes) listener {
	return &sieve{sub: sub, addr: addr, routes: routes}
}

// begin takes a hold that is under way to be past its last copy, since the notice
// may have been missed. If the notice comes after all, that corrects it.
func (s *sieve) begin(routes *router.Routes) []byte {
	if s.routes = routes; routes.Pool.Holding() {
		s.ended = routes.Pool.Epoch
	}
	return noticesRequest
}

func (s *sieve) reach(routes *router.Routes) {
	s.routes = routes
	for _, n := range s.takeWaiting() {
		s.sift(n)
	}
}

func (s *sieve) end() { s.takeWaiting() }

func (s *sieve) hear(message [][]byte, frame []byte) {
	t, isMessage := topicOf(resp.Text(message[0]))
	if !isMessage {
		return
	}
	name, channel, payload := resp.Text(message[1]), resp.Text(message[len(message)-2]), resp.Text(message[len(message)-1])
	event, isEvent := keyevent.Parse(channel, payload)
	switch {
	case t == shards:
		s.sub.deliver(t, name, frame)
	case string(channel) == lastcopy.Channel:
		if epoch, ours := lastcopy.Epoch(s.routes.Marker, payload); ours {
			s.judgeWaiting()
			s.ended = epoch
		}
	case isEvent:
		s.sift(notification{event, t, name, frame})
	case !s.sub.echo(s.addr):
		s.sub.deliver(t, name, frame)
	}
}

func (s *sieve) sift(n notification) {
	switch {
	case router.Reserved(n.Key) || !s.routes.Pool.MayUse(n.Database) || !s.sub.s.rules().MayUseKey(n.Key, acl.Read):
	case !s.undecided(n):
		s.judge(n)
	default:
		s.waiting = append(s.waiting, n)
		state, size := s.sub.s.state, cap(n.frame)+notificationOverhead
		s.waitingSize += size
		if int(state.undecided.Add(int64(size))) > state.allowance.undecided() || s.waitingSize > mostWaiting {
			s.judgeWaiting()
		}
	}
}

// undecided reports whether it takes later routes to judge an event.
func (s *sieve) undecided(n notification) bool {
	pool := s.routes.Pool
	if pool.Epoch < s.ended || pool.Epoch == s.ended && s.routes.Moving(n.Key) {
		return true
	}
	// A held node may be about to be ejected or to return, which has no notice. All
	// that the proxies themselves then do to its keys is to delete them.
	return !s.routes.Stable() && pool.Nodes[s.routes.Home(n.Key)].Held && !speaksFor(s.routes, s.addr, n.Key) &&
		string(n.Name) != "del" && string(n.Name) != "expired"
}

func (s *sieve) judge(n notification) {
	counts := speaksFor(s.routes, s.addr, n.Key)
	if string(n.Name) == "expired" {
		counts = s.sub.expiries.counts(s.routes, s.addr, n, counts)
	}
	if counts {
		s.sub.deliver(n.topic, n.name, n.frame)
	}
}

func (s *sieve) judgeWaiting() {
	for _, n := range s.takeWaiting() {
		s.judge(n)
	}
}

func (s *sieve) takeWaiting() (waiting []notification) {
	s.sub.s.state.undecided.Add(int64(-s.waitingSize))
	waiting, s.waiting, s.waitingSize = s.waiting, nil, 0
	return waiting
}

// speaksFor reports whether what a server has or says of a key concerns clients.
// In a Redis Cluster the nodes know best, and under random placement any may have it.
func speaksFor(routes *router.Routes, addr string, key []byte) bool {
	pool := routes.Pool
	return clustered(routes) || pool.Distribution == ring.Random || pool.Nodes[routes.Owner(key)].Addr == addr
}
