package admin

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"ringproxy/internal/admin/api"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

const (
	methodTrouble = "admin.trouble"
	// troubleWait is well within overviewWait, so that one frozen proxy does not
	// make it seem that there is no leader.
	troubleWait = overviewWait / 4
	// warningLife is how long a logged warning with a remedy counts as a problem.
	warningLife = time.Minute
)

// trouble is what only one proxy knows to be wrong.
type trouble struct {
	ID       string        `json:"id"`
	Problems []api.Problem `json:"problems"`
	// Admin is its Config.Addr, and AdminTLS whether that has a certificate.
	Admin    string `json:"admin,omitempty"`
	AdminTLS bool   `json:"admin_tls,omitempty"`
	// Unreached has, by pool, the addresses of the primaries that it cannot reach.
	Unreached map[string][]string `json:"unreached"`
	// Restarts are those that it has seen lose keys. A proxy that started later has not.
	Restarts []router.Loss `json:"restarts,omitempty"`
	// Crossings has, by pool, the prefixes for which its requests take locks.
	Crossings map[string][]stats.Crossing `json:"crossings,omitempty"`
}

func (s *Server) trouble() trouble {
	t := trouble{ID: s.Cluster.ID(), Admin: s.Addr, AdminTLS: s.Access.Cert != "", Problems: s.ownProblems(), Unreached: map[string][]string{}, Restarts: s.survey.Losses()}
	t.Crossings = map[string][]stats.Crossing{}
	if table := s.Cluster.Table(); table != nil {
		for _, pool := range table.Topology.Pools {
			if crossings := s.Proxy.Crossings(pool.Name); len(crossings) > 0 {
				t.Crossings[pool.Name] = crossings
			}
			for _, link := range s.Proxy.Status(pool.Name) {
				if !link.Up && link.Error != "connecting" {
					t.Unreached[pool.Name] = append(t.Unreached[pool.Name], link.Addr)
				}
			}
		}
	}
	return t
}

// ownProblems includes the latest of each recent warning that has a remedy.
func (s *Server) ownProblems() []api.Problem {
	ps, seen := append(problems(s.Problems()), s.readdressedProblems()...), map[string]bool{}
	for _, e := range slices.Backward(s.Events()) {
		if e.Remedy != "" && e.Level >= slog.LevelWarn && time.Since(e.At) < warningLife && !seen[e.Message] {
			seen[e.Message] = true
			ps.add(fmt.Sprintf("proxy %s%s%s (%s)", s.Cluster.ID(), loggedProblem, e.Message, e.Details), "%s", e.Remedy)
		}
	}
	return ps
}

// othersProblems returns what the other proxies find wrong, and a status lacks.
func othersProblems(status api.Status, all []trouble) (ps problems) {
	type server struct{ pool, addr string }
	cutOff := map[server][]string{}
	for _, t := range all {
		if t.ID == status.ID {
			continue
		}
		ps = append(ps, t.Problems...)
		for pool, addrs := range t.Unreached {
			for _, addr := range addrs {
				cutOff[server{pool, addr}] = append(cutOff[server{pool, addr}], t.ID)
			}
		}
	}
	for _, pool := range status.Pools {
		for _, n := range pool.Nodes {
			if ids := cutOff[server{pool.Name, n.Addr}]; n.Up && !n.Drained() && ids != nil {
				ps.add(fmt.Sprintf("pool %s: node %s (%s) cannot be reached from proxy %s", pool.Name, n.Name, n.Addr, strings.Join(ids, ", ")),
					"check the network and the backend password on that host; its log has the cause")
			}
		}
	}
	return ps
}
