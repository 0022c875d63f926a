-- A rehearsal returns what each call would, or '' if that cannot be told. It writes to a
-- copy of the key, which no replica hears of.
local copy, room, copyRoom = RESERVED_PREFIX .. 'rehearsal', orders.room, orders.room
local results, writable = {'n'}, nil
real.set_repl(real.REPL_NONE)
real.setresp(orders.version)

local function makeCopy(key)
	if writable == nil then writable = not allowWrites() end
	local size = real.pcall('MEMORY', 'USAGE', key) or 0
	if not writable or type(size) ~= 'number' or size > copyRoom then return false end
	copyRoom = copyRoom - size
	return type(real.pcall('COPY', key, copy)) == 'number'
end

for _, subject in ipairs(orders.keys) do
	local key = subject.calls[1][3][2]
	local left = real.pcall('PTTL', key)
	local foreseeable = type(left) == 'number' and not (subject.expiring and left == -2)
	-- target is the key until it is written, and from then on the copy.
	local target = key
	for _, call in ipairs(subject.calls) do
		local writes, args, result = call[2], call[3], nil
		if not foreseeable or room < 0 then
			foreseeable = false
		elseif target == key and (args[1] == 'del' or args[1] == 'unlink') then
			target, result = copy, left == -2 and 0 or 1
		elseif target == key and (left >= 0 and left < expiringSoon or writes and not makeCopy(key)) then
			foreseeable = false
		else
			if writes then
				target = copy
				if writable == nil then writable = not allowWrites() end
			end
			args[2] = target
			result = real.pcall(unpack(args))
			foreseeable = type(result) ~= 'table' or not result.err
		end
		results[#results + 1] = foreseeable and pack(result) or ''
		room = room - #results[#results]
	end
	if target == copy and writable then real.call('DEL', copy) end
end
return results
