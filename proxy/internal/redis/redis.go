// Package redis makes a pool of Redis servers look like one. It checks every
// request in full before any of it is forwarded, and never lets a command that
// blocks or changes a connection's state onto a shared link.
//
// A request takes one of six paths, chosen by its row in the command table:
//
//	forward   the client's own bytes, on the worker       session.go, split.go
//	answer    the proxy's reply, on the worker            local.go, client.go
//	aside     the proxy's reply, on a task                clientlist.go, slowlog.go
//	plan      requests to several nodes, then a merge     plan.go, transaction.go
//	cross     steps on several nodes, under locks          crossing.go
//	private   a connection of the client's own            blocking.go, watch.go, mesh.go
//
// A blocking command that cannot wait on one node waits in the proxy: see inline.go.
//
// Before any of these, a request is judged by the rules of its client's user: see rights.go.
//
// The way in is Protocol.
package redis

import (
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/info"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

// Protocol speaks RESP2 and RESP3, which are dialects 0 and 1 of a wire.ConnMode.
var Protocol wire.Protocol = protocol{}

type protocol struct{}

func (protocol) NewCodec(env *wire.Env) wire.Codec { return &codec{env: env} }

func (protocol) NewScanner(wire.ConnMode) wire.Scanner { return new(scanner) }

func (protocol) TooManyClients() []byte { return []byte("-ERR max number of clients reached\r\n") }

func (protocol) Claim(key string, life time.Duration) ([]byte, wire.Shape) {
	return appendStrings(redcon.AppendArray(nil, 6), "SET", key, "", "NX", "PX", strconv.FormatInt(life.Milliseconds(), 10)), shapePlain
}

func (protocol) Taken(reply []byte) bool { return string(reply) == "$-1\r\n" }

func (protocol) Release(key string) ([]byte, wire.Shape) {
	return appendStrings(redcon.AppendArray(nil, 2), "DEL", key), shapePlain
}

func (protocol) Repeatable([]byte) bool { return true }

// scanner needs the shape only for fences, since RESP describes itself.
type scanner struct {
	replies resp.Scanner
	fences  fenceScanner
}

func (s *scanner) Scan(in []byte, shape wire.Shape) (int, bool, error) {
	if shape == shapeFence {
		return s.fences.scan(in)
	} else if shape&wire.Fenced != 0 && s.replies.Between() {
		s.fences.noteScript(in)
	}
	return s.replies.Scan(in)
}

func (s *scanner) Owed() int { return s.replies.Owed() }

func (s *scanner) Outcome(keys int) (missing int, refused bool) {
	return min(s.replies.Absent, keys), s.replies.Refused
}

// Shapes say what becomes of a node's reply.
const (
	shapePlain       wire.Shape           = iota
	shapeValues                           // MGET: one value for each key
	shapeSum                              // DEL and the like: the nodes' counts added
	shapeOK                               // MSET
	shapeExec                             // a whole transaction: only EXEC's reply counts
	shapeElementScan                      // HSCAN and the like: the cursor gets its server's tag
	shapeFence                            // the proxy's own ECHO
	shapeScript      = iota | wire.Fenced // the reply shows whether the node has a script
)

// poolState is what all workers of one proxy know of a pool.
type poolState struct {
	// idBase keeps client ids apart from other proxies', so that an id learnt
	// from one does not name a stranger on another. Ids stay below 2^53.
	idBase uint64
	// version is the oldest Redis version last seen among the nodes.
	version atomic.Pointer[string]
	// databases is how many databases the nodes are known to have.
	databases atomic.Int64

	clients   directory
	denials   denialLog
	monitors  monitors
	scripts   scriptCache
	libraries libraryCache
	reaches   reaches
	learner   learner
	tracking  hub
	litter    litterBin
	lobby     lobby
	counts    info.Counts

	longReplays longReplays
	subscribing changesUnderWay

	allowance allowance
	undecided atomic.Int64 // bytes that wait in the subscribers' sieves
	// listing is full while a command lists many keys.
	listing chan struct{}
}

func newPoolState() any {
	state := &poolState{idBase: rand.Uint64N(1<<13) << 40, listing: make(chan struct{}, 1)}
	state.scripts.allowance, state.longReplays.kills = &state.allowance, make(chan chan<- bool)
	return state
}
