-- compile is loadstring for code that must see the shadowed globals. It returns a function
-- such as `bind`. Code that compiles by itself cannot close what is put around it.
local function compile(code, chunk)
	local whole, why = loadstring(code, chunk)
	if not whole then return nil, why end
	whole, why = loadstring('return function(' .. parameters .. ') return function(...) ' .. code .. '\nend end', chunk or code)
	return whole and whole(), why
end

-- bindCode compiles a library, or a script that the proxy could not read.
local function bindCode(code)
	local bind, why = compile(code, orders.isFunction and '@user_function' or '@user_script')
	return bind, why and {err = 'ERR Error compiling script (new function): ' .. why}
end
