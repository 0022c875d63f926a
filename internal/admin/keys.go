package admin

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"net"
	"net/http"
	"slices"
	"time"

	"ringproxy/ha"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/keyspace"
	"ringproxy/internal/tools/bulk"
	"ringproxy/internal/tools/plan"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

// Keys is the local request path, as the routes under /keys use it.
type Keys interface {
	Routes(pool string) *router.Routes
	Connect(pool string) (net.Conn, error)
	EmptyNearCache(pool string)
	Tap(pool string, see func(stats.Use)) (stop func())
}

// routeKeys adds the routes that read and change a pool's data. They work where
// a file is the truth too, since they leave the topology alone.
func (s *Server) routeKeys() {
	emptyOne := onEveryProxy(s, "admin.empty-near-cache", func(_ context.Context, pool string) (none struct{}, _ error) {
		s.Keys.EmptyNearCache(pool)
		return
	})
	emptyAll := onLeader(s, "admin.empty-near-caches", func(ctx context.Context, leader ha.Leader, pool string) ([]string, error) {
		ctx, cancel := context.WithTimeout(ctx, electionWait)
		defer cancel()
		_, warnings := emptyOne(ctx, leader, pool)
		return warnings, nil
	})
	streamed(s, "POST /api/v1/keys/purge", func(ctx context.Context, p api.Purge, send func(api.Purged) error) error {
		return s.purge(ctx, p, emptyAll, send)
	})
	streamed(s, "POST /api/v1/keys/read", s.read)
	s.route("POST /api/v1/keys/has", s.has)
	s.route("POST /api/v1/keys/put", s.put)
	s.routeTraffic()
}

// maxJobs is how many reads, purges and traces may run at once. Each holds
// megabytes for as long as its client likes.
const maxJobs = 8

// startJob takes a place among those, which the caller gives back with endJob.
func (s *Server) startJob() error {
	if !s.jobs.TryAcquire(1) {
		return refuse(api.Busy, "proxy %s already runs %d reads, purges and traces of keys; wait for one to end", s.Cluster.ID(), maxJobs)
	}
	return nil
}

func (s *Server) endJob() { s.jobs.Release(1) }

// streamed serves a response in parts, as api.Line describes it. A failure
// before the first part is an ordinary refusal.
func streamed[Q, P any](s *Server, pattern string, answer func(context.Context, Q, func(P) error) error) {
	s.handle(pattern, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		lines, begun := json.NewEncoder(w), false
		w.Header().Set("Content-Type", "application/jsonl")
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		var last P
		question, err := body[Q](r)
		if err == nil {
			err = s.startJob()
		}
		if err == nil {
			defer s.endJob()
			err = answer(ctx, question, func(part P) error {
				begun, last = true, part
				err := errors.Join(lines.Encode(api.Line[P]{Part: &part}), http.NewResponseController(w).Flush())
				if err != nil {
					cancel()
				}
				return err
			})
		}
		err = conclude(w, r, last, err)
		switch {
		case err == nil:
			_ = lines.Encode(api.Line[P]{Done: true})
		case begun:
			_ = lines.Encode(api.Line[P]{Error: classify(err)})
		default:
			respond(w, nil, err)
		}
	}))
}

// resolve returns a scope's pool, which nobody may change, and its database.
func (s *Server) resolve(scope api.Scope) (pool *router.Pool, database int, err error) {
	t, err := s.served()
	if err != nil {
		return nil, 0, err
	}
	switch pool, err = plan.Pool(t, scope.Pool); {
	case err != nil:
		return nil, 0, refuse(api.NotFound, "%v", err)
	case scope.Database == nil:
		return pool, pool.Database, nil
	case *scope.Database < 0 || *scope.Database > math.MaxUint16 || *scope.Database != 0 && pool.Protocol != router.Redis:
		return nil, 0, refuse(api.Invalid, "pool %q has no database %d", pool.Name, *scope.Database)
	case !pool.MayUse(*scope.Database):
		return nil, 0, refuse(api.Invalid, "pool %q: %v", pool.Name, pool.CheckUse(*scope.Database))
	}
	return pool, *scope.Database, nil
}

func (s *Server) keys(pool *router.Pool, database int, prefix string) bulk.Keys {
	return bulk.Keys{Routes: func() *router.Routes { return s.Keys.Routes(pool.Name) }, Database: database, Prefix: []byte(prefix)}
}

func (s *Server) connect(ctx context.Context, scope api.Scope) (keyspace.Client, error) {
	pool, database, err := s.resolve(scope)
	if err != nil {
		return nil, err
	}
	return keyspace.NewClient(ctx, func() (net.Conn, error) {
		socket, err := s.Keys.Connect(pool.Name)
		if err != nil {
			return nil, refuse(api.Unavailable, "%v", err)
		}
		return socket, nil
	}, pool, database)
}

