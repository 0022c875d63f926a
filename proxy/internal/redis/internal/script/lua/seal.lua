-- The seal holds a script to the pool's databases and to its user's limits. See seal.go.
-- Before it come `lent` and `strangers`.
for _, name in ipairs(strangers) do
	if rawget(globals, name) ~= nil then
		return {err = 'NOPERM the script uses ' .. name .. ', so its calls cannot be checked, and it has not run'}
	end
end

-- The script gets no table that is shared, and no metatable but its own.
local function standIn(name) return setmetatable({}, {__index = rawget(globals, name)}) end
for i, name in ipairs(lent) do standIns[i] = standIn(name) end
shadows.coroutine = standIn('coroutine')
local ownMetatables = {}
shadows.setmetatable = function(subject, metatable)
	if type(metatable) == 'table' then ownMetatables[metatable] = true end
	return setmetatable(subject, metatable)
end
shadows.getmetatable = function(subject)
	local metatable = getmetatable(subject)
	if type(metatable) == 'table' and not ownMetatables[metatable] then return nil end
	return metatable
end

local function listed(list, name) return find(list, ' ' .. name .. ' ', 1, true) ~= nil end

local function inRanges(ranges, byte)
	for i = 1, #ranges, 2 do
		local first, last = string.byte(ranges, i, i + 1)
		if first <= byte and byte <= last then return true end
	end
	return false
end

