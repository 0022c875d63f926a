package redis

import (
	"slices"
	"time"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/info"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// planInfo succeeds whatever nodes are down, because some clients will not connect without it.
func (s *session) planInfo(r request, routes *router.Routes) plan {
	sections, asked := info.Select(r.args[1:]), time.Now()
	var reports, markers []part
	if question := sections.Question(); question != nil {
		reports = toEveryNode(routes, question)
	}
	if sections.CountsKeys() {
		markers = markerCounts(routes)
	}
	database := int(s.mode.Database)
	return plan{slices.Concat(reports, markers), func(results []wire.Result) []byte {
		look, sections := s.lookAt(routes, asked, results[:len(reports)]), sections
		if len(look.Nodes) == 0 && len(reports) > 0 {
			if sections = sections.WithoutNodes(); len(sections) == 0 {
				return failure(problem(results...))
			}
		}
		look.Reserved, look.ReservedIn = sum(results[len(reports):]), database
		return s.dialect().AppendVerbatim(nil, s.state.counts.Text(sections, look))
	}}
}

// planResetStat resets only what this proxy's INFO shows. The nodes' own counts must go on,
// since a move relies on them to notice a flush.
func (s *session) planResetStat(routes *router.Routes) plan {
	asked := time.Now()
	return plan{toEveryNode(routes, resp.Request("INFO")), func(results []wire.Result) []byte {
		s.state.counts.Reset(s.lookAt(routes, asked, results))
		s.state.denials.resetFigures()
		return ok()
	}}
}

// nodeInfos reads the serving nodes' replies to INFO, and leaves out those that failed.
func nodeInfos(routes *router.Routes, results []wire.Result) (nodes []info.Node) {
	indexes := serving(routes)
	for i, result := range results {
		if problem(result) == nil {
			nodes = append(nodes, info.Parse(routes.Pool.Nodes[indexes[i]].Addr, string(resp.Text(result.Reply))))
		}
	}
	return nodes
}

func (s *session) lookAt(routes *router.Routes, asked time.Time, results []wire.Result) info.Look {
	nodes, pool := nodeInfos(routes, results), s.peer.Pool()
	all := make(infos, len(nodes))
	for i, node := range nodes {
		all[i] = node.Info
	}
	_, port, _ := splitListen(pool.Listen())
	return info.Look{Pool: routes.Pool, Nodes: nodes, Asked: asked, Version: s.state.noteVersion(all), Proxy: info.Proxy{
		Port: port, Clients: s.state.clients.count(), MaxClients: pool.Limits().Clients, Refused: pool.RefusedClients(),
		Denials: s.state.denials.figures(), Waiting: s.state.lobby.blockedCount(), Figures: pool.Figures, Tracking: s.state.tracking.describe,
	}}
}

func (h *hub) describe() info.Tracking {
	h.mu.Lock()
	defer h.mu.Unlock()
	tracking, prefixes := info.Tracking{Clients: len(h.members), Keys: len(h.readers)}, map[string]bool{}
	for t := range h.members {
		tracking.Items += len(t.keys)
		for _, prefix := range t.prefixes {
			prefixes[prefix] = true
		}
	}
	tracking.Prefixes = len(prefixes)
	return tracking
}

// planModuleList gives no module's path or arguments, as Redis 6 does not.
func (s *session) planModuleList(routes *router.Routes) plan {
	return plan{toEveryNode(routes, resp.Request("INFO", "modules")), func(results []wire.Result) []byte {
		if _, err := anyAnswered(results); err != nil {
			return failure(err)
		}
		modules := info.Modules(nodeInfos(routes, results))
		reply := redcon.AppendArray(nil, len(modules))
		for _, m := range modules {
			reply = redcon.AppendInt(appendStrings(s.dialect().AppendMap(reply, 2), "name", m.Name, "ver"), m.Version)
		}
		return reply
	}}
}

// planLastSave gives the time since which every node has saved.
func planLastSave(routes *router.Routes) plan {
	return plan{toEveryNode(routes, resp.Request("LASTSAVE")), func(results []wire.Result) []byte {
		if err := problem(results...); err != nil {
			return failure(err)
		}
		return slices.MinFunc(results, func(a, b wire.Result) int { return integerOf(a.Reply) - integerOf(b.Reply) }).Reply
	}}
}

// integerOf returns 0 for a value that is no number.
func integerOf(value []byte) int {
	n, _ := resp.Number(value)
	return n
}
