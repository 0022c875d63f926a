// Package wire is the vocabulary between the proxy's workers and its
// protocols. A protocol does no I/O: it turns a client's bytes into Commands,
// finds where a node's replies end, and words the proxy's own answers. In
// return for having its frames forwarded as they are, it guarantees that a
// node answers each with exactly the replies announced.
//
// Unless a comment says otherwise, a slice passed across this boundary is
// valid only until the call returns.
package wire

import (
	"context"
	"time"

	"ringproxy/proxy/stats"
	"ringproxy/router"
)

// Protocol is a stateless entry point, safe for concurrent use.
type Protocol interface {
	// NewCodec returns the codec of one pool on one worker.
	NewCodec(env *Env) Codec
	// NewScanner returns the reply scanner of one connection to a node.
	NewScanner(mode ConnMode) Scanner
	// Handshake readies a new connection to one of the pool's servers for the
	// mode, and fails if the server cannot take requests. It returns what
	// Evict needs to end this connection from another one, if anything.
	Handshake(conn Conn, pool *router.Pool, mode ConnMode) (identity string, err error)
	// Evict has the server close an earlier connection, and reports whether
	// that connection is now certainly gone.
	Evict(conn Conn, identity string) bool
	// Probe returns a harmless request with one reply. The frame is constant.
	Probe(mode ConnMode) (frame []byte, shape Shape)
	// Unfit returns an error if a probe's reply shows that the server cannot
	// take requests.
	Unfit(reply []byte) error
	// Claim returns a request for the default mode that creates a key, for about
	// that long, unless it exists. Taken reports whether the reply says that it
	// did exist. Release returns a request that deletes the key.
	Claim(key string, life time.Duration) ([]byte, Shape)
	Taken(reply []byte) bool
	Release(key string) ([]byte, Shape)
	// Repeatable reports whether the reply to a lookup that found its key may be
	// given to later readers too.
	Repeatable(reply []byte) bool
	// TooManyClients returns the last words to a client over the limit.
	TooManyClients() []byte
}

// Env is a codec's view of its pool. The worker replaces the fields between
// calls, so a codec reads them anew each time and a Task never does.
type Env struct {
	Routes *router.Routes
	Limits router.Limits // effective
	// Shared lasts as long as the pool and is the same on every worker.
	Shared *Shared
}

// ConnMode tells apart the links that a worker keeps to one node: requests share
// a link only if their modes are equal. Dialect 0 in the pool's database is
// the default mode.
type ConnMode struct {
	Dialect  uint8
	Database uint16
}

// Shape tells a protocol what reply to expect. Only the protocol reads it, but
// for the flag Fenced.
type Shape uint16

// Fenced marks a request that a server may answer with more than one reply.
const Fenced Shape = 1 << 15

// Fencer is a Protocol that has Fenced requests.
type Fencer interface {
	// Fence returns the request that follows one on a link, which has had a number
	// of them before. Scanning its reply puts the link back in step.
	Fence(number uint64) (frame []byte, shape Shape)
	// Kill returns the request that ends a running script. Its reply is like a probe's.
	Kill() []byte
}

// Codec serves all of a worker's clients of one pool, on the worker's
// goroutine, so it is the place for scratch space.
type Codec interface {
	// NewSession returns the state of a new client.
	NewSession(peer Peer) Session
	// AppendPart appends the request for some of a Split command's keys, given
	// as ascending indexes into c.Keys. It has one reply.
	AppendPart(dst []byte, c *Command, keys []int32) []byte
	// AppendMerged appends the reply to a Split command.
	AppendMerged(dst []byte, t *Ticket, m *Merge) []byte
	// AppendSlice appends what the client gets for some of the keys of a Split Lookup
	// whose reply is too large to hold. It reports whether the reply has ended, which a
	// failure may make it do early.
	AppendSlice(dst []byte, t *Ticket, s Slice) (_ []byte, ended bool)
	// AppendRewritten appends what the client gets for a node's replies to a
	// Forward command with Ticket.Rewrite. That may be nothing.
	AppendRewritten(dst []byte, t *Ticket, reply []byte) []byte
	// AppendFailure appends the reply to a command that the proxy could not
	// carry out. It is a miss where Missable allows one.
	AppendFailure(dst []byte, t *Ticket, err error) []byte
	// ReadError returns the cause of a reply that is an error, and the word that it starts with
	// if it has one. The start of the reply is enough. own says that no server had a part in it.
	ReadError(reply []byte, own bool) (word []byte, cause stats.Cause)
	// LargestValue returns the place and size of the largest value in the client's reply to a
	// Lookup of keys, or to a Listed command. The size is 0 if there is none.
	LargestValue(reply []byte, keys [][]byte) (place, size int)
}

