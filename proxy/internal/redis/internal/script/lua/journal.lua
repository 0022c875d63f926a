-- Nothing runs unless the node's journal has the fence.
local database = orders.database
local function enter(other)
	if other ~= database then real.call('SELECT', other) end
	database = other
end
enter(orders.home)
if (real.call('HGET', JOURNAL_KEY, FENCE_FIELD) or '') ~= orders.fence then return {'f'} end
enter(orders.database)
real.replicate_commands()

-- allowWrites returns the server's refusal of any write, if it has one. A server that is
-- full takes a deletion, and then refuses the script nothing.
local function allowWrites()
	local result = real.pcall('HDEL', JOURNAL_KEY, '')
	return type(result) == 'table' and result
end

-- A key is expiring if it has fewer milliseconds to live than a script can take.
local expiringWithin, expiringSoon = 60000, 1000
local pack = cmsgpack.pack
