package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"ringproxy/ha"
	"ringproxy/ha/cluster"
	"ringproxy/ha/failover"
	"ringproxy/ha/move"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/erase"
	"ringproxy/internal/tools/plan"
)

// These end before the client's timeouts, so that it hears why.
const (
	electionWait  = api.QuickTimeout * 2 / 3
	commitTimeout = api.ChangeTimeout - 5*time.Second
)

// reply carries an answer between proxies, with its error's code intact.
type reply[A any] struct {
	Answer A          `json:"answer"`
	Error  *api.Error `json:"error,omitempty"`
}

// leaderFunc is work that only the leader can do.
type leaderFunc[Q, A any] func(context.Context, ha.Leader, Q) (A, error)

// onLeader registers f, and returns a function that runs it on the leader.
func onLeader[Q, A any](s *Server, method string, f leaderFunc[Q, A]) func(context.Context, Q) (A, error) {
	s.Cluster.HandleLeader(method, func(ctx context.Context, leader ha.Leader, decode func(any) error) (any, error) {
		var question Q
		if err := decode(&question); err != nil {
			return nil, err
		}
		answer, err := f(ctx, leader, question)
		if err != nil {
			return reply[A]{Error: classify(err)}, nil
		}
		return reply[A]{Answer: answer}, nil
	})
	return func(ctx context.Context, question Q) (A, error) {
		var r reply[A]
		if err := s.Cluster.Forward(ctx, method, question, &r); err != nil {
			return r.Answer, err
		} else if r.Error != nil {
			return r.Answer, r.Error
		}
		return r.Answer, nil
	}
}

// forward returns an endpoint that reads a question and has the leader answer it.
func forward[Q, A any](s *Server, method string, read func(*http.Request) (Q, error), f leaderFunc[Q, A]) endpoint {
	ask := onLeader(s, method, f)
	return func(r *http.Request) (any, error) {
		question, err := read(r)
		if err == nil {
			err = s.awaitLeader(r.Context())
		}
		if err != nil {
			return nil, err
		}
		return ask(r.Context(), question)
	}
}

// awaitLeader waits a little for a leader that answers. If there is none, the
// client does better to try another proxy: this one may be cut off.
func (s *Server) awaitLeader(ctx context.Context) error {
	if _, err := s.served(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, electionWait)
	defer cancel()
	if _, err := s.ping(ctx, struct{}{}); err != nil {
		return refuse(api.Unavailable, "proxy %s finds no leader, which a change needs; see: proxyctl status", s.Cluster.ID())
	}
	return nil
}

func refuse(code api.Code, format string, args ...any) error {
	return &api.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

var codes = []struct {
	cause error
	code  api.Code
}{
	{cluster.ErrNoLeader, api.Unavailable},
	{cluster.ErrNotLeader, api.Unavailable},
	{cluster.ErrInterrupted, api.Unavailable},
	{move.ErrNotLeader, api.Unavailable},
	{failover.ErrNotLeader, api.Unavailable},
	{context.Canceled, api.Unavailable},
	{plan.ErrStale, api.Stale},
	{move.ErrStale, api.Stale},
	{move.ErrOtherMove, api.Stale},
	{erase.ErrLapsed, api.Stale},
	{plan.ErrBusy, api.Busy},
	{move.ErrBusy, api.Busy},
	{move.ErrNoMove, api.NotFound},
}

// classify gives an error its code.
func classify(err error) *api.Error {
	if known, ok := errors.AsType[*api.Error](err); ok {
		return &api.Error{Code: known.Code, Message: err.Error()}
	}
	for _, c := range codes {
		if errors.Is(err, c.cause) {
			return &api.Error{Code: c.code, Message: err.Error()}
		}
	}
	return &api.Error{Code: api.Refused, Message: err.Error()}
}
