package move

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"ringproxy/ha"
	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

const (
	// mostRestarts fail a move.
	mostRestarts = 3
	// serverRespite is the wait after a server has failed, times the number of
	// failures. It gives a failover the time to happen.
	serverRespite = time.Second
	// commitRespite is the wait after a commit has failed.
	commitRespite = 200 * time.Millisecond
	sweepTries    = 3
)

var (
	// errSuperseded means that the topology has moved on without this attempt.
	errSuperseded = errors.New("the move was aborted or taken over")
	errNewLeader  = interruption{errors.New("the leader changed")}
)

// interruption ends an attempt that can be made again at once.
type interruption struct{ error }

// refusal ends a move, or keeps it from starting: another attempt would not help.
type refusal struct{ error }

func (refusal) Is(target error) bool { return target == ErrRefused }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// hopeless reports whether another try would meet the same failure.
func hopeless(err error) bool {
	return errors.Is(err, ErrRefused) || errors.Is(err, keyspace.ErrFull) || errors.Is(err, keyspace.ErrUnsupported)
}

// procedure carries one move from its record in the topology to its end.
type procedure struct {
	leader   ha.Leader
	world    world
	progress *progress
	log      *slog.Logger
	pool     string
	number   uint64
	quiet    Quiet // nil if no request can span nodes

	// unsure holds the keys with a write that may land at any time. It outlives
	// an attempt, as such a write can.
	unsure keySet
	// swept outlives a commit that fails.
	swept swept
}

// run returns when the move has finished or ctx has ended. inherited says that
// an earlier leader began the move, so that what it knew is gone.
func (p *procedure) run(ctx context.Context, inherited bool) {
	p.unsure, p.swept.deleted = keySet{}, map[string]int64{}
	var cause error // why the last attempt ended, until that is committed
	if inherited {
		cause = errNewLeader
		topology := p.leader.Topology()
		pool, err := p.find(&topology)
		p.swept.inherited = err == nil && pool.Move == nil
	}
	for ctx.Err() == nil {
		topology := p.leader.Topology()
		pool, err := p.find(&topology)
		switch {
		case err != nil:
			return
		case pool.Move == nil:
			err = p.finish(ctx)
		case cause == nil:
			cause = p.attempt(ctx)
		default:
			if err = p.setBack(ctx, cause); err == nil {
				cause = nil
			}
		}
		if err != nil {
			p.world.sleep(ctx, commitRespite)
		}
	}
}

// find returns the pool, if this move is still running in it.
func (p *procedure) find(topology *router.Topology) (*router.Pool, error) {
	pool := topology.Pool(p.pool)
	if pool == nil || !pool.LastMove.Running() || pool.LastMove.Number != p.number {
		return nil, errSuperseded
	}
	return pool, nil
}

// commit changes the pool, and returns it as committed.
func (p *procedure) commit(ctx context.Context, change func(*router.Pool) error) (router.Topology, *router.Pool, error) {
	return p.commitWithin(ctx, func(_ *router.Topology, pool *router.Pool) error { return change(pool) })
}

// commitWithin is commit for a change that also concerns the pool's records.
func (p *procedure) commitWithin(ctx context.Context, change func(*router.Topology, *router.Pool) error) (router.Topology, *router.Pool, error) {
	topology, err := p.leader.Commit(ctx, func(topology *router.Topology) error {
		pool, err := p.find(topology)
		if err != nil {
			return err
		}
		before := pool.Placement.Clone()
		if err := change(topology, pool); err != nil {
			return err
		}
		topology.NoteDepartures(pool, &before)
		// The next move replaces LastMove, perhaps before anyone has seen it.
		if loss, lost := pool.LastMove.Loss(pool.Name, p.world.now()); lost && !pool.LastMove.Running() {
			return topology.NoteLoss(loss)
		}
		return nil
	})
	return topology, topology.Pool(p.pool), err
}

