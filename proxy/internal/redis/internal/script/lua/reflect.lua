-- These shadows close the ways by which code could find the real `redis`.
shadows.loadstring = function(code, chunk)
	if type(code) ~= 'string' then
		local ok, result, why = pcall(loadstring, code, chunk)
		if not ok then raise(result, 1) end
		return result, why
	end
	local bind, why = compile(code, chunk)
	if not bind then return nil, why end
	return within(bind)
end

shadows.load = function(reader, chunk)
	local pieces = {}
	for piece in reader do
		if piece == '' then break end
		pieces[#pieces + 1] = piece
	end
	return shadows.loadstring(table.concat(pieces), chunk or '=(load)')
end

-- view stands for _G. It is filled when the shim has set all its shadows.
local view = {}
shadows._G = view

-- onGlobals returns a function that acts on the real globals when it is given the view.
local function onGlobals(act)
	return function(subject, ...)
		local ok, result = pcall(act, rawequal(subject, view) and globals or subject, ...)
		if not ok then raise(result, 1) end
		return rawequal(result, globals) and view or result
	end
end
shadows.getmetatable, shadows.setmetatable, shadows.rawset = onGlobals(getmetatable), onGlobals(setmetatable), onGlobals(rawset)

local runBare = run
run = function(bind)
	for name, value in pairs(globals) do
		-- Redis 6 keeps each script in a global that starts with f_.
		if name ~= 'getfenv' and name ~= 'setfenv' and sub(name, 1, 2) ~= 'f_' then view[name] = shadows[name] or value end
	end
	setmetatable(view, {
		__index = function(_, name)
			raise(sub(placeOf(1), 2) .. ": Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 1)
		end,
		__newindex = function() raise(sub(placeOf(1), 2) .. ': Attempt to modify a readonly table', 1) end
	})
	return runBare(bind)
end
