package script

// A sealed form is a barrier against a script that means harm. It rests on three things.
// The code is one whole chunk, so it cannot close the function that is put around it. It names
// no global that leads to the real `redis`. And it is given no table that the shim, or any
// later script, relies on: Redis before 6.2.7 lets a script change those, and 7.0 one of them.

import (
	"maps"
	"slices"
	"strings"

	"github.com/yuin/gopher-lua/ast"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/router/acl"
)

var (
	// reflectingGlobals give code the real globals, or with newproxy a turn within a later script.
	reflectingGlobals = strings.Fields("_G getfenv setfenv load loadstring newproxy")
	// sharedTables are the globals that all of a server's scripts have in common.
	sharedTables = strings.Fields("bit cjson cmsgpack coroutine math os string struct table")
	// harmlessFields are the functions of `redis` that touch no key.
	harmlessFields = strings.Fields("log sha1hex error_reply status_reply setresp set_repl replicate_commands breakpoint debug")
	// keylessCommands are the only commands without keys that a sealed script may call. Others,
	// such as SLOWLOG, show what every client of the server does.
	keylessCommands = strings.Fields(`ping echo time lastsave info select publish wait waitaof
		pubsub|numpat pubsub|numsub pubsub|shardnumsub command|count command|info cluster|keyslot`)
)

// sealing is what it takes to seal some code.
type sealing struct {
	// lent are the sharedTables that it could change, for which it gets stand-ins.
	lent []string
	// strangers are the globals that it names and that no known server has. It runs only if its own has not either.
	strangers []string
	// tame says that it needs no seal to stay within its database and leave other scripts alone.
	// commands then has all that it calls.
	tame     bool
	commands []*command.Spec
}

// seal also returns Source.Unsealable, for code that has no Unguardable.
func (t *tree) seal() (s sealing, obstacle string) {
	for _, name := range slices.Sorted(maps.Keys(t.globals)) {
		switch v := t.globals[name]; {
		case slices.Contains(reflectingGlobals, name):
			return sealing{}, "uses " + name
		case slices.Contains(sharedTables, name):
			if v.uses != inspected {
				s.lent = append(s.lent, name)
			}
		case v.standing == isAPI:
		case !slices.Contains(inertGlobals, name):
			s.strangers = append(s.strangers, name)
		case v.uses&reassigned != 0:
			return sealing{}, "changes the global " + name
		}
	}
	s.tame = !t.library && len(t.hidden) == 0 && t.changedGlobals == nil && s.lent == nil && t.globals["getmetatable"] == nil && !t.usesOtherFields
	for _, c := range t.calls {
		if spec := speltCommand(c); spec == nil || !staysInDatabase(spec) {
			s.tame = false
		} else if !slices.Contains(s.commands, spec) {
			s.commands = append(s.commands, spec)
		}
	}
	return s, ""
}

// speltCommand returns the command of the table that a call spells out, or nil.
func speltCommand(c call) *command.Spec {
	name, literal := valueAt(c.args, 0).(*ast.StringExpr)
	if !literal {
		return nil
	}
	spec := command.Lookup([]byte(name.Value))
	if spec == nil || kindOf(spec) != container {
		return spec
	} else if sub, literal := valueAt(c.args, 1).(*ast.StringExpr); literal {
		return spec.Subcommand([]byte(sub.Value))
	}
	return nil
}

// staysInDatabase reports whether no call of a command needs a look from a shim that keeps a pool to its databases.
func staysInDatabase(spec *command.Spec) bool {
	switch kindOf(spec) {
	case oneKey, regularKeys, irregularKeys:
		return !slices.Contains(leavingCommands, spec.Name) && spec.Name != "spublish"
	case allKeys:
		return !spec.Write
	case noKeys:
		return spec.Name == "ping" || spec.Name == "echo" || spec.Name == "time"
	default:
		return false
	}
}

// Tame reports whether a script that runs as it is can neither leave its database, nor
// publish or flush, nor change what other scripts see.
func (s *Source) Tame() bool { return s.tame && s.Unsealable == "" }

// Within reports whether a script that runs as it is, with these declared keys, can do nothing that some rules forbid.
func (s *Source) Within(rules *acl.Rules, keys [][]byte) bool {
	return s.Tame() && s.facts.Proved &&
		!slices.ContainsFunc(s.commands, func(spec *command.Spec) bool { return !spec.MayRun(rules) }) &&
		!slices.ContainsFunc(keys, func(key []byte) bool { return !rules.MayUseKey(key, acl.ReadWrite) })
}

// SpeltFlush returns FLUSHALL or FLUSHDB if a script spells out a call of it, or else "".
func SpeltFlush(text string) (name string) {
	if !strings.Contains(strings.ToLower(text), "flush") {
		return ""
	}
	t, _, err := walk(text[len(shebangOf(text)):], false)
	if err != nil {
		return ""
	}
	for _, c := range t.calls {
		if spec := speltCommand(c); spec != nil && kindOf(spec) == allKeys && spec.Write && name != "FLUSHALL" {
			name = strings.ToUpper(spec.Name)
		}
	}
	return name
}
