package move

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// sweep deletes from each server the keys that only the losing placement gave
// it. Its error is a refusal unless another try might do better.
func sweep(ctx context.Context, job job, shown *progress) (int64, error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	record := job.pool.LastMove
	f, err := newFleet(ctx, job, rebase(*record.Leftovers, job.pool), record.Options, new(progress))
	if err != nil {
		return 0, err
	}
	holders := f.receivers
	if slices.ContainsFunc(f.other.Nodes, func(n router.Node) bool { return n.Ejected }) {
		holders = addrs(&f.other) // any may have stood in
	}
	s := &sweeper{fleet: f, lax: f.fence(f.guard(false)), shown: shown}
	return s.run(holders)
}

type sweeper struct {
	*fleet
	lax keyspace.Fence
	// shown is the progress over all servers, each of which has its own walk.
	shown   *progress
	deleted atomic.Int64
}

func (s *sweeper) run(holders []string) (int64, error) {
	var total int64
	for _, addr := range s.reached(holders) {
		_, keys, _ := s.census(s.servers[addr]) // its walk reports any failure
		total += keys
	}
	s.shown.expect(total)

	var mu sync.Mutex
	var failures []string
	var hopeful bool
	var group errgroup.Group
	group.SetLimit(mostWalkers)
	for _, addr := range holders {
		group.Go(func() error {
			if err := s.sweepServer(addr); err != nil {
				mu.Lock()
				defer mu.Unlock()
				failures, hopeful = append(failures, err.Error()), hopeful || !errors.Is(err, ErrRefused)
			}
			return nil
		})
	}
	_ = group.Wait() // the failures are collected above
	if len(failures) == 0 {
		return s.deleted.Load(), nil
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
	return s.deleted.Load(), err
}

func (s *sweeper) sweepServer(addr string) error {
	if err := s.unreachable[addr]; err != nil {
		return refusal{err}
	}
	var err error
	if s.pool.LastMove.Outcome != router.MoveSwitched { // the move may have ended before it saw them
		err = s.walkReserved([]string{addr}, s.vetMarkers).finish()
	}
	if err == nil {
		// This stops a late batch of the move, where the server has room for it.
		_ = s.mark(addr)
		err = s.walk([]string{addr}, s.sweepBatch).finish()
	}
	if outside := s.joining(addr); outside && (err == nil || errors.Is(err, ErrRefused)) {
		_, unmarking := s.servers[addr].Delete(s.lax, s.pool.Database, [][]byte{[]byte(s.markerKey())})
		err = errors.Join(err, unmarking)
	}
	return err
}

func (s *sweeper) sweepBatch(server keyspace.Server, batch keyspace.Batch) error {
	s.shown.list(len(batch.Keys))
	keys := slices.DeleteFunc(batch.Keys, func(key []byte) bool { return !s.leftover(server.Addr(), key) })
	if len(keys) == 0 {
		return nil
	}
	deleted, err := server.Delete(s.lax, batch.Database, keys)
	s.deleted.Add(deleted)
	return err
}
