package redis

import (
	"ringproxy/router"
)

// scriptNeeds is what a script or a function asks of an atomic pool.
type scriptNeeds struct {
	// replay is false if it runs on one node as any other command does, though perhaps guarded.
	replay bool
	// writes is false if it certainly writes nothing.
	writes bool
	// undeclared is false if it certainly uses only the keys that it declares.
	undeclared bool
}

// needsOf sorts a request for which runsScript is true. It must not block.
func (s *session) needsOf(r request, _ *router.Routes) scriptNeeds {
	return scriptNeeds{writes: r.spec.Write}
}

// resumption is where a script has got to, as recovery finds it.
type resumption struct {
	// note is what crossing.run or crossing.apply was last given, and kept what that stored.
	note []byte
	kept [][]byte
}

// replay runs a script under locks, and returns its reply. from is nil unless it is being
// recovered. The reply is ignored if x.txn.Err is set.
func (x *crossing) replay(request, *resumption) []byte { return failure(errCrossSlot) }
