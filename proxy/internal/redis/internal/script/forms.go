package script

import (
	"bytes"
	"crypto/sha1"
	"embed"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"ringproxy/internal/txn"
	"ringproxy/router"
)

const shaLength = 2 * sha1.Size

//go:embed lua
var luaFiles embed.FS

// The parts of the shims. Each uses the locals of those before it.
var (
	shimLua     = compact("shim")
	sealLua     = compact("seal")
	reflectLua  = compact("reflect")
	loadLua     = compact("load")
	guardLua    = compact("guard")
	journalLua  = compact("journal")
	replayLua   = compact("replay")
	scoutLua    = compact("scout")
	hopLua      = compact("hop")
	rehearseLua = compact("rehearse")
)

// compact returns a file without its comments and indents, and with the names of the
// proxy's own keys.
func compact(name string) string {
	text, _ := luaFiles.ReadFile("lua/" + name + ".lua") // it is embedded
	var kept strings.Builder
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimLeft(line, "\t"); line != "\n" && !strings.HasPrefix(line, "--") {
			kept.WriteString(line)
		}
	}
	return strings.NewReplacer(
		"RESERVED_PREFIX", quote(router.ReservedPrefix), "JOURNAL_KEY", quote(router.JournalKey), "FENCE_FIELD", quote(txn.FenceField),
		"KEYLESS_COMMANDS", quoteList(keylessCommands), "HARMLESS_FIELDS", quoteList(harmlessFields),
	).Replace(kept.String())
}

// quoteList returns a Lua string that has each word between spaces.
func quoteList(words []string) string { return quote(" " + strings.Join(words, " ") + " ") }

// quoteTable returns a Lua table of strings.
func quoteTable(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = quote(word)
	}
	return "{" + strings.Join(quoted, ",") + "}"
}

// shadowed are the globals that a shim may replace, in the order in which it passes them.
var shadowed = strings.Fields("redis server pcall xpcall coroutine pairs _G loadstring load getfenv getmetatable setmetatable rawset")

// Form is a script for the nodes. Its last argument is its orders, which it takes off
// ARGV before the client's code runs.
type Form struct{ Body, SHA string }

func newForm(body string) *Form { return &Form{body, SHA(body)} }

// Guarded returns the form that takes a Guard. That of a library starts with the end of a
// line, so that a function's flags can be put before it. Only a source with no Unsealable may be sealed.
func (s *Source) Guarded(sealed bool) *Form { return s.wrap("", guardLua, sealed) }

// Replayed returns the form that takes a Hop. A script that has begun must not be stopped
// by a node that is full, so Hop.Full takes the place of that check.
func (s *Source) Replayed(sealed bool) *Form {
	return s.wrap(" flags=allow-oom", journalLua+replayLua+scoutLua+hopLua, sealed)
}

// wrap keeps the code on its own lines, so that errors give those. The shim comes after it.
func (s *Source) wrap(moreFlags, shim string, sealed bool) *Form {
	if sealed && s.Unsealable != "" {
		return newForm("return {err = 'NOPERM the script cannot be sealed'}")
	}
	var out strings.Builder
	code, lineEnd := s.withoutTailCalls(), ""
	if s.shebang != "" {
		lineEnd = "\n"
	}
	if s.shebang != "" && !s.library {
		out.WriteString(s.shebang + moreFlags)
	}
	out.WriteString(lineEnd)
	names := shadowed
	if sealed {
		names = slices.Concat(shadowed, slices.DeleteFunc(slices.Clone(s.lent), func(name string) bool { return slices.Contains(shadowed, name) }))
	}
	inline, parameters := s.Unread == nil && !s.library, strings.Join(names, ",")
	if inline {
		varargs := ""
		if strings.Contains(code, "...") {
			varargs = "..."
		}
		fmt.Fprintf(&out, "local function bind(%s) return function(%s) %s\nend end\n", parameters, varargs, strings.TrimPrefix(code, lineEnd))
	} else {
		fmt.Fprintf(&out, "local code = %s\n", quote(code))
	}
	reflects := !sealed && (s.Unread != nil || s.words["_G"] || s.words["loadstring"] || s.words["load"])
	fmt.Fprintf(&out, "local commands, parameters, usesRandom, sealed = '%s', '%s', %t, %t\n%s",
		s.commandList(), parameters, reflects || s.words["random"], sealed, shimLua)
	if sealed {
		fmt.Fprintf(&out, "do local lent, strangers = %s, %s\n%send\n", quoteTable(names[len(shadowed):]), quoteTable(s.strangers), sealLua)
	}
	if !inline || reflects {
		out.WriteString(loadLua)
	}
	if reflects {
		out.WriteString(reflectLua)
	}
	if !inline {
		out.WriteString("local bind, flaw = bindCode(code)\nif not bind then return flaw end\n")
	}
	out.WriteString(shim)
	return newForm(out.String())
}

func (s *Source) withoutTailCalls() string {
	var out strings.Builder
	from := 0
	for _, at := range s.tailCalls {
		out.WriteString(s.code[from:at])
		out.WriteString(" nil or ")
		from = at
	}
	return out.String() + s.code[from:]
}

var luaEscapes = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\n", `\n`, "\r", `\r`, "\x00", `\000`)

// quote returns a Lua string.
func quote(text string) string { return "'" + luaEscapes.Replace(text) + "'" }

// A shim passes on an error of the client's code by raising one of its own, so that the
// server shows how it words errors. The text is errorMark, and then these, each followed
// by fieldEnd: a letter for the txn.Effect, the script's name, the place and the message.
const errorMark, fieldEnd = "ERR " + router.ReservedPrefix + "\x01", "\x01"

var (
	anySHA = regexp.MustCompile(`[0-9a-f]{40}`)
	// Redis 6 gives the place before the message, and later releases after it.
	placeBefore, placeAfter = regexp.MustCompile(`@user_script:\d+: $`), regexp.MustCompile(`@user_script:\d+`)
)

// raised is an error that a shim has passed on.
type raised struct{ before, effect, name, place, message, after []byte }

func readRaised(reply []byte) (r raised, ok bool) {
	if len(reply) == 0 || reply[0] != '-' {
		return r, false
	}
	before, rest, _ := bytes.Cut(reply, []byte(errorMark))
	end := bytes.LastIndex(rest, []byte(fieldEnd))
	fields := bytes.SplitN(rest[:max(end, 0)], []byte(fieldEnd), 4)
	if len(fields) < 4 {
		return r, false
	}
	return raised{before, fields[0], fields[1], fields[2], fields[3], rest[end+1:]}, true
}

// Restore returns the reply that the client's own script would have had, given the one
// that a guarded form had.
func Restore(reply []byte) []byte {
	r, ok := readRaised(reply)
	if !ok {
		return reply
	}
	before := anySHA.ReplaceAllLiteral(placeBefore.ReplaceAll(r.before, nil), r.name)
	after := placeAfter.ReplaceAllLiteral(anySHA.ReplaceAllLiteral(r.after, r.name), r.place)
	if len(r.place) == 0 {
		after = []byte("\r\n")
	}
	return bytes.Join([][]byte{before, r.message, after}, nil)
}
