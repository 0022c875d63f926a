package admin

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"ringproxy/ha"
	"ringproxy/ha/cluster"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/observe/survey"
	"ringproxy/internal/shell"
	"ringproxy/ring"
	"ringproxy/router"
)

// overviewWait is how long status waits for the leader before doing without.
const overviewWait = time.Second

// overview is what only the leader knows.
type overview struct {
	Leader  string                `json:"leader"`
	Proxies []cluster.ProxyStatus `json:"proxies"`
	Moves   map[string]*api.Move  `json:"moves"`
	// SetAside has the addresses of such servers, by pool.
	SetAside map[string][]string `json:"set_aside,omitempty"`
	// Unfit has, likewise, the replicas that could not take over although the topology has them in sync.
	Unfit map[string][]string `json:"unfit,omitempty"`
	// Stuck has what the leader finds wrong with the nodes that it can fail over or eject.
	Stuck   problems  `json:"stuck,omitempty"`
	Trouble []trouble `json:"trouble"`
}

func (s *Server) leaderOverview(ctx context.Context, leader ha.Leader, _ struct{}) (overview, error) {
	o := overview{Leader: s.Cluster.ID(), Proxies: s.Cluster.Status().Proxies, Moves: map[string]*api.Move{}, SetAside: map[string][]string{}}
	o.Unfit = map[string][]string{}
	for _, pool := range leader.Topology().Pools {
		if status, err := s.Mover.Status(pool.Name); err == nil {
			o.Moves[pool.Name] = new(describeMove(status))
		}
		for _, n := range pool.Nodes {
			report := s.Failover.Report(&pool, &n)
			for _, p := range report.Problems {
				if kind := api.ProblemKind(p.Kind); n.Drained && kind != api.SetAside && kind != api.KeysLost && kind != api.Sentinel {
					continue // its servers may be down on purpose
				}
				o.Stuck = append(o.Stuck, api.Problem{Kind: api.ProblemKind(p.Kind), Problem: nodeSubject(pool.Name, n.Name) + p.What, Remedy: p.Remedy})
			}
			if len(report.Unfit) > 0 {
				o.Unfit[pool.Name] = append(o.Unfit[pool.Name], report.Unfit...)
			}
			if report.SetAside != nil {
				o.SetAside[pool.Name] = append(o.SetAside[pool.Name], report.SetAside...)
			}
		}
	}
	o.Trouble = askAll[trouble](ctx, leader, methodTrouble, troubleWait)
	return o, nil
}

func nodeSubject(pool, node string) string { return fmt.Sprintf("pool %s: node %s: ", pool, node) }

// mentions reports whether the leader has explained the present state of one of a node's servers.
func (o overview) mentions(pool, node, addr string) bool {
	return slices.ContainsFunc(o.Stuck, func(p api.Problem) bool {
		return p.Kind != api.KeysLost && strings.HasPrefix(p.Problem, nodeSubject(pool, node)) && strings.Contains(p.Problem, addr+" ")
	})
}

// askLeader returns the leader's overview, or one without a Leader.
func (s *Server) askLeader(ctx context.Context) overview {
	if s.Cluster.Leader() != "" {
		ctx, cancel := context.WithTimeout(ctx, overviewWait)
		defer cancel()
		if o, err := s.overview(ctx, struct{}{}); err == nil {
			return o
		}
	}
	return overview{Proxies: s.Cluster.Status().Proxies}
}

// freshStatus is status with the servers visited anew, as far as the survey's limit allows.
func (s *Server) freshStatus(r *http.Request) (any, error) {
	s.survey.Refresh(r.Context())
	s.lookAfresh(r.Context())
	return s.status(r.Context())
}

