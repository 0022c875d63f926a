package journal

import (
	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// specOf returns the arguments of a command, and its row in the table or nil.
func specOf(c txn.Command, room [][]byte) (*command.Spec, [][]byte) {
	args := resp.Arguments(room[:0], c.Frame)
	spec := command.Lookup(args[0])
	if spec != nil && spec.HasSubcommands() && len(args) > 1 {
		spec = spec.Subcommand(args[1])
	}
	if spec == nil || !spec.Accepts(len(args)) {
		return nil, args
	}
	return spec, args
}

// noteWrites tells moves and the near cache which keys some commands may write. It goes
// by the commands alone, since a step that is recovered has nothing else.
func (s *Store) noteWrites(commands []txn.Command) {
	args := make([][]byte, 0, 8)
	for _, c := range commands {
		var spec *command.Spec
		if spec, args = specOf(c, args); spec == nil || !spec.Write {
			continue
		}
		a := wire.Access{Database: c.Database, Write: true, All: isFlush(args)}
		for _, key := range spec.AppendKeys(nil, args) {
			if !router.Reserved(key) {
				a.Keys = append(a.Keys, key)
			}
		}
		if database, ok := spec.Destination(args); ok {
			a.Elsewhere = []int{database}
		}
		s.permit.Wrote(a)
	}
}
