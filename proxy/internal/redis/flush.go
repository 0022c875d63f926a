package redis

import (
	"math"
	"regexp"
	"slices"

	"ringproxy/proxy/internal/redis/internal/journal"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// validFlush checks the options of FLUSHDB, FLUSHALL or SCRIPT FLUSH.
func validFlush(options [][]byte) bool {
	return len(options) == 0 || len(options) == 1 && (resp.Is(options[0], "sync") || resp.Is(options[0], "async"))
}

// flushesSome reports whether r is a FLUSHALL that must spare some databases.
func flushesSome(r request, routes *router.Routes) bool {
	return r.spec.Name == "flushall" && routes.Pool.Confined()
}

// planFlush is for a client in the given database.
func planFlush(r request, routes *router.Routes, database int) plan {
	if !validFlush(r.args[1:]) {
		return settled(failure(errSyntax))
	} else if routes.Marker == "" && !routes.Atomic() && !flushesSome(r, routes) {
		return plan{toEveryNode(routes, r.frame), unanimous}
	}
	option := ""
	if len(r.args) > 1 {
		option = string(r.args[1])
	}
	if r.spec.Name == "flushdb" {
		return plan{toEveryNode(routes, journal.FlushDatabase(routes, option, database)), unanimous}
	}
	return plan{toEveryNode(routes, journal.FlushPool(routes, option)), unanimous}
}

// sendFlush sends the parts of a flush, and then plain commands to any node that cannot
// run scripts. The leader restores its keys there.
func (s *session) sendFlush(permit wire.Permit, r request, parts []part) []wire.Result {
	results := s.send(permit, parts)
	for i, result := range results {
		switch {
		case !resp.IsError(result.Reply):
		case flushesSome(r, permit.Routes()):
			results[i] = s.flushEach(permit, parts[i].node, r.args[1:])
		default:
			results[i] = wire.Result{Reply: unanimous(permit.Send(wire.Request{Node: parts[i].node, Mode: s.mode, Frame: r.frame}))}
		}
	}
	return results
}

// databaseInUse matches a line of INFO keyspace.
var databaseInUse = regexp.MustCompile(`(?m)^db(\d+):keys=`)

// flushEach sends a node a FLUSHDB for each of the pool's databases.
func (s *session) flushEach(permit wire.Permit, node int, options [][]byte) wire.Result {
	pool := permit.Routes().Pool
	databases := slices.Clone(pool.Claims())
	if len(pool.Databases) == 0 {
		listed := s.sendAs(permit, []part{{place{node: node}, resp.Request("INFO", "keyspace")}}, true)[0]
		if problem(listed) != nil {
			return listed
		}
		for _, match := range databaseInUse.FindAllSubmatch(listed.Reply, -1) {
			if database, _ := resp.Integer(match[1]); database != pool.Database && database <= math.MaxUint16 && pool.MayUse(database) {
				databases = append(databases, database)
			}
		}
	}
	var flushes []wire.Request
	frame := resp.AppendRequest(nil, append([][]byte{[]byte("FLUSHDB")}, options...)...)
	for _, database := range databases {
		flushes = append(flushes, wire.Request{Node: node, Mode: wire.ConnMode{Database: uint16(database)}, Frame: frame})
	}
	return wire.Result{Reply: unanimous(permit.Send(flushes...))}
}
