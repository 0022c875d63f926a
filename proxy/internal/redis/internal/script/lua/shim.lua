-- What every shim needs. Before it come `commands`, which has the rows of commands.go, `sealed`, and
-- either `code` or `bind`, which takes the shadowed globals and returns the client's code.
local real, globals = redis, _G
local orders = cmsgpack.unpack(table.remove(ARGV))
local type, select, unpack, pcall, error = type, select, unpack, pcall, error
local find, sub, lower = string.find, string.sub, string.lower
-- Before Redis 7, redis.call raises a string and not a table.
local modern = rawget(real, 'REDIS_VERSION_NUM') ~= nil

-- placeOf returns the chunk and line of the code so many calls above its caller. As in
-- Redis, a function of C's is passed over.
local function placeOf(level)
	for above = level + 3, level + 6 do
		local _, place = pcall(error, '', above)
		if place ~= '' then return '@' .. sub(place, 1, -3) end
	end
	return '@user_script:1'
end

-- raise fails the call that the client's code has made, so many calls above its own caller.
local raisedHere, raisedFor
local function raise(value, level)
	raisedFor = placeOf(level + 1)
	raisedHere = placeOf(0) error(value, 0)
end

-- failure returns what redis.pcall gives for an error.
local function failure(text)
	return {err = text, ignore_error_stats_update = modern or nil}
end

-- settle returns a call's result to the client's code, which called settle's caller. That
-- must not be a tail call.
local function settle(result, raises)
	if type(result) ~= 'table' or not result.err then return result end
	if not modern then
		local line = string.match(placeOf(2), '%d+$')
		result.err = string.gsub(result.err, '^@user_script: %d+:', '@user_script: ' .. line .. ':')
	end
	if raises then raise(modern and result or result.err, 2) end
	return result
end

-- textOf returns an argument as the server would print it, which differs among releases.
local function textOf(value)
	if type(value) ~= 'number' then return value end
	local text = real.pcall('ECHO', value)
	return type(text) == 'string' and text or string.format('%.17g', value)
end

-- wordOf returns an argument as the server compares it with the name of an option.
local function wordOf(value) return lower(string.match(value, '^%Z*')) end

local function hex(text)
	return (string.gsub(sub(text, 1, 128), '.', function(c) return string.format('%02x', string.byte(c)) end))
end

-- learntRow reads a row of learnt.go.
local function learntRow(name)
	local _, at = find(orders.learnt or '', ' ' .. name .. '=', 1, true)
	if not at then return nil end
	local kind, effect, need, rules = string.match(orders.learnt, '^(.)(.)(.)(%S*)', at + 1)
	return {name = name, kind = kind, effect = effect, need = tonumber(need), laterNeed = tonumber(need), rules = rules}
end

local rows = {}
local function rowOf(name)
	local row = rows[name]
	if row then return row end
	local lowered = lower(name)
	if find(lowered, ' ', 1, true) then return nil end
	local _, at = find(commands, ' ' .. lowered .. '=', 1, true)
	if not at then
		rows[name] = learntRow(lowered)
		return rows[name]
	end
	local first, last, step, count, need, laterNeed = string.byte(commands, at + 3, at + 8)
	row = {
		name = lowered, kind = sub(commands, at + 1, at + 1), effect = sub(commands, at + 2, at + 2),
		first = first - 109, last = last - 109, step = step - 109, count = count - 109, need = need - 109, laterNeed = laterNeed - 109
	}
	rows[name] = row
	return row
end

local streamOptions = {group = 3, noack = 1, count = 2, block = 2, claim = 2}

