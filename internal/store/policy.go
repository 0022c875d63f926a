package store

import (
	"cmp"
	"fmt"
	"strings"
)

// Policy chooses what one store evicts.
type Policy interface {
	added(*entry)
	used(e *entry, written bool)
	removed(*entry)
	// victim never returns spare, the entry that room is being made for. It is
	// called only while the store has another.
	victim(spare *entry) *entry
}

// standing is what policies keep in an entry. Each uses only some of it.
type standing struct {
	newer, older *entry
	tick         uint64 // of the last use
	marked       bool
	uses, rank   int32
}

var policies = []struct {
	name string
	make func() Policy
}{
	{"lru", NewLRU},
	{"fifo", func() Policy { return &fifo{newQueue()} }},
	{"second-chance", func() Policy { return &secondChance{newQueue()} }},
	{"clock", func() Policy { return new(clock) }},
	{"nru", newNRU},
	{"nfu", func() Policy { return new(nfu) }},
}

// Policies returns the names that NewPolicy takes.
func Policies() (names []string) {
	for _, p := range policies {
		names = append(names, p.name)
	}
	return names
}

// NewPolicy returns the policy of that name. The empty name stands for "lru".
func NewPolicy(name string) (Policy, error) {
	for _, p := range policies {
		if strings.EqualFold(p.name, cmp.Or(name, "lru")) {
			return p.make(), nil
		}
	}
	return nil, fmt.Errorf("unknown eviction policy %q; use one of %s", name, strings.Join(Policies(), ", "))
}
