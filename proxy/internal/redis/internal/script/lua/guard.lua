-- The guard lets a script use the keys of one family. Without one, it only has the seal check each call.
local family = orders.family
local inside, outside = family and family.inside or {}, family and family.outside or {}

-- longest returns the length of the longest of some prefixes that a key starts with.
local function longest(prefixes, key)
	local length = 0
	for i = 1, #prefixes do
		local prefix = prefixes[i]
		if #prefix > length and sub(key, 1, #prefix) == prefix then length = #prefix end
	end
	return length
end

local opening, closing
if family and family.brackets then opening, closing = sub(family.brackets, 1, 1), sub(family.brackets, 2, 2) end
local function tagOf(key)
	local from = find(key, opening, 1, true)
	local to = from and find(key, closing, from + 1, true)
	return to and sub(key, from + 1, to - 1)
end

local members = {}
local function belongs(key)
	if find(key, RESERVED_PREFIX, 1, true) == 1 then return false end
	if opening then
		members[key] = tagOf(key) == family.name and longest(outside, key) == 0
	else
		members[key] = longest(inside, key) > longest(outside, key)
	end
	return members[key]
end

-- covers reports whether every key that starts in some way belongs.
local function covers(start)
	for _, prefix in ipairs(outside) do
		if sub(prefix, 1, #start) == start then return false end
	end
	return sub(RESERVED_PREFIX, 1, #start) ~= start and belongs(start)
end

-- listedStart returns what all keys start with that a call of KEYS or SCAN can list.
local function listedStart(name, args)
	local pattern = name == 'keys' and args[2] or '*'
	for i = 3, name == 'scan' and #args - 1 or 0, 2 do
		if wordOf(args[i]) == 'match' then pattern = args[i + 1] end
	end
	return string.match(textOf(pattern), '^[^*?[\\]*')
end

-- wrote says that the script may have changed something. halted is the error that ends it
-- if it leaves its family before that, and trip is the report of trip.go.
local wrote, halted, trip = false, nil, nil

local declared = KEYS[1]
local function stray(what, key)
	local name = opening and 'the hash tag ' .. opening .. family.name .. closing or 'the together rule ' .. family.name
	local outcome = wrote and '; what it had written stays' or '; it has written nothing'
	if orders.learner then
		trip = trip or ':' .. hex(orders.learner) .. ':' .. hex(declared) .. ':' .. hex(key)
		outcome = outcome .. (wrote and ', and' or ', and a retry will work, since') .. ' this proxy runs it across nodes from now on'
	end
	local why = 'CROSSSLOT the script declares only keys under ' .. name .. ', and so may not use ' .. what .. outcome ..
		'; put all its keys under one hash tag, or one rule of proxyctl together PREFIX...'
	if not wrote then halted = why end
	return why
end

local function refusal(...)
	local name, key = ...
	local row = rows[name]
	if row and row.kind == 'o' and (not family or members[key]) and (not sealed or passes(row, key)) then return nil, row end
	local keys, patterns
	row, keys, patterns = survey({...}, select('#', ...))
	if row == false then
		note(patterns)
		return keys
	end
	if not row or not family then return nil, row end
	if row.kind == 'a' and not covers(listedStart(row.name, {...})) then
		return stray(string.upper(row.name) .. ' on other keys', '')
	end
	for i = 1, #keys do
		if not belongs(keys[i]) then return stray("the key '" .. sub(keys[i], 1, 128) .. "'", keys[i]) end
	end
	for _, start in ipairs(patterns or {}) do
		if not covers(start) then return stray("the pattern '" .. sub(start, 1, 128) .. "*'", start) end
	end
	return nil, row
end

local flushed = {}
local function caller(raises)
	return function(...)
		if halted then error('halted', 0) end
		local why, row = refusal(...)
		if halted then error('halted', 0) end
		local result = why and failure(why) or real.pcall(...)
		if row and row.effect ~= 'r' then wrote = true end
		if sealed and row and row.kind ~= 'o' then
			if row.kind == 'a' and row.effect ~= 'r' and result.ok then flushed[row.name] = ';f' .. hex(string.upper(row.name)) end
			result = sift(result, row.name)
		end
		if type(result) ~= 'table' then return result end
		return (settle(result, raises))
	end
end
api.call, api.pcall = caller(true), caller(false)

if family then
	passHalts(function(...)
		if halted then error('halted', 0) end
		return ...
	end)
end

local ok, result = run(bind)
if halted then ok, result = true, {err = (string.gsub(halted, '%c', ' '))} end
local report = (trip or '') .. (flushed.flushdb or '') .. (flushed.flushall or '') .. notes
if not ok then fail(result, 'n' .. report) end
if report == '' then return result end
-- Redis replies to a function as it does to nil, which would end the array.
if result == nil then result = run end
return {{ok = RESERVED_PREFIX .. report}, result}
