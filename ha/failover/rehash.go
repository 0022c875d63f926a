package failover

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"ringproxy/ha/internal/health"
	"ringproxy/router"
)

const (
	defaultRetryTimeout = 2 * time.Second
	// provenAfter is how long an ejected node must answer before it returns.
	provenAfter = time.Second
	rehashRetry = 500 * time.Millisecond
	// misfitRetry is longer, since only an operator can mend that, and each try lists a server.
	misfitRetry = 10 * time.Second
)

// rehashStep is what to do about a node's ejection.
type rehashStep int

const (
	stay rehashStep = iota
	eject
	readmit
	sweep // delete the copies that stand-ins have of a node that is back
)

// decideRehash judges a node that has been out for so long, if it is ejected.
func decideRehash(pool *router.Pool, v view, strays bool, out time.Duration) rehashStep {
	primary, ejected := v.Servers[v.Addr], 0
	for _, n := range pool.Nodes {
		if n.Ejected {
			ejected++
		}
	}
	switch {
	case pool.LastMove.Running(): // its copies would be taken for a stand-in's
		return stay
	case v.Ejected:
		fit := primary.Answers && primary.Agreed == health.Up && !primary.Loading && primary.Follows == "" && v.Accepts(v.Addr, primary.RunID)
		if fit && primary.Steady >= provenAfter && out >= cmp.Or(pool.RetryTimeout, defaultRetryTimeout) {
			return readmit
		}
		return stay
	case strays:
		return sweep
	}
	for _, s := range v.Servers {
		if s.Agreed != health.Down {
			return stay
		}
	}
	owners := router.Undrained(pool.Nodes)
	drained := slices.ContainsFunc(pool.Nodes, func(n router.Node) bool { return n.Drained && n.Addr == v.Addr })
	if pool.Rehash && !drained && 2*ejected < len(owners) && ejected+1 < len(owners) {
		return eject
	}
	return stay
}

// rehash carries out the decision about the node's ejection.
func (k *keeper) rehash(ctx context.Context, s nodeVersion) (err error) {
	if s.node.Ejected {
		if s, err = k.learnDatabases(ctx, s); err != nil {
			return err
		}
	}
	if k.nextRehash(s) == stay {
		return nil
	} else if time.Now().Before(k.rehashNext) {
		return errPausing
	}
	k.poolTurn.Lock()
	defer k.poolTurn.Unlock()
	s, v, err := k.look(ctx)
	if err != nil {
		return err
	}
	switch k.nextRehash(s) {
	case eject:
		err = k.eject(ctx, s, v)
	case readmit:
		err = k.readmit(ctx, s, v)
	case sweep:
		err = k.sweep(ctx, s, nil)
	case stay:
	}
	if errors.Is(err, errMisfit) {
		k.rehashNext = time.Now().Add(misfitRetry)
	} else if err != nil {
		k.rehashNext = time.Now().Add(rehashRetry)
	}
	return err
}

func (k *keeper) nextRehash(s nodeVersion) rehashStep {
	var out time.Duration
	if !s.node.Ejected {
		k.outage = nil
	} else {
		if k.outage == nil { // an earlier leader ejected it
			k.outage = &outage{began: time.Now(), unknown: true}
		}
		k.outage.expect(k.leader.Participants())
		out = time.Since(k.outage.began)
	}
	return decideRehash(s.pool, k.view(s), slices.Contains(s.record().Returned, k.node), out)
}
