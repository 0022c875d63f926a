// Package move changes a pool's placement and takes the keys along. The old
// owners stay the only authority while keys are copied, and one committed entry
// switches over, so a move can be aborted, or lose its leader, at any time.
//
//	mover := move.New(proxy, logger)     // on every proxy, with its Handlers
//	go mover.Lead(ctx, leader)           // for each term of leadership
//	status, err := mover.Start(ctx, move.Request{Pool: "sessions", To: placement})
//
// The decisions are in procedure.go, attempt.go, hold.go and epochcheck.go, which do
// no I/O of their own and run unchanged in a simulation. clean.go, copier.go,
// replicas.go and sweep.go do the work on real servers. strays.go and databases.go
// find the keys that are not the move's to erase. forecast.go and room.go see that
// the keys fit, and meters.go and report.go account for any that are lost.
package move

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"ringproxy/ha"
	"ringproxy/router"
)

// notesMethod is the call by which the leader collects a proxy's notes.
const notesMethod = "move.notes.v1"

type notesRequest struct {
	Pool string `json:"pool"`
	ID   uint64 `json:"id"`
}

// Mover is one proxy's part in moves. It is safe for concurrent use. Plan,
// Start, Abort and Status need the leadership.
type Mover struct {
	proxy ha.Proxy
	log   *slog.Logger
	// These are defaultLinkWaitLimit and defaultQuickKeys, but in tests.
	linkWaitLimit time.Duration
	quickKeys     int64
	quiet         Quiet

	mu   sync.Mutex
	term *term // nil unless leading
}

// term is one leadership and the moves that run in it.
type term struct {
	ctx           context.Context
	leader        ha.Leader
	log           *slog.Logger
	linkWaitLimit time.Duration
	quiet         Quiet

	changing sync.Mutex // Start and Abort take turns
	mu       sync.Mutex
	runs     map[string]*run // by pool
	turns    turns
}

// run is the goroutine that carries out one move.
type run struct {
	number   uint64
	progress *progress
	cancel   context.CancelFunc
	done     chan struct{}
}

// New returns the Mover of a proxy.
func New(proxy ha.Proxy, log *slog.Logger) *Mover {
	if log == nil {
		log = slog.Default()
	}
	return &Mover{proxy: proxy, log: log, linkWaitLimit: defaultLinkWaitLimit, quickKeys: defaultQuickKeys}
}

// Quiet returns once each request that spans the pool's nodes, and has begun, is whole or dropped.
type Quiet func(ctx context.Context, pool string) error

// AwaitTransactions keeps keys from changing node in the middle of such a request. It
// must be called before Lead.
func (m *Mover) AwaitTransactions(quiet Quiet) { m.quiet = quiet }

// Handlers returns what every proxy must answer to ha.Leader.Call, by method.
func (m *Mover) Handlers() map[string]ha.Handler {
	return map[string]ha.Handler{notesMethod: func(_ context.Context, decode func(any) error) (any, error) {
		var request notesRequest
		if err := decode(&request); err != nil {
			return nil, err
		}
		return m.proxy.TakeMoveNotes(request.Pool, request.ID), nil
	}}
}

// Lead takes over the moves that an earlier leader left unfinished, and accepts
// new ones. It returns when ctx has ended and the moves have stopped.
func (m *Mover) Lead(ctx context.Context, leader ha.Leader) {
	t := &term{ctx: ctx, leader: boundedLeader{leader}, log: m.log, linkWaitLimit: m.linkWaitLimit, quiet: m.quiet, runs: map[string]*run{}}
	for _, pool := range leader.Topology().Pools {
		if pool.LastMove.Running() {
			t.launch(&pool, true)
		}
	}
	m.mu.Lock()
	m.term = t
	m.mu.Unlock()

	<-ctx.Done()
	t.changing.Lock()
	defer t.changing.Unlock()
	for _, r := range t.runs {
		<-r.done
	}
}

func (m *Mover) leading() (*term, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.term == nil || m.term.ctx.Err() != nil {
		return nil, ErrNotLeader
	}
	return m.term, nil
}

