package lock

import (
	"errors"
	"slices"
	"strings"
	"time"

	"ringproxy/internal/txn"
)

// sweepDelay is how long after an attempt has ended the leader looks for what its proxy
// has failed to clear. A later leader could take such litter for a broken request.
const sweepDelay = 5 * time.Second

// keepSweeping leaves the nodes alone while no keys are being locked.
func (o *order) keepSweeping() {
	l, nodes := o.leader, newSurveyor(o.leader.proxy, o.pool)
	for {
		select {
		case <-o.ended:
		case <-l.ctx.Done():
			return
		}
		if sleep(l.ctx, sweepDelay); l.ctx.Err() == nil && l.routes(o.pool) != nil && !o.sweep(nodes) {
			notify(o.ended)
		}
	}
}

// sweep removes the entries of the attempts that this leader has seen end, and reports
// whether it has found and removed them all. It reads the journals twice, since only a
// reading that begins after an attempt's end shows all that the attempt has left.
func (o *order) sweep(nodes *surveyor) (complete bool) {
	l := o.leader
	cases, complete := nodes.cases(l.ctx)
	ended := map[string]bool{}
	l.mu.Lock()
	fence := o.fence
	for _, c := range cases {
		if strings.HasPrefix(c.ID, l.name) && o.claims[c.ID] == nil && o.orphans[c.ID] == nil {
			ended[c.ID] = true
		}
	}
	l.mu.Unlock()
	if len(ended) == 0 {
		return complete
	}

	cases, complete = nodes.cases(l.ctx)
	var litter []txn.Litter
	for _, c := range slices.DeleteFunc(cases, func(c txn.Case) bool { return !ended[c.ID] || c.Missing != nil }) {
		litter = append(litter, c.Litter(fence))
	}
	if litter == nil {
		return complete
	}
	store, _, err := l.proxy.Journals(l.ctx, o.pool)
	return err == nil && errors.Join(txn.Clear(store, litter...), store.Close()) == nil && complete
}
