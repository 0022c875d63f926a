package wire

import (
	"errors"
	"time"

	"ringproxy/proxy/stats"
)

// Mention is a key that a request names without sending it anywhere yet, as a task or a
// queued command does. It is only for telling who is doing what.
type Mention struct {
	// Verb is the request's, or that of the command in a transaction.
	Verb Verb
	// Key is nil if the command has none.
	Key []byte
	// Sole says that the command has no other key.
	Sole bool
}

// MostMentions is the most that a Command has.
const MostMentions = 1024

// CauseOf returns the cause under which a failure to carry out a command is counted.
func CauseOf(err error) stats.Cause {
	switch {
	case errors.Is(err, ErrCrossNode):
		return stats.CrossNode
	case errors.Is(err, ErrReserved):
		return stats.ReservedKey
	case errors.Is(err, ErrTooLarge), errors.Is(err, ErrOverLimit):
		return stats.TooLarge
	}
	return stats.Unavailable
}

// Lister is a Codec that has Listed commands.
type Lister interface {
	// EachError calls visit with the place and bytes of each error in the reply to one.
	EachError(reply []byte, visit func(place int, element []byte))
}

// Namer is a Session whose client can give itself a name. Name is safe for concurrent use.
type Namer interface {
	Name() string
}

// Client is a connection as its worker sees it. It is valid only during the call that is
// given it, which runs on that worker and must not block.
type Client interface {
	// Session may be used as in Next, unless the facts say that it is Busy.
	Session() Session
	Facts() ClientFacts
	// Close ends the connection at once.
	Close()
	// Quit ends it after the replies to the requests already read.
	Quit()
	// Interrupt closes Peer.Leaving for the running Task alone.
	Interrupt()
}

// ClientFacts are what the worker knows of a connection.
type ClientFacts struct {
	Addr, LocalAddr string
	// Descriptor is -1 unless the worker polls the very socket that was accepted.
	Descriptor int
	Age, Idle  time.Duration
	// Verb is that of the latest request.
	Verb Verb
	// Requests, BytesIn and BytesOut are totals.
	Requests, BytesIn, BytesOut uint64
	// Input is the bytes of unanswered requests, and InputRoom what the buffer has to spare.
	// Output is the bytes of unread replies, and Memory all that the client holds.
	Input, InputRoom, Output, Memory int
	// Busy means that a Task is running, and Blocked that it may wait without limit.
	Busy, Blocked bool
	// Congested means that the client is not taking its replies, and Paused that it is not being read.
	Congested, Paused bool
}

// Witness is a Protocol whose servers keep a log of the commands that were slow to run.
type Witness interface {
	// Testify asks a server for that log.
	Testify(conn Conn) (Testimony, error)
}

// Testimony is a server's slow log.
type Testimony struct {
	// SeenAs is this proxy's host as the server sees it, or "" if the server did not say.
	SeenAs  string
	Entries []SlowEntry // oldest first
}

// SlowEntry is a command that was slow to run.
type SlowEntry struct {
	// ID is unique while the server runs.
	ID string
	// The command ended within a second after Ended, which is on this proxy's clock.
	Ended    time.Time
	Duration time.Duration
	// Name is the command's, as for VerbOf.
	Name string
	// Guessed says that the command is not known, so that its name and Keys may be secrets.
	Guessed bool
	// Trivial says that it has no work to do, so it was slow only because its server stalled.
	Trivial bool
	// Script says that it ran a script or a function, which a proxy may have reworded.
	Script bool
	// Words are the command's as the server kept them, and Keys those that are keys.
	// A long word is cut after stats.ShownKeyLength bytes.
	Words, Keys []string
	// Size is the bytes of the request, or 0 if those are not known.
	Size int
	// Client is the address that it came from, and Proxied says that this is some proxy's.
	Client  string
	Proxied bool
}

// SlowRecord is a request of this proxy's clients for a protocol's own slow log.
type SlowRecord struct {
	// Number rises with each record.
	Number uint64
	stats.Slow
	// Words are the request's, as far as they are known.
	Words []string
}

// MostSlowRecords is how many a SlowLog keeps.
const MostSlowRecords = 256

// SlowLog holds a pool's slow requests. It is safe for concurrent use.
type SlowLog interface {
	// Records returns those that were not just waiting for another, newest first. It asks the
	// servers about the latest ones, so Session.Next must not call it.
	Records() []SlowRecord
	// Forget keeps all so far out of Records. Session.Next must not call it either.
	Forget()
}
