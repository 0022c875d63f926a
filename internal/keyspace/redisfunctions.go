package keyspace

import "bytes"

// CopyFunctionsTo loads this server's function libraries into another, in place
// of any of the same name. Redis cannot list its EVAL scripts, so clients load
// those again when they get NOSCRIPT.
func (r *Redis) CopyFunctionsTo(to *Redis, fence Fence) error {
	wanted, err := r.libraries()
	if err != nil || len(wanted) == 0 {
		return err
	}
	present, err := to.libraries()
	if err != nil {
		return err
	}
	for name, code := range wanted {
		if bytes.Equal(present[name], code) {
			continue
		}
		var p pipeline
		p.add("FUNCTION", []byte("LOAD"), []byte("REPLACE"), code)
		if _, err := to.write(fence, to.home, &p); err != nil {
			return err
		}
	}
	return nil
}

// libraries returns each library's code by name.
func (r *Redis) libraries() (map[string][]byte, error) {
	list, err := r.try(anyDatabase, "FUNCTION", "LIST", "WITHCODE")
	if err == nil && list.failed() && !list.unavailable() {
		err = r.refusal("FUNCTION LIST", list)
	}
	code := map[string][]byte{}
	for _, library := range list.items {
		code[string(library.field("library_name").text)] = library.field("library_code").text
	}
	return code, err
}

// RunsScripts reports whether the server has Lua scripting, or will not say.
func (r *Redis) RunsScripts() bool {
	answer, _ := r.try(anyDatabase, "SCRIPT", "EXISTS", "0")
	return !answer.says("ERR unknown")
}
