package move

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"ringproxy/internal/erase"
	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// sweep deletes from each server the keys that only the losing placement gave
// it. Its error is a refusal unless another try might do better.
func sweep(ctx context.Context, job job, shown *progress, tally *swept) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	record := job.pool.LastMove
	other := rebase(*record.Leftovers, job.pool)
	f, err := newFleet(ctx, job, other, record.Options, new(progress))
	if err != nil {
		_, tally.unfinished = roles(&job.pool.Placement, &other)
		return err
	}
	holders := f.receivers
	if anyEjected(&f.other) {
		holders = addrs(&f.other) // any may have stood in
	}
	if !leftKeys(record) { // so whatever is on the pool's own servers was there before
		holders = slices.DeleteFunc(slices.Clone(holders), func(addr string) bool { return !f.joining(addr) })
	}
	s := &sweeper{fleet: f, lax: f.fence(f.epochCheck(false)), shown: shown, tally: tally}
	defer s.readLast()
	return s.run(holders)
}

// readLast takes the last readings. A server that gives none is reported for that.
func (s *sweeper) readLast() {
	_ = s.readMeters(union(s.involved(), slices.Collect(maps.Keys(s.pool.LastMove.Meters))))
	for addr, meter := range s.progress.readings() {
		s.shown.read(addr, meter)
	}
}

type sweeper struct {
	*fleet
	lax keyspace.Fence
	// shown is the progress over all servers, each of which has its own walk.
	shown *progress

	mu    sync.Mutex
	tally *swept
}

func (s *sweeper) run(holders []string) error {
	var total int64
	for _, addr := range s.reached(holders) {
		_, keys, _ := s.census(s.servers[addr]) // its walk reports any failure
		total += keys
	}
	s.shown.expect(total)

	s.tally.unfinished, s.tally.abandoned = nil, map[string]int64{}
	var failures, nodes []string
	var hopeful bool
	var group errgroup.Group
	group.SetLimit(mostWalkers)
	for _, addr := range holders {
		group.Go(func() error {
			if err := s.sweepServer(addr); err != nil {
				s.mu.Lock()
				defer s.mu.Unlock()
				s.tally.unfinished = append(s.tally.unfinished, addr)
				failures, hopeful = append(failures, err.Error()), hopeful || !hopeless(err)
				nodes = append(nodes, nameAt(&s.pool.Placement, addr))
			}
			return nil
		})
	}
	_ = group.Wait() // the failures are collected above
	if len(failures) == 0 {
		return nil
	}
	slices.Sort(failures)
	const mostShown = 3
	err := errors.New(strings.Join(failures[:min(len(failures), mostShown)], "; "))
	if len(failures) > mostShown {
		err = fmt.Errorf("%w; and %d more servers", err, len(failures)-mostShown)
	}
	if !hopeful {
		err = refusal{err}
	}
	return sweepFailure{err, nodes}
}

func (s *sweeper) sweepServer(addr string) error {
	if err := s.unreachable[addr]; errors.Is(err, errUnaccepted) {
		return err
	} else if err != nil {
		return refusal{err}
	}
	proof, err := s.prove(addr)
	if err == nil {
		// This stops a late batch of the move, where the server has room for it.
		_ = s.mark(addr)
		err = s.eraseLeftovers(addr, proof)
	}
	if outside := s.joining(addr); outside && (err == nil || errors.Is(err, ErrRefused)) {
		err = errors.Join(err, s.unmark(s.servers[addr], "the server is not in the pool", []byte(s.markerKey())))
	}
	return err
}

// prove returns why a server's leftovers are worthless, or fails.
func (s *sweeper) prove(addr string) (erase.Proof, error) {
	switched, outside := s.pool.LastMove.Outcome == router.MoveSwitched, s.joining(addr)
	switch {
	case switched && outside && !s.vouched(addr):
		return erase.Proof{}, refuse("server %s cannot be shown to be the process that left the pool, so its keys were left alone", addr)
	case switched && s.options.Cold:
		return erase.Worthless("--cold gave these keys to other servers without copying them, so they are never served again"), nil
	case switched && len(s.pool.LastMove.Cost.Dropped) > 0:
		return erase.Worthless("a move has given these keys to other servers, and copied all but those that --drop-big-keys lost"), nil
	case switched:
		return erase.Worthless("a move has given these keys to other servers, and copied those that the pool was serving"), nil
	}
	// The move may have ended before it saw whose the server is.
	if err := s.walkReserved([]string{addr}, s.vetMarkers).finish(); err != nil || !outside {
		return erase.Worthless("they are the copies of a move that left no stray in their place, and ended without a switch"), err
	}
	return erase.Worthless("they are the copies of a move that found the server empty, and ended without a switch"),
		s.walk([]string{addr}, s.vetKeys).finish()
}

func (s *sweeper) eraseLeftovers(addr string, proof erase.Proof) error {
	databases, _, err := s.census(s.servers[addr])
	if err != nil {
		return err
	}
	return erase.Do(s.ctx, s.job.log, proof, erase.Selected{
		Server: s.servers[addr], Fence: s.lax, Databases: databases,
		Choose: func(batch keyspace.Batch) ([][]byte, error) { return s.choose(addr, batch) },
		Erased: func(keys int64) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.tally.deleted[addr] += keys
		},
	})
}

func (s *sweeper) choose(addr string, batch keyspace.Batch) ([][]byte, error) {
	s.shown.list(len(batch.Keys))
	if s.pool.LastMove.Outcome != router.MoveSwitched {
		if err := s.vetKeys(s.servers[addr], batch); err != nil {
			return nil, err
		}
	}
	listed := len(batch.Keys)
	keys := slices.DeleteFunc(batch.Keys, func(key []byte) bool {
		return !s.leftover(addr, key) || s.away(key).Addr != addr && !s.standInDatabases[batch.Database]
	})
	if s.joining(addr) && len(keys) < listed {
		s.mu.Lock()
		s.tally.abandoned[addr] += int64(listed - len(keys))
		s.mu.Unlock()
	}
	if s.joining(addr) && batch.Database == s.pool.Database {
		// The fence needs the marker to the end, and another try the nonce.
		keys = append(keys, slices.DeleteFunc(batch.Reserved, func(key []byte) bool {
			return string(key) == s.markerKey() || string(key) == keyspace.IdentityKey
		})...)
	}
	return keys, nil
}
