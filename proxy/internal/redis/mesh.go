package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"ringproxy/proxy/internal/redis/cluster"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// mesh listens to every primary of a pool, and to those that a move is about
// to add, on a private connection each. It follows the routes and reconnects
// by itself, so its audience hears a node wherever keys and channels go.
//
// A change of topology is not done until the mesh listens to each new primary,
// and has heard the old one out. So if the node is held until then, no message
// is missed, and none is heard again as the old primary copies the new.
type mesh struct {
	peer     wire.Peer
	dialect  resp.Dialect
	audience audience
	ctx      context.Context
	close    context.CancelFunc

	mu      sync.Mutex
	routes  *router.Routes
	strands map[string]*strand // by address
	// handovers are closed as strands that follow has begun or ended get there.
	handovers []<-chan struct{}
}

// audience is whom a mesh listens for. Its methods are called concurrently.
type audience interface {
	// greeting returns the commands that set a new connection up.
	greeting() []byte
	// renewal returns the commands, if any, to repeat whenever the routes change
	// and at each heartbeat, since a server may drop what they set up.
	renewal() []byte
	// attend returns the listener of a new connection to the server at addr.
	attend(addr string, routes *router.Routes) listener
	// sifts reports whether it matters to the listeners under which routes a message
	// was sent. Once true, it stays so.
	sifts() bool
	// missed says that the server at addr may have sent things unheard, or any
	// server if addr is empty. It repeats, with still set, while that lasts.
	missed(routes *router.Routes, addr string, still bool)
}

// listener hears one connection, on one goroutine.
type listener interface {
	// hear gets every array or push that the server sends.
	hear(message [][]byte, frame []byte)
	// begin is called once the audience sifts, and returns commands to send for that.
	// The server may refuse them.
	begin(routes *router.Routes) []byte
	// reach says that all that the server sent before these routes came has been heard.
	reach(routes *router.Routes)
	// end says that the connection is gone.
	end()
}

// unsifted is the idle half of an audience that is its own listener, renews nothing,
// and takes a message alike under any routes.
type unsifted struct{}

func (unsifted) renewal() []byte             { return nil }
func (unsifted) sifts() bool                 { return false }
func (unsifted) begin(*router.Routes) []byte { return nil }
func (unsifted) reach(*router.Routes)        {}
func (unsifted) end()                        {}

// line is one connection of a strand.
type line struct {
	*private
	listener
	// superseded is closed when there are routes that the listener has yet to reach.
	// It is nil until the audience sifts.
	superseded <-chan struct{}
}

// strand keeps one server's connection.
type strand struct {
	orders chan order
	cut    context.CancelFunc
	// tried is closed once the first connection is greeted, or has failed.
	tried chan struct{}
}

// order is some commands for a server. A PING follows them, whose reply shows
// that they are done, however many replies they have.
type order struct {
	frame []byte
	done  chan error // has room for the outcome
	// last ends the strand, so that nothing after the PING's reply is heard.
	last bool
}

const (
	firstRetry, slowestRetry = 20 * time.Millisecond, time.Second
	// heartbeat is how often a connection is tested, and how long it may then be silent.
	heartbeat = 5 * time.Second
	// farewellWait is how long a change waits to hear an old primary out. One that
	// is frozen must not delay its own replacement.
	farewellWait = 250 * time.Millisecond
)

func newMesh(peer wire.Peer, dialect resp.Dialect, a audience) *mesh {
	m := &mesh{peer: peer, dialect: dialect, audience: a, strands: map[string]*strand{}}
	m.ctx, m.close = context.WithCancel(context.Background())
	superseded, release := peer.Follow()
	routes := m.follow()
	m.handovers = nil // nobody listens yet
	go m.keepUp(routes, superseded, release)
	return m
}

// keepUp follows each change of the routes, which waits for that.
func (m *mesh) keepUp(routes *router.Routes, superseded <-chan struct{}, release func()) {
	for {
		select {
		case <-superseded:
		case <-m.ctx.Done():
			release()
			return
		}
		releaseOld := release
		superseded, release = m.peer.Follow()
		before := routes
		routes = m.follow()
		m.audience.missed(routes, "", false)
		if m.audience.sifts() && (!before.SamePlaces(routes.Pool) || routes.Pool.Holding() && !before.Pool.Holding()) {
			m.hearOut()
		}
		m.awaitHandovers(routes.Pool.BriefLimit() / 2) // held requests must not time out
		releaseOld()
		if frame := m.audience.renewal(); frame != nil {
			_ = m.tell(m.ctx, frame) // a server that misses this is greeted anew
		}
	}
}

