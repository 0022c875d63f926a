// Package ha keeps a cluster of proxies, and the nodes behind them, serving
// through changes and failures. Its subpackages each do one such job; this one
// holds the interfaces at which they meet each other and the request path.
package ha

import (
	"context"
	"errors"
	"net"
	"time"

	"ringproxy/router"
)

// Proxy is the local request path. It is safe for concurrent use.
type Proxy interface {
	// Apply starts serving a table, without waiting for requests in flight.
	// If a listener cannot be opened, the previous table stays.
	Apply(table *router.Table) error
	// Drain returns once the pool has no request in flight that was sent under
	// an earlier table, and the keys that those wrote are in the notes.
	Drain(ctx context.Context, pool string) error
	// Lease lets a leased pool serve under an epoch until the given time.
	Lease(pool string, epoch uint64, until time.Time)
	// TakeMoveNotes returns, and forgets, the moving keys written since the
	// last call. They are Lost unless id is the move in the current table.
	TakeMoveNotes(pool string, id uint64) router.Notes
	// TakeStandInNotes does the same for the keys of an ejected node. They are
	// Lost unless the node is ejected in the current table, and cover only the
	// time since this process first applied a table in which it was.
	TakeStandInNotes(pool, node string) router.Notes
	// StandInDatabases returns each database in which this process has ever
	// written to a stand-in.
	StandInDatabases(pool string) []int
	// TrustReplica lets the replica at addr serve reads until the given time.
	TrustReplica(pool, addr string, until time.Time)
	// TrustPrimary lets a restarted primary be served although the table has another
	// process on record for it. An empty runID withdraws that.
	TrustPrimary(pool, addr, runID string)
	// Status reports each primary of the pool as this proxy's links see it, in
	// the order of the pool's nodes.
	Status(pool string) []router.NodeStatus
}

// ErrInFlight is from a Leader.Settle that is held up only by requests already
// sent, and not by a proxy that could send more under an earlier epoch.
var ErrInFlight = errors.New("earlier requests are still in flight")

// Leader is what moves and failovers may do while this proxy leads. A proxy
// that stands alone leads a cluster of one. Every method fails once the
// leadership has ended.
type Leader interface {
	// Topology returns a copy of the newest committed topology.
	Topology() router.Topology
	// Commit passes a copy of the newest topology to change, and commits the
	// result under the next version unless change fails. Calls take turns.
	// change raises a pool's Epoch itself.
	Commit(ctx context.Context, change func(*router.Topology) error) (router.Topology, error)
	// Settle tells the proxies of the pool's committed epoch, marks its
	// servers, and returns once no proxy can serve under an earlier one. It
	// names the participants that drained and acknowledged the epoch.
	Settle(ctx context.Context, pool string) (acknowledged []string, err error)
	// Participants names each proxy in touch, by id and boot nonce.
	Participants() []string
	// Call runs a Handler on one participant, which may be this proxy. It fails
	// if that process is gone. request and response travel as JSON.
	Call(ctx context.Context, participant, method string, request, response any) error
}

// Chair is a Leader that can also keep a stream of its own to each proxy.
type Chair interface {
	Leader
	// Alone reports that the proxy has no peers, and can have none.
	Alone() bool
	// Term is higher for each later leader.
	Term() uint64
	// Confirm returns nil only if this proxy still led at some time after the call began.
	Confirm(ctx context.Context) error
	// Members returns the id of each proxy of the cluster, whether or not it is in touch.
	Members() []string
	// Dial opens a stream to another of them.
	Dial(ctx context.Context, member string) (net.Conn, error)
}

// Handler answers Leader.Call on every proxy. decode reads the request.
type Handler func(ctx context.Context, decode func(request any) error) (response any, err error)
