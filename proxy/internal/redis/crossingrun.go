package redis

import (
	"context"
	"errors"
	"slices"

	"github.com/tidwall/redcon"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/across"
	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/journal"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

// runJob does all that the job asks of the nodes, and returns what words its reply. That
// also runs the commands which the proxy answers, so it is called only once the job stands.
func (x *crossing) runJob(ctx context.Context) (reply func() []byte, err error) {
	if err := x.confirmFunctions(); err != nil {
		return nil, err
	}
	for i, r := range x.queue {
		x.queue[i].callee = x.taught(r.callee) // a function may have been listed anew
	}
	if x.watched != nil {
		if intact, err := x.watchIntact(ctx); err != nil || !intact {
			return func() []byte { return x.s.dialect().AppendNullArray(nil) }, err
		}
	}
	if x.multi && (x.writesTwice() || slices.Contains(x.ways, byReplay) && x.lastWriter() >= 0) {
		if err := x.rehearse(); err != nil {
			return nil, err
		} else if err := x.open(); err != nil {
			return nil, err
		}
	}
	parts, err := x.runFrom(nil)
	return func() []byte {
		var pieces [][]byte
		if x.multi {
			pieces = append(pieces, redcon.AppendArray(nil, len(x.queue)))
		}
		for _, part := range parts {
			pieces = append(pieces, part()...)
		}
		if len(pieces) == 1 {
			return pieces[0]
		}
		return slices.Concat(pieces...)
	}, err
}

// rehearse plans the commands that span nodes and come after a write, as the keys are now.
// One that the proxy must refuse, as for the size of a value, then refuses the whole.
func (x *crossing) rehearse() error {
	defer func() { x.at = 0 }()
	for x.at = slices.Index(x.writes, true) + 1; x.at < len(x.queue); x.at++ {
		if x.ways[x.at] != byPlan {
			continue
		}
		if _, err := x.plan(x.queue[x.at], x.s.mode); err != nil {
			return x.txn.Fail(err)
		}
	}
	return nil
}

// errSkipped is the reply to each command after one that a lone Redis would have run and
// the proxy could not. It may rest on that one, as a DEL does on a COPY.
const errSkipped replyError = "ERR not run, since the proxy could not run an earlier command of the transaction"

// watchIntact reports whether no watched key has changed. It uses the watch up.
func (x *crossing) watchIntact(ctx context.Context) (bool, error) {
	if !x.watched.holds(x.routes) || !x.watched.untouched(ctx, x.routes) {
		return false, nil
	}
	// The lock holds on a node only if that has its fence, and the job's own steps may not go there.
	var looks []txn.Step
	used := x.nodesOf(x.keys)
	for _, node := range x.nodesOf(x.watched.allKeys()) {
		if !slices.Contains(used, node) {
			looks = append(looks, txn.Step{Node: node})
		}
	}
	_, err := x.Read(looks...)
	return err == nil, err
}

func (x *crossing) nodesOf(keys [][]byte) (nodes []string) {
	for _, key := range keys {
		if node := x.Owner(key); !slices.Contains(nodes, node) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// runFrom runs the requests from x.at on, and returns what words their replies. from is
// where the first has got to, if it is a script that is being recovered.
func (x *crossing) runFrom(from *resumption) (parts []func() [][]byte, err error) {
	for x.at < len(x.queue) {
		var reply []byte
		switch r := x.queue[x.at]; {
		case from == nil && x.ways[x.at] == inShare:
			b, err := x.runShares()
			if err != nil {
				return nil, err
			}
			if parts = append(parts, b.replies); len(b.shares) > 0 && b.shares[0].err != nil {
				return x.skipRest(parts), nil
			}
			continue
		case from == nil && x.ways[x.at] == byPlan:
			var refused error
			if reply, refused = x.runPlan(r); refused != nil {
				return x.stopAt(parts, refused)
			}
		default:
			reply, from = x.replay(r, from), nil
		}
		if err := x.txn.Err(); err != nil {
			return nil, err
		}
		parts, x.at = append(parts, func() [][]byte { return [][]byte{reply} }), x.at+1
	}
	return parts, nil
}

// stopAt follows the refusal of the request at x.at. Before the commit that refuses the job.
func (x *crossing) stopAt(parts []func() [][]byte, refused error) ([]func() [][]byte, error) {
	if !x.txn.Committed() || x.txn.Err() != nil {
		return nil, x.txn.Fail(refused)
	}
	x.at++
	return x.skipRest(append(parts, func() [][]byte { return [][]byte{failure(inServersWords(refused))} })), nil
}

func (x *crossing) skipRest(parts []func() [][]byte) []func() [][]byte {
	rest := len(x.queue) - x.at
	return append(parts, func() [][]byte { return slices.Repeat([][]byte{failure(errSkipped)}, rest) })
}

// runShares runs requests for as long as each stays on one node, or splits by key.
func (x *crossing) runShares() (*batch, error) {
	first := x.at
	for x.at < len(x.queue) && x.ways[x.at] == inShare {
		x.at++
	}
	b, err := x.s.planBatch(x.queue[first:x.at], x.routes)
	if err != nil {
		return nil, x.txn.Fail(err)
	}
	steps := make([]txn.Step, len(b.shares))
	for i, sh := range b.shares {
		steps[i] = txn.Step{Node: x.nodeName(sh.node), Commands: commandsOf(x.s.mode, sh.frames...), ReadOnly: !sh.writes}
	}
	replies, err := x.txn.Write(txn.Write{Steps: steps, Last: x.endsWrites(x.at - 1), Note: x.note(x.at, nil)})
	if err != nil && !x.txn.Committed() {
		return nil, x.txn.Fail(err)
	} else if x.txn.Err() != nil {
		return nil, err
	}
	for i, sh := range b.shares {
		if sh.frames, sh.err = nil, inServersWords(err); err == nil {
			sh.replies = replies[i]
		}
	}
	return b, nil
}

// endsWrites reports whether nothing after a request is written.
func (x *crossing) endsWrites(at int) bool { return at >= x.lastWriter() || !x.txn.Opened() }

func commandsOf(mode wire.ConnMode, frames ...[]byte) []txn.Command {
	commands := make([]txn.Command, len(frames))
	for i, frame := range frames {
		commands[i] = txn.Command{Database: int(mode.Database), Dialect: mode.Dialect, Frame: frame}
	}
	return commands
}

// inServersWords returns a server's refusal as a client should get it.
func inServersWords(err error) error {
	if refusal, ok := errors.AsType[journal.Refusal](err); ok {
		return replyError(refusal)
	}
	return err
}

// runPlan returns the reply to a command whose keys are on several nodes.
func (x *crossing) runPlan(r request) (reply []byte, refused error) {
	plan, err := x.plan(r, x.s.mode)
	var replies []txn.Replies
	if err == nil {
		replies, err = x.txn.Write(txn.Write{Steps: plan.Steps, Last: x.endsWrites(x.at), Note: x.note(x.at+1, nil)})
	}
	if err != nil {
		return nil, err
	}
	return plan.Reply.Of(replies), nil
}

// plan locks the keys of a command that no one node can run, and reads what it must of
// them. A script's call may also be one that lists or flushes the whole keyspace.
func (x *crossing) plan(r request, mode wire.ConnMode) (across.Plan, error) {
	if r.spec.Route == command.EveryNode {
		return x.planKeyspace(r, mode)
	} else if !across.Spans(r.spec) {
		return across.Plan{}, errCrossSlot
	} else if err := x.Lock(r.spec.AppendKeys(nil, r.args)...); err != nil {
		return across.Plan{}, err
	}
	return across.Make(x, across.Request{
		Spec: r.spec, Args: r.args, Database: int(mode.Database), Dialect: resp.Dialect(mode.Dialect),
		MostBorrowed: x.s.state.allowance.borrowed(), Scripted: runsScript(x.queue[x.at].spec),
	})
}

func (x *crossing) planKeyspace(r request, mode wire.ConnMode) (across.Plan, error) {
	if err := x.txn.Lock(txn.Scope{All: true}); err != nil {
		return across.Plan{}, err
	}
	p := (&session{state: x.s.state, mode: mode}).planEverywhere(r, x.routes)
	steps := make([]txn.Step, len(p.parts))
	for i, part := range p.parts {
		steps[i] = txn.Step{Node: x.nodeName(part.node), Commands: commandsOf(mode, part.frame)}
	}
	if r.spec.Write && len(steps) > 0 {
		return across.Plan{Steps: steps, Reply: across.Reply{Fixed: ok()}}, nil
	}
	replies, err := x.Read(steps...)
	if err != nil {
		return across.Plan{}, err
	}
	results := make([]wire.Result, len(replies))
	for i := range results {
		results[i].Reply = replies[i][0]
	}
	return across.Plan{Reply: across.Reply{Fixed: p.merge(results)}}, nil
}

// open must come before a script's first write, and may be called again.
func (x *crossing) open() (err error) {
	if x.txn.Opened() {
		return nil
	}
	members := x.store.Nodes()
	if !x.roams && !x.everyNode {
		members = x.nodesOf(x.keys)
	} else if err := x.txn.Lock(txn.Scope{Token: x.roams}); err != nil {
		return err
	}
	var checks []txn.Step
	if x.multi {
		checks = x.checks(members[0])
	}
	x.full, err = x.txn.Open(x.record(), members, checks...)
	return err
}

// checks returns each node's part of a transaction, as far as that is known beforehand. A
// request that no one node can run is checked on that of its first key.
func (x *crossing) checks(anyNode string) (steps []txn.Step) {
	add := func(node string, frame []byte) {
		i := slices.IndexFunc(steps, func(s txn.Step) bool { return s.Node == node })
		if i < 0 {
			i, steps = len(steps), append(steps, txn.Step{Node: node})
		}
		steps[i].Commands = append(steps[i].Commands, commandsOf(x.s.mode, frame)...)
	}
	for _, r := range x.queue {
		nodes := []string{anyNode}
		switch r.spec.Route {
		case command.Local, command.Aside, command.NoCluster:
			continue
		case command.Report: // no node may be sent a CONFIG SET
			for _, part := range x.s.planReport(r, x.routes).parts {
				add(x.nodeName(part.node), part.frame)
			}
			continue
		case command.Keyed, command.Split, command.Script, command.Blocking:
			keys, _ := r.appendPlaces(nil, x.routes)
			nodes = x.nodesOf(keys)
		}
		for _, node := range nodes {
			add(node, r.frame)
		}
	}
	return steps
}

// run runs a part of the script at x.at on a node, and returns its reply. It may write
// only after open, and only to the keys of wrote. note is for resumption.
func (x *crossing) run(node string, part txn.Program, note []byte, wrote wire.Access) ([]byte, error) {
	if x.txn.Opened() {
		x.store.Wrote(wrote)
	}
	return x.txn.Run(node, part, x.note(x.at, &note), x.endsWrites(x.at))
}

// apply writes a plan for the script at x.at, after open, and returns the call's reply.
// note is for resumption, whose kept then has the replies to each step, one after another.
func (x *crossing) apply(plan across.Plan, note []byte) ([]byte, error) {
	if len(plan.Steps) == 0 {
		return plan.Reply.Of(nil), nil
	}
	replies, err := x.txn.Write(txn.Write{Steps: plan.Steps, Keep: true, Note: x.note(x.at, &note)})
	if err != nil {
		return nil, inServersWords(err)
	}
	return plan.Reply.Of(replies), nil
}
