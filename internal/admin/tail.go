package admin

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"ringproxy/ha"
	"ringproxy/ha/cluster"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/config"
	"ringproxy/internal/observe/tail"
	"ringproxy/internal/tools/plan"
	"ringproxy/router"
)

const (
	methodTail = "admin.tail"
	// A proxy holds two seconds of a tail, so with these waits a silent one costs the others nothing.
	tailPartWait   = time.Second
	tailGatherWait = 1500 * time.Millisecond
)

// tailRound has the leader pass an order to every proxy but the one that sends it.
type tailRound struct {
	tail.Order
	From string `json:"from"`
}

// routeTail adds the route that proxyctl tail polls.
func (s *Server) routeTail() {
	keeper := tail.NewKeeper(s.Tail)
	s.Cluster.Handle(methodTail, func(_ context.Context, decode func(any) error) (any, error) {
		var order tail.Order
		if err := decode(&order); err != nil {
			return nil, err
		}
		return keeper.Take(order)
	})
	gather := onLeader(s, "admin.tails", tailOthers)

	s.route("POST /api/v1/tails", func(r *http.Request) (any, error) {
		members := s.Cluster.Status().Proxies
		cursor, order, err := s.readTail(r)
		if err != nil {
			return nil, err
		}
		order.Most = tail.MostAtOnce / len(members)
		own := tail.Part{Proxy: s.Cluster.ID()}
		if own.Sample, err = keeper.Take(order); err != nil {
			return nil, refuse(api.Busy, "proxy %s: %v", own.Proxy, err)
		}
		parts, absence := []tail.Part{own}, "there is no leader to reach it through"
		if len(members) > 1 && s.Cluster.Leader() != "" {
			ctx, cancel := context.WithTimeout(r.Context(), tailGatherWait)
			defer cancel()
			others, err := gather(ctx, tailRound{order, own.Proxy})
			parts, absence = append(parts, others...), whyAbsent(err)
		}
		for _, member := range members {
			if !slices.ContainsFunc(parts, func(p tail.Part) bool { return p.Proxy == member.ID }) {
				parts = append(parts, tail.Part{Proxy: member.ID, Failure: absence})
			}
		}
		slices.SortFunc(parts, func(a, b tail.Part) int { return cmp.Compare(a.Proxy, b.Proxy) })
		return cursor.Advance(parts), nil
	})
}

// whyAbsent says why a round, which ended with err, has no part from some proxy.
func whyAbsent(err error) string {
	switch {
	case err == nil:
		return "it is out of touch with the leader"
	case errors.Is(err, cluster.ErrNoLeader), errors.Is(err, cluster.ErrInterrupted):
		return "the leader does not answer"
	}
	return "the leader cannot reach it for a tail: " + err.Error()
}

func tailOthers(ctx context.Context, leader ha.Leader, round tailRound) ([]tail.Part, error) {
	ctx, cancel := context.WithTimeout(ctx, tailPartWait)
	defer cancel()
	others := slices.DeleteFunc(leader.Participants(), func(name string) bool { return cluster.ProxyID(name) == round.From })
	parts := make([]tail.Part, len(others))
	var calls sync.WaitGroup
	for i, name := range others {
		calls.Go(func() {
			parts[i].Proxy = cluster.ProxyID(name)
			if err := leader.Call(ctx, name, methodTail, round.Order, &parts[i].Sample); err != nil {
				parts[i].Failure = err.Error()
			}
		})
	}
	calls.Wait()
	return parts, nil
}

func (s *Server) readTail(r *http.Request) (cursor tail.Cursor, order tail.Order, err error) {
	asked, err := body[api.Tail](r)
	if err != nil {
		return cursor, order, err
	}
	if cursor, err = tail.ParseCursor(asked.Cursor); err == nil {
		order.Filter, err = tail.Filter(asked)
	}
	if err != nil {
		return cursor, order, refuse(api.Invalid, "%v", err)
	}
	order.Tail, order.Stop = cursor.Tail, asked.Stop
	if asked.Cursor == "" { // a tail outlives the removal of its node, which may be what is being watched
		err = s.checkTailNames(asked)
	}
	return cursor, order, err
}

// checkTailNames refuses a pool or node that does not exist, since nothing would ever match.
func (s *Server) checkTailNames(asked api.Tail) error {
	t, err := s.served()
	if err != nil {
		return err
	}
	pools := t.Pools
	if asked.Pool != "" {
		pool, err := plan.Pool(t, asked.Pool)
		if err != nil {
			return refuse(api.NotFound, "%v", err)
		}
		pools = []router.Pool{*pool}
	}
	var names []string
	for _, pool := range pools {
		if found, _ := s.Proxy.Discovered(pool.Name); found != nil {
			pool.Placement = *found
		}
		if pool.Move != nil {
			pool.Nodes = slices.Concat(pool.Nodes, pool.Move.To.Nodes)
		}
		for _, n := range pool.Nodes {
			names = append(names, n.Name)
		}
	}
	if asked.Node != "" && !slices.Contains(names, asked.Node) {
		slices.Sort(names)
		return refuse(api.NotFound, "there is no node %q; %s", asked.Node, config.Suggest(asked.Node, slices.Compact(names)))
	}
	return nil
}
