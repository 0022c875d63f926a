// Package release takes what the proxies keep on a topology's servers off them again: the
// reserved keys, and the user that replicas log in as. It touches no key of a client, leaves
// every replica replicating, and refuses while a proxy runs or has left work unfinished:
//
//	job, err := release.Inspect(ctx, &topology)
//	// Show job.Preview() to the operator.
//	report, err := job.Run(ctx, log)
//
// Running it again does whatever a server that was down has missed.
package release

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"golang.org/x/sync/errgroup"

	"ringproxy/internal/backend"
	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// mostAtOnce bounds the servers that are worked on at a time.
const mostAtOnce = 32

// Report is what a release did, or would do. proxyctl prints it under --json, so add fields and never rename one.
type Report struct {
	DryRun bool `json:"dry_run"`
	// Complete means that every server was reached, and that nothing is Left on any.
	Complete bool     `json:"complete"`
	Servers  []Server `json:"servers"`
	Warnings []string `json:"warnings,omitempty"`
}

// Server is one server's part in a Report.
type Server struct {
	Addr string `json:"addr"`
	// Role is "primary" or "replica", as the server itself says. It is empty with an Error.
	Role string `json:"role,omitempty"`
	// Error says why the server could not be looked at. Nothing was changed on it.
	Error string `json:"error,omitempty"`
	// Refused means that the Error is the server's own answer, such as to a wrong password.
	Refused bool `json:"refused,omitempty"`
	// Keys counts the reserved keys that go. A replica loses them through its primary.
	Keys int `json:"keys"`
	// Login means that masteruser and masterauth are set back, and User that the replication user goes.
	Login bool `json:"login"`
	User  bool `json:"user"`
	// Left says what stays on the server, and why.
	Left []string `json:"left,omitempty"`
}

// Changes reports whether the release has anything to do on the server.
func (s Server) Changes() bool { return s.Keys > 0 || s.Login || s.User }

// Changes reports whether the release has anything to do.
func (r Report) Changes() bool { return slices.ContainsFunc(r.Servers, Server.Changes) }

// Job is a release that has been checked, and has yet to run.
type Job struct {
	topology *router.Topology
	servers  []*server
	warnings []string
}

// Inspect finds what the proxies have left on the servers, and changes nothing. It fails if a proxy
// still uses them, which may take router.OwnerSilence to rule out, or if a move, a transaction or an ejection is unfinished.
func Inspect(ctx context.Context, t *router.Topology) (*Job, error) {
	j := &Job{topology: t, servers: serversOf(t)}
	for _, pool := range t.Pools {
		if pool.Protocol == router.RedisCluster {
			j.warnings = append(j.warnings, fmt.Sprintf("pool %s is a Redis Cluster, on which the proxies keep only keys that expire; it is left alone", pool.Name))
		}
	}
	j.each(func(s *server) { s.failure = s.inspect(ctx) })
	if err := j.awaitSilence(ctx); err != nil {
		return nil, err
	}
	// Only now is it certain that nobody adds to these.
	j.each(func(s *server) { s.failure = s.inventory(ctx) })
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := j.vetFinished(); err != nil {
		return nil, err
	}
	if err := j.vetEjections(ctx); err != nil {
		return nil, err
	}
	j.warnings = slices.Concat(j.warnings, j.fileWarnings(), j.roleWarnings())
	return j, nil
}

// each visits, in parallel, the servers that have not failed.
func (j *Job) each(visit func(*server)) {
	var visits errgroup.Group
	visits.SetLimit(mostAtOnce)
	for _, s := range j.servers {
		if s.failure == nil {
			visits.Go(func() error {
				visit(s)
				return nil
			})
		}
	}
	_ = visits.Wait() // visits keep their own failures
}

// Preview returns what Run would do if nothing failed.
func (j *Job) Preview() Report {
	j.each(func(s *server) {
		s.outcome = Server{Keys: s.keyCount(), Left: slices.Clone(s.left)}
		if why := s.whyKeysStay(); why != "" {
			s.outcome.Keys = 0
			s.leave("%s", why)
		}
	})
	j.handBack(func(*server) error { return nil }, func(*server) error { return nil })
	return j.report(true)
}

// Run makes the release. It fails, having changed nothing, if a proxy has started since Inspect.
// Any later failure is in the report.
func (j *Job) Run(ctx context.Context, log *slog.Logger) (Report, error) {
	if _, err := j.vetSilent(ctx); err != nil {
		return Report{}, err
	}
	j.each(func(s *server) { s.outcome = Server{Left: slices.Clone(s.left)} })
	j.handBack(func(s *server) error { return s.restoreLogin(ctx) }, func(s *server) error { return s.removeUser(ctx) })
	j.deleteKeys(ctx, log)
	return j.report(false), nil
}

func (j *Job) report(dryRun bool) Report {
	r := Report{DryRun: dryRun, Complete: true, Servers: []Server{}, Warnings: slices.Clone(j.warnings)}
	for _, s := range j.servers {
		outcome := s.outcome
		if outcome.Role = s.role(); s.failure != nil {
			outcome = Server{Error: s.failure.Error(), Refused: backend.Refused(s.failure) || errors.Is(s.failure, keyspace.ErrUnsupported)}
		}
		outcome.Addr = s.addr
		r.Servers, r.Complete = append(r.Servers, outcome), r.Complete && outcome.Error == "" && len(outcome.Left) == 0
	}
	if slices.ContainsFunc(r.Servers, func(s Server) bool { return s.Login || s.User }) {
		r.Warnings = append(r.Warnings, "no server's files are written: if CONFIG REWRITE or ACL SAVE was run while the proxies ran, run it again afterwards")
	}
	return r
}
