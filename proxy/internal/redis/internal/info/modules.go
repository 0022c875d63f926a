package info

import (
	"fmt"
	"slices"
	"strings"

	"ringproxy/internal/protocol"
)

// Module is one that a node has loaded. Its path and arguments, which may hold a credential, are not read.
type Module struct {
	Name    string
	Version int64
	// details are the fields of its line after those two.
	details string
}

func parseModules(text string) (modules []Module) {
	for line := range strings.Lines(text) {
		if rest, found := strings.CutPrefix(strings.TrimSpace(line), "module:"); found {
			parts, fields := protocol.Info{"": rest}.Parts(""), append(strings.SplitN(rest, ",", 3), "", "")
			modules = append(modules, Module{parts["name"], parts.Int("ver"), fields[2]})
		}
	}
	return modules
}

// Modules returns those that every node has, each in its oldest version, in order of name.
func Modules(nodes []Node) (shared []Module) {
	if len(nodes) == 0 {
		return nil
	}
next:
	for _, oldest := range nodes[0].modules {
		for _, node := range nodes[1:] {
			i := slices.IndexFunc(node.modules, func(m Module) bool { return m.Name == oldest.Name })
			if i < 0 {
				continue next
			} else if node.modules[i].Version < oldest.Version {
				oldest = node.modules[i]
			}
		}
		shared = append(shared, oldest)
	}
	slices.SortFunc(shared, func(a, b Module) int { return strings.Compare(a.Name, b.Name) })
	return shared
}

func (p *page) modules() {
	for _, m := range Modules(p.Nodes) {
		p.put("module", strings.TrimSuffix(fmt.Sprintf("name=%s,ver=%d,%s", m.Name, m.Version, m.details), ","))
	}
}
