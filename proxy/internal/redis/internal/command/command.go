// Package command is the one table of Redis commands: for each, its arity,
// where its keys are, whether it writes and how the proxy routes it. Redis
// describes itself in table.go, and routes.go adds what it cannot know. A
// command that neither gives a route is refused.
//
//	spec := command.Lookup(args[0])
//
// Spec.Judge says whether a user's rules allow a request.
//
// A Catalog adds the commands that only a pool's nodes know, such as a module's. One is
// passed on only if they say where all its keys are, and is a write unless they say otherwise.
package command

import (
	"iter"
	"slices"
	"strings"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router/acl"
)

//go:generate go run ./gen

// Spec describes a command, or a subcommand such as "object|encoding".
type Spec struct {
	// Name is in lower case.
	Name string
	// Verb is what the command is counted under.
	Verb wire.Verb
	// Arity counts the name too. A negative one is a minimum.
	Arity int
	// Write is true unless the command certainly changes nothing.
	Write bool
	// Grows marks a command that a server refuses when it is out of memory.
	Grows bool
	// Simple marks a Keyed command whose one key is its first argument, and
	// that needs no other care.
	Simple bool
	// Lookup marks a read whose reply counts as a hit or a miss for each key.
	Lookup bool
	// Cursor marks a read that means something only to the server that
	// answered the one before.
	Cursor bool
	// Extensible marks a command whose subcommands take keys, so that more can be learnt.
	Extensible bool
	Route      Route
	Miss       Miss

	// Learnt is nil for a command of the table. Refusal says why a learnt one is Refused.
	Learnt  *Description
	Refusal error

	// Categories are those of ACL rules. A subcommand's are without its parent's.
	Categories acl.Categories

	keys layout
	// need is what the command does to its first key, and laterNeed to any others.
	need, laterNeed acl.Need
	subcommands     []*Spec
}

// Accepts reports whether a request may have n words, its name included.
func (s *Spec) Accepts(n int) bool { return n == s.Arity || s.Arity < 0 && n >= -s.Arity }

// HasSubcommands reports whether the second word of a request selects its Spec.
func (s *Spec) HasSubcommands() bool { return s.subcommands != nil }

// Subcommand returns the subcommand of that name, or nil.
func (s *Spec) Subcommand(name []byte) *Spec {
	for _, sub := range s.subcommands {
		if resp.Is(name, sub.Name[len(s.Name)+1:]) {
			return sub
		}
	}
	return nil
}

// All yields every command and subcommand.
func All() iter.Seq[*Spec] {
	return func(yield func(*Spec) bool) {
		for i := range table {
			if !yield(&table[i]) {
				return
			}
		}
	}
}

// index is an open-addressed hash table, a quarter full at most. It folds case
// while hashing, which a map would need a copy of the name for.
var index [1 << indexBits]struct {
	tail uint64
	spec *Spec
}

const indexBits = 11

// hash returns the last eight bytes of a name in lower case, and their slot.
func hash(name []byte) (tail uint64, slot uint) {
	for _, b := range name {
		tail = tail<<8 | uint64(resp.Lower(b))
	}
	return tail, uint(tail * 0x9e3779b97f4a7c15 >> (64 - indexBits))
}

// Lookup returns the command of that name, in any case, or nil.
func Lookup(name []byte) *Spec {
	const longest = 32
	if len(name) > longest {
		return nil
	}
	for tail, slot := hash(name); ; slot++ {
		entry := &index[slot%uint(len(index))]
		if entry.spec == nil {
			return nil
		}
		if entry.tail == tail && len(name) == len(entry.spec.Name) && (len(name) <= 8 || resp.Is(name, entry.spec.Name)) {
			return entry.spec
		}
	}
}

func init() {
	byName := make(map[string]*Spec, len(table))
	for spec := range All() { // in order, so a command comes before its subcommands
		byName[spec.Name], spec.Verb = spec, wire.VerbOf(spec.Name)
		spec.Categories = acl.CategoriesOf(spec.Name)
		if parent, _, ok := strings.Cut(spec.Name, "|"); ok {
			byName[parent].subcommands = append(byName[parent].subcommands, spec)
			continue
		}
		tail, slot := hash([]byte(spec.Name))
		for index[slot].spec != nil {
			slot = (slot + 1) % uint(len(index))
		}
		index[slot].tail, index[slot].spec = tail, spec
	}
	correct(byName)
	for spec := range All() {
		spec.Extensible = slices.ContainsFunc(spec.subcommands, func(sub *Spec) bool { return sub.Route == Keyed })
	}
}
