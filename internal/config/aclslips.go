package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"ringproxy/router"
	"ringproxy/router/acl"
)

// aclSlips describes what is valid in a user's rules, but can hardly be meant.
func aclSlips(text string, rules *acl.Rules, protocol router.Protocol) (slips []string) {
	words := strings.Fields(text)
	if rule, later := firstUndone(words, rules); rule != "" {
		slips = append(slips, fmt.Sprintf("rule %s has no effect, since the later %s undoes it; change their order, or remove one", quote(rule), quote(later)))
	}
	if i := slices.IndexFunc(words, bareComma.MatchString); i >= 0 {
		slips = append(slips, fmt.Sprintf(`rule %s is one pattern with a comma in it; separate rules with spaces, or write \, for a comma in a name`, quote(words[i])))
	}
	keys, allKeys := rules.Keys()
	channels, allChannels := rules.Channels()
	commands, allCommands := rules.Commands()
	hasKeys, hasChannels := allKeys || len(keys) > 0, allChannels || len(channels) > 0
	switch {
	case !allCommands && !slices.ContainsFunc(commands, func(c acl.CommandRule) bool { return c.Allow }):
		if hasKeys || hasChannels {
			slips = append(slips, `it has patterns but allows no command; add some, such as "+@all -@dangerous"`)
		}
	case !hasKeys && slices.ContainsFunc(keyedCommands(protocol), func(name string) bool { return mayRun(rules, name) }):
		slips = append(slips, `it allows commands that need keys, but has no key pattern; add one, such as "~web:*"`)
	}
	return slips
}

var bareComma = regexp.MustCompile(`[^\\],`)

func mayRun(rules *acl.Rules, name string) bool { return rules.MayRun(name, acl.CategoriesOf(name)) }

// spelledOut has the usual form of each rule that has two.
var spelledOut = map[string]string{"allkeys": "~*", "allchannels": "&*", "allcommands": "+@all", "nocommands": "-@all"}

// firstUndone returns the first of the words that the later ones leave no effect, and one of those.
func firstUndone(words []string, rules *acl.Rules) (rule, later string) {
	plain := make([]string, len(words))
	for i, word := range words {
		if plain[i] = strings.ToLower(word); spelledOut[plain[i]] != "" {
			plain[i] = spelledOut[plain[i]]
		}
	}
	for i, word := range plain {
		var undoes func(later string) bool
		switch word[0] {
		case '~', '%':
			undoes = func(later string) bool { return later == "resetkeys" || later == "~*" && word != later }
		case '&':
			undoes = func(later string) bool { return later == "resetchannels" || later == "&*" && word != later }
		case '+', '-':
			named := commandsNamed(word[1:])
			if slices.ContainsFunc(named, func(name string) bool { return mayRun(rules, name) == (word[0] == '+') }) {
				continue
			}
			undoes = func(later string) bool {
				return (later[0] == '+' || later[0] == '-') && later[0] != word[0] &&
					(later[1:] == "@all" || slices.Contains(commandsNamed(later[1:]), named[0]))
			}
		default:
			continue
		}
		if j := slices.IndexFunc(plain[i+1:], undoes); j >= 0 {
			return words[i], words[i+1+j]
		}
	}
	return "", ""
}

// commandsNamed returns the commands and subcommands that a rule, without its sign, is about. There is at least one.
func commandsNamed(name string) []string {
	if named := commandGroups()[name]; named != nil {
		return named
	}
	return []string{name}
}

// commandGroups has the members of each @category, and each command with its subcommands.
var commandGroups = sync.OnceValue(func() map[string][]string {
	groups := map[string][]string{}
	for _, name := range acl.CommandNames() {
		parent, _, _ := strings.Cut(name, "|")
		groups[parent] = append(groups[parent], name)
		for _, category := range append(acl.CategoriesOf(name).Names(), "all") {
			groups["@"+category] = append(groups["@"+category], name)
		}
	}
	return groups
})

// keyedCommands returns commands that are of no use without a key.
func keyedCommands(protocol router.Protocol) []string {
	if protocol == router.Memcached {
		return []string{"get", "set"}
	}
	return keyedRedisCommands()
}

var keyedRedisCommands = sync.OnceValue(func() []string {
	keyless := strings.Fields("clusterscan dbsize flushall flushdb keys lolwut randomkey scan swapdb trimslots")
	return slices.DeleteFunc(slices.Concat(commandsNamed("@read"), commandsNamed("@write")), func(name string) bool {
		return slices.Contains(keyless, name) || acl.CategoriesOf(name)&(acl.Category("admin")|acl.Category("scripting")) != 0
	})
})
