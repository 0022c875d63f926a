package redis

// A report describes the pool as one server: see command.Report. Planning one needs only the
// routes. Its merge also reads this proxy's side of the pool, and so runs only for a client.

import (
	"cmp"
	"net"
	"slices"
	"strconv"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

func (s *session) planReport(r request, routes *router.Routes) plan {
	switch r.spec.Name {
	case "config|get":
		return s.planConfigGet(r.args[2:], routes)
	case "config|set":
		return s.planConfigSet(r.args[2:], routes)
	case "config|resetstat":
		return s.planResetStat(routes)
	case "latency|latest":
		return planLatencyLatest(routes)
	case "latency|history":
		return planLatencyHistory(r, routes)
	case "latency|reset":
		return planLatencyReset(r, routes)
	case "latency|histogram":
		return s.planLatencyHistogram(r.args[2:])
	case "module|list":
		return s.planModuleList(routes)
	case "lastsave":
		return planLastSave(routes)
	}
	return s.planInfo(r, routes)
}

// binding returns the shares that must take effect together. A report asks every node, but that
// does not make its transaction one that spans nodes.
func (b *batch) binding() []*share {
	return slices.DeleteFunc(slices.Clone(b.shares), func(sh *share) bool { return !sh.binding })
}

// askForReports settles the other shares.
func (s *session) askForReports(permit wire.Permit, b *batch) {
	var shares []*share
	var requests []wire.Request
	for _, sh := range b.shares {
		if !sh.binding {
			shares = append(shares, sh)
			requests = append(requests, wire.Request{Node: sh.node, Mode: s.mode, Frame: sh.frame(), ExtraReplies: sh.commands + 1, Harmless: true})
		}
	}
	if len(requests) > 0 {
		for i, result := range permit.Send(requests...) {
			shares[i].settle(result)
		}
	}
}

// mostNames is how many settings, patterns or events one report may name, and longestName how
// long each may be. Redis 8 has about 230 settings, and none of half that length.
const mostNames, longestName = 512, 128

func checkNames(names [][]byte) error {
	if len(names) > mostNames || slices.ContainsFunc(names, func(name []byte) bool { return len(name) > longestName }) {
		return errorf("ERR the command takes up to %d names of up to %d bytes", mostNames, longestName)
	}
	return nil
}

// anyAnswered returns the results of the nodes that answered. It fails if none did.
func anyAnswered(results []wire.Result) ([]wire.Result, error) {
	answers := slices.DeleteFunc(slices.Clone(results), func(r wire.Result) bool { return problem(r) != nil })
	if len(answers) == 0 {
		return nil, cmp.Or[error](problem(results...), errUnexpected)
	}
	return answers, nil
}

// splitListen returns the parts of a pool's address. A Unix socket has only a path.
func splitListen(addr string) (host string, port int, path string) {
	if router.Network(addr) == "unix" {
		return "", 0, addr
	}
	host, digits, _ := net.SplitHostPort(addr)
	port, _ = strconv.Atoi(digits)
	return cmp.Or(host, "* -::*"), port, ""
}

// pairsOf returns the keys and values of a map, in turn, in either dialect.
func pairsOf(reply []byte) [][]byte {
	if len(reply) > 0 && reply[0] == '%' {
		return resp.Values(reply[slices.Index(reply, '\n')+1:])
	}
	return resp.Elements(reply)
}
