package redis

// A pool with the setting `databases` keeps its clients within those. A request is
// checked when it arrives, and again under the routes that it finally runs with,
// since the setting may change while it is queued or blocked.

import (
	"slices"
	"strconv"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// checkUse refuses a database that the pool's setting leaves out.
func checkUse(pool *router.Pool, database int) error {
	if pool.MayUse(database) {
		return nil
	}
	return errorf("ERR DB index is out of range: database %d is not among the pool's databases, %v", database, pool.Databases)
}

// checkDatabases refuses a request that would touch a database outside the pool's.
// The client's own is outside if the setting has changed since it was selected.
func (s *session) checkDatabases(r request) error {
	pool := s.codec.env.Routes.Pool
	if len(pool.Databases) == 0 {
		return nil
	}
	if database, ok := r.spec.Destination(r.args); ok && !pool.MayUse(database) {
		return checkUse(pool, database)
	}
	if r.spec.Name == "function|load" {
		return checkLibrary(r.args[len(r.args)-1])
	}
	if touchesKeys(r.spec) {
		return checkUse(pool, int(s.mode.Database))
	}
	return nil
}

func touchesKeys(spec *command.Spec) bool {
	switch spec.Route {
	case command.Keyed, command.Split, command.Script, command.Blocking:
		return spec.Name != "publish" && spec.Name != "spublish"
	case command.EveryNode:
		return spec.Write || readsKeyspace(spec)
	}
	return false
}

// checkAccess is checkDatabases for a task that has its permit.
func checkAccess(pool *router.Pool, a wire.Access) error {
	for _, database := range a.Elsewhere {
		if err := checkUse(pool, database); err != nil {
			return err
		}
	}
	if len(a.Keys) == 0 && !a.All {
		return nil
	}
	return checkUse(pool, a.Database)
}

// flushListedScript is flushScript for FLUSHALL in a pool with `databases`. Its
// arguments are the database of KEYS, FLUSHALL's option or "", and the databases.
// A listed one that the server lacks has nothing to flush.
const flushListedScript = `
redis.call('SELECT', ARGV[1])
local values = {}
for i, key in ipairs(KEYS) do
	values[i] = redis.call('GET', key)
end
local flush = {'FLUSHDB', ARGV[2] ~= '' and ARGV[2] or nil}
for i = 3, #ARGV do
	if not redis.pcall('SELECT', ARGV[i]).err then
		redis.call(unpack(flush))
	end
end
redis.call('SELECT', ARGV[1])
for i, key in ipairs(KEYS) do
	if values[i] then
		redis.call('SET', key, values[i])
	end
end
return redis.status_reply('OK')`

// flushesListed reports whether r is a FLUSHALL that must spare some databases.
func flushesListed(r request, routes *router.Routes) bool {
	return r.spec.Name == "flushall" && len(routes.Pool.Databases) > 0
}

func planFlushListed(r request, routes *router.Routes) plan {
	if !validFlush(r.args[1:]) {
		return settled(failure(errSyntax))
	}
	var kept []string
	if routes.Marker != "" {
		kept = routes.LastingKeys()
	}
	option := ""
	if len(r.args) > 1 {
		option = string(r.args[1])
	}
	words := slices.Concat([]string{"EVAL", flushListedScript, strconv.Itoa(len(kept))}, kept, []string{strconv.Itoa(routes.Pool.Database), option})
	for _, database := range routes.Pool.Databases {
		words = append(words, strconv.Itoa(database))
	}
	return plan{toEveryNode(routes, resp.Request(words...)), unanimous}
}

// sendFlushListed sends the parts of planFlushListed, and then a FLUSHDB for each
// database to any node that cannot run scripts. The leader restores its keys there.
func (s *session) sendFlushListed(permit wire.Permit, r request, parts []part) []wire.Result {
	results := s.send(permit, parts)
	frame := resp.AppendRequest(nil, append([][]byte{[]byte("FLUSHDB")}, r.args[1:]...)...)
	for i, result := range results {
		if !resp.IsError(result.Reply) {
			continue
		}
		var flushes []wire.Request
		for _, database := range permit.Routes().Pool.Databases {
			flushes = append(flushes, wire.Request{Node: parts[i].node, Mode: wire.ConnMode{Database: uint16(database)}, Frame: frame})
		}
		results[i] = wire.Result{Reply: unanimous(permit.Send(flushes...))}
	}
	return results
}
