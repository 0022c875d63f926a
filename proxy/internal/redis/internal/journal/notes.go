package journal

import (
	"slices"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// specOf returns the arguments of a command, and its row in the table or nil.
func specOf(c txn.Command, room [][]byte) (*command.Spec, [][]byte) {
	args := resp.Arguments(room[:0], c.Frame)
	return specIn(nil, args), args
}

func specIn(catalog *command.Catalog, args [][]byte) *command.Spec {
	if spec := catalog.Find(args); spec != nil && spec.Refusal == nil && spec.Accepts(len(args)) {
		return spec
	}
	return nil
}

func beyondTable(args [][]byte) bool { return (*command.Catalog)(nil).Find(args) == nil }

// specOf knows the learnt commands too.
func (s *Store) specOf(c txn.Command, room [][]byte) (*command.Spec, [][]byte) {
	spec, args := specOf(c, room)
	if spec == nil && beyondTable(args) && s.Learn != nil {
		spec = specIn(s.Learn(args), args)
	}
	return spec, args
}

// noteWrites tells moves and the near cache which keys some commands may write. It goes
// by the commands alone, since a step that is recovered has nothing else.
func (s *Store) noteWrites(commands []txn.Command) {
	args := make([][]byte, 0, 8)
	for _, c := range commands {
		var spec *command.Spec
		spec, args = s.specOf(c, args)
		a := wire.Access{Database: c.Database, Write: true, All: isFlush(args)}
		switch {
		case spec == nil && beyondTable(args): // no node describes it any longer, so any argument may be a key
			a.Keys = slices.Clone(args[1:])
		case spec == nil, !spec.Write:
			continue
		default:
			a.Keys = spec.AppendKeys(nil, args)
			if database, ok := spec.Destination(args); ok {
				a.Elsewhere = []int{database}
			}
		}
		a.Keys = slices.DeleteFunc(a.Keys, router.Reserved)
		s.permit.Wrote(a)
	}
}
