package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"ringproxy/ha"
	"ringproxy/ha/cluster"
	"ringproxy/ha/move"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/tools/plan"
	"ringproxy/router"
)

const (
	methodCanServe = "admin.can-serve"
	canServeWait   = 2 * time.Second
	// maxOvertaken bounds how often a change is planned again because another
	// commit, such as a step of another pool's move, came first.
	maxOvertaken = 50
)

func (s *Server) plan(ctx context.Context, leader ha.Leader, c api.Change) (api.Plan, error) {
	if s.ReadOnly {
		return api.Plan{}, errReadOnly
	}
	p, err := s.makePlan(leader, c)
	if err != nil {
		return api.Plan{}, err
	}
	result, _, err := review(ctx, leader, p, c)
	if err == nil {
		result.Notes = append(result.Notes, s.describeLeavers(ctx, leader.Topology(), p, c.Cold)...)
	}
	return result, err
}

func (s *Server) makePlan(leader ha.Leader, c api.Change) (*plan.Plan, error) {
	if c.Rate < 0 || c.MaxPauseMS < 0 || c.MaxPauseMS > milliseconds(move.LongestPause) {
		return nil, refuse(api.Invalid, "the rate cannot be negative, and the pause is at most %v", move.LongestPause)
	}
	if err := c.VetStrays(); err != nil {
		return nil, err
	}
	if c.Op == api.TidyStrays {
		return planTidying(leader.Topology(), c)
	}
	return plan.Make(leader.Topology(), c.Goal)
}

// planTidying plans a move to the placement that a pool has.
func planTidying(live router.Topology, c api.Change) (*plan.Plan, error) {
	pool, err := plan.Pool(&live, c.Pool)
	switch {
	case err != nil:
		return nil, err
	case c.Cold || c.Flush || c.Strays == router.KeepStrays:
		return nil, refuse(api.Invalid, "op %s takes only strays, which is rehome or delete, with stray_keys", c.Op)
	case c.IfVersion != 0 && c.IfVersion != live.Version:
		return nil, plan.ErrStale
	}
	action := cmp.Or(string(c.Strays), "list") + " the strays"
	return &plan.Plan{
		Version: live.Version, Summary: []string{"pool " + pool.Name + ": " + action},
		Moves: []plan.Move{{Pool: pool.Name, To: pool.Placement, Changes: []string{action}}},
	}, nil
}

func moveRequest(p *plan.Plan, m plan.Move, c api.Change) move.Request {
	var databases *[]int
	if p.Edit != nil {
		databases = &p.Edit.Pool(m.Pool).Databases
	}
	var agreed []router.Consent
	for _, strays := range c.StrayKeys {
		if c.ErasesStrays() && strays.Pool == m.Pool {
			agreed = append(agreed, strays.Consent)
		}
	}
	return move.Request{Pool: m.Pool, To: m.To, Changes: m.Changes, Databases: databases, Strays: agreed, Options: router.MoveOptions{
		Cold: c.Cold, Flush: c.Flush, DropBigKeys: c.DropBigKeys, TakeOver: c.TakeOver, Rate: c.Rate,
		AllowEviction: c.AllowEviction, Strays: c.Strays, StraysOnly: c.Op == api.TidyStrays,
		MaxPause: time.Duration(c.MaxPauseMS * float64(time.Millisecond)),
	}}
}

// estimate makes every check that change would, and counts the keys.
func (s *Server) estimate(ctx context.Context, leader ha.Leader, c api.Change) (api.Plan, error) {
	p, err := s.makePlan(leader, c)
	if err == nil && p.Edit != nil {
		err = checkProxies(ctx, leader, *p.Edit)
	}
	if err != nil {
		return api.Plan{}, err
	}
	result, _, err := review(ctx, leader, p, c)
	if err != nil {
		return api.Plan{}, err
	}
	if s.ReadOnly {
		result.Notes = append(result.Notes, errReadOnly.Error())
	}
	promised := map[string]int64{}
	for _, m := range p.Moves {
		if m.Running {
			result.Notes = append(result.Notes, "pool "+m.Pool+": this move is already under way")
			continue
		}
		request := moveRequest(p, m, c)
		request.Promised = promised
		counted, err := s.Mover.Plan(ctx, request)
		if err != nil {
			return api.Plan{}, err
		}
		estimate := api.Estimate{Pool: m.Pool, Keys: counted.Keys, Moving: counted.Moving, Warnings: counted.Warnings, NoRoom: counted.NoRoom}
		for _, server := range counted.Servers {
			if server.Memory != nil {
				promised[server.Addr] += server.Memory.Peak - server.Memory.Bytes
			}
			estimate.Uncounted = estimate.Uncounted || server.Unreachable
			estimate.Servers = append(estimate.Servers, api.ServerEstimate(server))
		}
		if c.Op == api.Together {
			estimate.Warnings = append(estimate.Warnings, lopsided(estimate)...)
		}
		result.Estimates, result.StrayKeys = append(result.Estimates, estimate), append(result.StrayKeys, counted.Strays...)
	}
	result.Destructive = result.Destructive || len(result.StrayKeys) > 0
	return result, nil
}

