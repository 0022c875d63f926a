package acl

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// The bounds of one user's rules.
const (
	MaxLength = 16 << 10
	MaxRules  = 1024
)

// UnknownError is a rule that names a command or category which does not exist.
type UnknownError struct {
	Name string
	// Known are the names that it could have been.
	Known []string
}

func (e *UnknownError) Error() string { return "Redis has no such command or category" }

// Parse reads rules in the syntax of ACL SETUSER, for a user who starts with no rights.
// An error quotes the rule, unless that could hold a password.
func Parse(text string) (*Rules, error) {
	if len(text) > MaxLength {
		return nil, fmt.Errorf("it has %d bytes; the limit is %d", len(text), MaxLength)
	}
	words := strings.FieldsFunc(text, isSpace)
	if len(words) > MaxRules {
		return nil, fmt.Errorf("it has %d rules; the limit is %d", len(words), MaxRules)
	}
	r := &Rules{}
	for _, word := range words {
		if strings.ContainsAny(word[:1], "><#!") {
			return nil, fmt.Errorf("a rule that starts with %s is about passwords; remove it, and give the user a password of its own", word[:1])
		}
		if err := r.apply(word); err != nil {
			return nil, fmt.Errorf("rule %.80q: %w", word, err)
		}
	}
	r.writes = r.allowsAWrite()
	return r, nil
}

func isSpace(c rune) bool { return c == ' ' || '\t' <= c && c <= '\r' }

func (r *Rules) apply(word string) error {
	switch lower := strings.ToLower(word); lower {
	case "allkeys", "~*":
		r.allKeys, r.keys = true, nil
	case "resetkeys":
		r.allKeys, r.keys = false, nil
	case "allchannels", "&*":
		r.allChannels, r.channels = true, nil
	case "resetchannels":
		r.allChannels, r.channels = false, nil
	case "allcommands", "+@all":
		r.allCommands, r.commands = true, nil
	case "nocommands", "-@all":
		r.allCommands, r.commands = false, nil
	case "on", "off", "nopass", "resetpass", "reset":
		return errors.New("a user is on while it is listed, and logs in with its password; remove the rule")
	case "sanitize-payload", "skip-sanitize-payload":
		return errors.New("only a server can do that, for backend_user; remove the rule")
	default:
		return r.applyPrefixed(word, lower)
	}
	return nil
}

func (r *Rules) applyPrefixed(word, lower string) error {
	switch {
	case strings.Contains(word, "\x00"):
		return errors.New("it has a NUL")
	case word[0] == '(', lower == "clearselectors":
		return errors.New("selectors are not enforced; make a user for each set of rights")
	case word[0] == '~':
		return r.addKeys(word[1:], ReadWrite)
	case word[0] == '%':
		rights, pattern, found := strings.Cut(word[1:], "~")
		grants := map[string]Need{"r": Read, "w": Write, "rw": ReadWrite, "wr": ReadWrite}[strings.ToLower(rights)]
		if !found || grants == 0 {
			return errors.New("write %R~PATTERN, %W~PATTERN or %RW~PATTERN")
		}
		return r.addKeys(pattern, grants)
	case word[0] == '&':
		return r.addChannels(word[1:])
	case word[0] == '+', word[0] == '-':
		return r.addCommands(word[0] == '+', lower[1:])
	}
	return errors.New("start a key pattern with ~, a channel pattern with &, and a command or @category with + or -")
}

func (r *Rules) addKeys(text string, grants Need) error {
	if r.allKeys {
		return errors.New("an earlier rule already allows every key; remove one of them")
	}
	if i := slices.IndexFunc(r.keys, func(p KeyPattern) bool { return p.text == text }); i >= 0 {
		r.keys[i].Grants |= grants
		return nil
	}
	pattern, err := parsePattern(text)
	r.keys = append(r.keys, KeyPattern{pattern, grants})
	return err
}

func (r *Rules) addChannels(text string) error {
	if r.allChannels {
		return errors.New("an earlier rule already allows every channel; remove one of them")
	}
	if slices.ContainsFunc(r.channels, func(p Pattern) bool { return p.text == text }) {
		return nil
	}
	pattern, err := parsePattern(text)
	r.channels = append(r.channels, pattern)
	return err
}

func (r *Rules) addCommands(allow bool, name string) error {
	rule := CommandRule{Allow: allow}
	parent, _, isSubcommand := strings.Cut(name, "|")
	_, known := commandCategories[name]
	_, parentKnown := commandCategories[parent]
	switch {
	case strings.HasPrefix(name, "@"):
		if rule.Category = Category(name); rule.Category == 0 {
			return &UnknownError{name[1:], CategoryNames()}
		}
	case known, isModuleCommand(name):
		rule.Name = name
	case isSubcommand && parentKnown && !hasSubcommands(parent):
		return fmt.Errorf("%s has no subcommands, and a rule on its first argument is not enforced", parent)
	default:
		return &UnknownError{name, CommandNames()}
	}
	r.commands = append(r.commands, rule)
	return nil
}

// isModuleCommand goes by the custom of modules, as in json.get, since only the servers know them all.
func isModuleCommand(name string) bool {
	module, command, found := strings.Cut(name, ".")
	return found && module != "" && command != "" &&
		!strings.ContainsFunc(name, func(c rune) bool { return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyz0123456789._-|", c) })
}

func hasSubcommands(command string) bool {
	return slices.ContainsFunc(CommandNames(), func(name string) bool { return strings.HasPrefix(name, command+"|") })
}