// Session is the protocol state of one client. It is small, and holds no
// buffer between requests.
type Session interface {
	// Next describes the first request of in, in c, which arrives zeroed. It
	// returns how many bytes it consumed, or 0 if the request is incomplete.
	// The next call then has the same bytes and more, perhaps at another
	// address, and resumes without rereading them. c may point into in and
	// into the codec's scratch space until the next call on that codec.
	// With 0 and a Run in c, the request is whole but cannot be described until
	// that Task, which has no reply, has run. It also returns 0 for the verdict Later.
	Next(in []byte, c *Command) int
	// NextPlain describes the plain requests at the start of in, as many as fit in run,
	// and returns their number and their mode. It changes nothing in the session, and may
	// stop at any request: Next reads the same bytes to the same effect.
	NextPlain(in []byte, run []Plain) (n int, mode ConnMode)
	// Buffered returns the bytes that the session holds for its client, such
	// as a transaction's queue.
	Buffered() int
	// Locked reports whether the client has yet to log in.
	Locked() bool
	// Close releases what the session holds, without blocking. It comes after
	// the session's last Task has returned.
	Close()
}

// Accounted is a Session whose client is one of the pool's users.
type Accounted interface {
	// Account returns the client's account under the codec's present routes, or nil if it is Locked.
	// It is called on the worker, also while a Task runs, and is cheap.
	Account() *router.Account
}

// Rerouter is a Session that has Tentative commands.
type Rerouter interface {
	// Reroute makes a Run of the command that Next has just described.
	Reroute(c *Command)
}

// Plain describes a request that names one key, is forwarded as it came, and whose one
// reply is passed back as it comes. Most requests are plain.
type Plain struct {
	// These are offsets in the input. The request starts where the one before it ends.
	KeyStart, KeyEnd, End uint32
	// These are as in Ticket.
	Sought        int32
	Verb          Verb
	Shape         Shape
	Write, Lookup bool
}

// Action is what the worker does with a Command.
type Action uint8

// The actions.
const (
	// Answer sends Frame, which may be empty, to the client in its turn.
	Answer Action = iota
	// Forward sends Frame to the node of Keys, of which there is at least one.
	// If they are on several nodes, the command fails with ErrCrossNode.
	Forward
	// Split sends each node its part of Keys and merges the replies. If one
	// node has them all and Frame is set, it is treated as Forward.
	Split
	// Run calls Task on a goroutine once the client's earlier commands are
	// answered. Next is not called again until it returns, so the task may
	// use the session.
	Run
)

// Command is one request of a client.
type Command struct {
	Action Action
	Frame  []byte
	// Keys are as the node will see them.
	Keys [][]byte
	// Args is for AppendPart alone.
	Args [][]byte
	// ExtraReplies is how many replies to Frame come before the last one. They are
	// all passed on together.
	ExtraReplies int
	// Task is for Run. It must not point into the client's input.
	Task Task
	// TaskArgs is how many arguments the task holds.
	TaskArgs int
	// Tentative marks a Forward that is right only under the present routes. If it cannot
	// go at once, the session is asked as a Rerouter.
	Tentative bool
	// Close ends the connection after this command's reply.
	Close bool
	// NoRequest marks an Answer to bytes that are not counted, such as an empty line.
	NoRequest bool
	// Own says that no server has a part in a Run's reply.
	Own bool
	// Mentions are for an Answer or a Run, which has KeyCount keys.
	Mentions []Mention
	KeyCount int
	Ticket
}

