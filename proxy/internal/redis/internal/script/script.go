// Package script decides how a Lua script, or a function of a library, can run in a pool
// of several nodes, and words the forms in which it then runs. It does no I/O, and never
// runs Lua: that is always left to a node.
//
//	source := script.Read(text)
//	if source.Facts("").Proved { /* it uses only the keys that it declares */ }
//
// A proof is never wrong, but many scripts that deserve one get none. Those run in one of
// two forms, which put a shim between the script and `redis`. Source.Guarded fails a call
// that would leave a family of keys. Source.Replayed runs as far as one node can take it,
// and then reports the calls that it has made. Given those as a Log, it goes on from there
// on another node.
//
// Either form may be sealed. It then also fails any call that would leave the pool's
// databases or pass its user's Limits, whatever the script does to get round it.
package script

import (
	"cmp"
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"slices"
	"strings"

	"ringproxy/proxy/internal/redis/internal/command"
)

// Facts is what is known of a script or a function before it runs.
type Facts struct {
	// Proved says that it uses no keys but those that it declares, and no other database.
	Proved bool
	// ReadOnly says that it changes nothing, and publishes nothing.
	ReadOnly bool
	// SpansKeyspace says that it spells out a call such as FLUSHDB, or KEYS with its pattern.
	SpansKeyspace bool
	// IgnoresListeners says that it never looks at the reply to PUBLISH.
	IgnoresListeners bool
}

// Source is a script or a library that has been read. It never changes.
type Source struct {
	// shebang is the first line without its end, if it starts with #!. code is all after that.
	shebang, code string
	library       bool
	// Unread says why the code could not be read, as when it is too large or is not Lua. It is nil otherwise.
	Unread error
	sealing
	// facts hold for the script, or for any function that is not in functions.
	facts     Facts
	functions map[string]Facts
	// spelt has the spelt keys by function. Those under "" count for all.
	spelt map[string][]SpeltKey
	// words has the names and the short strings in the code. Strings are in lower case.
	words map[string]bool
	// tailCalls are the places in code after each `return` of a lone call to Redis.
	tailCalls []int
	// others has the commands that it spells out and the table lacks. With callsAny, it
	// may also call commands that it does not spell out.
	others   []string
	callsAny bool
	// learnt has those of a catalog that it may call, and learntRows the same for a shim.
	learnt      []command.Description
	learntSpecs []*command.Spec
	learntRows  string

	// Unguardable says why the code cannot run behind a shim, Unreplayable why it cannot be
	// replayed, and Unsealable why it cannot be sealed. Each is "" if it can, or else follows "the script".
	Unguardable, Unreplayable, Unsealable string
}

// Read reads a script, in a time that is bounded whatever the text.
func Read(text string) *Source { return read(text, false) }

// ReadLibrary reads a library of functions.
func ReadLibrary(text string) *Source { return read(text, true) }

// shebangOf returns the first line without its end, if it starts with #!.
func shebangOf(text string) string {
	if !strings.HasPrefix(text, "#!") {
		return ""
	}
	line, _, _ := strings.Cut(text, "\n")
	return line
}

func read(text string, library bool) *Source {
	s := &Source{shebang: shebangOf(text), library: library, callsAny: true}
	s.code = text[len(s.shebang):]
	tree, tokens, err := walk(s.code, library)
	if s.shebang != "" && !strings.EqualFold(strings.Fields(s.shebang)[0], "#!lua") {
		err = errors.New("its first line names another language than Lua")
	}
	if s.Unread = err; err != nil {
		if s.Unsealable = "cannot be read"; library {
			s.Unguardable = "is in a library that is too large or too unusual to be checked for state"
			s.Unreplayable = s.Unguardable
		}
		return s
	}
	s.words, s.tailCalls = wordsOf(tokens), findTailCalls(tokens, tree.redisNames())
	s.facts, s.functions = tree.prove()
	s.spelt = tree.findSpeltKeys()
	s.others, s.callsAny = tree.findOthers()
	s.Unguardable, s.Unreplayable = tree.obstacles()
	s.sealing, s.Unsealable = tree.seal()
	s.Unsealable = cmp.Or(s.Unsealable, s.Unguardable)
	return s
}

// Facts returns those of a library's function, or with "" of a script.
func (s *Source) Facts(function string) Facts {
	if facts, found := s.functions[function]; found {
		return facts
	}
	return s.facts
}

// Size returns about how many bytes the Source takes beside its text.
func (s *Source) Size() int {
	const perEntry = 64
	return perEntry * (4 + len(s.words) + len(s.functions) + len(s.tailCalls) + mostPieces*len(s.spelt[""]))
}

// Flags are those of a function, or of a script's first line.
type Flags struct {
	// Declared is false for a script without such a line.
	Declared           bool
	NoWrites, AllowOOM bool
}

// FlagsOf returns the flags of these names.
func FlagsOf(names []string) Flags {
	return Flags{true, slices.Contains(names, "no-writes"), slices.Contains(names, "allow-oom")}
}

// Flags returns those of a script's first line.
func (s *Source) Flags() Flags {
	if s.shebang == "" {
		return Flags{}
	}
	var names []string
	for word := range strings.FieldsSeq(s.shebang) {
		if list, found := strings.CutPrefix(strings.Trim(word, `"'`), "flags="); found {
			names = append(names, strings.Split(strings.Trim(list, `"'`), ",")...)
		}
	}
	return FlagsOf(names)
}

// SHA returns the name that Redis gives a script.
func SHA(text string) string {
	digest := sha1.Sum([]byte(text))
	return hex.EncodeToString(digest[:])
}
