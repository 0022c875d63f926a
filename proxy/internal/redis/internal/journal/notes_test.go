package journal

import (
	"fmt"
	"strings"
	"testing"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

type notingPermit struct {
	wire.Permit
	keys [][]byte
}

func (p *notingPermit) Wrote(a wire.Access) { p.keys = append(p.keys, a.Keys...) }

func TestEveryKeyThatAStepMayWriteIsNoted(t *testing.T) {
	second := []command.KeyRule{{Begin: 2, Step: 1}}
	catalog := command.NewCatalog([]command.Description{{Name: "m.set", Arity: -1, Write: true, Keys: second}, {Name: "m.get", Arity: -1, Keys: second}})
	for line, want := range map[string]string{
		"SET a 1": "[a]", "SET a": "[]", "M.SET x a 1": "[a]", "M.GET x a": "[]", "M.GONE a b": "[a b]",
	} {
		permit := new(notingPermit)
		s := &Store{permit: permit, Learn: func([][]byte) *command.Catalog { return catalog }}
		s.noteWrites([]txn.Command{{Frame: resp.Request(strings.Fields(line)...)}})
		if got := fmt.Sprintf("%s", permit.keys); got != want {
			t.Errorf("%s: noted %s, want %s", line, got, want)
		}
	}
}
