package redis

import (
	"bytes"
	"context"
	"slices"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// transaction is what a client has queued since MULTI. Nodes see none of it
// before EXEC, and then get their share in one piece.
type transaction struct {
	queue  []request
	size   int
	doomed bool // a command was refused
}

var (
	multiRequest = resp.Request("MULTI")
	execRequest  = resp.Request("EXEC")
)

const (
	errDoomed           replyError = "EXECABORT Transaction discarded because of previous errors."
	errSpansNodes       replyError = "CROSSSLOT the transaction's keys are on several nodes, and the pool has cross_node_multi: refuse"
	errLeavesWatch      replyError = "CROSSSLOT with WATCH, all keys must be on one node; give them one hash tag, as in {user1}:a"
	errNotInTransaction replyError = "ERR Command not allowed inside a transaction"
)

// What holding a request, and each of its arguments, costs beyond their bytes.
const requestOverhead, argumentOverhead = 64, 24

func (s *session) multi() error {
	if s.tx != nil {
		return replyError("ERR MULTI calls can not be nested")
	}
	s.tx = new(transaction)
	return nil
}

func (s *session) discard() error {
	if s.tx == nil {
		return replyError("ERR DISCARD without MULTI")
	}
	s.endTransaction()
	return nil
}

func (s *session) endTransaction() {
	if s.tx != nil {
		s.buffered.Add(int64(-s.tx.size))
		s.tx = nil
	}
	s.unwatch()
}

// endsQueueing reports whether a command runs at once even after MULTI.
func endsQueueing(spec *command.Spec) bool {
	switch spec.Name {
	case "multi", "exec", "discard", "watch", "quit", "reset":
		return true
	}
	return false
}

// reject answers a request that may not run, which dooms a transaction. spec
// is nil for an unknown command.
func (s *session) reject(spec *command.Spec, c *wire.Command, err error) {
	if spec != nil && spec.Name == "exec" {
		s.endTransaction()
		err = aborted(err)
	} else if s.tx != nil {
		s.tx.doomed = true
	}
	s.fail(c, err)
}

func aborted(err error) error {
	return errorf("EXECABORT Transaction discarded because of: %s", bytes.TrimPrefix(resp.Text(failure(err)), []byte("ERR ")))
}

func (s *session) enqueue(r request, c *wire.Command) {
	if err := s.queueable(r); err != nil {
		s.reject(r.spec, c, err)
		return
	}
	if c.Frame = queuedReply; !s.tx.doomed {
		size := len(r.frame) + requestOverhead + argumentOverhead*len(r.args)
		s.tx.queue, s.tx.size = append(s.tx.queue, r.clone()), s.tx.size+size
		s.buffered.Add(int64(size))
	}
}

func (s *session) queueable(r request) (err error) {
	k := s.codec
	switch r.spec.Route {
	case command.Connection:
		return errNotInTransaction
	case command.EveryNode:
		// It could not keep its place among the transactions of a node's slots.
		if clustered(k.env.Routes) && (r.spec.Write || readsKeyspace(r.spec)) {
			return errNotInTransaction
		}
	case command.Keyed, command.Split, command.Script, command.Blocking:
		if k.keys, err = r.appendPlaces(k.keys[:0], k.env.Routes.Pool); err != nil {
			return err
		} else if slices.ContainsFunc(k.keys, router.Reserved) {
			return wire.ErrReserved
		} else if _, shared := ownerOf(k.env.Routes, k.keys); !shared && r.spec.Route != command.Split {
			return errCrossSlot
		}
	}
	return nil
}

func (s *session) exec(c *wire.Command) {
	tx, watched := s.tx, s.watch
	if tx == nil {
		s.fail(c, replyError("ERR EXEC without MULTI"))
		return
	}
	s.endTransaction()
	if tx.doomed {
		s.fail(c, errDoomed)
		return
	}
	if watched == nil && tx.onOneKey() && s.codec.env.Routes.Pool.MayUse(int(s.mode.Database)) {
		s.forwardTransaction(tx, c)
		s.trackReads(tx)
		return
	}
	task := func(ctx context.Context) []byte { return s.commit(ctx, tx, watched) }
	if s.tracker != nil {
		task = s.tracker.ahead(task)
		s.trackReads(tx)
	}
	run(c, task)
}

func (s *session) trackReads(tx *transaction) {
	for _, r := range tx.queue {
		if s.tracker.follows(r.spec) {
			s.tracker.remember(r.spec.AppendKeys(nil, r.args))
		}
	}
}

// onOneKey reports whether the transaction is on one node under any routes.
// Rate limiters and cached reads are, and need no task.
func (tx *transaction) onOneKey() bool {
	return len(tx.queue) > 0 && !slices.ContainsFunc(tx.queue, func(r request) bool {
		return !r.spec.Simple || !bytes.Equal(r.args[1], tx.queue[0].args[1])
	})
}

func (s *session) forwardTransaction(tx *transaction, c *wire.Command) {
	frame := append(s.codec.out[:0], multiRequest...)
	for _, r := range tx.queue {
		frame, c.Write = append(frame, r.frame...), c.Write || r.spec.Write
	}
	c.Action, c.Frame, c.Keys = wire.Forward, s.codec.keep(append(frame, execRequest...)), tx.queue[0].args[1:2]
	c.Mode, c.Shape, c.ExtraReplies, c.Rewrite, c.Pinned = s.mode, shapeExec, len(tx.queue)+1, true, true
}

// execReply returns the last of a node's replies to MULTI, some commands and
// EXEC. If the node refused a command, the reply says why, since the client
// was told QUEUED.
func execReply(replies []byte) []byte {
	for {
		reply, rest := resp.Cut(replies)
		if len(rest) == 0 {
			return reply
		} else if err := refusal(reply); err != nil {
			return failure(aborted(err))
		}
		replies = rest
	}
}

// share is the part of a transaction that runs in one place.
type share struct {
	place
	body     []byte
	commands int
	replies  [][]byte // not yet handed out
	err      error
}

func (sh *share) frame() []byte { return slices.Concat(multiRequest, sh.body, execRequest) }

// settle takes the node's replies to frame.
func (sh *share) settle(result wire.Result) {
	if result.Err == nil {
		result.Reply = execReply(result.Reply)
	}
	if sh.err = problem(result); sh.err == nil {
		if sh.replies = resp.Elements(result.Reply); len(sh.replies) != sh.commands {
			sh.err = errUnexpected
		}
	}
}

func (sh *share) next() (result wire.Result) {
	if result.Err = sh.err; sh.err == nil {
		result.Reply, sh.replies = sh.replies[0], sh.replies[1:]
	}
	return result
}

// batch is a planned transaction.
type batch struct {
	plans   []plan
	shares  []*share
	byPlace map[place]*share
}

func (s *session) planBatch(tx *transaction, routes *router.Routes) (*batch, error) {
	b := &batch{byPlace: map[place]*share{}}
	for _, r := range tx.queue {
		p, err := s.plan(r, routes)
		if err != nil {
			return nil, err
		}
		b.plans = append(b.plans, p)
		for _, part := range p.parts {
			sh := b.shareOf(part.place)
			sh.body, sh.commands = append(sh.body, part.frame...), sh.commands+1
		}
	}
	return b, nil
}

func (b *batch) shareOf(at place) *share {
	if b.byPlace[at] == nil {
		b.byPlace[at] = &share{place: at}
		b.shares = append(b.shares, b.byPlace[at])
	}
	return b.byPlace[at]
}

// reply merges the settled shares. If some ran and others did not, each
// command of the latter has the error in its place.
func (b *batch) reply() []byte {
	if len(b.shares) > 0 && !slices.ContainsFunc(b.shares, func(sh *share) bool { return sh.err == nil }) {
		return failure(b.shares[0].err)
	}
	reply := redcon.AppendArray(nil, len(b.plans))
	for _, p := range b.plans {
		results := make([]wire.Result, len(p.parts))
		for i, part := range p.parts {
			results[i] = b.byPlace[part.place].next()
		}
		reply = append(reply, p.merge(results)...)
	}
	return reply
}

func (s *session) commit(ctx context.Context, tx *transaction, watched *watch) []byte {
	a := s.accessOf(tx.queue...)
	if watched != nil {
		a.Keys = append(a.Keys, watched.keys...)
	}
	return s.permitted(ctx, a, func(permit wire.Permit) ([]byte, bool) {
		routes := permit.Routes()
		if watched != nil && !watched.holds(routes) {
			return s.dialect().AppendNullArray(nil), false
		}
		b, err := s.planBatch(tx, routes)
		switch {
		case err != nil:
			return failure(aborted(err)), false
		case watched != nil:
			return s.commitWatched(ctx, permit, b, watched, a.Write)
		case len(b.shares) > 1 && routes.Pool.RefuseCrossNodeMulti:
			return failure(errSpansNodes), false
		case len(b.shares) == 0:
			return b.reply(), false
		}
		requests, shape := make([]wire.Request, len(b.shares)), shapePlain
		if slices.ContainsFunc(tx.queue, func(r request) bool { return runsScript(r.spec) }) {
			shape |= wire.Fenced
		}
		for i, sh := range b.shares {
			requests[i] = wire.Request{Node: sh.node, Mode: s.mode, Frame: sh.frame(), ExtraReplies: sh.commands + 1, Shape: shape}
		}
		for i, result := range permit.Send(requests...) {
			b.shares[i].settle(result)
		}
		return b.reply(), false
	})
}
