-- The end of a hop: its report goes into the journal with whatever it has changed. See
-- Report in hop.go.
local ok, result = run(bind)
if calls < logged and not status then status = 'diverged' end
if orders.scout and status ~= 'diverged' then status = 'scouted' end
status = status or 'ended'
if status == 'stopped' and room < 0 then status = 'bytes' end
local goesOn = status == 'stopped' or status == 'scouted'
local version, last = orders.version or goesOn and versionOfRESP() or 2, database

local fates = {}
for id, place in pairs(status == 'stopped' and used or {}) do
	enter(place[1])
	local key, fate = place[2], ''
	local left = real.pcall('PTTL', key)
	if type(left) == 'number' and left >= 0 and left < expiringWithin then
		local size = orders.markField and not orders.readOnly and real.pcall('MEMORY', 'USAGE', key)
		local dump = type(size) == 'number' and size <= math.min(room, left < expiringSoon and 2 ^ 20 or 2 ^ 10) and real.pcall('DUMP', key)
		fate = type(dump) == 'string' and '+' .. dump or '+'
		room = room - #fate
	end
	if fate ~= (expiring[id] or '') then
		fates[#fates + 1] = id
		fates[#fates + 1] = fate
	end
end

if not goesOn then entries = {} end
local report = pack({
	status, wrote, #entries, table.concat(entries), haltedArgs or {}, haltedPrint or '', last, version, modern, fates, foreseen, sure
})

-- A hop that ends a committed request says so, which spares the proxy a step.
local closes, effect = orders.closing and not goesOn and not orders.scout and status ~= 'unable', 'n'
if changed or closes and orders.committed and not orders.readOnly and not allowWrites() then
	real.set_repl(real.REPL_ALL)
	enter(orders.home)
	real.call('HSET', JOURNAL_KEY, orders.markField, closes and orders.closing or orders.mark, orders.keptField, report)
	effect = closes and 'l' or 'w'
end

effect = effect .. notes
if status ~= 'ended' then return {effect, report} end
if not ok then fail(result, effect) end
-- Redis replies to a function as it does to nil, which would end the array.
if result == nil then result = run end
return {effect, report, result}
