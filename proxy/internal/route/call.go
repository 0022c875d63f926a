package route

import (
	"net/netip"

	"ringproxy/proxy/internal/wire"
)

// Client is the sender of requests whose order must be kept.
type Client struct {
	// ID is unique within the proxy. It is 0 for a task or a wrapper.
	ID uint64
	// Connection is set if ID is.
	Connection
	// AdmitTask is set by a wrapper that holds requests. It reports whether a task, whose
	// keys are unknown, may start before they are answered.
	AdmitTask func() bool
	State     State
}

// Connection is what a wrapper that holds a client's requests may ask about the client.
type Connection interface {
	// Leaving reports that the client will send nothing more.
	Leaving() bool
	// CaughtUp reports that all the input that has been read has been acted on, so that
	// the next request was not sent along with the earlier ones.
	CaughtUp() bool
	// Crowded reports that the client's later requests cannot go on until the held ones
	// are answered.
	Crowded() bool
	// Room returns how many more replies may be fetched for the client now.
	Room() int
	// Resends reports whether the client's library keeps a pool of connections, and will
	// send a request again after Owner.TurnAway. If so, it returns the client's host.
	Resends() (netip.Addr, bool)
	// MayWrite reports whether the client's user may write a key with any command.
	MayWrite(key []byte) bool
}

// Owner is the worker's side of a client's request.
type Owner interface {
	// Retry admits and sends the request again, after Review has refused its reply.
	// The client's later requests may have been sent meanwhile.
	Retry()
	// TurnAway may take the place of Retry if the request is Alone and its client Resends.
	// It answers with an error that asks for that.
	TurnAway()
	// Alone reports that the client is waiting for this request and no other.
	Alone() bool
	// Answered reports that the reply is final, though it may wait for earlier ones.
	Answered() bool
}

// Request is one command. It and its keys last until its reply is made.
type Request struct {
	Client *Client
	// Keys is empty for a task's request, which names its node instead.
	Keys [][]byte
	Mode wire.ConnMode
	// These are as in wire.Ticket.
	Write, Lookup, Pinned, Channel bool

	// Behind says that the client has earlier requests unanswered, other than those that
	// Review has held, and BehindWrite that one of those is a write.
	Behind, BehindWrite bool
	// InRun says that the request shares its batch with others. If Admit refuses it,
	// it is offered next as a batch of its own.
	InRun bool
	// Repeated says that the request has been sent before, and has its place in the order.
	Repeated bool
	// Own marks a wrapper's request, which the statistics leave out.
	Own bool

	Owner Owner
	// Watcher is set by a wrapper that may hold the request. It is told when the request's
	// life ends, with a reply or without, and must send nothing then.
	Watcher interface{ Ended() }
	// State lasts through all attempts.
	State State
}

// Call is one frame of a request, on its way to one server. A wrapper may change it
// and pass it on, also more than once, until it calls Reply.
type Call struct {
	Request *Request
	// Frame lasts until the outcome, except that a write's lasts only until Send
	// returns, unless the pool is a Redis Cluster.
	Frame        []byte
	Shape        wire.Shape
	ExtraReplies int
	// Keys are the request's keys that the frame has.
	Keys [][]byte
	// Write says that the frame may change data, and so must be confirmed under sync.
	Write bool

	// Node is an index in the pool's nodes. The call goes to its primary, unless Server
	// has another address. Once the call is sent, Server has where it went.
	Node   int
	Server string
	// Replica says that Server is a replica, whose failure the client will not see.
	Replica bool

	// Carrier and Index are the worker's record of the call. A wrapper leaves them
	// alone, and empty in a call that it makes.
	Carrier any
	Index   int

	receivers []Receiver
}

// Outcome is a server's replies to a call, or why there are none.
type Outcome struct {
	// Reply is valid only until Replied returns. It is empty if it was too large to
	// hold, and has been passed on to the client as it came.
	Reply []byte
	Err   error
	// Unsure means that the frame may have reached the server despite Err.
	Unsure bool
	// Refused means that Reply is an error.
	Refused bool
	// Found and Missing say so of all the keys of a lookup.
	Found, Missing bool
}

// Receiver is told the outcome of a call. It passes that or another on with
// Call.Reply, or sends the call again.
type Receiver interface {
	Replied(c *Call, o Outcome)
}

// ReceiverFunc makes a Receiver of a function.
type ReceiverFunc func(c *Call, o Outcome)

// Replied calls f.
func (f ReceiverFunc) Replied(c *Call, o Outcome) { f(c, o) }

// Await has the call's next outcome go to r, ahead of those who already wait for it.
func (c *Call) Await(r Receiver) { c.receivers = append(c.receivers, r) }

// Reply passes an outcome to the receiver that was added last. The call and its
// request may be in other use by the time that it returns.
func (c *Call) Reply(o Outcome) {
	last := len(c.receivers) - 1
	r := c.receivers[last]
	c.receivers[last], c.receivers = nil, c.receivers[:last]
	r.Replied(c, o)
}

// Reset empties a call that has had its outcome, for another use.
func (c *Call) Reset() { *c = Call{receivers: c.receivers[:0]} }