// Start checks a request, commits it and returns. The move then goes on, under
// this leader or the next, whatever becomes of ctx. The new servers must be
// empty by now.
func (m *Mover) Start(ctx context.Context, request Request) (Status, error) {
	request.Options.Flush = false // on record, it would have an older leader erase whatever it finds
	t, err := m.leading()
	if err != nil {
		return Status{}, err
	}
	proposal, err := m.propose(t.leader.Topology(), request)
	if err != nil {
		return Status{}, err
	}
	if err := proposal.vet(ctx, nil); err != nil {
		return Status{}, err
	}
	t.changing.Lock()
	defer t.changing.Unlock()
	participants := t.leader.Participants()
	// Under the term's context, a move is never committed and then not launched.
	topology, err := t.leader.Commit(t.ctx, func(topology *router.Topology) error {
		return proposal.begin(topology, participants, time.Now())
	})
	if err != nil {
		return Status{}, err
	}
	pool := topology.Pool(request.Pool)
	t.log.Info("move started", "pool", pool.Name, "cold", request.Options.Cold)
	t.launch(pool, false)
	return t.status(pool), nil
}

// Check makes the checks that Start does, and changes nothing.
func (m *Mover) Check(ctx context.Context, request Request) error { return m.check(ctx, request, nil) }

// Plan checks a request as Start does, and counts the keys that would move by
// listing them all. It changes nothing.
func (m *Mover) Plan(ctx context.Context, request Request) (plan Plan, err error) {
	err = m.check(ctx, request, &plan)
	return plan, err
}

func (m *Mover) check(ctx context.Context, request Request, plan *Plan) error {
	t, err := m.leading()
	if err != nil {
		return err
	}
	proposal, err := m.propose(t.leader.Topology(), request)
	if err == nil {
		err = proposal.vet(ctx, plan)
	}
	return err
}

// Abort ends the pool's move unless it has switched, and needs no server for
// that. The copies are then deleted, as Status shows.
func (m *Mover) Abort(ctx context.Context, pool string) error { return m.AbortNamed(ctx, pool, "") }

// AbortNamed is Abort for the move with that Status.ID alone, or for any if id is empty.
func (m *Mover) AbortNamed(_ context.Context, pool, id string) error {
	t, err := m.leading()
	if err != nil {
		return err
	}
	t.changing.Lock()
	defer t.changing.Unlock()
	topology, err := t.leader.Commit(t.ctx, func(topology *router.Topology) error {
		p := topology.Pool(pool)
		switch {
		case id != "" && p != nil && p.LastMove != nil && recordID(p.LastMove) != id:
			return fmt.Errorf("pool %q: %w", pool, ErrOtherMove)
		case p == nil || !p.LastMove.Running():
			return fmt.Errorf("pool %q: %w", pool, ErrNoMove)
		case p.Move == nil:
			return fmt.Errorf("pool %q: %w: the last one has %s, and only its unused copies are still being deleted", pool, ErrNoMove, p.LastMove.Outcome)
		}
		abandon(p, router.MoveAborted, t.progress(p))
		return nil
	})
	if err == nil {
		t.launch(topology.Pool(pool), false)
	}
	return err
}

// Status reports on the pool's newest move. It returns ErrNoMove if the pool
// has never had one.
func (m *Mover) Status(pool string) (Status, error) {
	t, err := m.leading()
	if err != nil {
		return Status{}, err
	}
	topology := t.leader.Topology()
	p := topology.Pool(pool)
	if p == nil || p.LastMove == nil {
		return Status{}, fmt.Errorf("pool %q: %w", pool, ErrNoMove)
	}
	return t.status(p), nil
}

func (t *term) status(pool *router.Pool) Status { return t.progress(pool).status(pool, time.Now()) }

// progress returns that of the pool's newest move, which is empty if another leader made it.
func (t *term) progress(pool *router.Pool) *progress {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r := t.runs[pool.Name]; r != nil && r.number == pool.LastMove.Number {
		return r.progress
	}
	return new(progress)
}

// launch carries out the pool's move, once any earlier goroutine for that pool
// has stopped.
func (t *term) launch(pool *router.Pool, inherited bool) {
	ctx, cancel := context.WithCancel(t.ctx)
	r := &run{number: pool.LastMove.Number, progress: new(progress), cancel: cancel, done: make(chan struct{})}
	t.mu.Lock()
	previous := t.runs[pool.Name]
	t.runs[pool.Name] = r
	t.mu.Unlock()
	p := &procedure{
		leader: t.leader, world: realWorld{r.progress, t.linkWaitLimit, &t.turns}, progress: r.progress,
		log: t.log.With("pool", pool.Name), pool: pool.Name, number: r.number, quiet: t.quiet,
	}
	go func() {
		defer close(r.done)
		defer cancel()
		if previous != nil {
			previous.cancel()
			<-previous.done
		}
		p.run(ctx, inherited)
	}()
}