-- matches is Pattern.Matches of package acl.
local function matches(prefix, steps, text)
	if sub(text, 1, #prefix) ~= prefix or text == '' and #steps > 0 then return false end
	local at, step, afterStar, starEnd = #prefix + 1, 1, nil, nil
	while at <= #text do
		local ranges = steps[step]
		if ranges == '*' then
			if step == #steps then return true end
			step, afterStar, starEnd = step + 1, step + 1, at
		elseif ranges and inRanges(ranges, string.byte(text, at)) then
			step, at = step + 1, at + 1
		elseif afterStar then
			starEnd = starEnd + 1
			step, at = afterStar, starEnd
		else
			return false
		end
	end
	return step > #steps or step == #steps and steps[step] == '*'
end

-- granted reports whether one of the patterns both matches and grants a need: 1 to read, 2 to write, 3 for both or 0.
local function granted(patterns, text, need)
	for i = 1, patterns and #patterns or 0 do
		local grants = patterns[i][1]
		if (need == 0 or grants == 3 or grants == need) and matches(patterns[i][2], patterns[i][3], text) then return true end
	end
	return false
end

local limits = orders.limits or {commands = '', allKeys = true, allChannels = true, readsAll = true, writesAll = true}
local function reserved(name) return sub(name, 1, #RESERVED_PREFIX) == RESERVED_PREFIX end
local function mayUse(key, need) return limits.allKeys or granted(limits.keys, key, need) end

local function mayRun(row, name)
	if row.kind == 'l' then return not listed(orders.deniedLearnt or '', name) end
	return listed(limits.commands, name) == (limits.allowing or false)
end

local function owns(database)
	if orders.databases then return has(orders.databases, database) end
	return not orders.foreign or find(database, '^%d+$') and not has(orders.foreign, tostring(tonumber(database)))
end

-- firstNeed is that of needs.go.
local function firstNeed(row, args, n)
	if row.name == 'set' then
		for i = 4, n do
			if type(args[i]) == 'string' and wordOf(args[i]) == 'get' then return row.need end
		end
		return 2
	elseif row.name == 'bitfield' then
		local i = 3
		while i <= n do
			local operation = wordOf(args[i])
			i = i + (operation == 'get' and 3 or operation == 'overflow' and 2 or n)
		end
		if i == n + 1 then return 1 end
	end
	return row.need
end

-- Each objection below is an error, and then any letter and object for a note.

local function channelObjection(name, args, n)
	local first, last = 3, n
	if name == 'publish' or name == 'spublish' then first, last = 2, math.min(n, 2) elseif not find(name, 'numsub$') then return nil end
	for i = first, last do
		local channel = textOf(args[i])
		local database = string.match(channel, '^__%l+@(%d+)__:')
		if not (limits.allChannels or granted(limits.channels, channel, 0)) then
			return 'ERR ACL failure in script: No permissions to access a channel', 'h', channel
		elseif reserved(channel) then
			return 'ERR channels that start with ' .. RESERVED_PREFIX .. ' are reserved'
		elseif database and (find(channel, '^__key') or find(channel, '^__subkey')) and not owns(database) then
			return 'ERR database ' .. database .. " is not among the pool's databases"
		end
	end
end

-- unnamedObjection is for the calls that may reach any key, as in judge.go.
local function unnamedObjection(name, args, n)
	if (name == 'flushdb' or name == 'flushall') and not limits.writesAll then
		return 'ERR ACL failure in script: ' .. string.upper(name) .. ' erases every key, and this user may write only some', 'k', '*'
	end
	local i = sub(name, 1, 4) == 'sort' and not limits.readsAll and 3 or n
	while i < n do
		local option = wordOf(args[i])
		if option == 'get' or option == 'by' and find(args[i + 1], '*', 1, true) then
			return 'ERR ' .. string.upper(option) .. ' option of SORT denied due to insufficient ACL permissions.', 'k', '*'
		end
		i = i + ((option == 'by' or option == 'store') and 2 or 1)
	end
end

local function objection(row, keys, args, n)
	local name = row.name
	if row.kind == 'n' and not listed(KEYLESS_COMMANDS, name) then
		if not find(name, '|', 1, true) then name = name .. '|' .. lower(args[2] or '') end
		if find(name, ' ', 1, true) or not listed(KEYLESS_COMMANDS, name) then
			return "ERR ringproxy does not let this script call '" .. row.name .. "', which concerns all clients of a node"
		end
	end
	if not mayRun(row, name) then
		return 'ERR ACL failure in script: User ' .. limits.user .. " has no permissions to run the '" .. name .. "' command", 'c', name
	elseif row.kind == 'n' and name ~= 'select' or name == 'spublish' then
		return channelObjection(name, args, n)
	end
	for i = 1, #keys do
		if not mayUse(keys[i], i == 1 and firstNeed(row, args, n) or row.laterNeed) then
			return 'ERR ACL failure in script: No permissions to access a key', 'k', keys[i]
		elseif reserved(keys[i]) then
			return 'ERR keys that start with ' .. RESERVED_PREFIX .. ' are reserved'
		end
	end
	for _, database in ipairs(databasesOf(name, args, n)) do
		if not owns(database) then return 'ERR database ' .. sub(database, 1, 32) .. " is not among the pool's databases" end
	end
	if name == 'flushall' and (orders.databases or orders.foreign) then
		return "ERR FLUSHALL would reach beyond the pool's databases from a script"
	end
	return unnamedObjection(name, args, n)
end

local surveyBare = survey
survey = function(args, n)
	local row, keys, patterns = surveyBare(args, n)
	if not row then return row, keys end
	local why, letter, object = objection(row, keys, args, n)
	if why then return false, why, letter and ';' .. letter .. hex(object) end
	return row, keys, patterns
end

passes = function(row, key)
	if row.mayPass == nil then row.mayPass = row.name ~= 'spublish' and mayRun(row, row.name) end
	return row.mayPass and type(key) == 'string' and mayUse(key, row.need) and not reserved(key)
end

local function visible(keys)
	local kept = {}
	for _, key in ipairs(keys) do
		if mayUse(key, 0) and not reserved(key) then kept[#kept + 1] = key end
	end
	return kept
end

local function ownLines(info)
	return (string.gsub(info, '\ndb(%d+)[:_][^\n]*', function(database) return not owns(database) and '' end))
end

sift = function(result, name)
	local row = type(name) == 'string' and rowOf(name)
	if not row or row.kind ~= 'a' and row.name ~= 'info' or not result or type(result) == 'table' and result.err then return result end
	if row.name == 'keys' then return visible(result) end
	if row.name == 'scan' then return {result[1], visible(result[2])} end
	if row.name == 'randomkey' then return visible({result})[1] or false end
	if row.name ~= 'info' then return result end
	if type(result) == 'string' then return ownLines(result) end
	return {verbatim_string = {format = 'txt', string = ownLines(result.verbatim_string.string)}}
end

-- Whatever the script does to `api`, the real call and pcall do not show through.
setmetatable(api, {__index = function(_, name)
	local value = rawget(real, name)
	if type(value) == 'number' or type(value) == 'string' or value and listed(HARMLESS_FIELDS, name) then return value end
	if value and name == 'acl_check_cmd' then
		return function(...) return value(...) and survey({...}, select('#', ...)) ~= false end
	end
end})
