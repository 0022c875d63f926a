// Package slow tells the request that was slow from those that only waited behind it.
//
// Timing cannot do that. A server answers a pipeline all at once, and makes every other
// connection wait too. So a worker only notes a Stall, with the requests that were in it,
// and the server's own slow log says which of them ran for long. A request is called a
// culprit only on that evidence, or when most of its time went on its own bytes. The package
// does no I/O, and nothing is asked of a server until somebody reads the Log.
package slow

import (
	"time"

	"github.com/cespare/xxhash/v2"

	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
)

// MostSuspects is more requests than a server takes from a connection in one read.
const MostSuspects = 512

// Stall is a time in which requests were waiting: all those on one link, or one task.
type Stall struct {
	// First describes the request that had waited longest. Its Role is not set.
	First stats.Slow
	// SecondKey is the shown key of the next.
	SecondKey string
	// Server is the address that the link leads to, and Via its own. Both are empty for a task,
	// which may have used any server.
	Server, Via string
	// Large says that most of First's time went on carrying it or its reply.
	Large bool
	// Unanswered says that the proxy gave up, so the server may still be running the culprit.
	Unanswered bool
	// Requests counts them all. Suspects are the earliest, starting with First.
	Requests int
	Suspects []Suspect
	Senders  []stats.Sender
}

// Suspect is enough of a request to know it in a server's log.
type Suspect struct {
	// Key is the Fingerprint of its first key, or 0 if it has none.
	Key uint64
	// Size is its bytes as sent, or 0 if those are not known.
	Size uint32
	Verb wire.Verb
	// Sender is an index in the Stall's Senders.
	Sender uint16
	Write  bool
}

// Fingerprint covers as much of a key as a server logs.
func Fingerprint(key []byte) uint64 {
	if key == nil {
		return 0
	}
	return xxhash.Sum64(key[:min(len(key), stats.ShownKeyLength)]) | 1
}

func (s *Stall) end() time.Time { return s.First.At.Add(s.First.Duration) }

// Evidence is what one server has logged.
type Evidence struct {
	Server, Node string
	// Shared says that the server also has keys that the pool's clients may not know of.
	Shared bool
	wire.Testimony
}