-- irregularKeys returns the keys of a command that names some among its options, and the
-- fixed start of each pattern by which it reads others. A seal gets nothing for options that might hide a key.
local function irregularKeys(name, args, n)
	local function word(i) return wordOf(args[i]) end
	if name == 'xread' or name == 'xreadgroup' then
		local i = 2
		while i < n and word(i) ~= 'streams' do
			local words = streamOptions[word(i)]
			if not words and sealed then return nil end
			i = i + (words or 2)
		end
		return {unpack(args, i + 1, i + math.floor((n - i) / 2))}
	end
	local keys, patterns, sorts = {args[2]}, nil, sub(name, 1, 4) == 'sort'
	local i = sorts and 3 or name == 'georadius' and 7 or 6
	while i < n do
		local option = word(i)
		if option == 'store' or option == 'storedist' then
			i = i + 1
			keys[#keys + 1] = args[i]
		elseif sorts and (option == 'by' or option == 'get') then
			i = i + 1
			local pattern = textOf(args[i])
			local star = find(pattern, '*', 1, true)
			if star then
				patterns = patterns or {}
				patterns[#patterns + 1] = sub(pattern, 1, star - 1)
			end
		end
		i = i + 1
	end
	return keys, patterns
end

local function regularKeys(row, args, n)
	local keys = {}
	if row.first > 0 then
		for i = row.first + 1, row.last < 0 and n + row.last + 1 or row.last + 1, row.step do keys[#keys + 1] = args[i] end
	end
	local count = row.count > 0 and tonumber(args[row.count + 1])
	if count then
		for i = row.count + 2, math.min(n, row.count + 1 + count * row.step), row.step do keys[#keys + 1] = args[i] end
	end
	return keys
end

-- learntKeys follows the rules of a learnt command, as KeyRule does. Places count from 0.
local function learntKeys(row, args, n)
	local keys = {}
	for keyword, at, countAt, first, last, share, step in string.gmatch(row.rules, '(.-),(.-),(.-),(.-),(.-),(.-),(.-);') do
		at, last, share, step = tonumber(at), tonumber(last), tonumber(share), tonumber(step)
		if keyword ~= '' then
			local from, to, direction = at, n - 1, 1
			if at < 0 then from, to, direction = n + at, 1, -1 end
			at = n
			for i = from, to, direction do
				if wordOf(args[i + 1]) == keyword then
					at = i + 1
					break
				end
			end
		end
		if countAt ~= '' then
			local count = tonumber(string.match(textOf(args[at + countAt + 1] or ''), '^[1-9]%d*$') or 0)
			at = at + first
			last = at + (count - 1) * step
			if last >= n then last = 0 end
		elseif last >= 0 then
			last = math.min(at + last, n - 1)
		else
			last = share > 0 and at + math.floor((n - at) / share) - 1 or n + last
		end
		for i = at, last, step do keys[#keys + 1] = args[i + 1] end
	end
	return keys
end

-- databasesOf returns those that a call names beside its own, as the server would read them.
local function databasesOf(name, args, n)
	local named = {}
	if name == 'select' or name == 'move' then
		named[1] = textOf(args[name == 'move' and 3 or 2])
	elseif name == 'copy' then
		for i = 4, n - 1 do
			if wordOf(args[i]) == 'db' then named[#named + 1] = textOf(args[i + 1]) end
		end
	end
	return named
end

local function has(numbers, text)
	for _, number in ipairs(numbers) do
		if tostring(number) == text then return true end
	end
	return false
end

-- takes reports whether the server would let a script call a command.
local function takes(name)
	local info = real.pcall('COMMAND', 'INFO', name)
	if info.err then return true end
	if not info[1] then return false end
	local flags = info[1][3]
	for key, flag in pairs(flags.set or flags) do
		if (flags.set and key or flag).ok == 'noscript' then return false end
	end
	return true
end

-- survey returns the row of a call, its keys, and the starts of its patterns. It returns
-- nothing for a call that the server will refuse, and false and a reason for one that the
-- shim must refuse, and then any note.
local function survey(args, n)
	for i = 1, n do
		local kind = type(args[i])
		if kind ~= 'string' and kind ~= 'number' then return nil end
	end
	if type(args[1]) ~= 'string' then return nil end
	local row, name = rowOf(args[1]), args[1]
	if row and row.kind == 'c' then
		name = name .. '|' .. (args[2] or '')
		row = rowOf(name)
	end
	local keys, patterns = row and row.kind == 'l' and learntKeys(row, args, n), nil
	if not row or keys and #keys == 0 then
		-- A server may take a name for the part before a NUL, and Redis 6 lists no subcommands.
		if not find(name, '%z') and not takes(sealed and args[1] or name) then return nil end
		return false, "ERR ringproxy cannot tell which keys '" .. string.match(sub(name, 1, 64), '^%Z*') .. "' uses, so a script may not call it"
	end
	if row.kind == 'n' or row.kind == 'a' then return row, {} end
	if row.kind == 'i' then keys, patterns = irregularKeys(row.name, args, n) else keys = keys or regularKeys(row, args, n) end
	if not keys then return false, 'ERR syntax error' end
	for i = 1, #keys do keys[i] = textOf(keys[i]) end
	return row, keys, patterns
end

-- A seal sets these. passes is a quick test of a call on one key, which survey would allow. sift
-- takes out of a call's result what the script may not see. standIns follow the shadowed globals.
local passes, sift
local standIns = {}

-- notes has those of limits.go, with the first few denials.
local notes, noteCount = '', 0
local function note(text)
	if text and noteCount < 16 then notes, noteCount = notes .. text, noteCount + 1 end
end

-- api takes the place of `redis`, once it has been given call and pcall.
local api = setmetatable({}, {__index = real})
local shadows = {
	redis = api, server = api, pcall = pcall, xpcall = xpcall, coroutine = coroutine, pairs = pairs,
	getmetatable = getmetatable, setmetatable = setmetatable, rawset = rawset
}
if not rawget(globals, 'server') then
	shadows.server = setmetatable({}, {__index = function()
		raise(sub(placeOf(1), 2) .. ": Script attempted to access nonexistent global variable 'server'", 1)
	end})
end

-- passHalts lets a halt through whatever would catch an error. unlessHalted raises it again,
-- or else returns its arguments.
local function passHalts(unlessHalted)
	shadows.pcall = function(...) return unlessHalted(pcall(...)) end
	shadows.xpcall = function(...) return unlessHalted(xpcall(...)) end
	shadows.coroutine = setmetatable({resume = function(...) return unlessHalted(coroutine.resume(...)) end}, {__index = coroutine})
end

-- within gives a function such as `bind` the shadowed globals, in the order of forms.go.
local function within(bind)
	local s = shadows
	return bind(s.redis, s.server, s.pcall, s.xpcall, s.coroutine, s.pairs, s._G, s.loadstring, s.load, s.getfenv,
		s.getmetatable, s.setmetatable, s.rawset, unpack(standIns))
end

-- run runs the client's code, and returns what xpcall does under the server's own handler.
local function run(bind)
	local handler = rawget(globals, '__redis__err__handler') or function(value) return value end
	if not orders.isFunction then return xpcall(within(bind), handler) end
	local callback
	api.register_function = function(name, registered)
		if type(name) == 'table' then name, registered = name.function_name, name.callback end
		if name == orders.name then callback = registered end
	end
	local loaded, why = xpcall(within(bind), handler)
	if not loaded then return false, why end
	rawset(api, 'register_function', nil)
	return xpcall(function() return (callback(KEYS, ARGV)) end, handler)
end

-- fail ends the script with an error that `run` has caught. See Restore in forms.go.
local function fail(caught, effect)
	local place, message = '', caught
	if type(caught) == 'table' then
		local source, line = rawget(caught, 'source'), rawget(caught, 'line')
		message = rawget(caught, 'err')
		if type(message) ~= 'string' and type(message) ~= 'number' then message = 'ERR unknown error' end
		if type(source) == 'string' and type(line) == 'number' then place = source .. ':' .. line end
		if place == raisedHere then place = raisedFor end
	elseif modern then
		message = 'ERR ' .. tostring(caught)
	else
		place, message = '-', tostring(caught)
		if raisedHere and sub(message, 1, #raisedHere + 1) == raisedHere .. ':' then
			message = raisedFor .. sub(message, #raisedHere + 1)
		end
	end
	message = string.gsub(string.match(message, '^%Z*'), '[\r\n]+$', '')
	local text = table.concat({'ERR ' .. RESERVED_PREFIX, effect, orders.name, (string.gsub(place, '%c', ' ')), message, ''}, '\1')
	text = string.gsub(text, '[\r\n]', ' ')
	error(modern and {err = text} or text, 0)
end
