// Package txn makes a request that spans nodes take effect whole, and each of its steps
// once, whichever proxy dies. It does no I/O, and knows no Redis: a Store carries its
// operations to the nodes, and a Lock keeps other requests away from its keys.
//
//	t, err := txn.Begin(ctx, store, locker.Request(pool, scope), scope, limit, limit)
//	replies, err := t.Write(txn.Write{Steps: steps, Last: true})
//	litter, err := t.End()
//
// Each node has a journal. A Write first leaves every step but one in its node's journal,
// as pending. The remaining step then runs together with a mark, which is the moment of
// commit. After that each pending step runs together with its own deletion. Nothing lands
// unless the journal has the fence that came with the lock, so whoever replaces the fence
// sees all that will ever have happened, and Judge can say what remains to be done.
//
// A request whose later steps depend on its earlier ones calls Open first. It may then
// Write and Run many times, and each mark holds a note from which it can be resumed.
package txn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

var (
	// ErrAgain means that nothing has been written, and that the request must start over.
	ErrAgain = errors.New("the request must start over")
	// ErrUnfinished is wrapped by the failure of a request that has been committed.
	ErrUnfinished = errors.New("the request is committed, and will be finished before its keys are served again")
	// ErrInDoubt is wrapped by the failure of a request that may have been committed.
	ErrInDoubt = errors.New("the request will take effect whole or not at all")
	// ErrNoAnswer means that the leader did not grant a lock in time.
	ErrNoAnswer = errors.New("the keys could not be locked in time")
)

// Denial is a node's lasting refusal of a command, such as for want of a right. The call
// that returns it has changed nothing, and the Txn can go on.
type Denial struct{ error }

func (d Denial) Unwrap() error { return d.error }

// postponedPause is the wait before an operation that was postponed is tried again.
const postponedPause = 5 * time.Millisecond

// Txn is one attempt at a request, under its lock. It belongs to one goroutine.
type Txn struct {
	ctx   context.Context // heeded until the commit
	store Store
	lock  Lock
	limit time.Duration // on each wait
	scope Scope
	fence string
	// unread has the nodes on which the lock does not hold.
	unread []string
	// Until Open, visited has the nodes that have been read, and unconfirmed those of them
	// whose fence has not been seen since the last Lock. A proxy that has replaced a fence
	// may have changed what was read there, before the further keys were locked.
	visited, unconfirmed []string

	committed, frees bool
	// closed says that the latest mark ends the request.
	closed bool
	// failure is why the attempt cannot go on.
	failure error
	round   int
	// marked is the node of the latest mark, and littered are all that have entries.
	marked   string
	littered []string
	// commit is that of the latest Write.
	commit Commit

	// members are the nodes that Open was given, and nil before that.
	members []string
	// informed has the members whose intent shows the present scope.
	informed map[string]bool
}

// Begin waits for a lock that has just been requested. It fails with ErrAgain if the
// store's routes are replaced meanwhile, and has then released the lock. firstLimit bounds
// this wait, and limit each later one.
func Begin(ctx context.Context, store Store, lock Lock, scope Scope, firstLimit, limit time.Duration) (*Txn, error) {
	t := &Txn{ctx: ctx, store: store, lock: lock, limit: firstLimit, scope: scope}
	answer := t.await()
	select {
	case <-store.Superseded(): // a move waits only for the locks that were granted before it
		answer.Err = ErrAgain
	default:
	}
	if answer.Err != nil {
		lock.Release()
		return nil, answer.Err
	}
	t.fence, t.unread, t.limit = answer.Fence, answer.Unread, limit
	return t, nil
}

// OnlyFrees says that the request only frees memory, so that a full node is no reason to refuse it.
func (t *Txn) OnlyFrees() { t.frees = true }

// Committed reports whether some step has written.
func (t *Txn) Committed() bool { return t.committed }

// Opened reports whether Open has succeeded.
func (t *Txn) Opened() bool { return t.members != nil }

// Scope returns all that the attempt has asked to lock, whether or not it got it.
func (t *Txn) Scope() Scope { return t.scope }

// Err returns why the attempt cannot go on, or nil. Every call then fails with it.
func (t *Txn) Err() error { return t.failure }

// Lock adds to what is locked. Only the holder of the token may wait for another
// request. Any other gets ErrAgain, and should ask for all of Scope in its next attempt.
func (t *Txn) Lock(more Scope) error {
	if more = more.Without(t.scope); t.failure != nil || more.Empty() {
		return t.failure
	}
	wait := t.scope.Token
	t.scope = t.scope.With(more)
	if t.committed && !wait {
		return t.fail(errors.New("a request that has written needs the token to lock more keys"))
	}
	clear(t.informed)
	t.lock.Extend(more, wait)
	answer := t.await()
	t.unread, t.unconfirmed = append(slices.Clip(t.unread), answer.Unread...), slices.Clone(t.visited)
	// An open request must not record keys that another may have, since both would be resumed.
	if i := slices.IndexFunc(t.members, t.isUnread); i >= 0 && answer.Err == nil {
		if answer.Err = ErrAgain; t.committed {
			answer.Err = fmt.Errorf("node %s has yet to be checked for unfinished requests", t.members[i])
		}
	}
	return t.fail(answer.Err)
}

