package redis

import (
	"context"
	"slices"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// plan is a command as requests to nodes, and the way from their replies to
// the client's. The same plan serves alone and within a transaction.
type plan struct {
	parts []part
	// merge gets a result for each part.
	merge func([]wire.Result) []byte
}

// part is a request with one reply.
type part struct {
	place
	frame []byte
}

// settled is the plan of a command whose reply is known.
func settled(reply []byte) plan {
	return plan{merge: func([]wire.Result) []byte { return reply }}
}

// toNode is the plan of a command that one node answers.
func toNode(at place, frame []byte) plan {
	return plan{[]part{{at, frame}}, func(results []wire.Result) []byte { return replyOf(results[0]) }}
}

// toEveryNode returns the parts that send each serving node the frames.
func toEveryNode(routes *router.Routes, frames ...[]byte) (parts []part) {
	for _, node := range serving(routes) {
		for _, frame := range frames {
			parts = append(parts, part{place{node: node}, frame})
		}
	}
	return parts
}

// serving returns the nodes that are neither ejected nor drained. There is at least one.
func serving(routes *router.Routes) (nodes []int) {
	for i, n := range routes.Pool.Nodes {
		if !n.Ejected && !n.Drained {
			nodes = append(nodes, i)
		}
	}
	return nodes
}

// plan fails if the request cannot run under these routes.
func (s *session) plan(r request, routes *router.Routes) (plan, error) {
	switch r.spec.Route {
	case command.Local, command.Aside, command.NoCluster:
		return plan{merge: func([]wire.Result) []byte { return s.appendAnswer(nil, r) }}, nil
	case command.Split:
		return s.planSplit(r, routes), nil
	case command.AnyNode:
		p := toNode(place{node: serving(routes)[0]}, r.frame)
		if listsNames(r.spec) {
			p.merge = func(results []wire.Result) []byte { return poolChannels(routes.Pool, replyOf(results[0])) }
		}
		return p, nil
	case command.EveryNode:
		return s.planEverywhere(r, routes), nil
	case command.Report:
		return s.planReport(r, routes), nil
	}
	if r.callee != nil && r.callee.code == nil { // any node can refuse it
		return s.planScript(r, routes, placeOf(routes, firstPlace(r, routes))), nil
	}
	keys, err := r.appendPlaces(nil, routes)
	if err != nil {
		return plan{}, err
	}
	if _, shared := ownerOf(routes, keys); !shared {
		return plan{}, errCrossSlot
	}
	if r.spec.Cursor {
		return planElementScan(r, routes, placeOf(routes, keys[0])), nil
	}
	if runsScript(r.spec) {
		return s.planScript(r, routes, placeOf(routes, keys[0])), nil
	}
	return toNode(placeOf(routes, keys[0]), r.frame), nil
}

func (s *session) planEverywhere(r request, routes *router.Routes) plan {
	switch r.spec.Name {
	case "scan":
		return planScan(r, routes)
	case "keys":
		return planKeys(r, routes)
	case "dbsize":
		return planSize(r, routes)
	case "randomkey":
		return planRandomKey(r, routes, s.dialect())
	case "flushdb", "flushall":
		return planFlush(r, routes, int(s.mode.Database))
	case "script|exists":
		return s.state.scripts.planExists(r, routes)
	case "script|load":
		return s.state.scripts.planLoad(r, routes)
	case "script|flush":
		return s.state.scripts.planFlush(r, routes)
	case "script|kill", "function|kill":
		return plan{toEveryNode(routes, r.frame), mergeKills}
	case "function|load", "function|delete", "function|flush", "function|restore":
		return s.state.libraries.planChange(r, routes)
	}
	return plan{toEveryNode(routes, r.frame), unanimous}
}

// unanimous merges replies that are all alike unless a node fails.
func unanimous(results []wire.Result) []byte {
	if err := problem(results...); err != nil {
		return failure(err)
	}
	return results[0].Reply
}

// runPlanned carries out a request on a task.
func (s *session) runPlanned(r request, c *wire.Command) {
	r = r.clone()
	task := func(ctx context.Context) []byte {
		if r.spec.Name == "info" {
			s.version(ctx) // which the nodes may tell only by other means
		}
		j := &job{queue: []request{r}}
		return s.carryOut(ctx, j, s.accessOf(r), func(permit wire.Permit) ([]byte, bool) {
			if r.spec.Name == "scan" {
				return s.scan(permit, r), false
			}
			p, err := s.plan(j.queue[0], permit.Routes())
			switch {
			case err != nil:
				return failure(err), false
			case r.spec.Route == command.AnyNode:
				return p.merge([]wire.Result{s.askAny(permit, r.frame)}), false
			case runsScript(r.spec) && len(p.parts) == 1:
				return p.merge(permit.Send(wire.Request{Node: p.parts[0].node, Mode: s.mode, Frame: p.parts[0].frame, Shape: wire.Fenced})), false
			case isFlush(r.spec):
				return p.merge(s.sendFlush(permit, r, p.parts)), false
			case r.spec.Name == "script|kill" || r.spec.Name == "function|kill":
				return s.orKillReplay(ctx, p.merge(s.sendAside(ctx, permit.Routes(), p.parts))), false
			case r.spec.Name == "keys":
				return p.merge(s.sendKeys(permit, p.parts)), false
			}
			return p.merge(s.send(permit, p.parts)), false
		})
	}
	if task = s.screened(r.spec, task); r.spec.Name == "randomkey" && !s.rules().AllKeys(0) {
		task = s.ownRandomKey(task)
	}
	if listsManyKeys(r) {
		task = s.inListingTurn(task)
	} else if s.tracker != nil && touchesKeys(r.spec) {
		task = s.tracker.ahead(task)
		s.trackReads(r)
	}
	run(c, task)
}

// Reroute has a task decide, under the routes of its time, how to run the last request.
func (s *session) Reroute(c *wire.Command) {
	r := s.codec.last
	*c = wire.Command{Ticket: wire.Ticket{Verb: c.Verb, Silent: c.Silent}}
	s.runPlanned(r, c)
	s.describeTask(r, c)
}

// send sends parts over the shared links of the client's mode.
func (s *session) send(permit wire.Permit, parts []part) []wire.Result {
	return s.sendAs(permit, parts, false)
}

// sendAs is send for parts that may be harmless, as wire.Request has it.
func (s *session) sendAs(permit wire.Permit, parts []part, harmless bool) []wire.Result {
	if len(parts) == 0 {
		return nil
	}
	requests := make([]wire.Request, len(parts))
	for i, p := range parts {
		requests[i] = wire.Request{Node: p.node, Mode: s.mode, Frame: p.frame, Harmless: harmless}
	}
	return permit.Send(requests...)
}

// askAny returns the result of the first node that answers.
func (s *session) askAny(permit wire.Permit, frame []byte) (result wire.Result) {
	for _, node := range serving(permit.Routes()) {
		if result = s.send(permit, []part{{place{node: node}, frame}})[0]; result.Err == nil {
			break
		}
	}
	return result
}

// survey asks every node a question that touches no key, and returns the
// replies of those that answer. It fails if none does.
func (s *session) survey(ctx context.Context, question wire.Request) ([]wire.Result, error) {
	permit, err := s.peer.Admit(ctx, wire.Access{})
	if err != nil {
		return nil, err
	}
	var requests []wire.Request
	for _, question.Node = range serving(permit.Routes()) {
		requests = append(requests, question)
	}
	results := permit.Send(requests...)
	_ = permit.Release(false) // the answers hold under any topology
	err = results[0].Err
	if results = slices.DeleteFunc(results, func(r wire.Result) bool { return r.Err != nil }); len(results) > 0 {
		return results, nil
	}
	return nil, err
}
