package script

import (
	"ringproxy/proxy/internal/redis/internal/resp"
)

// RehearsalForm finds out what some calls would return, and leaves their keys as they are.
var RehearsalForm = newForm("local real, orders = redis, cmsgpack.unpack(ARGV[1])\n" + journalLua + rehearseLua)

// Rehearsal is the orders of RehearsalForm, for the keys of one node.
type Rehearsal struct {
	Journal `msgpack:",inline"`
	// Version is that of RESP in which the script makes its calls.
	Version int         `msgpack:"version"`
	Keys    []*KeyCalls `msgpack:"keys"`
	// Room bounds the bytes of the results, and those of the keys that are copied.
	Room int `msgpack:"room"`
}

// KeyCalls is the foreseen calls on one key, in their order.
type KeyCalls struct {
	// Expiring says that the script has seen the key, and that it may have gone since.
	Expiring bool       `msgpack:"expiring,omitempty"`
	Calls    []Foreseen `msgpack:"calls"`
}

// Encode returns the form's one argument.
func (r *Rehearsal) Encode() []byte { return encode(r) }

// Learn adds a reply to the rehearsal to results, as Scout.Results needs them. A call
// whose result cannot be foreseen gets "".
func (r *Rehearsal) Learn(reply []byte, results map[string]string) {
	values := resp.Elements(reply)
	for _, key := range r.Keys {
		for _, call := range key.Calls {
			if values = values[min(1, len(values)):]; len(values) > 0 {
				results[call.ID] = string(resp.Text(values[0]))
			} else {
				results[call.ID] = ""
			}
		}
	}
}
