package admin

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"ringproxy/ha"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/admin/intake"
	"ringproxy/internal/admin/trial"
	"ringproxy/internal/tools/plan"
	"ringproxy/router"
)

// review tries a plan's settings and checks the servers that it brings in. It describes
// the plan with its risks, and with what it would erase.
func review(ctx context.Context, leader ha.Leader, p *plan.Plan, c api.Change) (api.Plan, intake.Review, error) {
	loses := c.Cold && slices.ContainsFunc(p.Moves, func(m plan.Move) bool { return !m.Running })
	result := api.Plan{
		Version: p.Version, Changes: append([]string{}, p.Summary...), Notes: slices.Clone(p.Notes),
		Destructive: p.Destructive || loses, Risks: slices.Clone(p.Risks), Checked: true,
	}
	if err := tryServers(ctx, leader, p, c, &result); err != nil {
		return api.Plan{}, intake.Review{}, err
	}
	r, err := intake.Check(ctx, leader.Topology(), p.Newcomers, intake.Options{Flush: c.Flush, TakeOver: c.TakeOver})
	if err != nil {
		return api.Plan{}, r, err
	}
	result.Notes, result.Erases = append(result.Notes, r.Notes...), r.Shown()
	result.Destructive = result.Destructive || len(r.Erasures) > 0
	return result, r, nil
}

// emptyNewcomers erases what the operator has agreed to, unless the change would
// then be refused anyway. It returns what it has done, in words.
func (s *Server) emptyNewcomers(ctx context.Context, leader ha.Leader, p *plan.Plan, c api.Change, r intake.Review) (done []string, err error) {
	if len(r.Erasures) == 0 {
		return nil, nil
	}
	if p.Edit != nil {
		if err := checkProxies(ctx, leader, *p.Edit); err != nil {
			return nil, err
		}
	}
	for _, m := range p.Moves {
		if m.Running {
			continue
		}
		if err := s.Mover.Check(ctx, moveRequest(p, m, c)); err != nil {
			return nil, err
		}
	}
	var consents []router.Consent
	for _, e := range c.Erases {
		consents = append(consents, e.Consent)
	}
	emptied, err := r.Erase(ctx, s.Logger, consents)
	for _, addr := range emptied {
		done = append(done, "server "+addr+" was emptied")
	}
	return done, err
}

// partly adds to a change's failure what had been done by then.
func partly(err error, done []string) error {
	if len(done) == 0 {
		return err
	}
	return fmt.Errorf("%w\nBefore that, %s; repeat the change to do the rest", err, strings.Join(done, " and "))
}

// vettingLeader has read check a change for a leader of an earlier release, which
// would erase whatever it found on a new replica, or under --flush, and would neither
// try new settings nor ask for agreement.
func (s *Server) vettingLeader(read func(*http.Request) (api.Change, error)) func(*http.Request) (api.Change, error) {
	return func(r *http.Request) (api.Change, error) {
		c, err := read(r)
		if err != nil || s.Cluster.Table() == nil || s.Cluster.Topology().Format >= router.FormatStamps {
			return c, err
		}
		if err := s.awaitLeader(r.Context()); err != nil {
			return c, err
		}
		var planned reply[api.Plan]
		switch err := s.Cluster.Forward(r.Context(), "admin.plan", c, &planned); {
		case err != nil || planned.Answer.Checked:
			return c, err
		case planned.Error != nil:
			return c, planned.Error
		}
		if err := planned.Answer.VetLeader(c); err != nil {
			return c, err
		}
		if c.Op != api.Apply && len(c.Replicas) == 0 {
			return c, nil
		}
		live, anyVersion := s.Cluster.Topology(), c.Goal
		anyVersion.IfVersion = 0 // the leader's may be a little later
		p, err := plan.Make(live, anyVersion)
		if err != nil {
			return c, err
		}
		if p.Edit != nil {
			found := trial.Run(r.Context(), &live, p.Edit, c.Confirmed)
			if found.Refusal != "" {
				return c, fmt.Errorf("proxy %s could not serve that: %s", s.Cluster.ID(), found.Refusal)
			}
			p.Risks = withUntried(p.Risks, found.Untried)
		}
		if _, err := intake.Check(r.Context(), live, p.Newcomers, intake.Options{TakeOver: c.TakeOver}); err != nil {
			return c, err
		}
		return c, c.VetRisks(p.Risks)
	}
}
