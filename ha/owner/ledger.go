package owner

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"ringproxy/ha"
	"ringproxy/router"
)

const (
	// ledgerKey is the ledger's key in Topology.Records.
	ledgerKey = "owner"
	// The ledger keeps this many of the latest entries in each list.
	maxConsents  = 16
	maxPoolNames = 256
	maxFlagUsers = 2 * maxPeers
)

// ledger is what a cluster remembers of its take-overs, across leaders.
type ledger struct {
	TakeOvers uint64    `json:"take_overs,omitempty"`
	TookOver  []consent `json:"took_over,omitempty"`
	// FlagUsedBy lists the installations that have started with a plain --take-over.
	FlagUsedBy []string `json:"flag_used_by,omitempty"`
	// Unheard lists, in order, the places that were silent when the cluster was
	// founded, and have not been found free since.
	Unheard []string `json:"unheard,omitempty"`
}

func (l *ledger) unheard(at place) bool {
	_, found := slices.BinarySearch(l.Unheard, at.String())
	return found
}

// consent allows an owner's records to be overwritten, and its markers deleted.
type consent struct {
	tenure
	// Pools has the names under which it may have left markers.
	Pools []string `json:"pools,omitempty"`
}

func (c *consent) addPools(r *record) {
	const longestName = 250
	for _, pool := range r.Pools {
		if len(c.Pools) < maxPoolNames && len(pool.Name) <= longestName && !slices.Contains(c.Pools, pool.Name) {
			c.Pools = append(c.Pools, pool.Name)
		}
	}
}

// ledgerOf returns a topology's ledger. One that cannot be read allows nothing.
func ledgerOf(t *router.Topology) *ledger {
	book := new(ledger)
	if _, err := t.Record(ledgerKey, book); err != nil {
		return new(ledger)
	}
	return book
}

func (l *ledger) store(t *router.Topology) error {
	if l.TookOver == nil && l.FlagUsedBy == nil && l.Unheard == nil {
		delete(t.Records, ledgerKey)
		return nil
	}
	return t.SetRecord(ledgerKey, l)
}

func (l *ledger) tenures() (tenures []tenure) {
	for _, c := range l.TookOver {
		tenures = append(tenures, c.tenure)
	}
	return tenures
}

// add begins a new tenure of this cluster, unless the consent is there already.
func (l *ledger) add(c consent) {
	if c.among(l.tenures()) {
		return
	}
	// It passes the other's count in case both are one cluster, started from an
	// older copy of its directory.
	l.TakeOvers = max(l.TakeOvers, c.TakeOvers) + 1
	l.TookOver = latest(append(l.TookOver, c), maxConsents)
}

func (l *ledger) useFlag(installation string) {
	if !slices.Contains(l.FlagUsedBy, installation) {
		l.FlagUsedBy = latest(append(l.FlagUsedBy, installation), maxFlagUsers)
	}
}

func latest[T any](list []T, n int) []T { return list[max(0, len(list)-n):] }

var errUnchanged = errors.New("the ledger is unchanged")

// amend commits a change to the ledger, if it makes any.
func amend(ctx context.Context, leader ha.Leader, change func(*ledger)) error {
	_, err := leader.Commit(ctx, func(t *router.Topology) error {
		book := ledgerOf(t)
		if change(book); reflect.DeepEqual(book, ledgerOf(t)) {
			return errUnchanged
		}
		return book.store(t)
	})
	if errors.Is(err, errUnchanged) {
		return nil
	}
	return err
}
