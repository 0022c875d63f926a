// Package admin serves /ready, Go's profiles and the HTTP API that package api
// describes. Any proxy takes any request: it answers reads from what it knows, with
// or without a quorum, and passes changes to the leader. Every route has a least
// role, in routes.go, and every change is entered in the history.
//
//	server, err := admin.New(config) // before the cluster starts
//	web := &http.Server{Handler: server, ConnContext: access.ConnContext}
//	err = web.Serve(server.Listen(listener))
package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"

	"golang.org/x/sync/semaphore"

	"ringproxy/ha"
	"ringproxy/ha/cluster"
	"ringproxy/ha/failover"
	"ringproxy/ha/move"
	"ringproxy/ha/owner"
	"ringproxy/internal/admin/access"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
	"ringproxy/internal/config"
	"ringproxy/internal/observe/dashboard"
	"ringproxy/internal/observe/live"
	"ringproxy/internal/observe/logs"
	"ringproxy/internal/observe/recent"
	"ringproxy/internal/observe/survey"
	"ringproxy/internal/observe/tail"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

// Proxy is the local request path.
type Proxy interface {
	ha.Proxy
	// Addr returns the address on which this proxy serves a pool.
	Addr(pool string) string
	// Discovered returns what the proxy has found of a Redis Cluster, if anything,
	// and why it could not confirm that.
	Discovered(pool string) (*router.Placement, error)
	// Crossings returns the prefixes for which a pool's requests have lately taken locks most often.
	Crossings(pool string) []stats.Crossing
	// Remotes returns, for each of a pool's servers, the addresses at which this proxy's links reach it.
	Remotes(pool string) map[string][]string
}

// Config is what the API reports on and acts through.
type Config struct {
	Cluster  *cluster.Cluster
	Proxy    Proxy
	Mover    *move.Mover
	Failover *failover.Service
	Owners   *owner.Service
	Keys     Keys
	Recent   *recent.Keeper
	Logger   *slog.Logger

	// Addr is the address that the API listens on, or "" if it is off.
	Addr string
	// Memory is the proxy's memory budget, or 0 if that is unlimited.
	Memory int
	// Access says whom the proxy lets in, besides the holders of the cluster's tokens.
	Access access.Files
	// ReadOnly refuses changes, because a file is the truth.
	ReadOnly bool
	// Ready answers /ready.
	Ready func() bool
	// CanServe says why this proxy could not serve a topology. Every proxy is
	// asked before new settings are committed.
	CanServe func(router.Topology) error
	// Problems adds to those that status finds by itself.
	Problems func() []api.Problem
	// Meter and Events are this proxy's part of the live view.
	Meter  *live.Meter
	Events func() []logs.Event
	// Tail follows this proxy's requests.
	Tail tail.Source
	// Metrics answers /metrics, and ViewerMetrics does so with no key prefix in a label.
	Metrics, ViewerMetrics http.Handler
	// DescribeVIP, if set, adds the virtual address to a status.
	DescribeVIP func(*api.Status)
}

// Server is the API of one proxy.
type Server struct {
	Config
	gate   *access.Gate
	routes *http.ServeMux
	listed []api.Route
	bodies *semaphore.Weighted // bytes of the large requests being served
	jobs   *semaphore.Weighted // reads, purges and traces under way
	// remapping lets what-if questions take one core at most.
	remapping sync.Mutex
	survey    *survey.Survey
	// admitting keeps one change from erasing a server that another has brought in.
	admitting sync.Mutex

	// lifetime ends at Close.
	lifetime      context.Context
	stop          context.CancelFunc
	clerk         *clerk
	sightings     sightings
	keepHistory   func(context.Context, []cluster.HistoryEntry) (struct{}, error)
	keepExposures func(context.Context, []cluster.Exposure) (behind []string, err error)
	gatherSecrets func(context.Context, struct{}) ([]exposedSecrets, error)

	ping     func(context.Context, struct{}) (struct{}, error)
	overview func(context.Context, struct{}) (overview, error)
}

