package script

import (
	"bytes"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/vmihailenco/msgpack/v5"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/router/acl"
)

// Limits are a user's rules, as a sealed form reads them. They never change.
type Limits struct {
	Rules   *acl.Rules
	encoded msgpack.RawMessage
}

type encodedLimits struct {
	User string `msgpack:"user"`
	// Commands has names between spaces: those that are denied, or with Allowing all others.
	Commands string `msgpack:"commands"`
	Allowing bool   `msgpack:"allowing,omitempty"`
	// Keys and Channels count only without AllKeys and AllChannels.
	Keys        []encodedPattern `msgpack:"keys,omitempty"`
	Channels    []encodedPattern `msgpack:"channels,omitempty"`
	AllKeys     bool             `msgpack:"allKeys,omitempty"`
	AllChannels bool             `msgpack:"allChannels,omitempty"`
	ReadsAll    bool             `msgpack:"readsAll,omitempty"`
	WritesAll   bool             `msgpack:"writesAll,omitempty"`
}

type encodedPattern struct {
	_msgpack struct{} `msgpack:",as_array"` //nolint:unused // it sets the encoding

	Grants int
	Prefix string
	// Steps has "*" for a star, and for any other the first and last byte of each of its ranges.
	Steps []string
}

// NewLimits words a user's rules.
func NewLimits(user string, rules *acl.Rules) *Limits {
	names := map[bool]string{false: " ", true: " "}
	for spec := range command.All() {
		if kind := kindOf(spec); kind != unknownKeys && kind != noKeys || slices.Contains(keylessCommands, spec.Name) {
			names[spec.MayRun(rules)] += spec.Name + " "
		}
	}
	l := encodedLimits{User: user, Allowing: len(names[true]) < len(names[false]), ReadsAll: rules.AllKeys(acl.Read), WritesAll: rules.AllKeys(acl.Write)}
	l.Commands = names[l.Allowing]
	keys, allKeys := rules.Keys()
	for _, key := range keys {
		l.Keys = append(l.Keys, encodePattern(&key.Pattern, key.Grants))
	}
	channels, allChannels := rules.Channels()
	for _, channel := range channels {
		l.Channels = append(l.Channels, encodePattern(&channel, 0))
	}
	l.AllKeys, l.AllChannels = allKeys, allChannels
	return &Limits{rules, encode(l)}
}

func encodePattern(p *acl.Pattern, grants acl.Need) encodedPattern {
	prefix, steps := p.Parts()
	encoded := encodedPattern{Grants: int(grants), Prefix: prefix, Steps: make([]string, len(steps))}
	for i, step := range steps {
		var ranges []byte
		for b := range 256 {
			switch n := len(ranges); {
			case !step.Has(byte(b)):
			case n > 0 && int(ranges[n-1]) == b-1:
				ranges[n-1]++
			default:
				ranges = append(ranges, byte(b), byte(b))
			}
		}
		if encoded.Steps[i] = string(ranges); step.Star {
			encoded.Steps[i] = "*"
		}
	}
	return encoded
}

// Limit has a sealed form of the source hold it to some limits.
func (s *Subject) Limit(source *Source, l *Limits) {
	var denied strings.Builder
	for _, spec := range source.learntSpecs {
		if !spec.MayRun(l.Rules) {
			denied.WriteString(" " + spec.Name + " ")
		}
	}
	s.Limits, s.DeniedLearnt = l.encoded, denied.String()
}

// Note is something that a sealed script has done, and that the proxy is to log. A script
// can forge notes, which are only ever about its own client.
type Note struct {
	// Denied is why a call on Object was refused. If it is "", Object is a flush that was made.
	Denied command.Reason
	Object string
}

// readNotes reads what seal.lua words: for each note a semicolon, a letter, and the object in hexadecimal.
func readNotes(text []byte) (notes []Note) {
	reasons := map[byte]command.Reason{'c': command.DeniedCommand, 'k': command.DeniedKey, 'h': command.DeniedChannel, 'f': ""}
	const mostNotes = 32
	for field := range bytes.SplitSeq(text, []byte(";")) {
		if len(field) == 0 || len(notes) == mostNotes {
			continue
		}
		reason, known := reasons[field[0]]
		if object, err := hex.AppendDecode(nil, field[1:]); known && err == nil {
			notes = append(notes, Note{reason, string(object)})
		}
	}
	return notes
}