func (s *Server) status(ctx context.Context) (api.Status, error) {
	o := s.askLeader(ctx)
	t, err := s.served()
	if err != nil {
		return api.Status{}, err
	}
	status := api.Status{About: s.about(), Version: t.Version, Leader: o.Leader, Problems: []api.Problem{}}
	status.Format, status.Upgrade = max(int(t.Format), 1), upgradeNote(t.Format, o)
	listeners := map[string]trouble{s.Cluster.ID(): {Admin: s.Addr, AdminTLS: s.Access.Cert != ""}}
	for _, other := range o.Trouble {
		listeners[other.ID] = other
	}
	for _, p := range o.Proxies {
		status.Proxies = append(status.Proxies, api.Proxy{
			ID: p.ID, Peer: p.Addr, Admin: adminAddr(listeners[p.ID].Admin, p.Addr), AdminTLS: listeners[p.ID].AdminTLS,
			Voter: p.Voter, InTouch: p.InTouch, Version: p.Version,
		})
	}
	status.Problems = append(status.Problems, s.proxyProblems(o)...)
	status.Problems = append(status.Problems, o.Stuck...)
	for _, pool := range t.Pools {
		if pool.Protocol == router.RedisCluster {
			described, problems := s.describeRedisCluster(pool)
			status.Pools, status.Problems = append(status.Pools, described), append(status.Problems, problems...)
			continue
		}
		described := s.describePool(&pool, append(t.Primaries(pool.Name).Joining, o.Unfit[pool.Name]...), o.SetAside[pool.Name])
		described.Move = o.Moves[pool.Name]
		status.Pools = append(status.Pools, described)
		status.Problems = append(status.Problems, s.poolProblems(described, o)...)
		status.Problems = append(status.Problems, s.twinProblems(ctx, &pool)...)
		if o.Leader == "" && pool.Holding() {
			status.Problems = append(status.Problems, api.Problem{
				Problem: fmt.Sprintf("pool %s: a move is holding requests for the keys that it transfers", pool.Name),
				Remedy:  "they are served again as soon as there is a leader",
			})
		}
	}
	status.Problems = append(status.Problems, s.writeProblems(status.Pools)...)
	status.Problems = append(status.Problems, s.lossProblems(t, o.Trouble)...)
	status.Problems = append(status.Problems, s.ownProblems()...)
	status.Problems = append(status.Problems, othersProblems(status, o.Trouble)...)
	status.Problems = append(status.Problems, s.strayProblems(ctx, t, status.Problems)...)
	status.Advice = s.advise(t, o.Trouble)
	s.addExposures(&status)
	if s.DescribeVIP != nil {
		s.DescribeVIP(&status)
	}
	return status, nil
}

func (s *Server) describePool(p *router.Pool, joining, setAside []string) api.Pool {
	pool := api.Pool{
		Name: p.Name, Protocol: string(p.Protocol), Listen: cmp.Or(s.Proxy.Addr(p.Name), p.Listen),
		Distribution: string(p.Distribution), Hash: cmp.Or(p.Hash, ring.DefaultHash(p.Distribution)),
	}
	// By address, since the proxy may have moved on to another table.
	links := map[string]router.NodeStatus{}
	for _, link := range s.Proxy.Status(p.Name) {
		links[link.Addr] = link
	}
	for _, n := range p.Nodes {
		usage := s.Usage(p.Name, n.Addr)
		pool.Nodes = append(pool.Nodes, api.Node{
			Name: n.Name, Addr: n.Addr, Weight: n.EffectiveWeight(), Up: links[n.Addr].Up, Error: links[n.Addr].Error,
			Ejected: n.Ejected, Replicas: n.Replicas,
			MemoryUsed: usage.Used, MemoryLimit: usage.Limit, Evictions: usage.Evictions,
			InSync:   slices.DeleteFunc(slices.Clone(n.InSync), func(addr string) bool { return slices.Contains(joining, addr) }),
			SetAside: slices.DeleteFunc(slices.Clone(n.Replicas), func(addr string) bool { return !slices.Contains(setAside, addr) }),
		})
	}
	return pool
}

