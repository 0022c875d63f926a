// Package route is the vocabulary between a worker and the policies that decide
// where its requests go. Each policy is a wrapper in a package below this one. A
// wrapper embeds the next Route, and overrides only the methods that it needs:
//
//	type wrapper struct{ route.Route }
//
//	func (w wrapper) Send(c *route.Call) {
//		c.Await(w) // the outcome comes back through w.Replied
//		w.Route.Send(c)
//	}
//
// Every method is called on one worker's goroutine and must not block. Every call
// gets exactly one outcome. Wrappers do no I/O, so routetest can stand in for the
// worker and its servers.
package route

import (
	"errors"
	"time"

	"ringproxy/proxy/stats"
	"ringproxy/router"
)

// Route takes part in the steps of a request, which the methods follow in order.
type Route interface {
	// Admit reports whether a request may be sent now. If not, it is offered again
	// when one of its client's earlier calls has ended. A wrapper asks the next Route
	// only if it agrees itself, and changes its state only if that one agrees too.
	Admit(r *Request) bool
	// Group sorts the keys of a request: those with the same group may share a call.
	// It returns the key's node, another number below MaxGroups, or Apart.
	Group(r *Request, key []byte, node int) int
	// Send takes a call to a server, or answers it. The outcome may come before Send
	// returns.
	Send(c *Call)
	// Review sees a client's request after all its calls have succeeded. It reports
	// whether the client may have the reply. If not, the reply is dropped, and the
	// wrapper must call r.Owner.Retry once, later. Meanwhile the client's next requests
	// go ahead, unless Admit refuses them. A request that is InRun is not reviewed.
	Review(r *Request) bool
	// Wrote is told of each write that may have been carried out, before its client is.
	Wrote(w Write)
}

const (
	// MaxGroups bounds what Route.Group returns.
	MaxGroups = 1 << 14
	// Apart is the group of a looked-up key that needs a call to itself.
	Apart = -1
)

// Write says which keys may have changed.
type Write struct {
	Keys     [][]byte
	Database int
	// All means that any key of the pool may have.
	All bool
}

// Host is one worker's part of a pool, as its wrappers see it.
type Host interface {
	// Now reads the worker's monotonic clock.
	Now() time.Duration
	// Routes returns the routes that the worker now serves by.
	Routes() *router.Routes
	// After runs f on the worker once d has passed, unless stop is called first. A stop
	// that comes at the last moment may be too late. Any goroutine may call it.
	After(d time.Duration, f func()) (stop func())
	// Ask sends a wrapper's own call through the worker's present Route.
	Ask(c *Call)
	// Vet tells then, perhaps at once, whether a server would refuse a frame for its size.
	// Admission has asked that only of the server that a call goes to first.
	Vet(addr string, frame []byte, then func(refusal error))
	// Counts returns the worker's counters for the pool.
	Counts() *stats.PoolCounts
}

// ErrAgain is the outcome of a read that the worker is to admit and send once more.
// No client sees it.
var ErrAgain = errors.New("the read is to be sent again")