// hearOut makes a change wait until each listener has reached it. As soon as a switch is
// done the servers are swept of the keys that they have lost, and from the start of a
// hold a key's expiry may be reported by both of its servers.
func (m *mesh) hearOut() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, st := range m.strands {
		done := make(chan struct{})
		m.handovers = append(m.handovers, done)
		go func() {
			defer close(done)
			_ = st.ask(m.ctx, farewellWait, order{}) // a slow one gets there by itself
		}()
	}
}

func (m *mesh) awaitHandovers(limit time.Duration) {
	m.mu.Lock()
	handovers := m.handovers
	m.handovers = nil
	m.mu.Unlock()
	ctx, cancel := context.WithTimeout(m.ctx, limit)
	defer cancel()
	for _, done := range handovers {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// follow brings the strands in line with the newest routes.
func (m *mesh) follow() *router.Routes {
	m.mu.Lock()
	defer m.mu.Unlock()
	routes, _ := m.peer.Routes()
	nodes := routes.Pool.Nodes
	if move := routes.Pool.Move; move != nil {
		nodes = slices.Concat(nodes, move.To.Nodes)
	}
	old := m.strands
	// Some of the expiries around a switch are reported only as the old owner is swept.
	if last := routes.Pool.LastMove; m.audience.sifts() && last.Running() && last.Outcome == router.MoveSwitched && last.Leftovers != nil {
		nodes = slices.Concat(nodes, slices.DeleteFunc(slices.Clone(last.Leftovers.Nodes), func(n router.Node) bool { return old[n.Addr] == nil }))
	}
	m.routes, m.strands = routes, map[string]*strand{}
	for _, n := range nodes {
		if m.strands[n.Addr] == nil && !n.Drained {
			if m.strands[n.Addr] = old[n.Addr]; old[n.Addr] == nil {
				m.strands[n.Addr] = m.spin(n.Addr)
				m.handovers = append(m.handovers, m.strands[n.Addr].tried)
			}
			delete(old, n.Addr)
		}
	}
	for _, leaving := range old {
		farewell, over := context.WithTimeout(m.ctx, farewellWait)
		m.handovers = append(m.handovers, farewell.Done())
		go func() { // once what it has already sent is heard
			defer over()
			_ = leaving.ask(m.ctx, routes.Pool.WaitLimit(), order{last: true})
			leaving.cut()
		}()
	}
	return routes
}

// tell sends commands to every server, and waits until they have taken effect.
// A server that is away gets the greeting on its return instead, so the
// greeting must already include them. It fails if none answers, or if one
// refuses or is full, since that one goes on serving others unheard.
func (m *mesh) tell(ctx context.Context, frame []byte) error {
	m.follow()
	m.mu.Lock()
	strands, patience := maps.Clone(m.strands), m.routes.Pool.WaitLimit()
	m.mu.Unlock()
	outcomes := make(chan error, len(strands))
	for addr, st := range strands {
		go func() {
			err := st.ask(ctx, patience, order{frame: frame})
			if errors.Is(err, errSilent) {
				m.replace(addr, st)
			}
			outcomes <- err
		}()
	}
	var refused, away error
	answered := false
	for range strands {
		err := <-outcomes
		if _, ok := errors.AsType[replyError](err); ok || errors.Is(err, wire.ErrFull) {
			refused = err
		}
		away, answered = cmp.Or(away, err), answered || err == nil
	}
	if answered || refused != nil {
		return refused
	}
	return away
}

// part sends every server its last commands, and waits briefly for them to take effect.
func (m *mesh) part(ctx context.Context, frame []byte) {
	m.mu.Lock()
	var asked sync.WaitGroup
	for _, st := range m.strands {
		asked.Go(func() { _ = st.ask(ctx, farewellWait, order{frame: frame, last: true}) }) // closing does the same
	}
	m.mu.Unlock()
	asked.Wait()
	m.close()
}

// replace starts afresh with a server that may have missed an order.
func (m *mesh) replace(addr string, st *strand) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if st.cut(); m.strands[addr] == st {
		m.strands[addr] = m.spin(addr)
	}
}

var errSilent = fmt.Errorf("node is %w: it did not answer in time", wire.ErrUnavailable)

func (st *strand) ask(ctx context.Context, patience time.Duration, o order) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	o.done = make(chan error, 1)
	for orders := st.orders; ; orders = nil {
		select {
		case orders <- o:
		case err := <-o.done:
			return err
		case <-ctx.Done():
			return errSilent
		}
	}
}

