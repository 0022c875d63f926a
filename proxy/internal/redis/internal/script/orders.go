package script

import (
	"bytes"

	"github.com/vmihailenco/msgpack/v5"
)

// Orders reach a shim as MessagePack. Redis's Lua cannot read its type for bytes, so all
// text here is a string.

// Subject says what a form is to run.
type Subject struct {
	// Name is the script's SHA, or the function's name as it was registered.
	Name     string `msgpack:"name"`
	Function bool   `msgpack:"isFunction,omitempty"`
	// Learnt is Source.LearntRows.
	Learnt string `msgpack:"learnt,omitempty"`

	// Only a sealed form heeds the rest. It may use Databases, or if there are none all but Foreign.
	Databases []int `msgpack:"databases,omitempty"`
	Foreign   []int `msgpack:"foreign,omitempty"`
	// Limit sets these. DeniedLearnt has names between spaces.
	Limits       msgpack.RawMessage `msgpack:"limits,omitempty"`
	DeniedLearnt string             `msgpack:"deniedLearnt,omitempty"`
}

// Guard is the orders of Source.Guarded.
type Guard struct {
	Subject `msgpack:",inline"`
	// Family has the keys that the script may use. Only a sealed form may have nil, for any.
	Family *Family `msgpack:"family,omitempty"`
	// Learner names the script in a Trip. It is "" unless the script will be replayed after one.
	Learner string `msgpack:"learner,omitempty"`
}

// Family is the keys under one hash tag, or under the `together` prefixes of one node.
type Family struct {
	// Name is the tag, or the first of the prefixes.
	Name string `msgpack:"name"`
	// Brackets enclose a tag. They are "" for a family of prefixes.
	Brackets string `msgpack:"brackets,omitempty"`
	// The longest of these prefixes that a key starts with says whether it belongs.
	Inside  []string `msgpack:"inside,omitempty"`
	Outside []string `msgpack:"outside,omitempty"`
}

// Encode returns the form's last argument.
func (g *Guard) Encode() []byte { return encode(g) }

func encode(v any) []byte {
	var out bytes.Buffer
	encoder := msgpack.GetEncoder()
	defer msgpack.PutEncoder(encoder)
	encoder.Reset(&out)
	_ = encoder.Encode(v) // plain data always encodes
	return out.Bytes()
}
