package owner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"ringproxy/ha"
	"ringproxy/router"
)

// VetFounding asks the servers whether a topology from a file may be the first
// of a new cluster, and notes in it whom it replaces. It writes no record. With a
// data directory it fails with ErrUnheard while a whole pool is silent, unless there
// is a plain --take-over, and otherwise notes the silent servers for Recheck.
func (s *Service) VetFounding(ctx context.Context, t *router.Topology) error {
	readings, failures := survey(ctx, t.Pools, everywhere)
	claims := claimsIn(readings, t.Pools)
	var book ledger
	var silent error
	if s.config.DataDir != "" {
		if book.Unheard, silent = unheardIn(t.Pools, failures); s.anyone() {
			silent = nil
		}
	}
	for _, c := range claims {
		agreed := s.flagCovers(c, c.FlagUsedBy)
		if !agreed {
			s.findOut(ctx, c)
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case silent != nil && (agreed || !c.running && !c.differs): // nothing is taken over yet
		case agreed:
			s.log.Warn("taking the servers over, as --take-over asks", "pool", c.pool.Name, "from", c.owner())
		case c.running || c.differs:
			return s.refuseStart(c, claims)
		case s.config.DataDir == "":
			continue
		default:
			s.log.Warn("taking the servers over from a cluster that has stopped, and placed keys alike", "pool", c.pool.Name, "from", c.owner())
		}
		book.add(c.consent())
	}
	if err := cmp.Or(ctx.Err(), silent); err != nil {
		return err
	}
	if s.config.DataDir != "" {
		if err := vetTwins(ctx, t.Pools, readings); err != nil {
			return err
		}
	}
	for at, r := range readings {
		if r.owner == nil || !r.owner.among(book.tenures()) && s.config.DataDir == "" {
			s.vetted.Store(at, true)
		}
	}
	if s.anyone() {
		book.useFlag(s.installation())
	}
	return errors.Join(ctx.Err(), book.store(t))
}

// refusal says what is wrong with serving the claim's servers.
func (c *claim) refusal() error {
	why := "is running"
	if c.differs {
		why = "places keys otherwise than this topology does, or was moving them"
	}
	if c.differs && c.running {
		why = "is running, and " + why
	}
	return fmt.Errorf("pool %q: server %s belongs to %s, which %s", c.pool.Name, c.on.at.addr, c.owner(), why)
}

func (s *Service) refuseStart(c *claim, all []*claim) error {
	join := "To serve together with it, give it a --peer address, and start this proxy with --data-dir, --peer and --join"
	if len(c.Peers) > 0 {
		join = "To be one of its proxies, start this one with --data-dir, --peer and --join " + strings.Join(c.Peers, ",")
	}
	var names []string
	for _, other := range all {
		names = append(names, other.consent().name())
	}
	spent := ""
	if s.anyone() {
		spent = "\nA plain --take-over counts only once for each proxy, and this one has used it"
	}
	nodes := ""
	if c.differs {
		nodes = c.nodeLines()
	}
	return fmt.Errorf("%w.\n%s%s.\nIf its data directories are lost, use a file with its last placement, as from proxyctl export.\n"+
		"To replace it, stop it and run ringproxy serve --take-over=%s; keys that it placed otherwise will be missed or stale%s",
		c.refusal(), nodes, join, strings.Join(names, ","), spent)
}

// Takings are the owners that an operator has agreed to replace with a change.
type Takings []consent

// VetChange asks the servers that are new in pools whether they have an owner.
// A refusal leaves it to the caller to say how to take them over.
// With takeOver it refuses none, and returns them to be passed to Take once the
// change has been made.
func (s *Service) VetChange(ctx context.Context, running router.Topology, pools []router.Pool, takeOver bool) (takings Takings, err error) {
	inUse := map[place]bool{}
	for i := range running.Pools {
		for _, at := range placesOf(&running.Pools[i]) {
			inUse[at] = true
		}
	}
	replaced := ledgerOf(&running).tenures()
	readings, _ := survey(ctx, pools, func(at place) bool { return !inUse[at] })
	for _, c := range claimsIn(readings, pools) {
		switch {
		case c.Cluster == running.Cluster:
		case takeOver:
			takings = append(takings, c.consent())
		default:
			if s.findOut(ctx, c); c.running || c.differs && !c.among(replaced) {
				return nil, c.refusal()
			}
		}
	}
	return takings, ctx.Err()
}

// Take lets the leader overwrite the records of those owners.
func (t Takings) Take(ctx context.Context, leader ha.Leader) error {
	return amend(ctx, leader, func(book *ledger) {
		for _, agreed := range t {
			book.add(agreed)
		}
	})
}
