package script

import (
	"slices"
	"strings"

	"ringproxy/proxy/internal/redis/internal/command"
)

// kind says where a command's keys are, when a script calls it. The shims know the letters.
type kind byte

const (
	noKeys kind = 'n'
	// oneKey has it as its first argument, and needs no other care.
	oneKey        kind = 'o'
	regularKeys   kind = 'r'
	irregularKeys kind = 'i'
	allKeys       kind = 'a'
	// learntKeys is how a shim is told of any learnt command, whose keys follow its rules.
	learntKeys kind = 'l'
	// container has a subcommand that decides.
	container kind = 'c'
	// unknownKeys may run only if the server is certain to refuse it.
	unknownKeys kind = 'u'
)

func kindOf(spec *command.Spec) kind {
	first, _, _, count, regular := spec.Positions()
	switch {
	case spec.Extensible, spec.Learnt != nil && spec.HasSubcommands():
		return container
	case spec.Refusal != nil:
		return unknownKeys
	case spec.Learnt != nil && !regular:
		return irregularKeys
	case slices.Contains([]string{"keys", "scan", "dbsize", "randomkey", "flushdb", "flushall"}, spec.Name):
		return allKeys
	case spec.Name == "publish": // subscribers listen on every node
		return noKeys
	case first == 0 && count == 0 && regular && !spec.Write:
		return noKeys
	case spec.Route != command.Keyed && spec.Route != command.Split && spec.Route != command.Blocking, strings.HasPrefix(spec.Name, "fcall"):
		return unknownKeys
	case spec.Simple:
		return oneKey
	case regular:
		return regularKeys
	}
	return irregularKeys
}

// effect says what a command may do. The shims know the letters.
type effect byte

const (
	reads  effect = 'r'
	writes effect = 'w'
	// grows is a write that a full server refuses.
	grows effect = 'g'
)

func effectOf(spec *command.Spec) effect {
	switch {
	case spec.Grows:
		return grows
	case spec.Write, spec.Name == "pfcount": // which stores its result in the key
		return writes
	}
	return reads
}

// commandRow tells a shim of one command: a space, the name, =, and then a letter each for
// the kind, the effect, the four numbers of Spec.Positions and the two of Spec.Needs, in which m is 0.
type commandRow struct{ name, text string }

var commandRows = func() (rows []commandRow) {
	for spec := range command.All() {
		name, _, isSub := strings.Cut(spec.Name, "|")
		if kindOf(spec) == unknownKeys || isSub && kindOf(command.Lookup([]byte(name))) != container {
			continue
		}
		first, last, step, count, _ := spec.Positions()
		need, laterNeed := spec.Needs()
		text := append([]byte(" "+spec.Name+"="), byte(kindOf(spec)), byte(effectOf(spec)))
		for _, n := range []int{first, last, step, count, int(need), int(laterNeed)} {
			text = append(text, byte('m'+n))
		}
		rows = append(rows, commandRow{name, string(text)})
	}
	return rows
}()

// commandList returns every row. A shim searches it from the start, so the commands that
// the code mentions come first.
func (s *Source) commandList() string {
	var list strings.Builder
	for _, mentioned := range []bool{true, false} {
		for _, row := range commandRows {
			if s.words[row.name] == mentioned {
				list.WriteString(row.text)
			}
		}
	}
	return list.String()
}