var errReadOnly = errors.New("this proxy has no --data-dir, so its topology file is the truth; " +
	"edit the file and restart (or under ringproxy serve, send SIGHUP), or add --data-dir to make changes that keep the keys")

// change empties the servers that the operator has agreed to, commits a plan's edit
// and starts its moves, planning what is left after each. It carries on if the
// client goes away.
func (s *Server) change(ctx context.Context, leader ha.Leader, c api.Change, evictions map[string]int64) (api.Plan, error) {
	if s.ReadOnly {
		return api.Plan{}, errReadOnly
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitTimeout)
	defer cancel()
	p, err := s.makePlan(leader, c)
	if err == nil && len(p.Newcomers) > 0 {
		s.admitting.Lock()
		defer s.admitting.Unlock()
		p, err = s.makePlan(leader, c)
	}
	if err != nil {
		return api.Plan{}, err
	}
	result, newcomers, err := review(ctx, leader, p, c)
	if err == nil {
		err = c.VetRisks(result.Risks)
	}
	if err != nil {
		return api.Plan{}, err
	}
	begun, err := s.emptyNewcomers(ctx, leader, p, c, newcomers)
	if err != nil {
		return api.Plan{}, partly(err, begun)
	}
	for moves, overtaken := len(p.Moves), 0; ; {
		step, err := s.advance(ctx, leader, p, c, evictions, &result)
		switch {
		case err == nil && step == "":
			return result, nil
		case err == nil && len(result.Moves) == moves:
			s.Logger.Info("change accepted", "changes", strings.Join(result.Changes, "; "))
			return result, nil
		case err == nil:
			begun, c.IfVersion = append(begun, step), 0
		case classify(err).Code == api.Stale && overtaken < maxOvertaken:
			overtaken, err = overtaken+1, nil
		}
		if err == nil {
			p, err = s.makePlan(leader, c)
		}
		if err == nil {
			err = c.VetRisks(p.Risks) // whatever came first may have added some
		}
		if err != nil {
			return api.Plan{}, partly(err, begun)
		}
	}
}

// advance takes the first step of a plan that has not been taken, and says
// what it was. It adds each move to result.
func (s *Server) advance(ctx context.Context, leader ha.Leader, p *plan.Plan, c api.Change, evictions map[string]int64, result *api.Plan) (step string, err error) {
	if p.Edit != nil {
		return "the changes that move no key were made", commitEdit(ctx, leader, p)
	}
	for _, m := range p.Moves {
		if slices.ContainsFunc(result.Moves, func(started api.Move) bool { return started.Pool == m.Pool }) {
			continue
		}
		var status move.Status
		if m.Running {
			status, err = s.Mover.Status(m.Pool)
		} else {
			request := moveRequest(p, m, c)
			request.Version, request.Evictions = p.Version, evictions
			status, err = s.Mover.Start(ctx, request)
		}
		if err == nil {
			result.Moves = append(result.Moves, describeMove(status))
		}
		return "the move of pool " + m.Pool + " began", err
	}
	return "", nil
}

// commitEdit returns once every proxy that can serve has the edit.
func commitEdit(ctx context.Context, leader ha.Leader, p *plan.Plan) error {
	if err := checkProxies(ctx, leader, *p.Edit); err != nil {
		return err
	}
	committed, err := leader.Commit(ctx, func(t *router.Topology) error {
		if t.Version != p.Version {
			return plan.ErrStale
		}
		*t = p.Edit.Clone()
		return nil
	})
	if err != nil {
		return err
	}
	// The edit stands whether or not the proxies confirm it, and a pool whose
	// servers are all down might never settle. Status names any that lag.
	ctx, cancel := context.WithTimeout(ctx, canServeWait)
	defer cancel()
	for _, pool := range committed.Pools {
		_, _ = leader.Settle(ctx, pool.Name)
	}
	return nil
}

// checkProxies refuses a topology that some proxy says it could not serve. One
// that does not answer blocks nothing.
func checkProxies(ctx context.Context, leader ha.Leader, t router.Topology) error {
	ctx, cancel := context.WithTimeout(ctx, canServeWait)
	defer cancel()
	var asking errgroup.Group
	for _, participant := range leader.Participants() {
		asking.Go(func() error {
			var objection string
			if leader.Call(ctx, participant, methodCanServe, t, &objection) == nil && objection != "" {
				return fmt.Errorf("proxy %s could not serve that: %s", cluster.ProxyID(participant), objection)
			}
			return nil
		})
	}
	return asking.Wait()
}
