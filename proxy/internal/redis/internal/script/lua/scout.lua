-- A scout makes no call. It gives the script the results that a rehearsal has found, or
-- else guesses, and lists the calls that come. They are sure up to the first guess.
local foreseen, sure = {}, 0
if orders.scout then
	local scout, guessed, version = orders.scout, false, nil
	-- A rehearsal must be able to unpack the arguments.
	local mostArguments = 7900
	-- history has for each key the ID of the last write to it.
	local history = {}
	local perKey = {del = true, unlink = true, exists = true}
	-- A rehearsal of these would not give the result that they will have.
	local erratic = {spop = true, xclaim = true, xautoclaim = true, spublish = true}

	-- fixID gives an XADD the ID that it had in its rehearsal.
	local function fixID(args, id)
		local skips = {nomkstream = 1, keepref = 1, delref = 1, acked = 1, maxlen = 2, minid = 2, limit = 2}
		local at = 3
		while skips[lower(args[at])] do
			at = at + skips[lower(args[at])] + ((args[at + 1] == '~' or args[at + 1] == '=') and 1 or 0)
		end
		if args[at] == '*' then args[at] = id or '*' elseif not find(args[at], '^%d') then halt('scouted') end
	end

	local function onKey(args, writes, guess)
		local key = args[2]
		local id = real.sha1hex((history[key] or '') .. pack(args))
		local known = scout.results[id]
		if known == '' then halt('scouted') end
		if writes then history[key] = id end
		foreseen[#foreseen + 1] = {id, writes, args}
		guessed = guessed or not known
		if known then return (cmsgpack.unpack(known)) end
		return guess
	end

	-- A learnt command may depend on the time or on its key's name, so it is never rehearsed on a copy.
	local function readsOneKey(row, args, keys)
		return row.kind == 'l' and row.effect == 'r' and #keys == 1 and keys[1] == args[2] and not history[args[2]]
	end

	foresee = function(args, n, print)
		local row, keys = survey(args, n)
		version = version or versionOfRESP()
		local writes = row and row.effect ~= 'r'
		if not row or n < 2 or n > mostArguments or #foreseen >= scout.window or room < 0 or version ~= versionOfRESP() or
			writes and (orders.readOnly or not orders.markField or orders.full and not dirty or not orders.wrote and unordered) then
			halt('scouted')
		end
		for i = 2, n do args[i] = textOf(args[i]) end
		local result = 0
		if perKey[row.name] then
			for _, key in ipairs(keys) do result = result + onKey({row.name, key}, writes, 1) end
		elseif row.name == 'publish' and n == 3 and scout.ignoresListeners then
			foreseen[#foreseen + 1] = {'', true, args}
		elseif row.kind == 'o' and not erratic[row.name] or readsOneKey(row, args, keys) then
			local guess = latest[args[1]]
			result = onKey(args, writes, guess == nil and 0 or guess)
			latest[args[1]] = result
			if row.name == 'xadd' and not guessed then fixID(args, result) end
		else
			halt('scouted')
		end
		if not guessed then
			record(print, result)
			if room < 0 then
				entries[#entries] = nil
				halt('scouted')
			end
			sure = #foreseen
		end
		orders.version = version
		return result
	end
end
