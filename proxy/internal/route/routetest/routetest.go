// Package routetest stands in for a worker and its servers, so that a route wrapper
// can be tested with no socket and no real time. The test decides each outcome, and
// when it comes.
package routetest

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"testing"
	"time"

	"ringproxy/proxy/internal/route"
	"ringproxy/proxy/stats"
	"ringproxy/ring"
	"ringproxy/router"
)

// Worker is both the route.Host and the innermost route.Route.
type Worker struct {
	// Route is where Ask and Start send calls. The test sets it to its wrapper.
	Route route.Route
	// Sent are the calls that have reached a server, and have yet to be answered.
	Sent []*route.Call
	// Writes are those that Wrote was told of.
	Writes []route.Write
	// Refusals has what Vet says of each server.
	Refusals map[string]error

	t      testing.TB
	routes *router.Routes
	counts stats.PoolCounts
	now    time.Duration
	timers []*timer
}

type timer struct {
	due time.Duration
	run func()
}

// Pool returns a pool with a node at each address.
func Pool(addrs ...string) router.Pool {
	pool := router.Pool{Name: "p", Protocol: router.Redis}
	pool.Distribution = ring.Modulo
	for _, addr := range addrs {
		pool.Nodes = append(pool.Nodes, router.Node{Name: addr, Addr: addr, Weight: 1})
	}
	return pool
}

// New returns a worker for a pool.
func New(t testing.TB, pool router.Pool) *Worker {
	t.Helper()
	table, err := router.Compile(router.Topology{Pools: []router.Pool{pool}}, router.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return &Worker{t: t, routes: table.Pools[0], now: time.Hour}
}

// Now is for route.Host.
func (w *Worker) Now() time.Duration { return w.now }

// Routes is for route.Host.
func (w *Worker) Routes() *router.Routes { return w.routes }

// Counts is for route.Host.
func (w *Worker) Counts() *stats.PoolCounts { return &w.counts }

// Ask is for route.Host.
func (w *Worker) Ask(c *route.Call) { w.Route.Send(c) }

// Vet is for route.Host.
func (w *Worker) Vet(addr string, _ []byte, then func(refusal error)) { then(w.Refusals[addr]) }

// After is for route.Host. Only Pass runs the timers.
func (w *Worker) After(d time.Duration, f func()) (stop func()) {
	added := &timer{w.now + d, f}
	w.timers = append(w.timers, added)
	return func() { added.run = func() {} }
}

// Pass moves the clock on, and runs the timers that fall due meanwhile.
func (w *Worker) Pass(d time.Duration) {
	end := w.now + d
	for len(w.timers) > 0 {
		slices.SortStableFunc(w.timers, func(a, b *timer) int { return cmp.Compare(a.due, b.due) })
		next := w.timers[0]
		if next.due > end {
			break
		}
		w.timers, w.now = w.timers[1:], next.due
		next.run()
	}
	w.now = end
}

// Admit is for route.Route.
func (w *Worker) Admit(*route.Request) bool { return true }

// Group is for route.Route.
func (w *Worker) Group(_ *route.Request, _ []byte, node int) int { return node }

// Review is for route.Route.
func (w *Worker) Review(*route.Request) bool { return true }

// Wrote is for route.Route.
func (w *Worker) Wrote(write route.Write) { w.Writes = append(w.Writes, write) }

// Send is for route.Route. The call waits in Sent.
func (w *Worker) Send(c *route.Call) {
	c.Server = cmp.Or(c.Server, w.routes.Pool.Nodes[c.Node].Addr)
	w.Sent = append(w.Sent, c)
}

// Answer gives the oldest call in Sent its outcome. It returns the call as it was sent.
func (w *Worker) Answer(o route.Outcome) route.Call {
	w.t.Helper()
	if len(w.Sent) == 0 {
		w.t.Fatal("no call awaits an answer")
	}
	c := w.Sent[0]
	w.Sent = w.Sent[1:]
	sent := *c
	c.Reply(o)
	return sent
}

// Request is a request with one call, and what has become of it.
type Request struct {
	route.Request
	Frame string
	// Outcomes has one for each attempt that has ended.
	Outcomes []route.Outcome
	// Retries counts the calls of Retry.
	Retries int
	// TurnedAway says that TurnAway was called. Pipelined and Final are for the test to set.
	TurnedAway, Pipelined, Final bool
}

// Retry only counts. The test starts the request again when it likes.
func (r *Request) Retry() { r.Retries++ }

// TurnAway is for route.Owner.
func (r *Request) TurnAway() { r.TurnedAway = true }

// Alone is for route.Owner.
func (r *Request) Alone() bool { return !r.Pipelined }

// Answered is for route.Owner.
func (r *Request) Answered() bool { return r.Final }

// Connection is a route.Connection that says what the test has set.
type Connection struct{ IsLeaving, HasInput, IsCrowded, DoesResend, ReadOnly bool }

// Leaving is for route.Connection.
func (c *Connection) Leaving() bool { return c.IsLeaving }

// CaughtUp is for route.Connection.
func (c *Connection) CaughtUp() bool { return !c.HasInput }

// Crowded is for route.Connection.
func (c *Connection) Crowded() bool { return c.IsCrowded }

// Room is for route.Connection.
func (c *Connection) Room() int { return math.MaxInt }

// Resends is for route.Connection.
func (c *Connection) Resends() (netip.Addr, bool) { return netip.Addr{}, c.DoesResend }

// MayWrite is for route.Connection.
func (c *Connection) MayWrite([]byte) bool { return !c.ReadOnly }

// NewClient returns a client on a connection, which may be nil.
func NewClient(id uint64, conn *Connection) *route.Client {
	return &route.Client{ID: id, Connection: cmp.Or(conn, new(Connection))}
}

// Read returns a lookup of keys.
func Read(c *route.Client, frame string, keys ...string) *Request {
	r := &Request{Request: route.Request{Client: c, Lookup: true}, Frame: frame}
	r.Owner = r
	for _, key := range keys {
		r.Keys = append(r.Keys, []byte(key))
	}
	return r
}

// Write returns a write of keys.
func Write(c *route.Client, frame string, keys ...string) *Request {
	r := Read(c, frame, keys...)
	r.Lookup, r.Write = false, true
	return r
}

// Following marks the request as one that has earlier requests unanswered.
func (r *Request) Following() *Request {
	r.Behind, r.Pipelined = true, true
	return r
}

// Start admits and sends a request, and reports whether it was admitted.
func (w *Worker) Start(r *Request) bool {
	r.Repeated = len(r.Outcomes) > 0
	if !w.Route.Admit(&r.Request) {
		return false
	}
	c := &route.Call{Request: &r.Request, Frame: []byte(r.Frame), Keys: r.Keys, Write: r.Write, Node: w.routes.Owner(r.Keys[0])}
	c.Await(route.ReceiverFunc(func(_ *route.Call, o route.Outcome) { r.Outcomes = append(r.Outcomes, o) }))
	w.Route.Send(c)
	return true
}
