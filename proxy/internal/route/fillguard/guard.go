package fillguard

import (
	"maps"
	"time"

	"ringproxy/proxy/internal/route"
	"ringproxy/proxy/internal/wire"
)

const (
	// pollInterval is how often one of a claim's waiting readers asks again, and
	// checkInterval how often the worker looks whether one is due.
	pollInterval, checkInterval = 20 * time.Millisecond, 10 * time.Millisecond
	// pollMemory is how long a claim is remembered after a reader last asked for it.
	pollMemory = 250 * time.Millisecond
	// claimSlack is added to a claim's life on the node, which matters only if
	// its proxy dies. memcached may expire a key up to a second early.
	claimSlack = 2 * time.Second
)

// Protocol words the requests that make and end a claim, as in wire.Protocol.
type Protocol interface {
	Claim(key string, life time.Duration) ([]byte, wire.Shape)
	Taken(reply []byte) bool
	Release(key string) ([]byte, wire.Shape)
}

// Guard is one worker's claims and waiting readers in one pool. It outlasts tables.
type Guard struct {
	host     route.Host
	protocol Protocol
	claims   *Claims

	waiting []*route.Request
	// polled has when a reader last asked for each claim that another client holds.
	polled map[string]time.Duration
	// checking says that a call of check is due.
	checking bool
}

// New returns a worker's guard. Its claims are those of the whole proxy.
func New(host route.Host, protocol Protocol, claims *Claims) *Guard {
	return &Guard{host: host, protocol: protocol, claims: claims, polled: make(map[string]time.Duration)}
}

// Awaited counts the claims that readers are waiting for, or lately were.
func (g *Guard) Awaited() int { return len(g.polled) }

// claim tries for the claim on a key, which must not change, and tells then.
func (g *Guard) claim(name string, key []byte, client uint64, then func(won bool)) {
	life := g.host.Routes().Rule(key).FillGuard
	frame, shape := g.protocol.Claim(name, life+claimSlack)
	g.ask(name, key, frame, shape, func(_ *route.Call, o route.Outcome) {
		// A node that cannot keep a claim must not keep readers waiting.
		won := o.Err != nil || !g.protocol.Taken(o.Reply)
		if won {
			mine := &claim{client: client}
			mine.stopTimer = g.host.After(life, func() {
				if g.claims.replace(name, mine, nil) {
					g.release(name, key)
				}
			})
			g.claims.replace(name, nil, mine)
		}
		then(won)
	})
}

// release frees a key for the next client that misses it.
func (g *Guard) release(name string, key []byte) {
	g.claims.replace(name, nil, nil)
	g.letReadersGo(name)
	frame, shape := g.protocol.Release(name)
	g.ask(name, key, frame, shape, func(*route.Call, route.Outcome) {})
}

// ask sends a request about the claim on a key to that key's node.
func (g *Guard) ask(name string, key, frame []byte, shape wire.Shape, then route.ReceiverFunc) {
	routes := g.host.Routes()
	r := &route.Request{
		Client: new(route.Client), Keys: [][]byte{[]byte(name)}, Mode: wire.ConnMode{Database: uint16(routes.Pool.Database)},
		Pinned: true, Own: true,
	}
	c := &route.Call{Request: r, Frame: frame, Shape: shape, Keys: r.Keys, Node: routes.Owner(key)}
	c.Await(then)
	g.host.Ask(c)
}

// contested follows a reader's try for a claim. The winner reads once more, since the
// claim may have been free because the key had just been written.
func (g *Guard) contested(r *route.Request, state *reader, won bool) {
	state.won = won
	if won {
		r.Owner.Retry()
		return
	}
	if !state.counted {
		state.counted = true
		g.host.Counts().FillWaits++
	}
	g.polled[state.claim] = g.host.Now()
	g.waiting = append(g.waiting, r)
	g.checkSoon()
}

// letReadersGo has all who wait for a claim read again at the next check.
func (g *Guard) letReadersGo(name string) { delete(g.polled, name) }

func (g *Guard) checkSoon() {
	if !g.checking && len(g.waiting)+len(g.polled) > 0 {
		g.checking = true
		g.host.After(checkInterval, g.check)
	}
}

// check lets those readers try again that need wait no longer, and one for each claim
// whose turn to be asked for has come.
func (g *Guard) check() {
	waiting, now := g.waiting, g.host.Now()
	g.waiting, g.checking = nil, false
	for _, r := range waiting {
		name := route.Find[reader](&r.State).claim
		if asked, known := g.polled[name]; known && !r.Client.Leaving() && !g.claims.heldBy(r.Client.ID) {
			if now-asked < pollInterval {
				g.waiting = append(g.waiting, r)
				continue
			}
			g.polled[name] = now
		}
		r.Owner.Retry()
	}
	maps.DeleteFunc(g.polled, func(_ string, asked time.Duration) bool { return now-asked > pollMemory })
	g.checkSoon()
}