// newJob returns the right to change the pool's servers while current holds.
func (p *procedure) newJob(ctx context.Context, topology router.Topology, current func(*router.Pool) error) job {
	return job{
		topology: topology, pool: topology.Pool(p.pool), log: p.log,
		epoch: func() (uint64, error) {
			topology := p.leader.Topology()
			pool, err := p.find(&topology)
			if err != nil {
				return 0, err
			}
			return pool.Epoch, current(pool)
		},
		confirm: func() error {
			_, _, err := p.commit(ctx, current)
			return err
		},
		record: func(change func(*router.MoveRecord)) error {
			_, _, err := p.commit(ctx, func(pool *router.Pool) error {
				change(pool.LastMove)
				return current(pool)
			})
			return err
		},
	}
}

// setBack releases any held requests after an attempt has ended, and either
// counts a restart or fails the move.
func (p *procedure) setBack(ctx context.Context, cause error) error {
	_, pool, err := p.commit(ctx, func(pool *router.Pool) error {
		if pool.Move == nil {
			return errSuperseded
		}
		record := pool.LastMove
		if observe(record, p.progress.readings()); !hopeless(cause) {
			if record.Restarts++; record.Restarts < mostRestarts {
				pool.Move.Hold = false
				pool.Epoch++
				return nil
			}
			cause = refuse("gave up after %d attempts; the last ended because %w", mostRestarts, cause)
		}
		record.Error = cause.Error()
		abandon(pool, router.MoveFailed, p.progress)
		return nil
	})
	if err != nil || pool.Move == nil {
		return err
	}
	p.log.Warn("move restarts", "cause", cause)
	if _, brief := errors.AsType[interruption](cause); !brief {
		p.publish(ctx)
		p.world.sleep(ctx, time.Duration(pool.LastMove.Restarts)*serverRespite)
	}
	return nil
}

// publish hurries the newest epoch to the proxies, which ends any pause. Nothing
// depends on its success: they also poll.
func (p *procedure) publish(ctx context.Context) {
	_, _ = p.leader.Settle(ctx, p.pool)
	p.progress.resume(p.world.now())
}

// abandon ends the pool's Move without a switch.
func abandon(pool *router.Pool, outcome router.MoveOutcome, progress *progress) {
	record := pool.LastMove
	record.Outcome, record.Leftovers = outcome, &pool.Move.To
	record.Cost = router.MoveCost{LongestPause: progress.cost().LongestPause}
	observe(record, progress.readings())
	pool.Move = nil
	pool.Epoch++
	account(pool)
}

// finish deletes the copies that the outcome left unused, and closes the record.
// A server that cannot be swept earns a warning, and goes on record: the next move
// that gives it keys cleans it first, or refuses it.
func (p *procedure) finish(ctx context.Context) error {
	p.publish(ctx)
	p.progress.enter(Sweep, p.world.now())
	pauseAt(ctx, Sweep)
	var failure error
	for range sweepTries {
		if failure != nil {
			p.world.sleep(ctx, serverRespite)
		}
		topology := p.leader.Topology()
		if _, err := p.find(&topology); err != nil {
			return err
		}
		p.progress.forgetReadings()
		failure = p.world.sweep(ctx, p.newJob(ctx, topology, func(*router.Pool) error { return nil }), &p.swept)
		if failure == nil || hopeless(failure) {
			break
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	_, pool, err := p.commitWithin(ctx, func(topology *router.Topology, pool *router.Pool) error {
		record := pool.LastMove
		record.Warnings = append(record.Warnings, p.swept.warnings()...)
		if failure != nil {
			record.Warnings = append(record.Warnings, router.UnsweptWarning+failure.Error())
			noteUnswept(pool, failure)
		}
		closeMeters(record, pool, p.progress.readings())
		losses := failoverLosses(topology, pool)
		if record.Options.Cold && record.Outcome == router.MoveSwitched {
			losses = append(losses, coldLosses(pool, p.swept)...)
		}
		account(pool, losses...)
		record.Cost.LongestPause = max(record.Cost.LongestPause, p.progress.cost().LongestPause)
		record.Leftovers, record.Processes, record.Finished = nil, nil, p.world.now()
		record.Copying, record.Spared, record.Agreed, record.Meters = false, nil, nil, nil
		return nil
	})
	if err == nil {
		p.logOutcome(pool.LastMove)
	}
	return err
}
