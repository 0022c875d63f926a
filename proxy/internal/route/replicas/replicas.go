// Package replicas is the route wrapper that sends reads to a node's replicas. A
// client's read never passes its own write that is still in flight, and no client
// sees a replica fail: the primary is asked instead.
package replicas

import (
	"errors"

	"ringproxy/proxy/internal/route"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// Wrap returns a route that uses the replicas of nodes for which usable is true.
func Wrap(next route.Route, nodes []router.Node, usable func(addr string) bool) route.Route {
	return &wrapper{next, nodes, usable}
}

type wrapper struct {
	route.Route
	nodes  []router.Node
	usable func(addr string) bool
}

// client is what the wrapper remembers of a client.
type client struct {
	// onReplicas says that the requests in flight are reads that replicas may serve.
	onReplicas bool
}

// Admit keeps a client's requests in flight either all on replicas or all on
// primaries, since only a shared link keeps two requests in order. A read may follow
// a write to the primary, but a write waits for reads on replicas.
func (w *wrapper) Admit(r *route.Request) bool {
	if r.Repeated {
		return w.Route.Admit(r)
	}
	c, eligible := route.Get[client](&r.Client.State), !r.Write && !r.Pinned
	if r.Behind && c.onReplicas && !eligible || !w.Route.Admit(r) {
		return false
	}
	c.onReplicas = eligible && (!r.Behind || c.onReplicas)
	return true
}

func (w *wrapper) Send(call *route.Call) {
	r := call.Request
	if c := route.Find[client](&r.Client.State); c != nil && c.onReplicas && !r.Repeated {
		if addr := w.choose(call.Node, r.Client.ID); addr != "" {
			call.Server, call.Replica = addr, true
			call.Await(w)
		}
	}
	w.Route.Send(call)
}

// choose returns a usable replica of the node, or "". A client keeps to one, so that
// its reads do not go back in time.
func (w *wrapper) choose(node int, client uint64) string {
	replicas := w.nodes[node].Replicas
	for i := range uint64(len(replicas)) {
		if addr := replicas[(client+i)%uint64(len(replicas))]; w.usable(addr) {
			return addr
		}
	}
	return ""
}

// Replied has the read repeated on the primary if the replica failed it, or answered
// with an error, to which the primary may well have a better answer.
func (w *wrapper) Replied(call *route.Call, o route.Outcome) {
	if o.Refused || o.Err != nil && !errors.Is(o.Err, wire.ErrTooLarge) {
		o = route.Outcome{Err: route.ErrAgain}
	}
	call.Reply(o)
}
