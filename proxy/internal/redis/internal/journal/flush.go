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
// nothing to flush.
const flushFunction = `
local function flush(keys, args)
	redis.call('SELECT', args[1])
	local values = {}
	for i, key in ipairs(keys) do
		values[i] = redis.call(i == 1 and 'HGETALL' or 'GET', key)
	end
	local command = {#args == 2 and 'FLUSHALL' or 'FLUSHDB', args[2] ~= '' and args[2] or nil}
	if #args == 2 then redis.call(unpack(command)) end
	for i = 3, #args do
		if not redis.pcall('SELECT', args[i]).err then redis.call(unpack(command)) end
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

// Flush returns a request that flushes some databases, or with none all of them, and
// keeps the pool's lasting keys. option is SYNC, ASYNC or "".
func Flush(routes *router.Routes, option string, databases ...int) []byte {
	keys := append([]string{router.JournalKey}, routes.LastingKeys()...)
	words := slices.Concat([]string{"EVAL", flushScript, strconv.Itoa(len(keys))}, keys, []string{strconv.Itoa(routes.Pool.Database), option})
	for _, database := range databases {
		words = append(words, strconv.Itoa(database))
	}
	return resp.Request(words...)
}

func isFlush(args [][]byte) bool { return len(args) > 1 && string(args[1]) == flushScript }
