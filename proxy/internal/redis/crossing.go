package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/journal"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// crossing is one attempt at a job that spans nodes, under its locks.
type crossing struct {
	// s has no peer if the job is being recovered.
	s     *session
	pool  wire.Pool
	store *journal.Store
	txn   *txn.Txn
	*job
	*outline
	// at is the request being run.
	at int
	// full says that a node was out of memory when the job was opened.
	full bool
}

// carryOut returns the reply to a job. unlocked makes it if the job needs no locks under
// a permit's routes, and reports whether a write on a private connection may yet land.
func (s *session) carryOut(ctx context.Context, j *job, a wire.Access, unlocked func(wire.Permit) ([]byte, bool)) []byte {
	if err := s.vetCode(ctx, j); err != nil {
		return failure(j.explain(err))
	}
	routes, _ := s.peer.Routes()
	flushes := s.flushesOf(j, routes)
	if j.watched == nil {
		s.logFlush(flushes...)
		return s.perform(ctx, j, a, unlocked)
	}
	reply := s.perform(ctx, j, a, unlocked)
	if !resp.IsNull(reply) {
		s.logFlush(flushes...)
	}
	return reply
}

// perform is carryOut for a job that has been vetted.
func (s *session) perform(ctx context.Context, j *job, a wire.Access, unlocked func(wire.Permit) ([]byte, bool)) []byte {
	s.findCallees(ctx, j)
	s.state.subscribing.await(ctx, j.queue)
	if slices.ContainsFunc(j.queue, request.feeds) {
		defer s.state.lobby.handOut(a.Keys)(ctx)
	}
	if routes, _ := s.peer.Routes(); !s.needsLocks(j, routes) {
		crosses := false
		reply := s.permitted(ctx, a, func(permit wire.Permit) ([]byte, bool) {
			if crosses = permit.Routes() != routes && s.needsLocks(j, permit.Routes()) || s.doubtsLibraries(j, permit.Routes()); crosses {
				return nil, false
			}
			return unlocked(permit)
		})
		if !crosses {
			return reply
		}
	}
	return s.cross(ctx, j)
}

// eagerAttempts is how often a job that finds more keys as it goes may start over, before
// it asks for the token and so may wait for them.
const eagerAttempts = 3

var errContended = wire.Unavailable("the request had to start over too often, and has had no effect")

// cross returns the reply to a job that needs locks.
func (s *session) cross(ctx context.Context, j *job) []byte {
	reply, err := s.crossOrFail(ctx, j)
	if err != nil {
		return failure(j.explain(err))
	}
	return reply
}

// crossOrFail heeds ctx only until the job is committed.
func (s *session) crossOrFail(ctx context.Context, j *job) ([]byte, error) {
	var learnt txn.Scope
	for attempts, start := 1, time.Now(); ; attempts++ {
		routes, _ := s.peer.Routes()
		o, left := s.outline(j, routes), routes.Pool.WaitLimit()-time.Since(start)
		if left <= 0 {
			return nil, errContended
		} else if o.torn {
			return nil, errCrossSlot
		}
		learnt.Token = o.roams && (learnt.Token || attempts > eagerAttempts)
		reply, err := s.attempt(ctx, j, o, &learnt, left)
		if errors.Is(err, txn.ErrAgain) && !errors.Is(err, txn.ErrUnfinished) {
			continue
		}
		s.peer.Crossed(slices.Concat(o.keys, j.found))
		return reply, err
	}
}

// attempt locks what the outline names and what earlier attempts have learnt, and runs the job.
func (s *session) attempt(ctx context.Context, j *job, o *outline, learnt *txn.Scope, lockLimit time.Duration) ([]byte, error) {
	permit, err := s.admit(ctx, o.access(s, j))
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	store := journal.Open(s.peer, permit)
	store.Learn = s.state.learner.teacher(s.peer.Pool(), store)
	defer store.Close()
	if permit.Routes() != o.routes {
		return nil, txn.ErrAgain
	}
	scope := o.scope(j).With(*learnt)
	lock, err := s.peer.Lock(scope)
	if err != nil {
		return nil, err
	}
	t, err := txn.Begin(ctx, store, lock, scope, lockLimit, o.routes.Pool.WaitLimit())
	if err != nil {
		return nil, err
	}
	if !j.multi && isFlush(j.queue[0].spec) {
		t.OnlyFrees()
	}
	j.found = nil
	x := &crossing{s: s, pool: s.peer.Pool(), store: store, txn: t, job: j, outline: o}
	reply, err := x.runJob(ctx)
	litter, failed := t.End()
	s.state.litter.add(s.peer.Pool(), litter)
	*learnt = t.Scope()
	if failed != nil {
		return nil, failed
	} else if err != nil {
		return nil, err
	}
	switch err := store.Close(); {
	case err == nil:
		return reply(), nil
	case t.Committed(): // its replies do not count, but the client must not repeat it
		return nil, fmt.Errorf("%w; %w", err, txn.ErrUnfinished)
	}
	return nil, txn.ErrAgain
}

// explain words the failure of a job for its client.
func (j *job) explain(err error) error {
	refusal, refused := errors.AsType[journal.Refusal](err)
	switch {
	case errors.Is(err, txn.ErrUnfinished), errors.Is(err, txn.ErrInDoubt):
		return errors.New(strings.Replace(err.Error(), ".; ", "; ", 1))
	case errors.Is(err, txn.ErrNoAnswer):
		return wire.Unavailable("the keys could not be locked in time, and the request has had no effect; see proxyctl status")
	case refused:
		err = replyError(refusal)
	}
	if j.multi && !errors.Is(err, wire.ErrUnavailable) {
		return aborted(err)
	}
	return err
}

// Owner is for across.Pool, as are Lock, Read and Try.
func (x *crossing) Owner(key []byte) string { return x.nodeName(x.routes.Owner(key)) }

func (x *crossing) nodeName(node int) string { return x.routes.Pool.Nodes[node].Name }

func (x *crossing) Lock(keys ...[]byte) error {
	if slices.ContainsFunc(keys, router.Reserved) {
		return wire.ErrReserved
	}
	const mostFound = 16
	if x.roams {
		x.found = append(x.found, keys[:min(len(keys), max(mostFound-len(x.found), 0))]...)
	}
	return x.txn.Lock(scopeOf(x.routes, keys))
}

func (x *crossing) Read(steps ...txn.Step) ([]txn.Replies, error) { return x.txn.Read(steps...) }

func (x *crossing) Try(steps ...txn.Step) ([]txn.Replies, error) { return x.txn.Try(steps...) }
