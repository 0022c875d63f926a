// Package journal carries the operations of package txn to Redis servers, over the
// shared links. A change lands only behind its fence, whole, and together with its entry
// in router.JournalKey.
//
// A change runs as MULTI, so that its replies are the server's own. A script in front
// looks at the fence, and spoils a WATCH if that is wrong. A server that is full refuses
// MULTI, and so a change that must not fail is then made by a script.
package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// Store is a txn.Store.
type Store struct {
	// Learn returns the pool's learnt commands, for a request whose own the table lacks. It
	// may ask the nodes. A store that runs no client's commands needs none.
	Learn func(args [][]byte) *command.Catalog

	pool   wire.Admitter
	permit wire.Permit // nil after Close
	routes *router.Routes
	// unsure says that a change may yet land.
	unsure bool
}

// Open returns the store of a permit, which it takes over.
func Open(pool wire.Admitter, permit wire.Permit) *Store {
	return &Store{pool: pool, permit: permit, routes: permit.Routes()}
}

// Finishing is the access of work on what has been committed.
var Finishing = wire.Access{Write: true, Role: wire.Finishing}

// Routes returns the routes in use.
func (s *Store) Routes() *router.Routes { return s.routes }

// Nodes implements txn.Store.
func (s *Store) Nodes() (names []string) {
	for _, n := range s.routes.Pool.Nodes {
		if !n.Ejected && !n.Drained {
			names = append(names, n.Name)
		}
	}
	return names
}

// Superseded implements txn.Store.
func (s *Store) Superseded() <-chan struct{} {
	if s.permit == nil {
		return nil
	}
	return s.permit.Superseded()
}

var errNewOwners = fmt.Errorf("a node became %w, and its keys have gone to others", wire.ErrUnavailable)

// Refresh implements txn.Store.
func (s *Store) Refresh() error {
	if err := s.Close(); err != nil {
		return err
	}
	permit, err := s.pool.Admit(context.Background(), Finishing)
	if err != nil {
		return err
	}
	before := s.routes
	if s.permit, s.routes = permit, permit.Routes(); !s.routes.SameOwners(before) {
		return errNewOwners
	}
	return nil
}

// Close implements txn.Store. It may be called again.
func (s *Store) Close() error {
	permit := s.permit
	if s.permit = nil; permit == nil {
		return nil
	}
	return permit.Release(s.unsure)
}

// Wrote notes keys that a txn.Program may write. Those of a change are noted unasked.
func (s *Store) Wrote(a wire.Access) {
	if s.permit != nil {
		s.permit.Wrote(a)
	}
}

// mostTries bounds how often Do sends one operation.
const mostTries = 8

// Do implements txn.Store.
func (s *Store) Do(ops ...txn.Op) []txn.Outcome {
	outcomes, left := make([]txn.Outcome, len(ops)), make([]*exchange, 0, len(ops))
	for i := range ops {
		e := &exchange{store: s, op: &ops[i], outcome: &outcomes[i], home: s.routes.Pool.Database}
		if s.route(e) {
			e.compose()
			left = append(left, e)
		}
	}
	for range mostTries {
		requests := make([]wire.Request, 0, len(left))
		for _, e := range left {
			requests = append(requests, e.requests...)
		}
		if len(requests) == 0 {
			break
		}
		results := s.permit.Send(requests...)
		left = slices.DeleteFunc(left, func(e *exchange) bool {
			own := results[:len(e.requests)]
			results = results[len(own):]
			return s.failed(e, own) || !e.judge(own)
		})
	}
	for _, e := range left {
		*e.outcome = txn.Outcome{Status: txn.Postponed}
	}
	return outcomes
}

// route finds the operation's node, and reports whether it may be sent there.
func (s *Store) route(e *exchange) bool {
	op, nodes := e.op, s.routes.Pool.Nodes
	e.node = slices.IndexFunc(nodes, func(n router.Node) bool { return n.Name == op.Node })
	writesKeys := op.Kind == txn.Change && len(op.Commands) > 0 || op.Kind == txn.Run && op.Set != nil
	switch {
	case e.node < 0 || s.permit == nil:
		*e.outcome = txn.Outcome{Status: txn.Refused, Err: errNewOwners}
	case nodes[e.node].Held, op.Committed && writesKeys && s.routes.Outsider():
		*e.outcome = txn.Outcome{Status: txn.Postponed}
	case op.Kind == txn.Inspect && s.permit.Down(e.node) != nil:
		// Asking would use up the patience that clients' requests are owed.
		*e.outcome = txn.Outcome{Status: txn.Refused, Err: s.permit.Down(e.node)}
	default:
		if writesKeys {
			s.noteWrites(op.Commands)
		}
		return true
	}
	return false
}

// failed gives an operation its outcome if one of its requests got no reply.
func (s *Store) failed(e *exchange, results []wire.Result) bool {
	i := slices.IndexFunc(results, func(r wire.Result) bool { return r.Err != nil })
	if i < 0 {
		return false
	}
	*e.outcome = txn.Outcome{Status: txn.Refused, Err: results[i].Err}
	select {
	case <-s.Superseded():
		if results[i].Unsent && errors.Is(results[i].Err, wire.ErrUnavailable) {
			e.outcome.Status = txn.Postponed
		}
	default:
	}
	if !results[i].Unsent && !e.requests[i].Harmless {
		e.outcome.Status, s.unsure = txn.Unknown, true
	}
	return true
}
