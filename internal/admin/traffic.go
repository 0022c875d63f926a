package admin

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"ringproxy/ha"
	"ringproxy/ha/cluster"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/observe/recent"
	"ringproxy/internal/tools/evictions"
	"ringproxy/proxy/stats"
)

// These keep an answer within api.MaxBody.
const (
	tracedEvents = 200_000
	recentAtOnce = 16_000
)

// onEveryProxy registers f, and returns a function with which the leader runs it
// on all proxies at once. That has a warning for each one that did not answer.
func onEveryProxy[Q, A any](s *Server, method string, f func(context.Context, Q) (A, error)) func(context.Context, ha.Leader, Q) ([]A, []string) {
	s.Cluster.Handle(method, func(ctx context.Context, decode func(any) error) (any, error) {
		var question Q
		if err := decode(&question); err != nil {
			return nil, err
		}
		return f(ctx, question)
	})
	return func(ctx context.Context, leader ha.Leader, question Q) (answers []A, warnings []string) {
		var calls sync.WaitGroup
		var mu sync.Mutex
		participants := leader.Participants()
		for _, p := range s.Cluster.Status().Proxies {
			if !slices.ContainsFunc(participants, func(name string) bool { return cluster.ProxyID(name) == p.ID }) {
				warnings = append(warnings, fmt.Sprintf("proxy %s is out of touch", p.ID))
			}
		}
		for _, name := range participants {
			calls.Go(func() {
				var answer A
				err := leader.Call(ctx, name, method, question, &answer)
				mu.Lock()
				defer mu.Unlock()
				if err != nil {
					warnings = append(warnings, fmt.Sprintf("proxy %s did not answer: %v", cluster.ProxyID(name), err))
				} else {
					answers = append(answers, answer)
				}
			})
		}
		calls.Wait()
		return answers, warnings
	}
}

type recentPart struct {
	Pool           string
	Size, Database int
	Part           int
	Seconds        int64
}

type traceOrder struct {
	Pool     string
	Duration time.Duration
	Events   int
}

// routeTraffic adds the routes that tell what the clients of all proxies use.
func (s *Server) routeTraffic() {
	recentParts := onEveryProxy(s, "admin.recent-part", s.recentPart)
	s.route("POST /api/v1/keys/recent", forward(s, "admin.recent", body[api.Recent],
		func(ctx context.Context, leader ha.Leader, r api.Recent) (all api.RecentKeys, _ error) {
			pool, database, err := s.resolve(r.Scope)
			if err != nil {
				return all, err
			}
			if all.Parts = recent.Parts(pool.RecentKeys); all.Parts == 0 {
				return all, refuse(api.Refused, `pool %q keeps no record of recent keys; give it "recent_keys: 100000"`, pool.Name)
			}
			ctx, cancel := context.WithTimeout(ctx, commitTimeout)
			defer cancel()
			parts, warnings := recentParts(ctx, leader, recentPart{pool.Name, pool.RecentKeys, database, r.Part, r.Seconds})
			all.Keys, all.Warnings = recent.Merge(slices.Concat(parts...)), warnings
			all.Keys = all.Keys[:min(len(all.Keys), recentAtOnce)]
			return all, nil
		}))

	traces := onEveryProxy(s, "admin.trace-one", s.trace)
	s.route("POST /api/v1/keys/trace", forward(s, "admin.trace", body[api.Trace],
		func(ctx context.Context, leader ha.Leader, t api.Trace) (api.Traced, error) {
			pool, _, err := s.resolve(api.Scope{Pool: t.Pool})
			if err != nil {
				return api.Traced{}, err
			} else if t.Seconds <= 0 || t.Seconds > api.MaxTrace.Seconds() {
				return api.Traced{}, refuse(api.Invalid, "a trace lasts more than 0s, and %v at most", api.MaxTrace)
			} else if err := s.startJob(); err != nil {
				return api.Traced{}, err
			}
			defer s.endJob()
			order := traceOrder{pool.Name, time.Duration(t.Seconds * float64(time.Second)), tracedEvents / max(len(leader.Participants()), 1)}
			ctx, cancel := context.WithTimeout(ctx, order.Duration+commitTimeout/2)
			defer cancel()
			all, warnings := traces(ctx, leader, order)
			return api.Traced{KeyUses: api.KeyUses(evictions.Merge(all)), Warnings: warnings}, nil
		}))
}

func (s *Server) recentPart(_ context.Context, p recentPart) ([]api.RecentKey, error) {
	record := s.Recent.Record(p.Pool, p.Size)
	if record == nil || p.Part < 0 || p.Part >= recent.Parts(p.Size) {
		return nil, fmt.Errorf("it has no part %d of a record of %d keys", p.Part, p.Size)
	}
	return slices.DeleteFunc(record.Part(p.Part, time.Now().Unix()-p.Seconds), func(e api.RecentKey) bool { return e.Database != p.Database }), nil
}

func (s *Server) trace(ctx context.Context, order traceOrder) (t evictions.Trace, err error) {
	var mu sync.Mutex
	start := time.Now()
	stop := s.Keys.Tap(order.Pool, func(use stats.Use) {
		mu.Lock()
		defer mu.Unlock()
		t.Add(use.Key, use.Database, use.Size, api.KeyUse{At: uint32(time.Since(start).Microseconds()), Write: !use.Read}, order.Events)
	})
	select {
	case <-time.After(order.Duration):
	case <-ctx.Done():
	}
	stop()
	return t, ctx.Err()
}
