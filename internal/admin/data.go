package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/observe/survey"
	"ringproxy/router"
)

// primaries returns the servers to survey, and a channel that closes with the next table.
func (s *Server) primaries() (targets []survey.Target, outdated <-chan struct{}) {
	table, outdated := s.Cluster.Watch()
	if table == nil {
		return nil, outdated
	}
	for i := range table.Topology.Pools {
		pool := &table.Topology.Pools[i]
		if pool.Protocol != router.RedisCluster {
			for _, n := range pool.Nodes {
				targets = append(targets, survey.Target{Pool: pool, Node: n.Name, Addr: n.Addr, Replicated: len(n.Replicas) > 0, Drained: n.Drained})
			}
		} else if found, _ := s.Proxy.Discovered(pool.Name); found != nil {
			slots := map[string]int{}
			for _, slot := range found.Slots {
				slots[slot.Node] = slot.First
			}
			for _, n := range found.Nodes {
				targets = append(targets, survey.Target{Pool: pool, Node: n.Name, Addr: n.Addr, Slot: slots[n.Name]})
			}
		}
	}
	return targets, outdated
}

// writeProblems names the nodes that refuse writes, and those that seem to be up
// but of which that is not known.
func (s *Server) writeProblems(pools []api.Pool) (ps problems) {
	for _, pool := range pools {
		var unchecked []string
		for _, n := range pool.Nodes {
			subject := fmt.Sprintf("node %s (%s)", n.Name, n.Addr)
			switch finding := s.survey.Finding(pool.Name, n.Addr); {
			case n.Drained():
			case finding.Refusal != nil:
				ps.addKind(api.RefusesWrites, fmt.Sprintf("pool %s: %s refuses writes: %s", pool.Name, subject, finding.Refusal.Cause), finding.Refusal.Remedy)
			case finding.Unchecked != "" && n.Up:
				unchecked = append(unchecked, subject+": "+finding.Unchecked)
			}
		}
		if len(unchecked) > 0 {
			problem := fmt.Sprintf("pool %s: cannot tell whether writes are taken by %s", pool.Name, unchecked[0])
			if len(unchecked) > 1 {
				problem += fmt.Sprintf("; nor by %d more", len(unchecked)-1)
			}
			ps.addKind(api.Unchecked, problem, "if this lasts, check that the server takes one more connection from this proxy")
		}
	}
	return ps
}

// lossProblems lists each recent loss once, whichever proxies have seen it, newest first.
func (s *Server) lossProblems(t *router.Topology, others []trouble) (ps problems) {
	losses := append(t.Losses(), s.survey.Losses()...)
	for _, other := range others {
		losses = append(losses, other.Restarts...)
	}
	now, listed := time.Now(), map[[2]string]bool{}
	for _, pool := range t.Pools {
		if loss, lost := pool.LastMove.Loss(pool.Name, now); lost { // it may be running, or an older release's
			losses = append(losses, loss)
		}
	}
	slices.SortStableFunc(losses, func(a, b router.Loss) int { return cmp.Or(b.At.Compare(a.At), strings.Compare(a.ID, b.ID)) })
	for _, loss := range losses {
		if id := [2]string{loss.Pool, loss.ID}; !listed[id] && loss.Recent(now) && t.Pool(loss.Pool) != nil {
			listed[id] = true
			ps.addKind(api.KeysLost, fmt.Sprintf("pool %s, at %s UTC: %s", loss.Pool, loss.At.UTC().Format(time.TimeOnly), loss.What), loss.Remedy+"; this notice goes after 5 minutes")
		}
	}
	return ps
}
