package move

import (
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"ringproxy/internal/erase"
	"ringproxy/internal/keyspace"
)

// clean lists a receiver a second time only if the first found keys to delete.
func (c *copier) clean() (done bool, err error) {
	for _, w := range []*walk{c.claiming, c.surveying} {
		if done, err := w.advance(); !done || err != nil {
			return false, err
		}
	}
	if c.cleaned == nil {
		if err := c.vouch(); err != nil {
			return false, err
		}
		c.cleaned = make(chan error, 1)
		go func() { c.cleaned <- c.cleanLittered() }()
	}
	select {
	case err := <-c.cleaned:
		return true, err
	case <-time.After(stride):
		return false, nil
	}
}

// litter returns the keys of a receiver's batch that must go before the copy. It
// fails on a new server's key that the move did not put there.
func (c *copier) litter(addr string, batch keyspace.Batch) ([][]byte, error) {
	if err := c.vetKeys(c.servers[addr], batch); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(batch.Keys), func(key []byte) bool { return !c.leftover(addr, key) || c.away(key).Addr != addr }), nil
}

func (c *copier) surveyBatch(server keyspace.Server, batch keyspace.Batch) error {
	keys, err := c.litter(server.Addr(), batch)
	if err != nil {
		return err
	}
	if len(keys) > 0 {
		c.mu.Lock()
		c.littered[server.Addr()] = true
		c.mu.Unlock()
	}
	return c.claim(server, batch)
}

func (c *copier) cleanLittered() error {
	var group errgroup.Group
	group.SetLimit(mostWalkers)
	var total int64
	databases := map[string][]int{}
	for addr := range c.littered {
		used, keys, err := c.census(c.servers[addr])
		if err != nil {
			return err
		}
		databases[addr], total = used, total+keys
	}
	c.progress.expect(total)
	for _, addr := range slices.Sorted(maps.Keys(databases)) {
		reason := "the pool serves these keys from other servers, and a move is about to bring them here"
		if c.joining(addr) {
			reason = "they are copies from an earlier attempt at this move, which found the server empty"
		}
		group.Go(func() error {
			return erase.Do(c.ctx, c.job.log, erase.Worthless(reason), erase.Selected{
				Server: c.servers[addr], Fence: c.strict, Databases: databases[addr],
				Choose: func(batch keyspace.Batch) ([][]byte, error) {
					c.progress.list(len(batch.Keys))
					return c.litter(addr, batch)
				},
			})
		})
	}
	return group.Wait()
}

func (c *copier) drop(k key) error {
	c.dropped[k] = struct{}{}
	name := []byte(k.name)
	proof := erase.Worthless("it is this move's copy of " + keyspace.Quote(name) + ", which --drop-big-keys leaves behind")
	return erase.Do(c.ctx, c.job.log, proof, erase.Listed{
		Server: c.servers[c.away(name).Addr], Fence: c.strict, Keys: map[int][][]byte{k.database: {name}},
		Erased: func(keys int64) { c.progress.copy(0, -keys) },
	})
}
