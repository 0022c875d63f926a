// Package across turns one command whose keys are on several nodes into steps that give
// the result and the reply of a lone Redis. It does no I/O of its own, and writes
// nothing: it reads through a Pool whose keys are locked, and returns what to write.
//
//	plan, err := across.Make(pool, request)
//	reply := plan.Reply.Of(write(plan.Steps))
//
// Steps cannot be rolled back, so whatever could make one fail is found out beforehand.
// A value that is needed on another node is copied there under a reserved name, and the
// step that makes a copy also deletes it.
package across

import (
	"errors"
	"fmt"
	"slices"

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
	// Scripted says that a script made the call.
	Scripted bool
}

// Plan is what remains to be done for a command.
type Plan struct {
	// Steps has at most one for each node, and none if the command changes nothing.
	Steps []txn.Step
	Reply Reply
}

// planners has every command that may name several keys. Those that borrow are in recipes.
var planners = map[string]func(*planner) (Plan, error){
	"mget": (*planner).getEach, "exists": (*planner).countEach, "touch": (*planner).countEach,
	"del": (*planner).deleteEach, "unlink": (*planner).deleteEach,
	"mset": (*planner).setEach, "msetnx": (*planner).setEach, "msetex": (*planner).setEachExpiring,

	"rename": (*planner).rename, "renamenx": (*planner).rename, "copy": (*planner).copyKey,

	"lmove": (*planner).moveElement, "blmove": (*planner).moveElement, "smove": (*planner).moveMember,
	"rpoplpush": (*planner).moveElement, "brpoplpush": (*planner).moveElement,

	"blpop": (*planner).popOne, "brpop": (*planner).popOne, "bzpopmin": (*planner).popOne, "bzpopmax": (*planner).popOne,
	"lmpop": (*planner).popMany, "blmpop": (*planner).popMany, "zmpop": (*planner).popMany, "bzmpop": (*planner).popMany,

	"xread": (*planner).readStreams, "xreadgroup": (*planner).readGroups,

	"sort": (*planner).sort, "sort_ro": (*planner).sort,

	"json.mget": (*planner).getEachDocument,
}

// Spans reports whether a command's keys may be on several nodes. No copies are borrowed
// for a learnt command, since a module may keep their names, or put them in its reply.
func Spans(spec *command.Spec) bool { return spec.Learnt == nil || planners[spec.Name] != nil }

// Make plans a command, and fails only where a lone Redis would not. That server's errors are the plan's reply. A
// blocking command answers as it does inside MULTI, and has no steps if it finds nothing.
func Make(pool Pool, r Request) (Plan, error) {
	p := &planner{Pool: pool, Request: r, places: r.Spec.KeyPlaces(r.Args)}
	plan, err := p.choose()(p)
	if denial, denied := errors.AsType[txn.Denial](err); denied && p.isUnknown(denial.Error()) {
		err = p.unknown()
	}
	if reply, answered := errors.AsType[answer](err); answered {
		return fixed(reply), nil
	}
	return plan, err
}

func (p *planner) choose() func(*planner) (Plan, error) {
	name := p.Spec.Name
	elsewhere := func(key []byte) bool { return p.Owner(key) != p.Owner(p.key(0)) }
	switch _, borrows := recipes[name]; {
	case len(p.places) == 0:
	case p.Spec.Route != command.Blocking && p.Spec.Prefixes(p.Args) == nil && !slices.ContainsFunc(p.keys(), elsewhere):
		return (*planner).asItIs
	case planners[name] != nil:
		return planners[name]
	case borrows:
		return (*planner).borrow
	}
	return func(*planner) (Plan, error) { return Plan{}, fmt.Errorf("'%s' cannot span nodes", name) }
}

// asItIs plans a command that one node can run.
func (p *planner) asItIs() (Plan, error) {
	b := p.clientBatch()
	at := b.add(p.Owner(p.key(0)), p.Args)
	return Plan{b.steps, Reply{From: []Place{at}}}, nil
}
