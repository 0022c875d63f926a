// Package intake checks the servers that a change would bring into the cluster.
// It refuses one that is in use, whatever its address, and one whose keys would be
// lost. With --flush it lists those keys instead, and erases them once the
// operator has agreed to that very list:
//
//	review, err := intake.Check(ctx, live, p.Newcomers, intake.Options{Flush: true})
//	// Show review.Shown(); the operator sends them back as consents.
//	err = review.Erase(ctx, log, consents)
package intake

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/erase"
	"ringproxy/internal/tools/plan"
	"ringproxy/router"
)

// mostChecks is how many newcomers are looked at together.
const mostChecks = 16

// Options are the operator's choices.
type Options struct {
	// Flush offers to erase a newcomer's keys, where otherwise it is refused.
	Flush bool
	// TakeOver disregards the markers that another cluster has left.
	TakeOver bool
}

// Erasure is what an operator is shown of a server that must be emptied, and the act that empties it.
type Erasure struct {
	api.Erasure
	act erase.Empty
}

// Review is what a change would do to its newcomers.
type Review struct {
	Erasures []Erasure
	// Notes say what could not be checked.
	Notes []string
}

// Shown returns the erasures as a plan lists them.
func (r Review) Shown() (shown []api.Erasure) {
	for _, e := range r.Erasures {
		shown = append(shown, e.Erasure)
	}
	return shown
}

// Check fails if a newcomer cannot be let in. It erases nothing.
func Check(ctx context.Context, live router.Topology, newcomers []plan.Newcomer, options Options) (review Review, err error) {
	if len(newcomers) == 0 {
		return review, nil
	}
	c := &check{Options: options, cluster: live.Cluster, census: takeCensus(ctx, live, newcomers)}
	reviews, errs := make([]Review, len(newcomers)), make([]error, len(newcomers))
	var checks errgroup.Group
	checks.SetLimit(mostChecks)
	for i, n := range newcomers {
		checks.Go(func() error {
			if reviews[i], errs[i] = c.review(ctx, n); errs[i] != nil {
				errs[i] = fmt.Errorf("pool %q: node %q: %w", n.Pool.Name, n.Node.Name, errs[i])
			}
			return nil
		})
	}
	_ = checks.Wait() // the failures are collected above
	for _, r := range reviews {
		review.Notes = append(review.Notes, r.Notes...)
		for _, e := range r.Erasures {
			// Pools that share a node bring the same replica.
			if !slices.ContainsFunc(review.Erasures, func(other Erasure) bool { return other.String() == e.String() }) {
				review.Erasures = append(review.Erasures, e)
			}
		}
	}
	return review, errors.Join(append(errs, ctx.Err())...)
}

// Erase empties the servers, provided that there is a consent for every one. It
// returns those that it emptied, even if it then failed.
func (r Review) Erase(ctx context.Context, log *slog.Logger, consents []router.Consent) (emptied []string, err error) {
	proofs := make([]erase.Proof, len(r.Erasures))
	for i, e := range r.Erasures {
		if proofs[i], err = r.proof(e, consents); err != nil {
			return nil, err
		}
	}
	for i, e := range r.Erasures {
		if err := erase.Do(ctx, log.With("pool", e.act.Pool.Name), proofs[i], e.act); err != nil {
			return emptied, fmt.Errorf("empty server %s: %w", e.Addr, err)
		}
		emptied = append(emptied, e.Addr)
	}
	return emptied, nil
}

func (r Review) proof(e Erasure, consents []router.Consent) (erase.Proof, error) {
	var lapsed error
	for _, consent := range consents {
		if consent.Addr != e.Addr {
			continue
		}
		if lapsed = erase.CheckConsent(consent, erase.Contents{Addr: e.Addr, Identity: e.Identity, Keys: e.Keys}); lapsed == nil {
			return erase.Agreed(consent), nil
		}
	}
	if lapsed != nil {
		return erase.Proof{}, fmt.Errorf("%w; nothing was erased, so look at the change again", lapsed)
	}
	var lines []string
	for _, e := range r.Erasures {
		lines = append(lines, e.String())
	}
	return erase.Proof{}, fmt.Errorf("%s\nnobody has agreed to that, so nothing was erased; use this release's proxyctl, "+
		`or ask for the plan and send its "erases" with the change`, strings.Join(lines, "\n"))
}