func (s *Server) purge(ctx context.Context, p api.Purge, emptyAll func(context.Context, string) ([]string, error), send func(api.Purged) error) error {
	pool, database, err := s.resolve(p.Scope)
	if err != nil {
		return err
	} else if p.Prefix == "" {
		return refuse(api.Invalid, "a purge needs a prefix; to delete every key, flush the pool")
	}
	version := s.Cluster.Topology().Version
	if p.IfVersion != 0 && p.IfVersion != version {
		return refuse(api.Stale, "the topology has changed since the keys were counted (version %d, now %d); nothing was deleted", p.IfVersion, version)
	}
	last := api.Purged{Version: version}
	report := func(part api.PurgeCounts) error {
		last.PurgeCounts = part
		return send(last)
	}
	keys := s.keys(pool, database, p.Prefix)
	if p.DryRun {
		return keys.Purge(ctx, s.Logger, nil, report)
	}
	client, err := s.connect(ctx, p.Scope)
	if err != nil {
		return err
	}
	defer client.Close()
	err = keys.Purge(ctx, s.Logger.With("pool", pool.Name), client, report)
	s.Logger.Info("purged keys", "pool", pool.Name, "prefix", p.Prefix, "deleted", last.Keys, "complete", err == nil)

	if slices.ContainsFunc(pool.Rules, func(r router.Rule) bool { return r.NearCache > 0 }) {
		s.Keys.EmptyNearCache(pool.Name)
		// Keys are gone even if the caller is.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*electionWait)
		defer cancel()
		unreached, err := emptyAll(ctx, pool.Name)
		if err != nil {
			unreached = []string{"the other proxies were not reached: " + err.Error()}
		}
		for _, text := range unreached {
			last.Warnings = append(last.Warnings, text+"; purged values may be served there until near_cache runs out")
		}
	}
	return errors.Join(err, send(last))
}

func (s *Server) read(ctx context.Context, r api.Read, send func(api.Items) error) error {
	pool, database, err := s.resolve(r.Scope)
	if err != nil {
		return err
	} else if r.Sample < 0 || r.Largest > api.MaxValue {
		return refuse(api.Invalid, "sample cannot be negative, nor largest above %d", api.MaxValue)
	} else if r.Rate != 0 && r.Rate < api.MinRate {
		return refuse(api.Invalid, "rate must be %d or more, or 0 for no limit", api.MinRate)
	}
	keys, start, pace := s.keys(pool, database, r.Prefix), time.Now(), bulk.Pace{Rate: r.Rate}
	if r.Sample > 0 {
		if err := keys.Usage(ctx, send); err != nil {
			return err
		}
	}
	return keys.Read(ctx, r.Reading, r.Sample, func(part api.Items) error {
		if err := pace.Wait(ctx, part.Progress); err != nil {
			return err
		}
		// However long a part waits to be taken, its keys are not prolonged.
		for i := range part.Items {
			if item := &part.Items[i]; item.TTL > 0 {
				item.TTL += time.Since(start).Milliseconds()
			}
		}
		return send(part)
	})
}

func (s *Server) has(r *http.Request) (any, error) {
	request, err := body[api.Has](r)
	if err != nil {
		return nil, err
	}
	return s.withClient(r, request.Scope, len(request.Keys), func(c keyspace.Client) (any, error) { return c.Has(request.Keys) })
}

func (s *Server) put(r *http.Request) (any, error) {
	request, err := body[api.Put](r)
	if err != nil {
		return nil, err
	} else if slices.ContainsFunc(request.Items, func(item router.Item) bool { return item.TTL < 0 || item.Withheld }) {
		return nil, refuse(api.Invalid, "an item has a negative ttl_ms, or its value is withheld")
	}
	return s.withClient(r, request.Scope, len(request.Items), func(c keyspace.Client) (any, error) {
		// A Redis pool closes the connection over such an item, which would fail the others.
		limit := s.Cluster.Table().Topology.Limits.Within(s.Memory).ValueSize
		tooLarge := func(item router.Item) bool { return max(len(item.Key), len(item.Value)) > limit }
		outcomes, err := c.Put(slices.DeleteFunc(slices.Clone(request.Items), tooLarge), request.Overwrite)
		for i, item := range request.Items {
			if err == nil && tooLarge(item) {
				outcomes = slices.Insert(outcomes, i, router.PutOutcome{Error: "the value is over the proxy's limit, value_size"})
			}
		}
		return outcomes, err
	})
}

func (s *Server) withClient(r *http.Request, scope api.Scope, keys int, use func(keyspace.Client) (any, error)) (any, error) {
	if keys > api.MaxItems {
		return nil, refuse(api.TooLarge, "the request has %d keys; the limit is %d", keys, api.MaxItems)
	}
	client, err := s.connect(r.Context(), scope)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return use(client)
}
