package admin

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"ringproxy/ha"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/observe/live"
)

const (
	methodReport = "admin.report"
	// reportWait allows a proxy its first measurement. With gatherWait and one
	// more measurement, the answer still comes within api.QuickTimeout.
	reportWait = 1200 * time.Millisecond
	gatherWait = 1800 * time.Millisecond
)

// routeLive adds the route that the dashboard and proxyctl top poll.
func (s *Server) routeLive() {
	var owners live.Owners
	report := func() live.Report {
		return live.Report{ID: s.Cluster.ID(), Window: s.Meter.Read(), Events: s.Events()}
	}
	s.Cluster.Handle(methodReport, func(context.Context, func(any) error) (any, error) { return report(), nil })
	gather := onLeader(s, "admin.reports", func(ctx context.Context, leader ha.Leader, _ struct{}) ([]live.Report, error) {
		return askAll[live.Report](ctx, leader, methodReport, reportWait), nil
	})

	s.route("GET /api/v1/live", func(r *http.Request) (any, error) {
		var reports []live.Report
		var gathering sync.WaitGroup
		if s.Cluster.Leader() != "" {
			gathering.Go(func() {
				ctx, cancel := context.WithTimeout(r.Context(), gatherWait)
				defer cancel()
				reports, _ = gather(ctx, struct{}{}) // the view names the proxies that it covers
			})
		}
		status, err := s.status(r.Context())
		if gathering.Wait(); err != nil {
			return api.Live{}, err
		}
		if own := slices.IndexFunc(reports, func(r live.Report) bool { return r.ID == s.Cluster.ID() }); own < 0 {
			reports = append(reports, report())
		} else if !reports[own].Window.Itemized { // a leader passes on only the fields that it knows
			reports[own] = report()
		}
		view := live.Combine(status, reports)
		view.ReadOnly = s.ReadOnly
		owners.Describe(view.Pools, s.Cluster.Table())
		return view, nil
	})
}

// askAll returns the answers of those proxies that give one in time.
func askAll[A any](ctx context.Context, leader ha.Leader, method string, wait time.Duration) (answers []A) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	participants := slices.Sorted(slices.Values(leader.Participants()))
	given := make([]*A, len(participants))
	var asking sync.WaitGroup
	for i, participant := range participants {
		asking.Go(func() {
			if answer := new(A); leader.Call(ctx, participant, method, struct{}{}, answer) == nil {
				given[i] = answer
			}
		})
	}
	asking.Wait()
	for _, answer := range given {
		if answer != nil {
			answers = append(answers, *answer)
		}
	}
	return answers
}
