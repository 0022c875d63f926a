package redis

import (
	"ringproxy/proxy/internal/redis/internal/journal"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// validFlush checks the options of FLUSHDB, FLUSHALL or SCRIPT FLUSH.
func validFlush(options [][]byte) bool {
	return len(options) == 0 || len(options) == 1 && (resp.Is(options[0], "sync") || resp.Is(options[0], "async"))
}

// flushesListed reports whether r is a FLUSHALL that must spare some databases.
func flushesListed(r request, routes *router.Routes) bool {
	return r.spec.Name == "flushall" && len(routes.Pool.Databases) > 0
}

// planFlush is for a client in the given database.
func planFlush(r request, routes *router.Routes, database int) plan {
	if !validFlush(r.args[1:]) {
		return settled(failure(errSyntax))
	} else if routes.Marker == "" && !routes.Atomic() && !flushesListed(r, routes) {
		return plan{toEveryNode(routes, r.frame), unanimous}
	}
	option, databases := "", routes.Pool.Databases
	if len(r.args) > 1 {
		option = string(r.args[1])
	}
	if r.spec.Name == "flushdb" {
		databases = []int{database}
	}
	return plan{toEveryNode(routes, journal.Flush(routes, option, databases...)), unanimous}
}

// sendFlush sends the parts of a flush, and then plain commands to any node that cannot
// run scripts. The leader restores its keys there.
func (s *session) sendFlush(permit wire.Permit, r request, parts []part) []wire.Result {
	results, routes := s.send(permit, parts), permit.Routes()
	for i, result := range results {
		if !resp.IsError(result.Reply) {
			continue
		}
		flushes := []wire.Request{{Node: parts[i].node, Mode: s.mode, Frame: r.frame}}
		if flushesListed(r, routes) {
			flushes = nil
			frame := resp.AppendRequest(nil, append([][]byte{[]byte("FLUSHDB")}, r.args[1:]...)...)
			for _, database := range routes.Pool.Databases {
				flushes = append(flushes, wire.Request{Node: parts[i].node, Mode: wire.ConnMode{Database: uint16(database)}, Frame: frame})
			}
		}
		results[i] = wire.Result{Reply: unanimous(permit.Send(flushes...))}
	}
	return results
}
