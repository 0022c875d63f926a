package keyspace

import (
	"bytes"

	"ringproxy/internal/protocol"
)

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
		var p protocol.Pipeline
		p.AddBytes("FUNCTION", []byte("LOAD"), []byte("REPLACE"), code)
		if _, err := to.write(fence, to.home, &p); err != nil {
			return err
		}
	}
	return nil
}

// libraries returns each library's code by name.
func (r *Redis) libraries() (map[string][]byte, error) {
	list, err := r.try(anyDatabase, "FUNCTION", "LIST", "WITHCODE")
	if err == nil && list.Failed() && !list.Unavailable() {
		err = r.refusal("FUNCTION LIST", list)
	}
	code := map[string][]byte{}
	for _, library := range list.Items {
		code[string(library.Field("library_name").Text)] = library.Field("library_code").Text
	}
	return code, err
}

// RunsScripts reports whether the server has Lua scripting, or will not say.
func (r *Redis) RunsScripts() bool {
	answer, _ := r.try(anyDatabase, "SCRIPT", "EXISTS", "0")
	return !answer.Says("ERR unknown")
}
