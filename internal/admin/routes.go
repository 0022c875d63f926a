package admin

import (
	"context"
	"net/http"
	"strings"
	"time"

	"ringproxy/internal/admin/access"
	"ringproxy/internal/admin/api"
)

// recheckEvery is how soon a request that is under way notices a revocation or an expiry.
const recheckEvery = 250 * time.Millisecond

// rule is who may use a route, and whether the history records it.
type rule struct {
	least api.Role
	// action names a route that changes something. It is empty for one that only reads.
	action string
}

// rules has the routes by pattern. What a viewer may use must pass through forViewer.
var rules = map[string]rule{
	"/":                             {least: api.Viewer}, // says that there is no such route
	"GET /metrics":                  {least: api.Viewer},
	"GET /api/v1/{$}":               {least: api.Viewer},
	"GET /api/v1/whoami":            {least: api.Viewer},
	"GET /api/v1/routes":            {least: api.Viewer},
	"GET /api/v1/status":            {least: api.Viewer},
	"GET /api/v1/live":              {least: api.Viewer},
	"GET /api/v1/history":           {least: api.Viewer},
	"GET /api/v1/pools/{pool}/move": {least: api.Viewer},
	"POST /api/v1/remaps":           {least: api.Viewer},

	// These show keys or their prefixes, or let them be guessed.
	"GET /api/v1/topology":     {least: api.Operator},
	"POST /api/v1/plans":       {least: api.Operator},
	"POST /api/v1/estimates":   {least: api.Operator},
	"POST /api/v1/tails":       {least: api.Operator},
	"POST /api/v1/keys/read":   {least: api.Operator},
	"POST /api/v1/keys/has":    {least: api.Operator},
	"POST /api/v1/keys/recent": {least: api.Operator},
	"POST /api/v1/keys/trace":  {least: api.Operator},
	"GET /debug/pprof/{$}":     {least: api.Operator},
	"GET /debug/pprof/{name}":  {least: api.Operator},
	"POST /debug/pprof/symbol": {least: api.Operator},

	"POST /api/v1/changes":                   {api.Operator, "change"}, // and see needsAdmin
	"DELETE /api/v1/pools/{pool}/move":       {api.Operator, "abort"},
	"DELETE /api/v1/pools/{pool}/moves/{id}": {api.Operator, "abort"},
	"POST /api/v1/failovers":                 {api.Operator, "failover"},
	"POST /api/v1/discards":                  {api.Operator, actionDiscard},
	"POST /api/v1/keys/purge":                {api.Operator, "purge"},
	"POST /api/v1/keys/put":                  {api.Operator, actionPut},

	"GET /api/v1/tokens":           {least: api.Admin},
	"POST /api/v1/tokens":          {api.Admin, "token"},
	"DELETE /api/v1/tokens/{name}": {api.Admin, actionRevoke},
	"DELETE /api/v1/proxies/{id}":  {api.Admin, actionRemoveProxy},
}

// ruleFor gives a route that rules lacks to admins alone, and takes it for a change unless it is a GET.
func ruleFor(pattern string) rule {
	if r, declared := rules[pattern]; declared {
		return r
	} else if strings.HasPrefix(pattern, "GET ") {
		return rule{least: api.Admin}
	}
	return rule{api.Admin, pattern}
}

// handle is the one way to add a route, so that none escapes its rule.
func (s *Server) handle(pattern string, handler http.Handler) {
	rule := ruleFor(pattern)
	if method, path, ok := strings.Cut(pattern, " "); ok {
		s.listed = append(s.listed, api.Route{Method: method, Path: strings.TrimSuffix(path, "{$}"), Role: rule.least})
	}
	s.routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		x := &exchange{ResponseWriter: w, server: s, caller: callerOf(r), rule: rule, route: pattern}
		if err := s.gate.Allow(x.caller, rule.least); err != nil {
			x.deny(r, err)
			respond(w, nil, err)
			return
		}
		r, stop := s.whileAllowed(r, x.caller, rule.least)
		defer stop()
		s.serveWithinBudget(x, r, func() {
			x.begin(r)
			defer x.end(nil, nil) // for a handler that has not said how it went
			handler.ServeHTTP(x, r)
		})
	})
}

// whileAllowed returns the request with a context that ends, with the reason, when the
// caller may no longer act in the role.
func (s *Server) whileAllowed(r *http.Request, caller access.Caller, role api.Role) (_ *http.Request, stop func()) {
	ctx, cancel := context.WithCancelCause(r.Context())
	if caller.Name != api.LocalProgram {
		go func() {
			for ticks := time.Tick(recheckEvery); ctx.Err() == nil; {
				select {
				case <-ctx.Done():
				case <-ticks:
					if err := s.gate.Allow(caller, role); err != nil {
						cancel(err)
					}
				}
			}
		}()
	}
	return r.WithContext(ctx), func() { cancel(nil) }
}

type callerKey struct{}

func withCaller(r *http.Request, caller access.Caller) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), callerKey{}, caller))
}

// callerOf returns who made a request. One that has not passed the gate has no role.
func callerOf(r *http.Request) access.Caller {
	caller, _ := r.Context().Value(callerKey{}).(access.Caller)
	return caller
}