// New registers the API's calls with the cluster, which must not have started.
func New(c Config) (_ *Server, err error) {
	s := &Server{Config: c, routes: http.NewServeMux(), bodies: semaphore.NewWeighted(bodyRoom(c.Memory)), jobs: semaphore.NewWeighted(maxJobs)}
	bound, _ := netip.ParseAddrPort(c.Addr) // with none, nobody is trusted
	s.gate, err = access.New(access.Config{Files: c.Access, Loopback: bound.Addr().IsLoopback(), Cluster: c.Cluster, Exposed: s.noteExposure, Logger: c.Logger})
	if err != nil {
		return nil, err
	}
	s.lifetime, s.stop = context.WithCancel(context.Background())
	s.clerk, s.sightings.pending = newClerk(), map[string]cluster.Exposure{}
	s.survey = survey.Start(s.primaries)
	s.Cluster.Handle(methodCanServe, s.canServe)
	s.ping = onLeader(s, "admin.ping", func(context.Context, ha.Leader, struct{}) (none struct{}, _ error) { return })
	s.overview = onLeader(s, "admin.overview", s.leaderOverview)

	s.route("GET /api/v1/{$}", func(*http.Request) (any, error) { return s.about(), nil })
	s.route("GET /api/v1/routes", func(*http.Request) (any, error) { return s.listed, nil })
	s.route("GET /api/v1/status", s.freshStatus)
	s.route("GET /api/v1/topology", s.topology)
	s.route("POST /api/v1/plans", s.forwardChange("admin.plan", s.readChange, s.plan))
	s.route("POST /api/v1/estimates", s.forwardChange("admin.estimate", s.readChange, s.ifUnowned(s.estimate)))
	s.route("POST /api/v1/changes", s.forwardChange("admin.change", s.vettingLeader(s.readChange), s.changeOwning))
	s.route("GET /api/v1/pools/{pool}/move", forward(s, "admin.move", poolName, s.move))
	s.route("DELETE /api/v1/pools/{pool}/move", forward(s, "admin.abort", poolName, s.abort))
	s.route("DELETE /api/v1/pools/{pool}/moves/{id}", forward(s, "admin.abort-move", readMoveName, s.abortMove))
	s.route("POST /api/v1/failovers", forward(s, "admin.failover", body[api.Failover], s.failover))
	s.route("POST /api/v1/discards", forward(s, "admin.discard", body[api.Discard], s.discard))
	s.route("DELETE /api/v1/proxies/{id}", s.removeProxy)
	s.route("POST /api/v1/remaps", s.remap)
	s.routeLive()
	s.routeTail()
	s.Cluster.Handle(methodTrouble, func(context.Context, func(any) error) (any, error) { return s.trouble(), nil })
	s.handle("GET /metrics", http.HandlerFunc(s.metrics))
	routeProfiles(s.handle)
	s.routeTokens()
	s.handleExposedSecrets()
	s.routeHistory()
	s.routeKeys()
	s.route("/", func(r *http.Request) (any, error) {
		return nil, refuse(api.NotFound, "ringproxy %s has no %s %q; see docs/api.md", cli.Version(), r.Method, r.URL.Path)
	})
	go s.runClerk()
	return s, nil
}

// Close ends the visits to the servers, and the wait for a leader to take the history.
func (s *Server) Close() {
	s.stop()
	s.survey.Close()
}

// Listen returns the listener to serve on, which takes both TLS and plain HTTP.
func (s *Server) Listen(listener net.Listener) net.Listener { return s.gate.Listen(listener) }

// ServeHTTP finds out who is calling, and routes the request.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if r.URL.Path == "/ready" {
		s.gate.Observe(r)
		s.ready(w)
		return
	}
	switch caller, err := s.gate.Admit(r); {
	case dashboard.Has(r) && (err == nil || classify(err).Code == api.Unauthorized && access.MaySignIn(r)):
		dashboard.Serve(w, r, err != nil)
	case err != nil:
		respond(w, nil, err)
	default:
		s.routes.ServeHTTP(w, withCaller(r, caller))
	}
}

func (s *Server) metrics(w http.ResponseWriter, r *http.Request) {
	if callerOf(r).Role.Includes(api.Operator) {
		s.Metrics.ServeHTTP(w, r)
	} else {
		s.ViewerMetrics.ServeHTTP(w, r)
	}
}

func (s *Server) ready(w http.ResponseWriter) {
	if s.Ready() {
		fmt.Fprintln(w, "ready")
	} else {
		http.Error(w, "not ready", http.StatusServiceUnavailable)
	}
}

// endpoint returns the body of a response, or why there is none.
type endpoint func(*http.Request) (any, error)

func (s *Server) route(pattern string, answer endpoint) {
	s.handle(pattern, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		result, err := answer(r)
		err = conclude(w, r, result, err)
		if callerOf(r).Role == api.Viewer {
			result, err = s.forViewer(result, err)
		}
		respond(w, result, err)
	}))
}

func respond(w http.ResponseWriter, result any, err error) {
	w.Header().Set("Content-Type", "application/json")
	if err != nil {
		refusal := classify(err)
		if refusal.Code == api.Unauthorized {
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
		w.WriteHeader(refusal.Code.HTTPStatus())
		result = refusal
	}
	_ = json.NewEncoder(w).Encode(result) // fails only if the client has gone
}

func poolName(r *http.Request) (string, error) { return r.PathValue("pool"), nil }

func (s *Server) about() api.About { return api.About{ID: s.Cluster.ID(), Release: cli.Version()} }

// served returns the topology that this proxy serves. Nobody may change it.
func (s *Server) served() (*router.Topology, error) {
	table := s.Cluster.Table()
	if reason := s.Cluster.Postponed(); table == nil && reason != "" {
		return nil, refuse(api.Unavailable, "proxy %s is waiting: %s", s.Cluster.ID(), reason)
	} else if table == nil {
		return nil, refuse(api.Unavailable, "proxy %s has not joined a cluster yet; check that the proxies in its --join are running, with the same secret", s.Cluster.ID())
	}
	return &table.Topology, nil
}

func (s *Server) topology(*http.Request) (any, error) {
	t, err := s.served()
	if err != nil {
		return nil, err
	}
	shown := config.Masked(*t)
	shown.Records = nil
	return shown, nil
}

func (s *Server) removeProxy(r *http.Request) (any, error) {
	if err := s.awaitLeader(r.Context()); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), commitTimeout)
	defer cancel()
	id := r.PathValue("id")
	switch err := s.Cluster.RemoveProxy(ctx, id); {
	case errors.Is(err, cluster.ErrUnknownProxy):
		return api.Outcome{Message: fmt.Sprintf("nothing to do: proxy %q has been removed already", id)}, nil
	case err != nil:
		return nil, err
	}
	return api.Outcome{Changed: true, Message: "removed proxy " + id}, nil
}
