package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"ringproxy/ha"
	"ringproxy/ha/cluster"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/admin/trial"
	"ringproxy/internal/tools/plan"
	"ringproxy/router"
)

// trialOrder asks a proxy to try a topology. It goes by methodCanServe, where a proxy of
// an earlier release takes it for the topology alone, and so only says whether it could serve it.
type trialOrder struct {
	router.Topology
	// Running is set if the servers are to be tried.
	Running   *router.Topology `json:"running,omitempty"`
	Confirmed bool             `json:"confirmed,omitempty"`
}

// tryServers has every proxy try a plan's edit on the servers, each with its own files, variables
// and network. It fails if any finds that the settings do not work, and adds to result what was not tried.
func tryServers(ctx context.Context, leader ha.Leader, p *plan.Plan, c api.Change, result *api.Plan) error {
	running := leader.Topology()
	if p.Edit == nil || !trial.Needed(&running, p.Edit) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, trial.WaitLimit+canServeWait)
	defer cancel()
	participants := leader.Participants()
	results := make([]*trial.Result, len(participants))
	var calls sync.WaitGroup
	for i, participant := range participants {
		calls.Go(func() {
			if leader.Call(ctx, participant, methodCanServe, trialOrder{*p.Edit, &running, c.Confirmed}, &results[i]) != nil {
				results[i] = nil
			}
		})
	}
	calls.Wait()
	for i, found := range results {
		id := cluster.ProxyID(participants[i])
		switch {
		case found == nil:
			result.Notes = append(result.Notes, fmt.Sprintf("proxy %s did not try the new settings on the servers: it did not answer, or runs an earlier release", id))
			continue
		case found.Refusal != "":
			return fmt.Errorf("proxy %s could not serve that: %s", id, found.Refusal)
		}
		for _, u := range found.Untried {
			result.Notes = append(result.Notes, untriedNote(id, u, &running))
		}
		result.Risks = withUntried(result.Risks, found.Untried)
	}
	if !slices.ContainsFunc(results, func(found *trial.Result) bool { return found != nil }) {
		result.Risks = append(result.Risks, api.Risk{Kind: api.Disrupts, Text: "no proxy has tried the new settings"})
	}
	result.Destructive = result.Destructive || len(result.Risks) > 0
	return nil
}

// withUntried adds a risk for each pool whose settings were seen to work on no server.
func withUntried(risks []api.Risk, untried []trial.Untried) []api.Risk {
	for _, u := range untried {
		risk := api.Risk{Kind: api.Disrupts, Pool: u.Pool, Text: "none of its servers answers, so the new settings could not be tried"}
		if u.All && !slices.Contains(risks, risk) {
			risks = append(risks, risk)
		}
	}
	return risks
}

func untriedNote(proxy string, u trial.Untried, running *router.Topology) string {
	note := fmt.Sprintf("pool %s: proxy %s cannot use %s", u.Pool, proxy, strings.Join(u.Addrs, ", "))
	if running.Pool(u.Pool) == nil {
		return note + ", so the pool's settings were not tried there"
	}
	return note + " under either the new settings or the present ones"
}

// canServe answers methodCanServe: with a trial.Result if a trial was ordered, and otherwise with any objection.
func (s *Server) canServe(ctx context.Context, decode func(any) error) (answer any, err error) {
	var order trialOrder
	if err := decode(&order); err != nil {
		return nil, err
	}
	var objection string
	if err := s.CanServe(order.Topology); err != nil {
		objection = err.Error()
	}
	switch {
	case order.Running == nil:
		return objection, nil
	case objection != "":
		return trial.Result{Refusal: objection}, nil
	}
	return trial.Run(ctx, order.Running, &order.Topology, order.Confirmed), nil
}