func (t *Txn) isUnread(node string) bool { return slices.Contains(t.unread, node) }

// await returns the lock's next answer. No change of topology waits for it.
func (t *Txn) await() Answer {
	timeout := time.NewTimer(t.limit)
	defer timeout.Stop()
	var left <-chan struct{}
	if !t.committed {
		left = t.ctx.Done()
	}
	for {
		select {
		case answer := <-t.lock.Answers():
			if !t.committed && (errors.Is(answer.Err, ErrBusy) || errors.Is(answer.Err, ErrLost)) {
				return Answer{Err: ErrAgain}
			}
			return answer
		case <-t.store.Superseded():
			if !t.committed {
				return Answer{Err: ErrAgain}
			} else if err := t.store.Refresh(); err != nil {
				return Answer{Err: err}
			}
		case <-timeout.C:
			return Answer{Err: ErrNoAnswer}
		case <-left:
			return Answer{Err: t.ctx.Err()}
		}
	}
}

// fail ends the attempt with err, unless that is nil or a Denial.
func (t *Txn) fail(err error) error {
	if err == nil || errors.As(err, new(Denial)) {
		return err
	}
	if t.failure = err; t.committed {
		t.failure = fmt.Errorf("%w; %w", err, ErrUnfinished)
	}
	return t.failure
}

// Fail ends the attempt for a reason of the caller's, unless it has ended, and returns Err.
func (t *Txn) Fail(err error) error {
	if denial, ok := errors.AsType[Denial](err); ok {
		err = denial.error
	}
	if t.failure != nil {
		return t.failure
	}
	return t.fail(err)
}

// do carries out operations. After the commit it gets past a new fence or new routes, and
// before it those have the request start over, since what it has read may be out of date.
func (t *Txn) do(ops ...Op) ([]Outcome, error) {
	if t.failure != nil {
		return nil, t.failure
	}
	if i := slices.IndexFunc(ops, func(op Op) bool { return t.isUnread(op.Node) }); i >= 0 && !t.committed {
		return nil, t.overcome(&ops[i], Outcome{Status: Fenced}, time.Time{})
	}
	for i := range ops {
		ops[i].Fence, ops[i].Committed, ops[i].Frees = t.fence, t.committed, t.frees
	}
	deadline, outcomes := time.Now().Add(t.limit), t.store.Do(ops...)
	for {
		var left []int
		for i := range outcomes {
			if outcomes[i].Status != Done {
				left = append(left, i)
			}
		}
		if len(left) == 0 {
			return outcomes, nil
		}
		worst := slices.MaxFunc(left, func(a, b int) int { return int(outcomes[a].Status) - int(outcomes[b].Status) })
		if err := t.overcome(&ops[worst], outcomes[worst], deadline); err != nil {
			return nil, err
		}
		var again []Op
		for _, at := range left {
			if ops[at].Fence = t.fence; outcomes[at].Status == Fenced {
				// The lock is still this attempt's, so nobody else has run the step,
				// and the journal may have been evicted.
				ops[at].Needs = ""
			}
			again = append(again, ops[at])
		}
		for i, outcome := range t.store.Do(again...) {
			outcomes[left[i]] = outcome
		}
	}
}

// overcome returns nil if an operation that was not done may be sent again.
func (t *Txn) overcome(op *Op, outcome Outcome, deadline time.Time) (err error) {
	switch outcome.Status {
	case Denied:
		if t.committed && op.Kind == Change {
			return t.fail(outcome.Err)
		}
		return Denial{outcome.Err}
	case Refused:
		return t.fail(outcome.Err)
	case Unknown:
		if !t.committed && op.commits {
			t.failure = fmt.Errorf("%w; %w", outcome.Err, ErrInDoubt)
			return t.failure
		}
		return t.fail(outcome.Err)
	case Fenced:
		t.lock.Renew(op.Node, t.fence)
		answer := t.await()
		if err = answer.Err; err == nil {
			t.fence = answer.Fence
		}
	case Postponed:
		if t.committed {
			time.Sleep(postponedPause)
			err = t.store.Refresh()
		}
	}
	switch {
	case err == nil && !t.committed:
		err = ErrAgain
	case err == nil && time.Now().After(deadline):
		err = ErrNoAnswer
	}
	return t.fail(err)
}

// End lifts the lock, or leaves it to the leader if the request is or may be unfinished.
// It returns what Clear should remove from the journals later, and any failure.
func (t *Txn) End() (Litter, error) {
	if t.committed && !t.closed && t.failure == nil {
		_, _ = t.Write(Write{Steps: []Step{{Node: t.marked}}, Last: true}) // which sets failure
	}
	if errors.Is(t.failure, ErrUnfinished) || errors.Is(t.failure, ErrInDoubt) {
		t.lock.Abandon(t.commit)
		return Litter{}, t.failure
	}
	t.lock.Release()
	return Litter{ID: t.lock.ID(), Fence: t.fence, Nodes: t.littered, Last: t.marked}, t.failure
}

func (t *Txn) litter(node string) {
	if !slices.Contains(t.littered, node) {
		t.littered = append(t.littered, node)
	}
}
