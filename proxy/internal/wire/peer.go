package wire

import (
	"context"
	"errors"
	"sync"
	"time"

	"ringproxy/internal/txn"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

// Peer is a session's handle on its client and pool, for tasks and for
// goroutines that outlive them. It is safe for concurrent use. Methods that
// take a context may block, so Session.Next must not call them.
type Peer interface {
	// ID is unique among this proxy's clients.
	ID() uint64
	// Addr is the client's address.
	Addr() string
	// Internal reports that the client is this proxy itself, at work for the admin API.
	// It does not log in, and is Operator.
	Internal() bool
	// CheckPassword judges a login to an account, which is nil for a name that is no user's.
	// An account with no password takes any. Only Session.Next may call it, once for a request.
	CheckPassword(account *router.Account, password []byte) Verdict
	// Routes returns the pool's newest routes, and a channel that is closed
	// when they are replaced.
	Routes() (*router.Routes, <-chan struct{})
	// Follow is for a caller that must adapt to later routes. superseded is closed
	// when they come, and that change of topology waits for one call of release.
	Follow() (superseded <-chan struct{}, release func())
	// Admit waits, up to the pool's timeout, until the access is allowed: the
	// proxy has a lease and none of the keys is held or locked.
	Admit(ctx context.Context, a Access) (Permit, error)
	// Lock asks the leader for keys, on behalf of a permit that is Locking.
	Lock(scope txn.Scope) (txn.Lock, error)
	// Crossed counts a request that took locks, by the prefixes of its keys.
	Crossed(keys [][]byte)
	// LogFlush logs that the client, as that user, is emptying the pool or one of its databases.
	// It is called once for each such command that is allowed, before that is sent.
	LogFlush(user, command string)
	// Pool returns the client's pool.
	Pool() Pool
	// Ahead returns how many bytes the client has sent behind the running Task's command.
	// It may block, so Session.Next must not call it.
	Ahead() int
	// Dial opens a connection of the caller's own to one of the pool's
	// servers, with the handshake done. It fails fast if that is down.
	Dial(ctx context.Context, addr string, mode ConnMode) (PrivateConn, error)
	// Push sends the client a frame that answers no request, after the replies
	// to all commands read so far; it does not wait for a running Task. The
	// frame is the parts together. They are copied, and a large part only once for
	// all the clients that are pushed an equal one. Push never blocks: a client that
	// lets too many frames pile up is closed.
	Push(parts ...[]byte)
	// PushReply is Push for the running Task's reply, which then returns none. The frames
	// in behind follow it.
	PushReply(reply, behind []byte)
	// Visit shows the client as its worker sees it, unless it has gone. It waits for that
	// worker, so Session.Next must not call it.
	Visit(visit func(Client))
	// Hold counts a large reply against total_buffer until release is called, once
	// for all the clients that hold an equal one. The caller goes on with kept, which
	// it must not change. Hold may block, so Session.Next must not call it.
	Hold(reply []byte) (kept []byte, release func())
	// Reserve sets how many bytes the session holds beside Session.Buffered, for one
	// message that it is gathering. They count against total_buffer and not against
	// client_buffer. If there is no room for more, it reports false and changes nothing.
	// Calls must not overlap, and the last must be for 0.
	Reserve(bytes int) bool
	// Leaving is closed when the client has shut its side of the connection or
	// the proxy is stopping, and by Client.Interrupt. A task that may block without
	// limit asks for it, and then gives up.
	Leaving() <-chan struct{}
	// Hangup closes the client's connection.
	Hangup()
}

// Pool is a handle for work that has no client. It is safe for concurrent use.
type Pool interface {
	Admitter
	// Shared and Limits are as in Env.
	Shared() *Shared
	Limits() router.Limits
	// Listen returns the address at which this proxy serves the pool.
	Listen() string
	// RefusedClients counts the connections, to any pool, that this proxy had no room for.
	RefusedClients() uint64
	// Locked returns a number that changes each time that the whole pool is locked.
	Locked() uint64
	// Figures returns this proxy's counts of the pool, without its lists of keys, clients and
	// slow requests. It waits for every worker, so Session.Next must not call it.
	Figures() stats.Pool
	// Clients is Peer.Visit for each of the pool's clients on this proxy, one at a time.
	Clients(visit func(Client))
	// SlowLog has this proxy's slow requests to the pool.
	SlowLog() SlowLog
}

// Admitter is a Peer or a Pool.
type Admitter interface {
	Admit(ctx context.Context, a Access) (Permit, error)
}

// PrivateConn is a connection that a session has to itself. One goroutine may Send
// while another Awaits, and any may Close.
type PrivateConn interface {
	Send(frame []byte) error
	// Await returns the next reply, and waits for its start without limit, until
	// Close. Only so many large replies of one server are in memory uncounted, so the
	// caller must soon Push, Hold or drop the reply, and then call done, once.
	Await(shape Shape) (reply []byte, done func(), err error)
	// Silence returns for how long Await has been waiting for the server to send more.
	// Time in which the proxy itself keeps it waiting does not count.
	Silence() time.Duration
	Close() error
}

// Access is what a task is about to touch. Keys must stay unchanged until the
// permit is released.
type Access struct {
	Keys     [][]byte
	Database int
	// Elsewhere lists further databases in which the keys may be written.
	Elsewhere []int
	Write     bool
	// All covers every key of the pool. With Write it restarts a move.
	All  bool
	Role Role
}

// Role says how an access stands to the locks on keys.
type Role uint8

const (
	// Visiting waits for locks, and they wait for it.
	Visiting Role = iota
	// Locking takes its own locks. Only what it gives to Permit.Wrote is noted.
	Locking
	// Finishing is Locking for a request that has been committed. It waits for no hold.
	Finishing
)

// Permit lets a task use the nodes of one set of routes. A change of topology
// waits for it, so it must be released soon after Superseded is closed.
type Permit interface {
	WriteRecord
	Routes() *router.Routes
	// Superseded is closed when the pool has newer routes.
	Superseded() <-chan struct{}
	// Wanted is closed when a lock waits for the permit, which must then be released soon.
	Wanted() <-chan struct{}
	// Down returns why a node is known to be down, or nil.
	Down(node int) error
	// Wrote adds to what Release notes as written.
	Wrote(a Access)
	// Send sends requests over the shared links, in order, and waits for all
	// of their outcomes, which the caller owns.
	Send(requests ...Request) []Result
	// Executed says that the task's writes are all carried out, and that it only
	// waits for replicas. A change of topology then goes ahead, and Send fails.
	// Send does the same by itself if a stalled replica would delay such a change.
	Executed()
	// Release ends the permit and notes the keys written. unsure says that a
	// write on a connection of the task's own may yet land. After an error, what
	// the nodes replied does not count: a read may be tried again under a new
	// permit, and a write must report the error.
	Release(unsure bool) error
}

// Request is a frame for one node.
type Request struct {
	Node         int // index in Routes().Pool.Nodes
	Mode         ConnMode
	Frame        []byte
	Shape        Shape
	ExtraReplies int // as in Command
	// Harmless says that the request changes no data, though its permit is for
	// writing, so that its reply need not wait for replicas.
	Harmless bool
	// Patient marks a Fenced request that is waited for while its server says that it is
	// running a script, and then has that killed.
	Patient bool
}

// Shared is a protocol's state for one pool on one proxy.
type Shared struct {
	once  sync.Once
	value any
}

// Get returns the state, which the first call creates.
func (s *Shared) Get(create func() any) any {
	s.once.Do(func() { s.value = create() })
	return s.value
}

// Why a command was not carried out. An error's text is one line, and safe to
// show a client.
var (
	// ErrCrossNode: the command cannot be split, and its keys are on several nodes.
	ErrCrossNode = errors.New("keys are on different nodes")
	// ErrReserved: a key starts with router.ReservedPrefix.
	ErrReserved = errors.New("keys that start with " + router.ReservedPrefix + " are reserved")
	// ErrTooLarge: the reply is larger than the proxy may buffer.
	ErrTooLarge = errors.New("reply is too large for the proxy's buffer limits")
	// ErrFull is wrapped when the proxy or a server takes no more connections,
	// although the shared links may be well.
	ErrFull = errors.New("no room for another connection")
	// ErrUnavailable is wrapped by every failure to reach the keys' node in
	// time. A write that failed so may have been carried out.
	ErrUnavailable = errors.New("unavailable")
)

// Missable reports whether a read that failed with err counts as a miss.
func Missable(pool *router.Pool, err error) bool {
	return pool.FailedReadsMiss && errors.Is(err, ErrUnavailable)
}