// Usage returns what a pool's primary last said of its memory. It does no I/O.
func (s *Server) Usage(pool, addr string) survey.Usage { return s.survey.Finding(pool, addr).Usage }

type problems []api.Problem

func (ps *problems) add(problem, remedy string, args ...any) {
	*ps = append(*ps, api.Problem{Problem: problem, Remedy: fmt.Sprintf(remedy, args...)})
}

func (ps *problems) addKind(kind api.ProblemKind, problem, remedy string) {
	*ps = append(*ps, api.Problem{Kind: kind, Problem: problem, Remedy: remedy})
}

// twinProblems lists the nodes that are one server. A move refuses such a pool, so
// a stored topology can only be founded anew.
func (s *Server) twinProblems(ctx context.Context, pool *router.Pool) (ps problems) {
	for _, pair := range s.survey.Twins(ctx, pool) {
		problem := fmt.Sprintf("pool %s: nodes %s (%s) and %s (%s) are the same server, so its keys are counted twice, and no keys can be moved",
			pool.Name, pair[0].Node, pair[0].Addr, pair[1].Node, pair[1].Addr)
		if s.ReadOnly {
			ps.add(problem, "give node %s a server of its own in the topology file and restart (or under ringproxy serve, send SIGHUP); its keys will be missed", pair[1].Node)
		} else {
			ps.add(problem, "save the output of proxyctl export, and give node %s a server of its own in it; stop every proxy, empty the data directories, "+
				"and start from that file, with the --take-over that the refusal gives; that node's keys will be missed", pair[1].Node)
		}
	}
	return ps
}

func (s *Server) poolProblems(pool api.Pool, o overview) (ps problems) {
	for _, n := range pool.Nodes {
		if n.Drained() { // it serves nothing, and may be down on purpose
			continue
		}
		subject := fmt.Sprintf("pool %s: node %s (%s)", pool.Name, n.Name, n.Addr)
		down := subject + " is down: " + cmp.Or(n.Error, "not connected yet")
		if n.Ejected {
			down += "; the other nodes stand in for it"
		}
		switch {
		case !n.Up && len(n.Replicas) > 0 && o.Leader == "":
			ps.add(down, "bring its server back; no replica takes over until the proxies have a leader")
		case !n.Up && len(n.Replicas) > 0 && o.mentions(pool.Name, n.Name, n.Addr):
			ps.add(down, "see what the leader says of node %s, above", n.Name)
		case !n.Up && len(n.Replicas) > 0:
			ps.add(down, "the leader finds nothing wrong with it; if that lasts, repair this proxy's network")
		case !n.Up && s.ReadOnly:
			ps.add(down, "bring its server back, or give the node another address in the topology file and restart (or under ringproxy serve, send SIGHUP)")
		case !n.Up:
			ps.add(down, "bring its server back, or run: proxyctl replace-node %s NEW_ADDR --cold --pool %s", shell.Word(n.Name), shell.Word(pool.Name))
		case n.Ejected && o.mentions(pool.Name, n.Name, n.Addr):
			ps.add(subject+" answers again but is still ejected", "see what the leader says of node %s, above", n.Name)
		case n.Ejected:
			ps.add(subject+" answers again but is still ejected", "wait: the leader readmits it once the keys written meanwhile are deleted")
		}
		for _, replica := range n.Replicas {
			if n.Up && !slices.Contains(n.InSync, replica) && !o.mentions(pool.Name, n.Name, replica) {
				ps.addKind(api.Replica, fmt.Sprintf("%s: replica %s is not in sync", subject, replica),
					"if it is not just catching up, check that it runs and can reach the primary")
			}
		}
	}
	if m := pool.Move; m != nil && m.Outcome == string(router.MoveFailed) {
		ps.add(fmt.Sprintf("pool %s: the last move failed: %s", pool.Name, m.Error), "the placement is unchanged; remove the cause and repeat the change")
	}
	return ps
}
