package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/shell"
	"ringproxy/router"
)

const (
	// A sample of keys serves status for freshSampleAge, and the live view, which asks every second, for usualSampleAge.
	freshSampleAge, usualSampleAge = 5 * time.Second, time.Minute
	// lookWait is how long a fresh status waits for such a sample, and for host names.
	lookWait = time.Second
	// briefLookWait is the same for the live view, and for a proxy that the leader asks.
	briefLookWait = troubleWait / 3
)

// lookAfresh renews what strayProblems and readdressedProblems go by.
func (s *Server) lookAfresh(ctx context.Context) {
	table := s.Cluster.Table()
	if table == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lookWait)
	defer cancel()
	s.survey.Readdressed(ctx, &table.Topology, s.Proxy.Remotes)
	s.survey.Straying(ctx, s.Cluster.Table, freshSampleAge)
}

// strayProblems names the pools whose placement does not fit the keys on their servers. It is for
// any role, so it names no key. It is silent if a second owner, among known, may account for them.
func (s *Server) strayProblems(ctx context.Context, t *router.Topology, known []api.Problem) (ps problems) {
	if slices.ContainsFunc(known, func(p api.Problem) bool { return p.Kind == api.SecondOwner }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, briefLookWait)
	defer cancel()
	for _, found := range s.survey.Straying(ctx, s.Cluster.Table, usualSampleAge) {
		pool := t.Pool(found.Pool)
		if pool == nil {
			continue
		}
		ps.addKind(api.Strays,
			fmt.Sprintf("pool %s: about %.0f%% of its keys are strays, which are on a server that does not own them and so read as missing (a sample of %s keys on %d of its servers)",
				pool.Name, 100*found.Share, humanize.Comma(int64(found.Keys)), found.Servers),
			fmt.Sprintf("if clients or another proxy filled these servers, the placement differs from theirs: find theirs with: proxyctl adopt --protocol %s --listen %s SERVER...; "+
				"to keep this placement, list the strays, and then rehome or delete them, with: proxyctl strays --pool %s", pool.Protocol, shell.Word(pool.Listen), shell.Word(pool.Name)))
	}
	return ps
}

// readdressedProblems names the servers to which this proxy is still connected at an address that their host name has lost.
func (s *Server) readdressedProblems() (ps problems) {
	table := s.Cluster.Table()
	if table == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), briefLookWait)
	defer cancel()
	list := func(addrs any) string { return strings.ReplaceAll(strings.Trim(fmt.Sprint(addrs), "[]"), " ", ", ") }
	for _, r := range s.survey.Readdressed(ctx, &table.Topology, s.Proxy.Remotes) {
		old, now := list(r.Connected), list(r.Resolved)
		ps.addKind(api.Readdressed,
			fmt.Sprintf("pool %s: node %s: %s now resolves to %s, but proxy %s still sends requests to %s; its new connections go to the new address",
				r.Pool, r.Node, r.Addr, now, s.Cluster.ID(), old),
			fmt.Sprintf("if the server at %s is to take over, stop the one at %s or restart the proxy; no key is copied. "+
				"Otherwise point the name back, and to move the keys use proxyctl replace-node with another name or an IP address", now, old))
	}
	return ps
}
