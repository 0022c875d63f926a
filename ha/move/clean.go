package move

import (
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"ringproxy/internal/erase"
	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// clean deletes nothing until every receiver has been listed. It lists one again
// only if that found keys to delete.
func (c *copier) clean() (done bool, err error) {
	for _, w := range []*walk{c.scouting, c.claiming, c.surveying} {
		if done, err := w.advance(); !done || err != nil {
			return false, err
		}
	}
	if c.cleaned == nil {
		consents, err := c.agreeOnStrays()
		if err != nil {
			return false, err
		}
		c.cleaned = make(chan error, 1)
		go func() { c.cleaned <- c.cleanLittered(consents) }()
	}
	select {
	case err := <-c.cleaned:
		if err != nil {
			return false, err
		}
		return true, c.job.record(c.noteCleaned)
	case <-time.After(stride):
		return false, nil
	}
}

// agreeOnStrays fails unless the operator has agreed to lose every unexplained
// stray. It records their number first, so that no ending of the move hides it.
func (c *copier) agreeOnStrays() (map[string]erase.Consent, error) {
	consents, err := c.strays.consents(c.pool.LastMove.Agreed)
	if err != nil || len(consents) == 0 {
		return nil, err
	}
	var total int64
	for _, strays := range c.strays.all() {
		total += strays.Keys.Total()
	}
	return consents, c.job.record(func(record *router.MoveRecord) { record.StraysDeleted = max(record.StraysDeleted, total) })
}

// noteCleaned records what later attempts and the sweep may take for granted.
func (c *copier) noteCleaned(record *router.MoveRecord) {
	c.vouch(record)
	record.Copying, record.Spared = !c.options.Cold, c.spared()
	record.Agreed = nil // it is used up
	record.Warnings = append(record.Warnings, c.ceded...)
	var nodes []string
	for _, addr := range c.receivers {
		nodes = append(nodes, nameAt(&c.pool.Placement, addr))
	}
	settleSweeps(record, nodes)
}

// litter returns the keys of a receiver's batch that must go before the copy. It
// fails on a new server's key that the move did not put there.
func (c *copier) litter(addr string, batch keyspace.Batch) (map[standing][][]byte, error) {
	if err := c.vetKeys(c.servers[addr], batch); err != nil {
		return nil, err
	}
	return c.strays.sort(addr, batch), nil
}

func (c *copier) surveyBatch(server keyspace.Server, batch keyspace.Batch) error {
	keys, err := c.litter(server.Addr(), batch)
	if err != nil {
		return err
	}
	c.strays.count(server.Addr(), batch.Database, keys[unexplained])
	if len(keys[explained]) > 0 {
		c.mu.Lock()
		c.littered[server.Addr()] = true
		c.mu.Unlock()
	}
	return c.claim(server, batch)
}

func (c *copier) cleanLittered(consents map[string]erase.Consent) error {
	var total int64
	var erasures []func() error
	for _, addr := range c.receivers {
		consent, agreed := consents[addr]
		if !agreed && !c.littered[addr] {
			continue
		}
		databases, keys, err := c.census(c.servers[addr])
		if err != nil {
			return err
		}
		if c.littered[addr] {
			total, erasures = total+keys, append(erasures, func() error {
				return erase.Do(c.ctx, c.job.log, c.proveLitter(addr), c.selectLitter(addr, databases, explained))
			})
		}
		if agreed {
			total, erasures = total+keys, append(erasures, func() error {
				return erase.Do(c.ctx, c.job.log.With("strays", true), erase.Agreed(consent), erase.Shown{Selected: c.selectLitter(addr, databases, unexplained)})
			})
		}
	}
	c.progress.expect(total)
	var group errgroup.Group
	group.SetLimit(mostWalkers)
	for _, erasure := range erasures {
		group.Go(erasure)
	}
	err := group.Wait()
	if errors.Is(err, erase.ErrLapsed) {
		return refuse("its strays were being deleted, but %v; stop whatever writes them, and repeat the change", err)
	}
	return err
}

func (c *copier) proveLitter(addr string) erase.Proof {
	if c.joining(addr) {
		return erase.Worthless("they are copies from an earlier attempt at this move, which found the server empty")
	}
	return erase.Worthless("they are copies left by an earlier attempt at this move, or by an unfinished sweep or an ejection that is on record")
}

func (c *copier) selectLitter(addr string, databases []int, kind standing) erase.Selected {
	return erase.Selected{
		Server: c.servers[addr], Fence: c.strict, Databases: databases,
		Choose: func(batch keyspace.Batch) ([][]byte, error) {
			c.progress.list(len(batch.Keys))
			keys, err := c.litter(addr, batch)
			return keys[kind], err
		},
	}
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
