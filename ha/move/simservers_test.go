package move

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"ringproxy/ha/internal/marker"
	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// simServer is a model of a node's server.
type simServer struct {
	data    map[string]int // each key's version
	marker  uint64         // 0 if it has none
	touches int            // of the marker, which a transaction watches
	boot    int
	retired bool
	// log has the keys written by clients, in order.
	log []string
	// secured is set by the last check before a switch, and unchecked by a
	// restart after it, which loses keys just as one after the switch would.
	secured, unchecked bool
}

func (s *simServer) raise(epoch uint64) {
	if s.marker < epoch {
		s.marker = epoch
		s.touches++
	}
}

// write is a client's write or deletion, and returns its version.
func (s *sim) write(server *simServer, name string, deletion bool) int {
	server.log = append(server.log, name)
	if deletion {
		delete(server.data, name)
		return s.lose(name)
	}
	server.data[name] = s.nextVersion()
	return s.version
}

func (s *sim) now() time.Time { return time.Unix(1, 0).Add(time.Duration(s.tick) * simTick) }

func (s *sim) sleep(ctx context.Context, d time.Duration) {
	until := s.now().Add(d)
	s.waitUntil(func() bool { return ctx.Err() != nil || !s.now().Before(until) })
}

func (s *sim) within(d time.Duration, work, overdue func()) bool {
	var late *task
	parent, finished := s.running, false
	s.after(int(d/simTick), func() {
		if !finished {
			late = s.spawn(parent.leader, parent.cancel, overdue)
		}
	})
	work()
	finished = true
	s.waitUntil(func() bool { return late == nil || late.done })
	return late != nil
}

// simFleet is the servers of one job.
type simFleet struct {
	*sim
	ctx     context.Context
	pool    *router.Pool
	other   router.Placement
	epochs  *epochCheck
	boots   map[string]int
	heard   map[string]int // how much of each giver's log
	pending []string       // keys that the listing has yet to reach
}

func (s *sim) connect(ctx context.Context, job job, other router.Placement, strict bool) *simFleet {
	f := &simFleet{sim: s, ctx: ctx, pool: job.pool, other: other, boots: map[string]int{}, heard: map[string]int{}, pending: simKeys}
	f.epochs = &epochCheck{job: job, strict: strict, mark: func(addr string) error {
		server, err := f.reach(addr)
		if err == nil {
			server.raise(job.pool.Epoch)
		}
		return err
	}}
	for _, addr := range slices.Concat(addrs(&job.pool.Placement), addrs(&other)) {
		f.boots[addr], f.heard[addr] = s.servers[addr].boot, len(s.servers[addr].log)
	}
	return f
}

func (s *sim) open(ctx context.Context, job job) (servers, error) {
	f := s.connect(ctx, job, job.pool.Move.To, true)
	return f, f.epochs.raise(addrs(&f.other)...)
}

func (s *sim) sweep(ctx context.Context, job job, _ *swept) error {
	f := s.connect(ctx, job, rebase(*job.pool.LastMove.Leftovers, job.pool), false)
	return f.deleteCopies()
}

// reach is one round trip.
func (f *simFleet) reach(addr string) (*simServer, error) {
	server := f.servers[addr]
	if !f.wait() || f.ctx.Err() != nil || server.retired || server.boot != f.boots[addr] && f.keeps(noticeRestart) {
		return nil, errSimFault
	}
	return server, nil
}

// put is a fenced batch of one key; version 0 deletes it.
func (f *simFleet) put(addr, name string, version int) error {
	for {
		server, err := f.reach(addr)
		if err != nil {
			return err
		}
		watched := server.touches
		var value []byte
		if server.marker > 0 {
			value = []byte(marker.Format(server.marker))
		}
		if f.keeps(fenceBatches) {
			if err = f.epochs.check(addr, value); errors.Is(err, keyspace.ErrRecheck) {
				continue
			}
		}
		if err == nil {
			_, err = f.reach(addr)
		}
		if err != nil {
			return err
		}
		if server.touches == watched || !f.keeps(fenceBatches) {
			server.data[name] = version
			return nil
		}
	}
}

func (f *simFleet) route(name string) (giver, receiver string) {
	return locate(&f.pool.Placement, name), locate(&f.other, name)
}

func (f *simFleet) deleteCopies() error {
	for _, name := range simKeys {
		if giver, receiver := f.route(name); giver != receiver && f.servers[receiver].data[name] != 0 {
			if err := f.put(receiver, name, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *simFleet) clean() (bool, error) {
	if !f.keeps(cleanReceivers) {
		return true, nil
	}
	return true, f.deleteCopies()
}

func (f *simFleet) transfer(name string, listing bool) error {
	giver, receiver := f.route(name)
	if giver == receiver {
		return nil
	}
	server, err := f.reach(giver)
	if err != nil || listing && server.data[name] == 0 {
		return err
	}
	return f.put(receiver, name, server.data[name])
}

func (f *simFleet) copy() (bool, []bigKey, error) {
	name := f.pending[0]
	f.pending = f.pending[1:]
	return len(f.pending) == 0, nil, f.transfer(name, true)
}

func (f *simFleet) recopy(keys keySet) ([]bigKey, error) {
	for _, name := range simKeys {
		if _, dirty := keys[key{name: name}]; dirty {
			if err := f.transfer(name, false); err != nil {
				return nil, err
			}
		}
	}
	return nil, nil
}

func (f *simFleet) changed(keys keySet) error {
	if !f.announces || !f.keeps(followGivers) {
		return nil
	}
	for _, addr := range addrs(&f.pool.Placement) {
		server, err := f.reach(addr)
		if err != nil {
			return err
		}
		for _, name := range server.log[f.heard[addr]:] {
			keys[key{name: name}] = struct{}{}
		}
		f.heard[addr] = len(server.log)
	}
	return nil
}

func (f *simFleet) secure(pool *router.Pool) ([]witness, error) {
	for _, addr := range slices.Sorted(maps.Keys(f.boots)) {
		server, err := f.reach(addr)
		if err != nil {
			return nil, err
		}
		server.secured, server.unchecked = pool.Move.Hold, false
	}
	return nil, nil
}

// The model has no big keys, streams, functions or replicas.
func (f *simFleet) unlinked(*router.Pool) (string, error) { return "", nil }
func (f *simFleet) drop(key) error                        { return errSimFault }
func (f *simFleet) silent(keySet) error                   { return nil }
func (f *simFleet) equip() error                          { return nil }
