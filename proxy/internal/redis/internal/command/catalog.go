package command

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router/acl"
)

// Catalog is the commands of one pool that the table lacks. It never changes, and nil is
// the empty one.
type Catalog struct {
	// described is in the order of the names, so a command comes before its subcommands.
	described []Description
	specs     []Spec
	byName    map[string]*Spec
}

// Agree returns what some nodes have in common, given what each has described under its
// name. A command that any of them has is included, and is a write if any says so.
func Agree(byNode map[string][]Description) []Description {
	agreed, firstNode := map[string]Description{}, map[string]string{}
	for _, node := range slices.Sorted(maps.Keys(byNode)) {
		for _, d := range byNode[node] {
			before, seen := agreed[d.Name]
			switch {
			case !seen:
				firstNode[d.Name] = node
			case before.Refusal != "":
				continue
			case d.Refusal != "":
			case !slices.Equal(before.Keys, d.Keys):
				d.Keys, d.Refusal = nil, fmt.Sprintf(disagreeing, firstNode[d.Name], node)
			default:
				d.Write, d.Grows, d.NoScript = d.Write || before.Write, d.Grows || before.Grows, d.NoScript || before.NoScript
				if d.Categories |= before.Categories; d.Write {
					d.Categories &^= acl.Category("read") // or +@read would allow it
				}
				d.Needs = joinNeeds(before.Needs, d.Needs)
				if d.Arity != before.Arity {
					d.Arity = -1 // each node judges that
				}
			}
			agreed[d.Name] = d
		}
	}
	return slices.Collect(maps.Values(agreed))
}

// NewCatalog takes over some descriptions. Of several with one name it keeps the first.
func NewCatalog(described []Description) *Catalog {
	if len(described) == 0 {
		return nil
	}
	slices.SortStableFunc(described, func(a, b Description) int { return strings.Compare(a.Name, b.Name) })
	described = slices.CompactFunc(described, func(a, b Description) bool { return a.Name == b.Name })
	c := &Catalog{described, make([]Spec, len(described)), map[string]*Spec{}}
	for i := range described {
		c.specs[i] = described[i].spec()
		name, _, isSub := strings.Cut(described[i].Name, "|")
		if !isSub {
			c.byName[name] = &c.specs[i]
			continue
		}
		if c.byName[name] == nil {
			parent := Spec{Name: name, Arity: -2, Learnt: &Description{Name: name}, Refusal: errors.New(keyless)}
			if known := Lookup([]byte(name)); known != nil {
				parent = *known
			}
			parent.subcommands, c.byName[name] = slices.Clone(parent.subcommands), &parent
		}
		parent := c.byName[name]
		parent.subcommands, parent.Simple = append(parent.subcommands, &c.specs[i]), false
	}
	return c
}

func (d *Description) spec() Spec {
	s := Spec{Name: d.Name, Verb: wire.VerbOf(d.Name), Arity: d.Arity, Write: d.Write, Grows: d.Grows && d.Write, Learnt: d, Categories: d.Categories}
	switch {
	case d.Refusal != "":
		s.Refusal = errors.New(d.Refusal)
		return s
	case len(d.Keys) == 0 || slices.ContainsFunc(d.Keys, func(r KeyRule) bool { return !r.valid() }):
		s.Refusal = errors.New(hiddenKeys)
		return s
	}
	s.Route, s.keys = Keyed, layout{irregular: true}
	if r := d.Keys[0]; len(d.Keys) == 1 && r.fixed() {
		if s.keys = (layout{first: r.Begin, last: r.Last, step: r.Step}); r.Last >= 0 {
			s.keys.last += r.Begin
		}
		// Most modules state no arity, and a request is too short if it ends before its key.
		if least := r.Begin + max(1, -r.Last); s.Arity < 0 {
			s.Arity = min(s.Arity, -least)
		}
	}
	s.Simple = s.keys == firstArgument && s.Arity != 1 && !strings.Contains(d.Name, "|") && !blocksUnflagged(d.Name)
	if s.Simple {
		s.need = d.needOfOnlyKey()
	}
	return s
}

var errNoKey, errBlocks = errors.New("this request has no key that would choose a node"), errors.New("with BLOCK " + mayBlock)

// Objection returns why a request for a learnt command, of the right arity, is not passed on.
func (s *Spec) Objection(args [][]byte) error {
	switch {
	case s.Refusal != nil, s.Learnt == nil:
		return s.Refusal
	case !s.namesAKey(args):
		return errNoKey
	case blocksUnflagged(s.Name) && asksToBlock(args):
		return errBlocks
	}
	return nil
}

// Learnt returns the command of that name, in any case, if it or some of its subcommands are learnt.
func (c *Catalog) Learnt(name []byte) *Spec {
	if c == nil || len(name) > longestName {
		return nil
	}
	var lower [longestName]byte
	for i, b := range name {
		lower[i] = resp.Lower(b)
	}
	return c.byName[string(lower[:len(name)])]
}

// Lookup returns the command of that name in the catalog or the table, or nil.
func (c *Catalog) Lookup(name []byte) *Spec {
	if spec := c.Learnt(name); spec != nil {
		return spec
	}
	return Lookup(name)
}

// Find returns the command of a request, or its subcommand if it takes one, or nil.
func (c *Catalog) Find(args [][]byte) *Spec {
	spec := c.Lookup(args[0])
	if spec != nil && spec.HasSubcommands() && len(args) > 1 {
		return spec.Subcommand(args[1])
	}
	return spec
}

// Serves reports whether the command of a request is known, and was not learnt to be refused.
func (c *Catalog) Serves(args [][]byte) bool {
	spec := c.Find(args)
	return spec != nil && spec.Refusal == nil
}

// Served yields the learnt commands and subcommands that are passed on, in the order of their names.
func (c *Catalog) Served() iter.Seq[*Spec] {
	return func(yield func(*Spec) bool) {
		for i := 0; c != nil && i < len(c.specs); i++ {
			if spec := &c.specs[i]; spec.Refusal == nil && !yield(spec) {
				return
			}
		}
	}
}

// Equal reports whether two catalogs have the same commands.
func (c *Catalog) Equal(other *Catalog) bool {
	return c == other || c != nil && other != nil && reflect.DeepEqual(c.described, other.described)
}
