package acl

import (
	"maps"
	"slices"
	"strings"
)

// Categories is a set of Redis's categories of commands, such as @read.
type Categories uint32

// CategoryNames returns the name of every category, without its @.
func CategoryNames() []string { return slices.Clone(categoryNames) }

// Category returns the category of that name, with or without its @, or none.
func Category(name string) Categories {
	if i := slices.Index(categoryNames, strings.ToLower(strings.TrimPrefix(name, "@"))); i >= 0 {
		return 1 << i
	}
	return 0
}

// Names returns the names of the categories in the set.
func (c Categories) Names() (names []string) {
	for i, name := range categoryNames {
		if c&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return names
}

// CategoriesOf returns the categories of a command or subcommand of Redis or Valkey. Any other has none.
func CategoriesOf(name string) Categories { return commandCategories[name] }

// CommandNames returns, in order, the commands and subcommands of Redis and Valkey.
func CommandNames() []string { return slices.Sorted(maps.Keys(commandCategories)) }

// in returns the set of some categories.
func in(names string) (c Categories) {
	for name := range strings.FieldsSeq(names) {
		c |= Category(name)
	}
	return c
}
