package fillguard

import (
	"maps"
	"slices"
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

	// lines are those with waiting reads, and woken those that are not to wait for a check.
	lines, woken []*line
	// polled has when a reader last asked for each claim that is taken.
	polled map[string]time.Duration
	// checking says that a call of check is due.
	checking bool
}

// target is a guarded key, the name of its claim and the time that its rule gives.
type target struct {
	key  []byte
	name string
	life time.Duration
}

// New returns a worker's guard. Its claims are those of the whole proxy.
func New(host route.Host, protocol Protocol, claims *Claims) *Guard {
	return &Guard{host: host, protocol: protocol, claims: claims, polled: make(map[string]time.Duration)}
}

// Awaited counts the claims that readers are waiting for, or lately were.
func (g *Guard) Awaited() int { return len(g.polled) }

// claim tries for the claim on a key, which must not change, and tells then.
func (g *Guard) claim(t target, client *route.Client, then func(won bool)) {
	frame, shape := g.protocol.Claim(t.name, t.life+claimSlack)
	g.ask(t, frame, shape, func(_ *route.Call, o route.Outcome) {
		// A node that cannot keep a claim must not keep readers waiting.
		won := o.Err != nil || !g.protocol.Taken(o.Reply)
		if won {
			mine := &claim{client: client.ID}
			mine.host, mine.resends = client.Resends()
			mine.stopTimer = g.host.After(t.life, func() { g.lapse(t, mine) })
			g.claims.replace(t.name, nil, mine)
		}
		then(won)
	})
}

// lapse ends a claim whose time is up, unless its client may be in a jam.
func (g *Guard) lapse(t target, mine *claim) {
	if jammed, guards := g.claims.mayBeJammed(t, mine, g.host.Now()); jammed {
		g.host.After(clearingInterval(t.life), func() { g.lapse(t, mine) })
		for _, other := range guards {
			other.host.After(0, other.advanceAll)
		}
	} else if g.claims.replace(t.name, mine, nil) {
		g.release(t)
	}
}

// release frees a key for the next client that misses it.
func (g *Guard) release(t target) {
	g.claims.replace(t.name, nil, nil)
	delete(g.polled, t.name)
	frame, shape := g.protocol.Release(t.name)
	g.ask(t, frame, shape, func(*route.Call, route.Outcome) {})
}

// filled has all who wait for a key that has been written read it at the next check.
func (g *Guard) filled(name string) {
	g.claims.disperse(name)
	delete(g.polled, name)
}

// ask sends a request about the claim on a key to that key's node.
func (g *Guard) ask(t target, frame []byte, shape wire.Shape, then route.ReceiverFunc) {
	routes := g.host.Routes()
	r := &route.Request{
		Client: new(route.Client), Keys: [][]byte{[]byte(t.name)}, Mode: wire.ConnMode{Database: uint16(routes.Pool.Database)},
		Pinned: true, Own: true,
	}
	c := &route.Call{Request: r, Frame: frame, Shape: shape, Keys: r.Keys, Node: routes.Owner(t.key)}
	c.Await(then)
	g.host.Ask(c)
}

// contest takes a read whose miss has been refused. Behind a waiting read it does not try for
// the claim yet, since its client could not be told of the miss. A winner reads once more,
// since the claim may have been free because the key had just been written.
func (g *Guard) contest(r *read, t target) {
	r.contested = t
	switch owner := r.request.Owner; {
	case r.line.waiting > 0 && !r.waits:
		r.hold(false)
	case g.claims.turnsAway(r, g):
		owner.TurnAway()
	default:
		g.claim(t, r.request.Client, func(won bool) {
			r.won = won
			if !won && !r.hurried() && !g.claims.excuses(r, g.host) {
				g.polled[t.name] = g.host.Now()
				r.hold(true)
				return
			}
			r.excused = r.excused || !won
			owner.Retry()
		})
	}
}

// takeTurn reports whether a claim is taken as far as the worker knows, and if so whether
// it is the caller's turn to ask again for all who wait for it.
func (g *Guard) takeTurn(name string) (taken, polls bool) {
	asked, taken := g.polled[name]
	if now := g.host.Now(); taken && now-asked >= pollInterval {
		g.polled[name], polls = now, true
	}
	return taken, polls
}

// watch has a line advanced at each check, until none of its reads is waiting.
func (g *Guard) watch(l *line) {
	if !l.listed {
		l.listed, g.lines = true, append(g.lines, l)
	}
	g.checkSoon()
}

// wake has a line advanced as soon as the worker is free.
func (g *Guard) wake(l *line) {
	if l.woken {
		return
	}
	if l.woken, g.woken = true, append(g.woken, l); len(g.woken) == 1 {
		g.host.After(0, g.advanceWoken)
	}
}

func (g *Guard) advanceWoken() {
	woken := g.woken
	g.woken = nil
	for _, l := range woken {
		l.woken = false
		l.advance()
	}
}

func (g *Guard) advanceAll() {
	for _, l := range g.lines {
		l.advance()
	}
	g.lines = slices.DeleteFunc(g.lines, func(l *line) bool {
		l.listed = l.waiting > 0
		return !l.listed
	})
}

func (g *Guard) checkSoon() {
	if !g.checking && len(g.lines)+len(g.polled) > 0 {
		g.checking = true
		g.host.After(checkInterval, g.check)
	}
}

func (g *Guard) check() {
	g.checking = false
	g.advanceAll()
	now := g.host.Now()
	maps.DeleteFunc(g.polled, func(_ string, asked time.Duration) bool { return now-asked > pollMemory })
	g.checkSoon()
}
