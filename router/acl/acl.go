// Package acl reads the rules of Redis's access control lists, and says what they
// allow. It decides as Redis does, and refuses to parse any rule that it would not
// enforce. Rules never change once parsed, so goroutines share them without locks:
//
//	rules, err := acl.Parse("~web:* +@all -@dangerous")
//	ok := rules.MayRun("get", acl.CategoriesOf("get")) && rules.MayUseKey(key, acl.Read)
package acl

import (
	"slices"
	"strings"
)

// Need is what a command does to a key. With neither bit, as for EXISTS, any
// pattern that matches the key will do.
type Need uint8

// The bits of a Need.
const (
	Read Need = 1 << iota
	Write
	ReadWrite = Read | Write
)

// KeyPattern is one ~ or % rule.
type KeyPattern struct {
	Pattern
	Grants Need
}

// CommandRule is one + or - rule. It has a Name or a Category.
type CommandRule struct {
	Allow bool
	// Name is a command, which includes its subcommands, or one such as "config|get".
	Name     string
	Category Categories
}

// Rules are what one user may do. The zero value allows nothing.
type Rules struct {
	allKeys, allChannels bool
	keys                 []KeyPattern
	channels             []Pattern
	// allCommands is the answer for a command that none of commands names. The last that does decides.
	allCommands bool
	commands    []CommandRule
	// writes says that some command of @write is allowed.
	writes bool
}

// Everything is "~* &* +@all".
var Everything = &Rules{allKeys: true, allChannels: true, allCommands: true, writes: true}

// Unrestricted reports whether the rules allow every command, key and channel.
func (r *Rules) Unrestricted() bool { return r.allKeys && r.allChannels && r.AllCommands() }

// AllCommands reports whether the rules allow every command, present and future.
func (r *Rules) AllCommands() bool {
	return r.allCommands && !slices.ContainsFunc(r.commands, func(c CommandRule) bool { return !c.Allow })
}

// MayRun reports whether the rules allow a command. Its name is in lower case, and is
// "config|get" for a subcommand. The categories are its own, without its parent's.
func (r *Rules) MayRun(name string, categories Categories) bool {
	parent, _, isSubcommand := strings.Cut(name, "|")
	if isSubcommand {
		categories |= CategoriesOf(parent)
	}
	for _, rule := range slices.Backward(r.commands) {
		if rule.Category&categories != 0 || rule.Name != "" && (rule.Name == name || rule.Name == parent) {
			return rule.Allow
		}
	}
	return r.allCommands
}

// MayUseKey reports whether one pattern both matches the key and grants all that is needed.
func (r *Rules) MayUseKey(key []byte, need Need) bool {
	if r.allKeys {
		return true
	}
	for i := range r.keys {
		if p := &r.keys[i]; p.Grants&need == need && p.starts(key) && (p.anyRest && len(key) > 0 || p.Matches(key)) {
			return true
		}
	}
	return false
}

// MayWrite reports whether the rules allow writing a key with some command.
func (r *Rules) MayWrite(key []byte) bool { return r.writes && r.MayUseKey(key, Write) }

// allowsAWrite returns Rules.writes.
func (r *Rules) allowsAWrite() bool {
	write := Category("write")
	for name, categories := range commandCategories {
		if categories&write != 0 && r.MayRun(name, categories) {
			return true
		}
	}
	return false
}

// AllKeys reports whether the rules grant a need on the pattern "*", which Redis asks
// of a command that finds its keys as it runs, such as SORT with BY.
func (r *Rules) AllKeys(need Need) bool {
	return r.allKeys || slices.ContainsFunc(r.keys, func(p KeyPattern) bool { return p.Grants&need == need && p.String() == "*" })
}

// AllChannels reports whether the rules allow every channel.
func (r *Rules) AllChannels() bool { return r.allChannels }

// MayUseChannel reports whether the rules allow publishing or subscribing to a channel.
func (r *Rules) MayUseChannel(channel []byte) bool {
	return r.allChannels || slices.ContainsFunc(r.channels, func(p Pattern) bool { return p.Matches(channel) })
}

// MayUseChannelPattern reports whether the rules allow PSUBSCRIBE of a pattern,
// which must be spelt just as one of theirs is.
func (r *Rules) MayUseChannelPattern(pattern []byte) bool {
	return r.allChannels || slices.ContainsFunc(r.channels, func(p Pattern) bool { return p.String() == string(pattern) })
}

// Keys returns the key patterns, which the caller must not change. With all there are none, and every key is allowed.
func (r *Rules) Keys() (patterns []KeyPattern, all bool) { return r.keys, r.allKeys }

// Channels is Keys for channels.
func (r *Rules) Channels() (patterns []Pattern, all bool) { return r.channels, r.allChannels }

// Commands returns the rules since the last +@all or -@all, and which of the two that was.
func (r *Rules) Commands() (rules []CommandRule, all bool) { return r.commands, r.allCommands }
