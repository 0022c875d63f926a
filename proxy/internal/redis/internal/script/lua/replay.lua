-- A replayed script gets the results in its log, then makes the calls that this node can
-- take, and is halted at the first that it cannot.
local log, logged = orders.log, orders.calls
local calls, entries, room = 0, {}, orders.room
-- changed says that the hop has changed the node, and wrote that the script has.
local changed, wrote = false, false
local status, haltedArgs, haltedPrint
local unordered, clock, foresee
-- dirty says that the script has made a write after which a full server lets all others pass.
local dirty = false

local function halt(why, args, print)
	status, haltedArgs, haltedPrint = why, args, print
	error('halted', 0)
end

passHalts(function(...)
	if status then error('halted', 0) end
	return ...
end)

-- Lua orders keys that are tables or functions by their addresses, which differ on each hop.
shadows.pairs = function(...)
	local subject = ...
	if type(subject) ~= 'table' then
		local got = select('#', ...) == 0 and 'no value' or type(subject)
		raise(sub(placeOf(1), 2) .. ": bad argument #1 to 'pairs' (table expected, got " .. got .. ')', 1)
	end
	if not (unordered or wrote or orders.wrote or orders.readOnly) and next(subject, (next(subject))) ~= nil then
		for key in next, subject do
			local kind = type(key)
			if kind ~= 'string' and kind ~= 'number' and kind ~= 'boolean' then unordered = true end
		end
	end
	return pairs(subject)
end

-- Redis 6 starts every script from the seed 0, and picks another in replicate_commands.
if usesRandom then math.randomseed(modern and orders.seed or 0) end
if not modern then
	api.replicate_commands = function()
		math.randomseed(orders.seed)
		return true
	end
end

local held = {}
for _, key in ipairs(orders.keys or {}) do held[key] = true end

-- beginChange returns the node's refusal of any write, if it has one.
local function beginChange()
	local refusal = not changed and allowWrites()
	if refusal and orders.committed then halt('unable', {refusal.err}) end
	changed = not refusal
	return refusal
end

-- Time stands still for a script, so a key that it has seen must not expire. One that has
-- is brought back for as long as the hop runs.
local expiring, used = orders.expiring or {}, {}
local function use(key)
	local id = database .. ' ' .. key
	if used[id] then return end
	used[id] = {database, key}
	local dump = expiring[id]
	if not dump or real.pcall('EXISTS', key) ~= 0 then return end
	if dump == '+' or orders.readOnly or not orders.markField or not (changed or orders.committed) then halt('expired') end
	beginChange()
	for _ = 1, 3 do
		real.pcall('RESTORE', key, 2, sub(dump, 2))
		if real.pcall('EXISTS', key) == 1 then return end
	end
	halt('expired')
end

-- versionOfRESP tells by the kind of null.
local function versionOfRESP()
	return real.pcall('HGET', JOURNAL_KEY, '') == nil and 3 or 2
end

local function runsHere(row, args, n, keys, patterns)
	if patterns or row.kind == 'a' then return false end
	for i = 1, #keys do
		if not held[keys[i]] then return false end
	end
	if row.kind == 'o' then return true end
	for _, other in ipairs(databasesOf(row.name, args, n)) do
		if not has(orders.noted, other) then return false end
	end
	return true
end

local function outOfMemory()
	local text = "OOM command not allowed when used memory > 'maxmemory'."
	return failure(modern and text or '@user_script: 1: -' .. text .. '\r\n')
end

-- make makes a call that is not in the log. The result of one that changes the script's
-- own state says so in a field, which `follow` takes out again.
local function make(args, print, ...)
	local n = select('#', ...)
	local row, keys, patterns = survey(args, n)
	if row == false then
		note(patterns)
		return failure(keys)
	end
	local writes = row and row.effect ~= 'r'
	-- The server refuses only those that are flagged as writes, and would run the rest on this node.
	if writes and orders.readOnly and row.kind == 'l' then return failure('ERR Write commands are not allowed from read-only scripts.') end
	if not row or writes and orders.readOnly then return real.pcall(...) end
	local first = writes and not (wrote or orders.wrote)
	if orders.full and not dirty and row.effect == 'g' then return outOfMemory() end
	if first and unordered then halt('unordered') end
	if not (calls == logged + 1 and print == orders.granted or runsHere(row, args, n, keys, patterns)) then
		for i = 1, n do args[i] = textOf(args[i]) end
		halt('stopped', args, print)
	end
	if writes and not orders.markField then halt('diverged') end
	for i = 1, #keys do use(keys[i]) end
	local refusal = writes and beginChange()
	if refusal then return refusal end
	wrote = wrote or writes
	local result = real.pcall(...)
	if row.name == 'select' and result.ok then
		result.ringproxy = tonumber(textOf(args[2]))
	elseif row.name == 'time' and not result.err and modern and real.REDIS_VERSION_NUM >= 0x70200 then
		result = {clock and clock[1] or result[1], clock and clock[2] or result[2], ringproxy = 'time'}
	end
	return result
end

-- follow takes up the database or the time that a result has.
local function follow(result)
	if result.ringproxy == 'time' then clock = {result[1], result[2]} else enter(result.ringproxy) end
	result.ringproxy = nil
end

local function record(print, result)
	local entry = pack(print, result)
	room = room - #entry
	entries[#entries + 1] = room >= 0 and entry or ''
	return entry
end

-- dirties is for a full pool, which refuses any first write that needs memory. To a server,
-- a message and the cache of PFCOUNT are no writes.
local function dirties(args, n)
	local row = survey(args, n)
	return row and row.effect == 'w' and row.name ~= 'publish' and row.name ~= 'spublish' and row.name ~= 'pfcount'
end

-- latest has the last result of each command, from which a scout guesses.
local latest = orders.scout and {}

local function perform(...)
	if status then error('halted', 0) end
	local args, result = {...}, nil
	local print = pack(args)
	if #print > 40 then print = real.sha1hex(print) end
	calls = calls + 1
	if calls <= logged then
		if log[2 * calls - 1] ~= print then halt('diverged') end
		result = log[2 * calls]
		if latest then latest[args[1] or ''] = result end
	elseif calls > orders.mostCalls then
		halt('calls')
	elseif latest then
		return foresee(args, select('#', ...), print)
	else
		result = make(args, print, ...)
		local entry = record(print, result)
		-- Every hop must find the fields of a table in the same order.
		if type(result) == 'table' and (result.map or result.set) then result = select(2, cmsgpack.unpack(entry)) end
	end
	if orders.full and not dirty then dirty = dirties(args, select('#', ...)) end
	if type(result) == 'table' and result.ringproxy then follow(result) end
	return result
end

local function caller(raises)
	return function(...)
		local result = perform(...)
		if sealed then result = sift(result, (...)) end
		if type(result) ~= 'table' then return result end
		return (settle(result, raises))
	end
end
api.call, api.pcall = caller(true), caller(false)
