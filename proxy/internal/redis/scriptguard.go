package redis

// In a pool with `databases`, a script that might leave its database is sent with a
// guard in front, which checks each call in the node's own Lua. The guard stops
// mistakes. A script that sets out to get round it, as through _G, can.

import (
	"bytes"
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
)

const errNoScript replyError = "NOSCRIPT No matching script. Please use EVAL."

// leavingCommands are those by which a script can reach another database.
var leavingCommands = []string{"select", "move", "copy", "swapdb", "flushall"}

// guardSource shadows `redis`, and Valkey's `server`, for the script that follows.
// It becomes one line, so that errors give the script's own line numbers. Its
// verb takes the fields of a table that has each allowed database as a key.
var guardSource = strings.Join(strings.Fields(`
local redis = (function(real, allowed)
	local function outside(database)
		if not allowed[tostring(database)] then
			return 'database ' .. tostring(database) .. " is not among the pool's databases"
		end
	end
	local function objection(name, ...)
		name = type(name) == 'string' and string.upper(name)
		if name == 'SELECT' then
			return outside((...))
		elseif name == 'MOVE' then
			return outside((select(2, ...)))
		elseif name == 'SWAPDB' or name == 'FLUSHALL' then
			return name .. " would reach beyond the pool's databases from a script"
		elseif name == 'COPY' then
			local args = {...}
			for i = 3, #args - 1 do
				local why = string.upper(tostring(args[i])) == 'DB' and outside(args[i + 1])
				if why then return why end
			end
		end
	end
	return setmetatable({
		call = function(...)
			local why = objection(...)
			if why then error(why, 0) end
			return real.call(...)
		end,
		pcall = function(...)
			local why = objection(...)
			if why then return {err = 'ERR ' .. why} end
			return real.pcall(...)
		end
	}, {__index = real})
end)(redis, {%s});
local server = redis;`), " ")

// literalCall matches a call, or a pcall, that spells out its command.
var literalCall = regexp.MustCompile(`\.p?call\s*\(\s*['"]([\w.]+)['"]\s*[,)]`)

// literalCommands returns the command of each literalCall, in lower case.
func literalCommands(source []byte) (names []string) {
	for _, match := range literalCall.FindAllSubmatch(source, -1) {
		names = append(names, strings.ToLower(string(match[1])))
	}
	return names
}

// staysPut reports whether each "call" in a script spells out a command that keeps
// to its database.
func staysPut(body []byte) bool {
	names := literalCommands(body)
	return len(names) == bytes.Count(body, []byte("call")) &&
		!slices.ContainsFunc(names, func(name string) bool {
			return slices.Contains(leavingCommands, name) || strings.Contains(name, "call")
		})
}

// guardedScript is a script as it is sent under one list of databases.
type guardedScript struct {
	databases []int
	// body and sha are nil if the script needs no guard.
	body, sha []byte
}

func guardScript(body []byte, databases []int) *guardedScript {
	g := &guardedScript{databases: databases}
	if staysPut(body) {
		return g
	}
	var allowed []byte
	for _, database := range databases {
		allowed = fmt.Appendf(allowed, "['%d']=true,", database)
	}
	start := 0
	if bytes.HasPrefix(body, []byte("#!")) { // which must stay the first line
		start = bytes.IndexByte(body, '\n') + 1
	}
	g.body = slices.Concat(body[:start], fmt.Appendf(nil, guardSource, allowed), body[start:])
	digest := sha1.Sum(g.body)
	g.sha = hex.AppendEncode(nil, digest[:])
	return g
}

// confine returns the request that runs r's script within some databases, or r if
// there are none or it runs no script. A script that only the nodes know cannot be
// checked, so the client is asked for it.
func (c *scriptCache) confine(r request, databases []int) (request, error) {
	if len(databases) == 0 || r.spec.Route != command.Script {
		return r, nil
	}
	var g *guardedScript
	switch known, _ := c.find(r, ""); {
	case known != nil:
		if g = known.guarded.Load(); g == nil || !slices.Equal(g.databases, databases) {
			g = guardScript([]byte(known.body), databases)
			c.setGuarded(known, g)
		}
	case bySHA(r.spec):
		return r, errNoScript
	default:
		g = guardScript(r.args[1], databases)
	}
	if g.body == nil {
		return r, nil
	}
	// The guarded form is cached as a script of its own, once it has been sent whole.
	c.mu.RLock()
	name, script := "evalsha", g.sha
	if !bySHA(r.spec) || c.named(g.sha) == nil {
		name, script = "eval", g.body
	}
	c.mu.RUnlock()
	if !r.spec.Write {
		name += "_ro"
	}
	args := slices.Concat([][]byte{[]byte(name), script}, r.args[2:])
	return request{command.Lookup(args[0]), args, resp.AppendRequest(nil, args...)}, nil
}

// copyOption matches the option by which COPY names another database.
var copyOption = regexp.MustCompile(`(?i)['"]db['"]`)

// checkLibrary refuses a library of functions that spells out a call to another
// database. A library stays on the nodes when the setting changes, so it gets no guard.
func checkLibrary(source []byte) error {
	for _, name := range literalCommands(source) {
		if slices.Contains(leavingCommands, name) && (name != "copy" || copyOption.Match(source)) {
			return errorf("ERR the library calls %s, which a function cannot be trusted to keep within the pool's databases; use EVAL", strings.ToUpper(name))
		}
	}
	return nil
}
