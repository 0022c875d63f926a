package journal

import (
	"slices"
	"strconv"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/router"
)

// flushFunction flushes and puts the reserved keys back in one step. So an older marker
// can never replace a newer one, the stamp shows the flush to be later than any other
// copy of the data, and a transaction that flushes keeps its record.
//
// The first key is the journal. The arguments are the keys' database, the flush's option
// or "", and the databases to flush, or none for all. One that the server lacks has
// nothing to flush. After the word "but" they are those to spare instead.
const flushFunction = `
local function flush(keys, args)
	redis.call('SELECT', args[1])
	local values = {}
	for i, key in ipairs(keys) do
		values[i] = redis.call(i == 1 and 'HGETALL' or 'GET', key)
	end
	local command = {#args == 2 and 'FLUSHALL' or 'FLUSHDB', args[2] ~= '' and args[2] or nil}
	if #args == 2 then redis.call(unpack(command)) end
	if args[3] == 'but' then
		local spared = {}
		for i = 4, #args do spared[tonumber(args[i])] = true end
		for database = 0, 65535 do
			if not spared[database] then
				if redis.pcall('SELECT', database).err then break end
				if redis.call('DBSIZE') > 0 then redis.call(unpack(command)) end
			end
		end
	else
		for i = 3, #args do
			if not redis.pcall('SELECT', args[i]).err then redis.call(unpack(command)) end
		end
	end
	redis.call('SELECT', args[1])
	for i = 1, #values[1], 2 do
		redis.call('HSET', keys[1], values[1][i], values[1][i + 1])
	end
	for i = 2, #keys do
		if values[i] then redis.call('SET', keys[i], values[i]) end
	end
	return redis.status_reply('OK')
end
`

const flushScript = flushFunction + `return flush(KEYS, ARGV)`

// FlushDatabase returns a request that flushes one database, and keeps the pool's lasting
// keys. option is SYNC, ASYNC or "".
func FlushDatabase(routes *router.Routes, option string, database int) []byte {
	return flushRequest(routes, []string{option}, database)
}

// FlushPool is FlushDatabase for all that the pool may use.
func FlushPool(routes *router.Routes, option string) []byte {
	if pool := routes.Pool; len(pool.Databases) == 0 && pool.Confined() {
		return flushRequest(routes, []string{option, "but"}, pool.Foreign()...)
	}
	return flushRequest(routes, []string{option}, routes.Pool.Databases...)
}

func flushRequest(routes *router.Routes, options []string, databases ...int) []byte {
	keys := append([]string{router.JournalKey}, routes.LastingKeys()...)
	words := slices.Concat([]string{"EVAL", flushScript, strconv.Itoa(len(keys))}, keys, []string{strconv.Itoa(routes.Pool.Database)}, options)
	for _, database := range databases {
		words = append(words, strconv.Itoa(database))
	}
	return resp.Request(words...)
}

func isFlush(args [][]byte) bool { return len(args) > 1 && string(args[1]) == flushScript }