func (m *mesh) spin(addr string) *strand {
	ctx, cut := context.WithCancel(m.ctx)
	st := &strand{make(chan order), cut, make(chan struct{})}
	go func() {
		tried := sync.OnceFunc(func() { close(st.tried) })
		defer tried()
		pause := backoff.NewExponentialBackOff()
		pause.InitialInterval, pause.MaxInterval = firstRetry, slowestRetry
		for away := false; ctx.Err() == nil; away = true {
			err := m.listen(ctx, addr, st, func() {
				away = false
				pause.Reset()
				m.missed(addr, false)
				tried()
			})
			if tried(); ctx.Err() == nil {
				m.missed(addr, away)
				st.decline(ctx, pause.NextBackOff(), err)
			}
		}
	}()
	return st
}

func (m *mesh) missed(addr string, still bool) {
	routes, _ := m.peer.Routes()
	m.audience.missed(routes, addr, still)
}

// decline fails orders for a while.
func (st *strand) decline(ctx context.Context, d time.Duration, err error) {
	for over := time.After(d); ; {
		select {
		case o := <-st.orders:
			o.done <- err
		case <-over:
			return
		case <-ctx.Done():
			return
		}
	}
}

// listen serves one connection until it fails. It calls greeted once the
// server has accepted the greeting.
func (m *mesh) listen(ctx context.Context, addr string, st *strand, greeted func()) error {
	p, err := dial(ctx, m.peer, endpoint{addr, wire.ConnMode{Dialect: uint8(m.dialect)}})
	if err != nil {
		return err
	}
	defer p.close()
	defer context.AfterFunc(ctx, p.close)()
	routes, _ := m.peer.Routes()
	l := &line{private: p, listener: m.audience.attend(addr, routes)}
	defer l.end()
	// An order that is waiting goes with the greeting, which saves it a round trip.
	first := order{done: make(chan error, 1)}
	select {
	case first = <-st.orders:
	default:
	}
	if err = m.carryOut(l, slices.Concat(m.audience.greeting(), first.frame)); err == nil {
		greeted()
	}
	if first.done <- err; first.last {
		st.cut()
	}
	if err != nil || first.last {
		return err
	}
	beat := time.NewTicker(heartbeat)
	defer beat.Stop()
	for {
		select {
		case <-beat.C:
			m.test(l, m.audience.renewal())
		case <-l.superseded:
			m.test(l, nil)
		case o := <-st.orders:
			if o.done <- m.carryOut(l, o.frame); o.last {
				st.cut()
				return nil
			}
		case reply, open := <-p.replies:
			if !open {
				return p.lost()
			}
			l.pass(reply)
		}
	}
}

// test is carryOut that closes a silent connection, which ends its replies.
func (m *mesh) test(l *line, frame []byte) {
	defer l.closeIfSilent(heartbeat)()
	_ = m.carryOut(l, frame)
}

// carryOut sends commands, and goes on listening until they are done. That also
// brings a listener that sifts up to the present routes.
func (m *mesh) carryOut(l *line, frame []byte) error {
	if !m.audience.sifts() {
		return l.exchange(frame)
	}
	routes, superseded := m.peer.Routes()
	if l.superseded == nil {
		_ = l.exchange(l.begin(routes)) // a lost connection fails the next one too
	}
	l.superseded = superseded
	err := l.exchange(frame)
	if l.alive() {
		l.reach(routes)
	}
	return err
}

func (l *line) exchange(frame []byte) (err error) {
	l.send(slices.Concat(frame, pingRequest))
	for reply := range l.replies {
		if string(reply.frame) == "+PONG\r\n" || string(reply.frame) == "*2\r\n$4\r\npong\r\n$0\r\n\r\n" {
			reply.done()
			return err
		}
		// In a Redis Cluster all nodes but its owner turn a shard channel away.
		if cluster.Redirected(reply.frame).Kind == cluster.None {
			err = cmp.Or(err, refusal(reply.frame))
		}
		l.pass(reply)
	}
	return l.lost()
}

func (l *line) pass(reply received) {
	defer reply.done()
	if message := resp.Elements(reply.frame); len(message) >= 2 {
		l.hear(message, reply.frame)
	}
}
