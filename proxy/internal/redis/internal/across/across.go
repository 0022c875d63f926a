// Package across turns one command whose keys are on several nodes into steps that give
// the result and the reply of a lone Redis. It does no I/O of its own, and writes
// nothing: it reads through a Pool whose keys are locked, and returns what to write.
//
//	plan, err := across.Make(pool, request)
//	reply := plan.Reply.Of(write(plan.Steps))
package across

import (
	"errors"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
)

// Pool is the nodes, as a request that holds locks sees them. After an error from it, Make
// returns that error.
type Pool interface {
	// Owner names the node of a key.
	Owner(key []byte) string
	// Lock must come before the use of any key that the command does not name.
	Lock(keys ...[]byte) error
	// Read and Try are those of txn.Txn.
	Read(steps ...txn.Step) ([]txn.Replies, error)
	Try(steps ...txn.Step) ([]txn.Replies, error)
}

// Request is a command of the right arity, whose named keys are locked.
type Request struct {
	Spec     *command.Spec
	Args     [][]byte
	Database int
	Dialect  resp.Dialect
	// MostBorrowed bounds the bytes of values that may be copied between nodes.
	MostBorrowed int
}

// Plan is what remains to be done for a command.
type Plan struct {
	// Steps has at most one for each node, and none if the command changes nothing.
	Steps []txn.Step
	Reply Reply
}

// Reply says how the client's reply follows from those to a plan's steps. It is plain
// data, since a script's record may hold it.
type Reply struct {
	Fixed []byte
}

// Of returns the client's reply.
func (r Reply) Of([]txn.Replies) []byte { return r.Fixed }

// Make plans a command. An error that a lone Redis would give is the plan's reply.
func Make(Pool, Request) (Plan, error) {
	return Plan{}, errors.New("the command cannot span nodes")
}
