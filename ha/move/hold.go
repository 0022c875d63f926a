package move

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"ringproxy/router"
)

const (
	// A round is short, and Hold is tried, when shortRounds of it fit in the pause.
	shortRounds = 10
	// A round that is not a tenth quicker than the best so far has stalled.
	// After settledStalls in a row Hold is tried if the round fits in the pause
	// at all, and mostStalls fail the move.
	settledStalls = 2
	mostStalls    = 8
	// mostHolds that had to be released fail the move.
	mostHolds = 6

	transactionWaitLimit     = 5 * time.Second
	coldTransactionWaitLimit = 200 * time.Millisecond
)

// errHoldAgain means that Hold did not lead to Switch, and that all is in order.
var errHoldAgain = errors.New("the hold must be tried again")

// converge alternates Catch up and Hold until the switch is made.
func (a *attempt) converge(ctx context.Context) error {
	for range mostHolds {
		if err := a.catchUp(ctx); err != nil {
			return err
		}
		if err := a.hold(ctx); !errors.Is(err, errHoldAgain) {
			return err
		}
	}
	return a.tooBusy()
}

func (a *attempt) tooBusy() error {
	return refuse("the moving keys that are being written, with any streams that have consumer groups, cannot be copied within a pause of %v; raise --max-pause, or pass --cold to move without them",
		a.options.MaxPause)
}

// catchUp does all that can be done before Hold, and then makes rounds until
// the next is likely to fit in the pause.
func (a *attempt) catchUp(ctx context.Context) error {
	if !a.options.Cold {
		a.progress.enter(CatchUp, a.world.now())
		pauseAt(ctx, CatchUp)
	}
	pool, err := a.awaitLinks(ctx)
	if err == nil {
		err = a.servers.equip()
	}
	if err == nil {
		_, err = a.servers.secure(pool)
	}
	if err != nil || a.options.Cold {
		return err
	}
	var best time.Duration
	for stalls := 0; stalls < mostStalls; {
		start := a.world.now()
		if err := a.round(ctx); err != nil {
			return err
		}
		took := a.world.now().Sub(start)
		if stalls++; best == 0 || took < best-best/10 {
			best, stalls = took, 0
		}
		if took <= a.options.MaxPause/shortRounds || stalls >= settledStalls && took <= a.options.MaxPause {
			return nil
		}
	}
	return a.tooBusy()
}

// awaitLinks returns the pool once the replicas that the switch needs are linked.
// It goes on making rounds, so that the notes stay small.
func (a *attempt) awaitLinks(ctx context.Context) (*router.Pool, error) {
	defer a.progress.await("")
	for {
		topology := a.leader.Topology()
		pool, err := a.find(&topology)
		if err == nil {
			err = cmp.Or(a.current(pool), ctx.Err())
		}
		if err != nil {
			return nil, err
		}
		waitingFor, err := a.servers.unlinked(pool)
		if err != nil || waitingFor == "" {
			return pool, err
		}
		a.progress.await(waitingFor)
		a.world.sleep(ctx, linkPoll)
		if err := a.round(ctx); err != nil {
			return nil, err
		}
	}
}

// hold stops all use of the moving keys, copies the last of them and switches.
func (a *attempt) hold(ctx context.Context) error {
	if err := a.awaitTransactions(ctx); err != nil { // so that the pause need not wait for a recovery
		return err
	}
	a.progress.enter(Hold, a.world.now())
	a.progress.pause(a.world.now())
	held, err := a.setHold(ctx, true)
	if err != nil {
		return err
	}
	acknowledged, err := a.leader.Settle(ctx, a.pool)
	if err != nil {
		return err
	}
	for _, name := range a.participants {
		if !a.options.Cold && !slices.Contains(acknowledged, name) {
			return proxyTrouble(name, "stopped answering") // and may have writes in flight
		}
	}
	if err := a.awaitTransactions(ctx); err != nil {
		return err
	}
	pauseAt(ctx, Hold)

	var released error
	overdue := a.world.within(a.options.MaxPause,
		func() { err = a.lastRound(ctx, held) },
		func() { released = a.release(ctx) })
	switch {
	case err != nil:
		return err
	case overdue:
		return released
	}
	a.progress.enter(Switch, a.world.now())
	pauseAt(ctx, Switch)
	if err = a.commitSwitch(ctx, held); errors.Is(err, errHoldAgain) {
		return a.release(ctx)
	}
	return err
}

// awaitTransactions waits for the requests that span nodes and have begun. Each goes on
// with the owners that it began with. A cold move, which is how a node that is gone for
// good is removed, waits only briefly, and gives up that node's share.
func (a *attempt) awaitTransactions(ctx context.Context) error {
	if a.quiet == nil {
		return nil
	}
	limit := transactionWaitLimit
	if a.options.Cold {
		limit = coldTransactionWaitLimit
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := a.quiet(ctx, a.pool); err != nil && !a.options.Cold {
		return interruption{err}
	}
	return nil
}

func (a *attempt) setHold(ctx context.Context, hold bool) (*router.Pool, error) {
	_, pool, err := a.commit(ctx, func(pool *router.Pool) error {
		if err := a.current(pool); err != nil {
			return err
		}
		pool.Move.Hold = hold
		pool.Epoch++
		return nil
	})
	return pool, err
}

// release lets the held requests go to the old owners, and returns errHoldAgain.
func (a *attempt) release(ctx context.Context) error {
	if _, err := a.setHold(ctx, false); err != nil {
		return err
	}
	a.publish(ctx)
	return errHoldAgain
}

func (a *attempt) lastRound(ctx context.Context, held *router.Pool) (err error) {
	if !a.options.Cold {
		if err := a.servers.silent(a.dirty); err != nil {
			return err
		}
		if err := a.round(ctx); err != nil {
			return err
		}
	}
	a.witnesses, err = a.servers.secure(held)
	return err
}

// commitSwitch makes the new placement the pool's, provided that nothing has
// happened to the pool since the Hold under which the last keys were copied.
func (a *attempt) commitSwitch(ctx context.Context, held *router.Pool) error {
	_, _, err := a.commitWithin(ctx, func(topology *router.Topology, pool *router.Pool) error {
		if err := a.current(pool); err != nil {
			return err
		}
		sameReplicas := func(x, y router.Node) bool { return slices.Equal(x.InSync, y.InSync) }
		if pool.Epoch != held.Epoch || !slices.EqualFunc(pool.Nodes, held.Nodes, sameReplicas) {
			return errHoldAgain
		}
		record := pool.LastMove
		record.Outcome, record.Leftovers = router.MoveSwitched, new(pool.Placement)
		record.Cost = a.progress.cost()
		record.Warnings = append(record.Warnings, a.progress.warned()...)
		pool.Placement, pool.Move = rebase(pool.Move.To, pool), nil
		followSwitch(record, record.Leftovers, &pool.Placement)
		if observe(record, a.progress.readings()); record.Options.Cold {
			account(pool, uncountedCold)
		} else {
			account(pool)
		}
		pool.Epoch++
		if err := topology.ForgetLeavers(pool.Name); err != nil {
			return err
		}
		return enlist(topology, pool, a.witnesses)
	})
	return err
}