// Ticket is what the worker keeps of a Command until its reply is made.
type Ticket struct {
	Mode  ConnMode
	Shape Shape
	Verb  Verb
	// Sought is how many values the reply shows to be hits or misses, if this is no Lookup.
	// It is only for counting.
	Sought int32
	// LargestValue is the size of the largest value that a write of several keys has, and
	// LargestKey the place of its key.
	LargestValue, LargestKey int
	// Listed says that the reply lists those of several commands, and the codec is a Lister.
	// Any mentions are one for each command, as far as they go.
	Listed bool
	// Silent keeps the reply from the client, whatever the Action.
	Silent bool
	// Write is true unless the command certainly changes nothing.
	Write bool
	// Lookup marks a command whose reply shows each key to be a hit or a miss.
	// If it has several keys, it is a Split.
	Lookup bool
	// Pinned keeps a read from replicas, the near cache and the fill guard.
	Pinned bool
	// Channel says that the key only chooses a node: any would take the command.
	Channel bool
	// Rewrite passes the reply through Codec.AppendRewritten.
	Rewrite bool
	// Memo is whatever else the codec needs for the reply.
	Memo []byte
	// Server is the address that replied. The worker sets it for AppendRewritten.
	Server string
}

// Merge holds the outcome of a Split command.
type Merge struct {
	Keys [][]byte
	// PartOf gives, for each key, its index in Parts.
	PartOf []int32
	// Parts belong to the callee, which may reslice the replies as it reads.
	Parts []Result
}

// Slice holds the outcome for neighbouring keys of a Split command.
type Slice struct {
	*Merge
	// Before and After count the command's other keys.
	Before, After int
}

// Result is a node's replies to one request, or why there are none.
type Result struct {
	Reply []byte
	Err   error
	// Unsent says that a task's request has failed without reaching its node.
	Unsent bool
	// Server is the address that replied to a part of a Split command.
	Server string
}

// Scanner finds the ends of the replies on one connection.
type Scanner interface {
	// Scan consumes as much as it can of the current reply, to a request of
	// the given shape, and reports whether the reply ended there. It may leave
	// only an unfinished line or header, of at most 64 KiB, which the next call
	// has again; values are consumed as they come. An error means that the
	// connection is out of step and must be closed.
	Scan(in []byte, shape Shape) (n int, done bool, err error)
	// Owed returns how many more bytes the current reply has, at least.
	Owed() int
	// Outcome describes the reply that has just ended: whether it is an error
	// and, if it answers a Lookup of so many keys, how many were missing.
	Outcome(keys int) (missing int, refused bool)
}

// Joiner is a Scanner that can send neighbouring requests as one, and still
// gives each the reply that it would have had alone.
type Joiner interface {
	// Join takes a frame with one reply, if it can, and returns the shape with
	// which to scan that reply.
	Join(frame []byte, shape Shape) (Shape, bool)
	// Joined returns what stands for the frames taken since the last call. It
	// must be sent before any later frame.
	Joined() []byte
	// Ending returns what the reply that has just ended lacks, if anything.
	Ending() []byte
}

// Substituter is a Scanner that learns in the handshake whether its server would
// misread some frames.
type Substituter interface {
	// Substitution returns nil if the server may be sent any frame.
	Substitution() Substitution
}

// Substitution returns the frame to send: the given one, or a harmless one whose
// reply the Scanner takes for that shape.
type Substitution func(frame []byte, shape Shape) []byte

// Conn is a connection to a node that one caller has to itself. One goroutine
// may Send while another Receives, and any may Close.
type Conn interface {
	Send(frame []byte) error
	// Receive returns the next reply, which the caller owns. A connection from
	// Peer.Dial waits for it without limit, until Close.
	Receive(shape Shape) ([]byte, error)
	Close() error
}

// Task is a command of several steps. It returns the client's reply, which
// the worker then owns. ctx ends when the connection is closed.
type Task func(ctx context.Context) []byte
