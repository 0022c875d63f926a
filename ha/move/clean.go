package move

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"ringproxy/internal/erase"
	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// toSurvey returns the servers that the clean step lists. The other givers are
// checked for markers and strays as they are copied, before they lose any key.
func (c *copier) toSurvey() []string {
	if c.options.Cold || c.options.StraysOnly {
		return c.reached(c.involved())
	}
	var agreed []string
	for _, strays := range c.pool.LastMove.Agreed {
		if c.concerns(strays.Addr) {
			agreed = append(agreed, strays.Addr)
		}
	}
	return c.reached(union(c.receivers, agreed))
}

// clean deletes nothing until every surveyed server has been listed. It lists one
// again only if that found keys to delete.
func (c *copier) clean() (done bool, err error) {
	if done, err := c.scouting.advance(); !done || err != nil {
		return false, err
	}
	if err := c.scouting.verdict(); err != nil {
		return false, err
	}
	if done, err := c.surveying.advance(); !done || err != nil {
		return false, err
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
		if err == nil {
			return true, cmp.Or(c.handled.commit(c.job, true), c.job.record(c.noteCleaned))
		}
		_ = c.handled.commit(c.job, true) // or else the record says that it is incomplete
		return false, err
	case <-time.After(stride):
		return false, c.handled.commit(c.job, false)
	}
}

// agreeOnStrays fails unless the operator has agreed to lose every unexplained
// stray.
func (c *copier) agreeOnStrays() (map[string]router.Consent, error) {
	consents, err := c.strays.consents(c.pool.LastMove.Agreed)
	if err != nil || len(consents) == 0 {
		return nil, err
	}
	return consents, c.handled.begin(c.job)
}

// noteCleaned records what later attempts and the sweep may take for granted.
func (c *copier) noteCleaned(record *router.MoveRecord) {
	c.vouch(record)
	observe(record, c.progress.readings())
	forgetCopies(record, c.joiners())
	record.Copying, record.Spared = !c.options.Cold, c.spared()
	record.Agreed = nil // it is used up
	record.Warnings = append(record.Warnings, c.ceded...)
	if c.options.Cold {
		record.Warnings = append(record.Warnings, c.strays.keptWarning()...)
	}
	var nodes []string
	for _, addr := range c.rid() {
		nodes = append(nodes, nameAt(&c.pool.Placement, addr))
	}
	settleSweeps(record, nodes)
}

// rid returns the servers that the clean step leaves with no leftovers.
func (c *copier) rid() []string {
	if c.options.StraysOnly {
		return c.surveyed
	}
	return c.receivers
}

// litter returns the keys of a surveyed server's batch that must go before the copy. It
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
	if len(keys[explained]) > 0 && slices.Contains(c.receivers, server.Addr()) {
		c.mu.Lock()
		c.littered[server.Addr()] = true
		c.mu.Unlock()
	}
	return c.claim(server, batch)
}

func (c *copier) cleanLittered(consents map[string]router.Consent) error {
	var total int64
	var leftovers, strays []func() error
	for _, addr := range c.surveyed {
		consent, agreed := consents[addr]
		if !agreed && !c.littered[addr] {
			continue
		}
		databases, keys, err := c.census(c.servers[addr])
		if err != nil {
			return err
		}
		if c.littered[addr] {
			total, leftovers = total+keys, append(leftovers, func() error {
				return erase.Do(c.ctx, c.job.log, c.proveLitter(addr), c.selectLitter(addr, databases, explained))
			})
		}
		if agreed {
			total, strays = total+keys, append(strays, func() error {
				return erase.Do(c.ctx, c.job.log.With("strays", true, "rehomed", c.rehoming()), erase.Agreed(consent), erase.Shown{Selected: c.selectLitter(addr, databases, unexplained)})
			})
		}
	}
	c.progress.expect(total)
	var group errgroup.Group
	group.SetLimit(mostWalkers)
	for _, erasure := range leftovers {
		group.Go(erasure)
	}
	err := group.Wait()
	for i := 0; i < len(strays) && err == nil; i++ {
		err = strays[i]()
	}
	if errors.Is(err, erase.ErrLapsed) {
		return refuse("its strays were being deleted, but %v; stop whatever writes them, and repeat the change", err)
	}
	return err
}

func (c *copier) rehoming() bool { return c.options.Strays == router.RehomeStrays }

// vetLateStrays stops a move whose copy has met strays, unless they are to be kept.
func (c *copier) vetLateStrays() error {
	if found := c.lateStrays.all(); len(found) > 0 {
		return refuseStrays(found, c.lateStrays.unagreed())
	}
	for _, warning := range c.lateStrays.keptWarning() {
		c.progress.warn(warning)
	}
	return nil
}

func (c *copier) proveLitter(addr string) erase.Proof {
	if c.joining(addr) {
		return erase.Worthless("they are copies from an earlier attempt at this move, which found the server empty")
	}
	return erase.Worthless("they are copies left by an earlier attempt at this move, or by an unfinished sweep or an ejection that is on record")
}

func (c *copier) selectLitter(addr string, databases []int, kind standing) erase.Selected {
	fence := c.strict
	if !slices.Contains(c.receivers, addr) { // and perhaps too full to be marked
		fence = c.fence(c.epochCheck(false))
	}
	return erase.Selected{
		Server: c.servers[addr], Fence: fence, Databases: databases,
		Choose: func(batch keyspace.Batch) ([][]byte, error) {
			c.progress.list(len(batch.Keys))
			keys, err := c.litter(addr, batch)
			if kind == unexplained && c.rehoming() && err == nil {
				return c.rehome(addr, batch.Database, keys[kind])
			}
			return keys[kind], err
		},
		Erased: func(keys int64) {
			if kind == unexplained {
				c.handled.erase(keys)
			}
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
