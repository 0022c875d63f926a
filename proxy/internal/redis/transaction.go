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
	doomed bool // a command was refused
	// judgedBy are the client's rights at MULTI.
	judgedBy *rights
	// size is the bytes that it holds. buffered of them count as the session's, and
	// the rest are reserved.
	size, buffered int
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
	errNoRoom           replyError = "ERR the transaction is too large for the proxy's total_buffer limit; send fewer commands in it"
)

// What holding and planning a request, and each of its arguments, costs beyond their bytes.
const requestOverhead, argumentOverhead = 192, 48

// smallTransaction is the size up to which a transaction needs no reservation, so
// that the large ones of other clients never have it refused.
const smallTransaction = 64 << 10

// resize counts the transaction as size bytes, if there is room for them.
func (s *session) resize(size int) bool {
	tx := s.tx
	buffered := min(size, smallTransaction, s.state.allowance.limits().ClientBuffer/2)
	if (size > buffered || tx.large()) && !s.peer.Reserve(size-buffered) {
		return false
	}
	s.buffered.Add(int64(buffered - tx.buffered))
	tx.size, tx.buffered = size, buffered
	return true
}

func (tx *transaction) large() bool { return tx.size > tx.buffered }

func (s *session) multi() error {
	if s.tx != nil {
		return replyError("ERR MULTI calls can not be nested")
	}
	s.tx = &transaction{judgedBy: s.rights.Load()}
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
		s.resize(0)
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
		s.tx.doomed, s.tx.queue = true, nil
		s.resize(0)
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
	switch {
	case s.tx.doomed:
		c.Frame = queuedReply
	case s.resize(s.tx.size + len(r.frame) + requestOverhead + argumentOverhead*len(r.args)):
		c.Frame, s.tx.queue = queuedReply, append(s.tx.queue, r.clone())
	default:
		s.reject(r.spec, c, errNoRoom)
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
		// Finding one of a limited user's own keys takes more than one round.
		if r.spec.Name == "randomkey" && !s.rules().AllKeys(0) {
			return errNotInTransaction
		}
	case command.Keyed, command.Split, command.Script, command.Blocking:
		routes := k.env.Routes
		switch k.keys, err = r.appendPlaces(k.keys[:0], routes); {
		case slices.ContainsFunc(k.keys, router.Reserved):
			return wire.ErrReserved
		case routes.Atomic():
		case err != nil:
			return err
		case r.spec.Route != command.Split && !onOneNode(routes, k.keys):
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
	if watched != nil && watched.sentries == nil && !watched.broken {
		watched = nil // no WATCH has succeeded
	}
	if tx.doomed {
		s.endTransaction()
		s.fail(c, errDoomed)
		return
	}
	if watched == nil && !tx.large() && tx.onOneKey() && !s.state.lobby.needsHandout(tx.queue[0].args[1:2]) &&
		s.codec.env.Routes.Pool.MayUse(int(s.mode.Database)) && !slices.ContainsFunc(tx.queue, s.state.subscribing.delays) {
		s.endTransaction()
		s.forwardTransaction(tx, c)
		s.trackReads(tx.queue...)
		return
	}
	task := s.screenedExec(tx.queue, func(ctx context.Context) []byte {
		defer s.endTransaction() // it counts until then
		return s.commit(ctx, tx, watched)
	})
	if s.tracker != nil {
		task = s.tracker.ahead(task)
		s.trackReads(tx.queue...)
		s.tracker.asked = false
	}
	run(c, task)
}

func (s *session) trackReads(requests ...request) {
	for _, r := range requests {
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
	c.Listed = true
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
	frames   [][]byte // of its commands, until frame has joined them
	commands int
	writes   bool
	binding  bool     // it has more than the questions of reports
	replies  [][]byte // not yet handed out
	err      error
}

// frame returns the share as one transaction, once.
func (sh *share) frame() []byte {
	frames := slices.Concat([][]byte{multiRequest}, sh.frames, [][]byte{execRequest})
	sh.frames = nil
	return slices.Concat(frames...)
}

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

// planBatch fails if there is no room for what the nodes are to be sent. That can be
// far more than was queued, as when each EVALSHA brings its script.
func (s *session) planBatch(queue []request, routes *router.Routes) (*batch, error) {
	b, size := &batch{plans: make([]plan, 0, len(queue)), byPlace: map[place]*share{}}, 0
	for _, r := range queue {
		p, err := s.plan(r, routes)
		if err != nil {
			return nil, err
		}
		b.plans = append(b.plans, p)
		for i, part := range p.parts {
			sh := b.shareOf(part.place)
			sh.frames, sh.commands, sh.writes = append(sh.frames, part.frame), sh.commands+1, sh.writes || r.spec.Write
			sh.binding = sh.binding || r.spec.Route != command.Report
			p.parts[i].frame, size = nil, size+len(part.frame)
		}
		if s.tx != nil && size > s.tx.size && !s.resize(size) {
			return nil, errNoRoom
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
	if shares := b.binding(); len(shares) > 0 && !slices.ContainsFunc(shares, func(sh *share) bool { return sh.err == nil }) {
		return failure(shares[0].err)
	}
	return slices.Concat(slices.Insert(b.replies(), 0, redcon.AppendArray(nil, len(b.plans)))...)
}

// replies returns the reply to each command, once.
func (b *batch) replies() [][]byte {
	pieces := make([][]byte, 0, 1+len(b.plans))
	for _, p := range b.plans {
		results := make([]wire.Result, len(p.parts))
		for i, part := range p.parts {
			results[i] = b.byPlace[part.place].next()
		}
		pieces = append(pieces, p.merge(results))
	}
	return pieces
}

// commit holds a transaction that writes twice at most: as its queue and the nodes'
// frames, and then as those frames and the links' copies.
func (s *session) commit(ctx context.Context, tx *transaction, watched *watch) []byte {
	if err := s.answerWaits(ctx, tx.queue); err != nil {
		return failure(aborted(err))
	}
	a := s.accessOf(tx.queue...)
	a.Keys = append(a.Keys, watched.allKeys()...)
	if tx.large() {
		for i, key := range a.Keys {
			a.Keys[i] = bytes.Clone(key) // or it would keep its whole request
		}
	}
	shape := shapePlain
	if slices.ContainsFunc(tx.queue, func(r request) bool { return runsScript(r.spec) }) {
		shape |= wire.Fenced
	}
	j := &job{queue: tx.queue, multi: true, watched: watched}
	return s.carryOut(ctx, j, a, func(permit wire.Permit) ([]byte, bool) {
		routes := permit.Routes()
		if watched != nil && !watched.holds(routes) {
			return s.dialect().AppendNullArray(nil), false
		}
		b, err := s.planBatch(tx.queue, routes)
		if a.Write {
			tx.queue, j.queue = nil, nil // only reads are tried again
		}
		switch {
		case err != nil:
			return failure(aborted(err)), false
		case watched != nil:
			return s.commitWatched(ctx, permit, b, watched, a.Write)
		case len(b.binding()) > 1 && routes.Pool.RefuseCrossNodeMulti:
			return failure(errSpansNodes), false
		case len(b.shares) == 0:
			return b.reply(), false
		}
		requests := make([]wire.Request, len(b.shares))
		for i, sh := range b.shares {
			requests[i] = wire.Request{Node: sh.node, Mode: s.mode, Frame: sh.frame(), ExtraReplies: sh.commands + 1, Shape: shape}
		}
		for i, result := range permit.Send(requests...) {
			b.shares[i].settle(result)
		}
		return b.reply(), false
	})
}
